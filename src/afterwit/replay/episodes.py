"""From cycles of steps to whole episodes."""

from collections.abc import Iterator, Mapping

import numpy as np

from afterwit.core import files, infos
from afterwit.core.steps import Array, Observation, Steps

LONGEST_PIECE = 1000  # A longer episode is cut as if by a time limit, so that learning goes on.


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
                repeated = self._repeated.setdefault(env, 0)
                room = LONGEST_PIECE - sum(len(part.reward) for part in parts)
                ends = np.flatnonzero(ended[start : start + room, env])
                stop = start + ends[0] + 1 if len(ends) else min(start + room, length)
                parts.append(steps.at((slice(start, stop), env)))
                if len(ends) or stop - start == room:
                    piece = Steps.join(parts, np.concatenate)
                    if not piece.broken[-1]:
                        yield piece, repeated
                    self._repeated[env] = kept = 0 if len(ends) else self._context
                    parts[:] = [piece.at(slice(-kept, None))] if kept else []
                start = stop

    def abandon(self) -> None:
        """For episodes that will not go on."""
        self._unfinished, self._repeated = {}, {}

    def state(self) -> dict[str, Array]:
        arrays: dict[str, Array] = {}
        for env, parts in self._unfinished.items():
            if parts:
                steps = Steps.join(parts, np.concatenate)
                columns = {**steps._asdict(), "info": infos.to_bytes(steps.info)}
                for name in ("observation", "next_observation"):
                    columns |= files.prefixed(name, columns.pop(name)._asdict())
                arrays |= files.prefixed(
                    str(env), columns | {"repeated": np.array(self._repeated[env])}
                )
        return arrays

    def restore(self, state: Mapping[str, Array]) -> None:
        for env in {int(name.partition("/")[0]) for name in state}:
            saved = files.group(state, str(env))
            seen = {
                n: Observation(**files.group(saved, n)) for n in Steps._fields if n not in saved
            }
            fields = {**saved, **seen, "info": infos.from_bytes(saved["info"])}
            self._unfinished[env] = [Steps._make(fields[name] for name in Steps._fields)]
            self._repeated[env] = int(saved["repeated"])
