"""The replay buffer: a storage, a sampler of it, and the statistics that the sampler needs."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from afterwit.core.state import saved_as
from afterwit.core.steps import Array, Batch, Steps, ValueScale, map_arrays
from afterwit.goals.new_steps import NewSteps
from afterwit.maths.arrays import Random
from afterwit.maths.moments import Tensor
from afterwit.replay.episodes import EpisodeAssembler
from afterwit.replay.sampler import Drawn, Sampler, Statistics


class Recorded(NamedTuple):
    """Episodes that are replayed beside a run's own, from a buffer that is never overwritten."""

    buffer: "ReplayBuffer"
    rows: Callable[[int], Array]  # Which of a batch of that size are theirs.
    are_imitated: bool  # Then the learner is told.


@saved_as(
    statistics="", _priorities="priorities", running="unfinished", task="task", _shown="shown"
)
@dataclasses.dataclass
class ReplayBuffer:
    sampler: Sampler
    storage: Any
    statistics: Statistics
    recorded: Recorded | None = None
    prepare: Callable[[Steps], Steps] = lambda piece: piece  # Before it is stored.

    def __post_init__(self) -> None:
        self.running, self.task = EpisodeAssembler(self.storage.frames - 1), self.sampler.task
        self._priorities = self.storage.priorities
        self._shown = self.recorded and self.recorded.buffer

    def add(self, steps: Steps, is_learning: bool = False) -> None:
        """Stores the episodes that end within `steps`, which are [time, env, ...]."""
        for episode in self.running.add(steps):
            self._store(*episode)
        if is_learning and len(self.running) > self.storage.count():  # Or most would go unlearned.
            self.flush()

    def flush(self) -> None:
        """Stores the episodes under way, cut as if by a time limit."""
        for episode in self.running.flush():
            self._store(*episode)

    def measure(self) -> None:
        """Comes before sampling, on the host."""
        for buffer in filter(None, (self, self._shown)):
            buffer.statistics = buffer.sampler.measured(buffer.statistics, buffer.storage)

    def sample(
        self, rng: Random, updates: int, batch_size: int, progress: float
    ) -> tuple[Batch, Tensor]:
        """Batches as [update, row, ...], and the rows of this storage that they start from."""
        is_recorded = self._mix(batch_size)
        count, priorities = updates * int((~is_recorded).sum()), self.storage.priorities
        rows, weight = (
            priorities.draw(rng, count, progress)
            if priorities
            else (self.storage.draw(rng, count), None)
        )
        steps = self.at(rows, progress)
        for choose in self.sampler.row_choosers:
            steps, weight = choose(steps, weight, rng)
        batch = _in_batches(self.sampler.batch(steps, rng)._replace(weight=weight), updates)
        if self._shown and is_recorded.any():
            theirs, _ = self._shown.sample(rng, updates, int(is_recorded.sum()), progress)
            xp, order = steps.xp, np.argsort(np.argsort(is_recorded, stable=True))
            theirs = theirs._replace(weight=xp.ones_like(theirs.reward))
            batch = map_arrays(lambda *both: xp.concatenate(both, 1)[:, order], batch, theirs)
        if self.recorded and self.recorded.are_imitated:
            batch = batch._replace(
                demonstrated=steps.xp.tile(is_recorded.astype("f4"), (updates, 1))
            )
        return batch, steps.rows.reshape(updates, -1)

    def at(self, rows: Tensor, progress: Tensor = 0.0) -> Drawn:
        return Drawn(rows, self.storage, self.statistics, self.task, progress)

    def blank(self, updates: int, batch_size: int) -> Batch:
        """Of the shapes and types that `sample` gives."""
        steps = self.at(np.zeros(updates * batch_size, int))
        batch = _in_batches(Sampler.batch(self.sampler, steps, np.random.default_rng(0)), updates)
        return batch._replace(
            weight=batch.reward if self.storage.priorities else None,
            demonstrated=batch.reward if self.recorded and self.recorded.are_imitated else None,
        )

    def update_priorities(self, rows: Array, td_errors: Array) -> None:
        self.storage.priorities.update(rows, td_errors[:, ~self._mix(td_errors.shape[1])])

    def value_scale(self) -> ValueScale:
        factor = self.sampler.replay.reward_scale
        scale: Any = self.sampler.value_scale(self.statistics)
        lowest, highest, unit = (factor * one for one in scale)
        if self._shown:
            xp, theirs = lowest.__array_namespace__(), self._shown.value_scale()
            lowest, highest = xp.minimum(lowest, theirs.lowest), xp.maximum(highest, theirs.highest)
        return ValueScale(lowest, highest, unit)

    def _mix(self, batch_size: int) -> Array:
        return self.recorded.rows(batch_size) if self.recorded else np.zeros(batch_size, bool)

    def _store(self, piece: Steps, context: int) -> None:
        piece = self.prepare(piece)
        new = NewSteps.of_episode(piece.at(slice(context, None)))
        self.statistics, columns = self.sampler.describe(self.statistics, new)
        self.storage.store(piece, context, columns)


def _in_batches(batch: Batch, updates: int) -> Batch:
    return map_arrays(lambda v: v.reshape(updates, len(v) // updates, *v.shape[1:]), batch)
