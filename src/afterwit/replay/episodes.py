"""From cycles of steps to whole episodes."""

from collections.abc import Iterator, Mapping

import numpy as np

from afterwit.core import files, infos
from afterwit.core.state import saved_as
from afterwit.core.steps import Array, Observation, Steps

LONGEST_PIECE = 1000  # A longer episode is cut as if by a time limit, so that learning goes on.


@saved_as(unfinished="")
class EpisodeAssembler:
    """Holds back each env's steps until their episode ends, so that a blow-up can drop them all."""

    def __init__(self, context: int = 0) -> None:
        """A piece that goes on from another starts with the `context` last steps of that one."""
        self._context = context
        self._unfinished: dict[int, list[Steps]] = {}
        self._repeated: dict[int, int] = {}  # How many of the unfinished steps are such context.

    def add(self, steps: Steps) -> Iterator[tuple[Steps, int]]:
        """Yields each episode that `steps` completes, as [time, ...], and its context's length."""
        length, num_envs = steps.reward.shape
        ended = steps.terminated | steps.truncated | steps.broken
        for env in range(num_envs):
            parts, start = self._unfinished.setdefault(env, []), 0
            while start < length:
                self._repeated.setdefault(env, 0)
                room = LONGEST_PIECE - sum(len(part.reward) for part in parts)
                ends = np.flatnonzero(ended[start : start + room, env])
                stop = start + ends[0] + 1 if len(ends) else min(start + room, length)
                parts.append(steps.at((slice(start, stop), env)))
                if len(ends) or stop - start == room:
                    yield from self._release(env, goes_on=not len(ends))
                start = stop

    def __len__(self) -> int:
        """The steps that are held back."""
        return sum(map(self._held_back, self._unfinished))

    def flush(self) -> Iterator[tuple[Steps, int]]:
        """Yields the episodes that are still running, cut as if by a time limit."""
        for env in filter(self._held_back, sorted(self._unfinished)):
            yield from self._release(env, goes_on=True)

    def _held_back(self, env: int) -> int:
        return sum(len(part.reward) for part in self._unfinished[env]) - self._repeated[env]

    def _release(self, env: int, goes_on: bool) -> Iterator[tuple[Steps, int]]:
        piece = Steps.join(self._unfinished[env], np.concatenate)
        if infos.STOPPED in (piece.info[-1] or ()):
            piece = piece.at(slice(-1))
        if len(piece.reward) > self._repeated[env] and not piece.broken[-1]:
            yield piece, self._repeated[env]
        self._repeated[env] = kept = min(self._context, len(piece.reward)) * goes_on
        self._unfinished[env][:] = [piece.at(slice(-kept, None))] if kept else []

    def abandon(self) -> None:
        """For episodes that will not go on."""
        self._unfinished, self._repeated = {}, {}

    @property
    def unfinished(self) -> dict[str, Array]:
        arrays: dict[str, Array] = {}
        for env in filter(self._unfinished.get, self._unfinished):
            own = steps_to_arrays(Steps.join(self._unfinished[env], np.concatenate))
            arrays |= files.prefixed(str(env), own | {"repeated": np.array(self._repeated[env])})
        return arrays

    @unfinished.setter
    def unfinished(self, arrays: dict[str, Array]) -> None:
        for env in {int(name.partition("/")[0]) for name in arrays}:
            own = files.group(arrays, str(env))
            self._unfinished[env] = [steps_from_arrays(own)]
            self._repeated[env] = int(own["repeated"])


# What a checkpoint calls the fields of `Steps`, in their order.
_PARTS = ("state", "achieved_goal", "desired_goal", "pixels")
_SAVED = (
    *(f"observation/{part}" for part in _PARTS),
    *(f"next_observation/{part}" for part in _PARTS),
    *("action", "reward", "terminated", "truncated", "success", "broken"),
)


def steps_to_arrays(steps: Steps) -> dict[str, Array]:
    now, action, reward, then, *flags, info = steps
    arrays = dict(zip(_SAVED, (*now, *then, action, reward, *flags), strict=True))
    return arrays | {"info": infos.to_bytes(info.ravel())}


def steps_from_arrays(arrays: Mapping[str, Array]) -> Steps:
    values, count = [arrays[name] for name in _SAVED], len(_PARTS)
    now = values[:count]
    then = values[count : 2 * count]
    (action, reward, *flags) = values[2 * count :]
    info = infos.from_bytes(arrays["info"]).reshape(reward.shape)
    return Steps._make((Observation(*now), action, reward, Observation(*then), *flags, info))
