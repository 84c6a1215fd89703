"""Stored steps as a sampler reads them, and the ring of whole episodes that the host keeps."""

import abc
from collections.abc import Mapping
from typing import Any

import numpy as np

from afterwit.core.steps import Array, Observation, Steps, map_arrays
from afterwit.maths.arrays import Random
from afterwit.maths.moments import Tensor
from afterwit.replay.priorities import Priorities
from afterwit.replay.ring import Layout, Ring, RowSet

STEPS, MOVES, IMITATED = "is_step", "moved", "imitated"  # The sets of rows to draw from.
PARTS = ("state", "achieved_goal", "desired_goal", "pixels")  # The columns of an observation.


class Storage(abc.ABC):
    """By default an episode of T steps takes T + 1 rows, so row + 1 holds what a step led to."""

    stride = 1  # From a step's row to that of its episode's next.
    frames = 1  # The latest observations that a batch joins, oldest first.
    priorities: Priorities | None = None

    @abc.abstractmethod
    def take(self, name: str, rows: Tensor) -> Tensor:
        """A column, as it is stored."""

    @abc.abstractmethod
    def count(self, among: str = STEPS) -> Tensor: ...

    @abc.abstractmethod
    def draw(self, rng: Random, count: int, among: str = STEPS) -> Tensor: ...

    def steps_left(self, rows: Tensor) -> Tensor:
        """The row's own, and the later ones of its episode."""
        return self.take("steps_left", rows)

    def steps_before(self, rows: Tensor) -> Tensor:
        """Those of the row's episode that are still stored."""
        return self.take("steps_before", rows)

    def before(self, part: str, rows: Tensor) -> Tensor:
        """A part of the observation that these steps started from."""
        values = self.take(part, rows)
        return values if part == "pixels" else values.astype(np.float32, copy=False)

    def after(self, part: str, rows: Tensor) -> Tensor:
        return self.before(part, rows + 1)

    def observation(self, rows: Tensor, *, after: bool = False) -> Observation:
        if self.frames == 1:
            return Observation(*((self.after if after else self.before)(p, rows) for p in PARTS))
        stacks = self.stacks(rows + after)
        parts = (self.before(part, stacks) for part in PARTS)
        return Observation(*(p.reshape(len(rows), self.frames * p.shape[-1]) for p in parts))

    def stacks(self, rows: Array) -> Array:
        """The rows of each row's frames. An episode's first also stands for those before it."""
        reach = self.frames_before(rows)[:, None]
        return np.asarray(rows[:, None] - np.minimum(np.arange(self.frames)[::-1], reach))

    def frames_before(self, rows: Array) -> Tensor:
        return self.steps_before(rows)


class EpisodeStorage(Ring, Storage):
    def __init__(
        self,
        capacity: int,
        like: Observation,  # One observation, as it is stored.
        action_width: int,
        frames: int,
        columns: Mapping[str, Any],  # The types of further numbers for each step.
    ) -> None:
        self.frames, scalars = frames, {"reward": "f4", "terminated": bool, **columns}
        scalars[IMITATED] = bool
        # steps_left is 0 on the row of an episode's last observation.
        scalars |= {"steps_before": "i2", "steps_left": "i2"}
        scalars |= {"frames_before": "u1"} if frames > 1 else {}
        layout: Layout = {n: (v.shape, v.dtype) for n, v in zip(PARTS, like, strict=True)}
        layout |= {"action": ((action_width,), "f4")} | {n: ((), t) for n, t in scalars.items()}
        super().__init__(capacity, self.layout(layout))
        self._sets = {
            name: RowSet(self) for name in (STEPS, MOVES, IMITATED) if name in (STEPS, *scalars)
        }

    def layout(self, columns: Layout) -> Layout:
        return columns

    def store(self, piece: Steps, context: int, columns: Mapping[str, Array]) -> None:
        """The first `context` steps are stored already, and are here for their frames alone."""
        length = len(piece.reward) - context
        seen = map_arrays(
            lambda now, then: np.concatenate([now, then[-1:]]),
            piece.observation,
            piece.next_observation,
        )
        own = {name: getattr(piece, name)[context:] for name in ("action", "reward", "terminated")}
        own |= {"info": piece.info[context:], "steps_left": np.arange(length, 0, -1), **columns}
        own.setdefault(IMITATED, np.zeros(length, bool))
        rows = dict(zip(PARTS, seen, strict=True))
        for name, values in own.items():
            rows[name] = np.zeros_like(values, shape=(len(seen.state), *values.shape[1:]))
            rows[name][context:-1] = values
        rows["steps_before"] = np.arange(-context, length + 1).clip(min=0)
        rows["frames_before"] = np.arange(len(seen.state)).clip(max=self.frames - 1)
        self.append(rows)

    def restore(self, rows: Array, exported: Mapping[str, Array]) -> None:
        """Earlier releases imitated none of a run's own steps."""
        super().restore(rows, {IMITATED: np.zeros(len(rows), bool), **exported})

    def index(self, rows: Array) -> None:
        is_step = self.steps_left(rows) > 0
        for name, members in self._sets.items():
            members.add(rows[is_step if name == STEPS else self.take(name, rows)])
        if self.priorities:
            self.priorities.add(rows, is_step)

    def count(self, among: str = STEPS) -> int:
        return len(self._sets[among])

    def draw(self, rng: Random, count: int, among: str = STEPS) -> Tensor:
        return self._sets[among].draw(rng, count)

    def steps_before(self, rows: Tensor) -> Tensor:
        return rows.__array_namespace__().minimum(super().steps_before(rows), rows - self.start)

    def frames_before(self, rows: Array) -> Tensor:
        return np.minimum(self.take("frames_before", rows), rows - self.start)

    def paths(self) -> tuple[Array, Array]:
        """All achieved goals, and those among them from which a step leads to the next."""
        rows = np.arange(self.start, self.end)
        return self.take("achieved_goal", rows), np.flatnonzero(self.steps_left(rows) > 0)
