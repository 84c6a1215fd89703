"""What a person sees of a run: a progress bar on a terminal, plain lines anywhere else."""

import contextlib
import datetime
import math
import os
import time

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from afterwit.core.errors import printable
from afterwit.logs.progress import STEPS, UPDATES, VALIDATION_LOSSES, Row


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """The reader has gone, as `head` does. Rich would exit, and the run would not be saved."""
        self.quiet = True
        with open(os.devnull, "w") as nowhere:  # noqa: PTH123
            os.dup2(nowhere.fileno(), self.file.fileno())


class Display:
    heeds_quiet = True  # False in a process that prints to a file for the user to follow.

    def __init__(
        self,
        steps: int,
        total: int,
        *,
        quiet: bool,
        seconds: float = math.inf,
        may_end_early: bool = False,
        unit: str = "steps",
    ) -> None:
        """The run has made `steps` of its `total`, and may go on for `seconds`."""
        self._total, self._seconds, self._may_end_early = total, seconds, may_end_early
        self.unit, quiet = unit, quiet and self.heeds_quiet
        self._first_steps, self._first_time = steps, time.monotonic()
        self._score, self._episodes = "no score yet", ""
        self._console = _Console(stderr=True, quiet=quiet, highlight=False, markup=False)
        self._bar = Progress(
            BarColumn(bar_width=None),
            TextColumn("{task.description}"),
            console=self._console,
            auto_refresh=False,  # A drawing thread would compete with the simulation.
            disable=quiet or not self._console.is_terminal,
        )
        self._task = self._bar.add_task("starting", total=total, completed=steps)
        self._last_drawn = 0.0
        if not self._bar.disable:
            self._bar.start()

    def advance(self, steps: int) -> None:
        if time.monotonic() - self._last_drawn > 0.25:
            self._last_drawn = time.monotonic()
            self._draw(steps)

    def report(self, row: Row, episodes: tuple[float, float] | None = None) -> None:
        """`episodes` is their mean length, and the share of them that terminated."""
        if episodes:
            self._episodes = "  length {:,.0f}  terminated {:.0%}".format(*episodes)
        for key in ("test/success_rate", "test/mean_return", "train/mean_return"):
            if key in row:
                is_rate = key.endswith("rate")
                self._score = f"success {row[key]:.0%}" if is_rate else f"return {row[key]:.1f}"
                break
        else:
            for key in row.keys() & VALIDATION_LOSSES:
                self._score = f"held-out cloning loss {row[key]:.3g}"
        if "train/assisted_share" in row:
            self._score += f"  assisted {row['train/assisted_share']:.0%}"
            self._score += f"  unassisted success {row.get('train/success_rate', 0):.0%}"
        self._draw(steps := int(row[STEPS] or row.get(UPDATES, 0)))
        if self._bar.disable:
            self.say(self._status(steps))

    def say(self, message: str) -> None:
        with contextlib.suppress(OSError):  # A terminal that has hung up must not cost the save.
            self._console.print(printable(message), soft_wrap=True, emoji=False)

    def close(self) -> None:
        if not self._bar.disable:
            with contextlib.suppress(OSError):
                self._bar.stop()

    def _draw(self, steps: int) -> None:
        with contextlib.suppress(OSError):
            self._bar.update(
                self._task, completed=steps, description=self._status(steps), refresh=True
            )

    def _status(self, steps: int) -> str:
        elapsed = max(time.monotonic() - self._first_time, 1e-3)
        speed = max(steps - self._first_steps, 1) / elapsed
        status = f"{steps:,}/{self._total:,} {self.unit}  {speed:,.0f}/s  {self._score}"
        status += self._episodes
        if self._may_end_early:  # Nobody knows when, and the budget says little about it.
            return f"{status}  {datetime.timedelta(seconds=round(elapsed))} so far"
        seconds_left = max(min((self._total - steps) / speed, self._seconds - elapsed, 1e9), 0)
        return f"{status}  {datetime.timedelta(seconds=round(seconds_left))} left"
