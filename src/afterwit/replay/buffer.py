"""The replay buffer: a storage, a sampler of it, and the statistics that the sampler needs."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from afterwit.core import infos
from afterwit.core.state import saved_as
from afterwit.core.steps import Array, Batch, Steps, ValueScale, map_arrays
from afterwit.goals.new_steps import NewSteps
from afterwit.maths.arrays import Random, may_hold
from afterwit.maths.moments import Tensor
from afterwit.replay.episodes import EpisodeAssembler
from afterwit.replay.sampler import Drawn, Sampler, Statistics
from afterwit.replay.storage import IMITATED


class Recorded(NamedTuple):
    """Episodes that are replayed beside a run's own, from a buffer that is never overwritten."""

    buffer: "ReplayBuffer"
    rows: Callable[[int], Array]  # Which of a batch of that size are theirs.
    are_imitated: bool  # Then the learner is told.


class Imitated(NamedTuple):
    """Some of a run's own steps are replayed as demonstrations too: those that a person made."""

    sampler: Sampler
    rows: Callable[[int], Array]
    are_expected: bool  # Then batches have one form from the start, and nothing compiles later.
    with_successes: bool  # And whole episodes that succeed, as in IBRL (Hu et al., 2311.02198).

    def marks(self, steps: Steps) -> Array:
        return infos.takeovers(steps.info) | (self.with_successes and steps.success[-1] == 1)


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
    imitated: Imitated | None = None

    def __post_init__(self) -> None:
        self.running, self.task = EpisodeAssembler(self.storage.frames - 1), self.sampler.task
        self._priorities = self.storage.priorities
        self._shown = self.recorded and self.recorded.buffer

    def add(self, steps: Steps, is_learning: bool = False) -> None:
        """Stores the episodes that end within `steps`, which are [time, env, ...]."""
        for episode in self.running.add(steps):
            self._store(*episode)
        if is_learning and len(self.running) > self.count():  # Or most would go unlearned.
            self.flush()

    def count(self) -> int:
        return int(self.storage.count()) + (self._shown.count() if self._shown else 0)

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
        batch, rows = None, np.zeros((updates, 0), int)
        if not is_recorded.all():
            batch, rows = self._own(rng, updates, int((~is_recorded).sum()), progress)
        if is_recorded.any():
            theirs = self._recorded(rng, updates, int(is_recorded.sum()), progress)
            xp, order = theirs.reward.__array_namespace__(), np.argsort(is_recorded, stable=True)
            weight = xp.ones_like(theirs.reward) if self.storage.priorities else None
            batch = _joined([batch, theirs._replace(weight=weight)], np.argsort(order))
        assert batch
        if self.imitates:
            flags = batch.reward.__array_namespace__().tile(is_recorded.astype("f4"), (updates, 1))
            batch = batch._replace(demonstrated=flags)
        return batch, rows

    @property
    def imitates(self) -> bool:
        if self.imitated and (self.imitated.are_expected or self.storage.count(IMITATED)):
            return True
        return bool(self.recorded and self.recorded.are_imitated)

    def _own(self, rng: Random, updates: int, size: int, progress: float) -> tuple[Batch, Tensor]:
        count, priorities = updates * size, self.storage.priorities
        rows, weight = (
            priorities.draw(rng, count, progress)
            if priorities
            else (self.storage.draw(rng, count), None)
        )
        steps = self.at(rows, progress)
        for choose in self.sampler.row_choosers:
            steps, weight = choose(steps, weight, rng)
        batch = _in_batches(self.sampler.batch(steps, rng)._replace(weight=weight), updates)
        return batch, steps.rows.reshape(updates, -1)

    def _recorded(self, rng: Any, updates: int, size: int, progress: float) -> Batch:
        """Evenly from the demonstrations and the imitated steps together."""
        if not (self.imitated and (taken := self.storage.count(IMITATED))):
            assert self._shown
            return self._shown.sample(rng, updates, size, progress)[0]
        own = math.ceil(size * taken / (taken + (self._shown.count() if self._shown else 0)))
        steps = self.at(self.storage.draw(rng, updates * own, IMITATED), progress)
        batches = [_in_batches(self.imitated.sampler.batch(steps, rng), updates)]
        if self._shown and own < size:
            batches.append(self._shown.sample(rng, updates, size - own, progress)[0])
        return _joined(batches, rng.permutation(size))

    def at(self, rows: Tensor, progress: Tensor = 0.0) -> Drawn:
        return Drawn(rows, self.storage, self.statistics, self.task, progress)

    def blank(self, updates: int, batch_size: int) -> Batch:
        """Of the shapes and types that `sample` gives."""
        steps = self.at(np.zeros(updates * batch_size, int))
        batch = _in_batches(Sampler.batch(self.sampler, steps, np.random.default_rng(0)), updates)
        return batch._replace(
            weight=batch.reward if self.storage.priorities else None,
            demonstrated=batch.reward if self.imitates else None,
        )

    def update_priorities(self, rows: Array, td_errors: Array) -> None:
        if rows.size:
            self.storage.priorities.update(rows, td_errors[:, ~self._mix(td_errors.shape[1])])

    def value_scale(self) -> ValueScale:
        factor = self.sampler.replay.reward_scale
        scale: Any = self.sampler.value_scale(self.statistics)
        lowest, highest, unit = (factor * one for one in scale)
        if self._shown:
            xp, theirs = lowest.__array_namespace__(), self._shown.value_scale()
            lowest, highest = xp.minimum(lowest, theirs.lowest), xp.maximum(highest, theirs.highest)
            unit = unit if self.task else theirs.unit  # Its own would jump at a first, rare reward.
        return ValueScale(lowest, highest, unit)

    def _mix(self, batch_size: int) -> Array:
        if self.recorded and not may_hold(self.storage.count() > 0):
            return np.ones(batch_size, bool)
        has_some = self.imitated and self.storage.count(IMITATED)
        source = self.recorded or (self.imitated if has_some else None)
        return source.rows(batch_size) if source else np.zeros(batch_size, bool)

    def _store(self, piece: Steps, context: int) -> None:
        piece = self.prepare(piece)
        new = NewSteps.of_episode(piece.at(slice(context, None)))
        self.statistics, columns = self.sampler.describe(self.statistics, new)
        columns |= {IMITATED: self.imitated.marks(new.steps)} if self.imitated else {}
        self.storage.store(piece, context, columns)


def _joined(batches: Sequence[Batch | None], order: Array) -> Batch:
    first, *rest = filter(None, batches)
    xp = first.reward.__array_namespace__()
    return map_arrays(lambda *parts: xp.concatenate(parts, 1)[:, order], first, *rest)


def _in_batches(batch: Batch, updates: int) -> Batch:
    return map_arrays(lambda v: v.reshape(updates, len(v) // updates, *v.shape[1:]), batch)
