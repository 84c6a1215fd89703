"""From cycles of steps to whole episodes."""

from collections.abc import Iterator

import numpy as np

from afterwit.core.steps import Steps

LONGEST_PIECE = 1000  # A longer episode is cut as if by a time limit, so that learning goes on.


class EpisodeAssembler:
    """Holds back each env's steps until their episode ends, so that a blow-up can drop them all."""

    def __init__(self) -> None:
        self._unfinished: dict[int, list[Steps]] = {}

    def add(self, steps: Steps) -> Iterator[Steps]:
        """Yields the episodes that `steps` completes, as arrays of [time, ...]."""
        length, num_envs = steps.reward.shape
        ended = steps.terminated | steps.truncated | steps.broken
        for env in range(num_envs):
            parts = self._unfinished.setdefault(env, [])
            start = 0
            while start < length:
                room = LONGEST_PIECE - sum(len(part.reward) for part in parts)
                ends = np.flatnonzero(ended[start : start + room, env])
                stop = start + ends[0] + 1 if len(ends) else min(start + room, length)
                parts.append(steps.at((slice(start, stop), env)))
                if len(ends) or stop - start == room:
                    if not steps.broken[stop - 1, env]:
                        yield Steps.join(parts, np.concatenate)
                    parts.clear()
                start = stop
