"""Why a run must stop early, on any rank: a signal, the time limit, or an env's exception."""

import contextlib
import math
import threading
import time
from collections.abc import Callable, Iterator

from afterwit.core import interrupts
from afterwit.core.errors import Error
from afterwit.ranks.group import Group


class Stop:
    def __init__(self, group: Group, signalled: threading.Event, deadline: float) -> None:
        self._group, self._signalled, self._deadline = group, signalled, deadline
        self.failure: Exception | None = None  # Of this rank's envs.
        self._has_abandoned = False

    def is_out_of_time(self) -> bool:
        return time.monotonic() >= self._deadline

    def is_asked(self) -> bool:
        """As far as this rank knows."""
        is_own = self._signalled.is_set() or self.failure is not None or self.is_out_of_time()
        return self._group.is_alerted() or is_own

    @contextlib.contextmanager
    def playing(self, grace: float = 0, unless: Callable[[], bool] = bool) -> Iterator[None]:
        """For stepping envs, which each rank does alone. `agree` must follow."""
        is_overdue = self._after(grace)
        try:
            with (
                interrupts.abandoning_if(lambda: unless() or is_overdue()),
                interrupts.exit_as_error(),
            ):
                yield
        except interrupts.Abandoned:
            self._has_abandoned = True
        except Exception as error:
            self._has_abandoned, self.failure = True, error
            self._group.alert()

    def agree(self) -> None:
        """If one rank has not finished playing, all abandon the work."""
        if any(self._group.gather(self._has_abandoned)):
            raise interrupts.Abandoned

    @contextlib.contextmanager
    def playing_together(self) -> Iterator[None]:
        with self.playing():
            yield
        self.agree()

    def learning(self, grace: float) -> contextlib.AbstractContextManager[None]:
        """For updates, which all ranks must leave at the same place."""
        is_overdue = self._after(grace)
        return interrupts.abandoning_if(lambda: any(self._group.gather(is_overdue())))

    def raise_if_cut_short(self, saved: str) -> None:
        """Raises any rank's failure or interruption. `saved` says how to resume."""
        # A launcher may end all ranks once one has left, so they leave together.
        votes = self._group.gather((self._signalled.is_set(), self.failure is not None))
        is_interrupted, has_failed = map(any, zip(*votes, strict=True))
        self._group.is_alerted()  # So that no message is left unread.
        if self.failure is not None:
            if isinstance(self.failure, Error):
                self.failure.args = (f"{self.failure}\nThe run was {saved}",)
            else:
                self.failure.add_note(f"The run was {saved}")
            raise self.failure
        if has_failed:
            self._group.gather(None)  # The rank that failed ends all, with its error.
        if is_interrupted:
            raise interrupts.Interrupted(f"Interrupted and {saved}")

    def _after(self, grace: float) -> Callable[[], bool]:
        """Whether a stop was first noticed at least `grace` seconds ago."""
        noticed = math.inf

        def is_overdue() -> bool:
            nonlocal noticed
            if noticed == math.inf and self.is_asked():
                noticed = time.monotonic()
            return time.monotonic() - noticed >= grace

        return is_overdue
