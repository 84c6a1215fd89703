"""Learning from logged episodes, and then from those and the env's steps together."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from afterwit.algorithms.bc import BC
from afterwit.algorithms.learner import Learner
from afterwit.core import seeds
from afterwit.core.errors import InputError
from afterwit.core.rules import COLLECTING
from afterwit.core.settings import setting
from afterwit.core.steps import Array, Batch, Rollout
from afterwit.data import sources
from afterwit.data.dataset import Dataset
from afterwit.data.layouts import Arrays
from afterwit.drivers import cloning
from afterwit.drivers.driver import Cycle, Done
from afterwit.drivers.exploration import Exploration
from afterwit.drivers.off_policy import OffPolicyDriver
from afterwit.maths.lazy import jax
from afterwit.networks.actor import Actor
from afterwit.ranks.group import Group
from afterwit.replay.buffer import ReplayBuffer

_CYCLE = 500  # Updates on the data, at most.
_RUN = 32
_HELD_OUT_STEPS = 4096  # That are scored each time.


@dataclasses.dataclass(frozen=True)
class DataSettings:
    """Logged data"""

    data: Any = setting(
        None,
        "Logged episodes: an .npz or HDF5 file, a folder, or a LeRobot or Minari dataset.",
        main=True,
    )
    updates: int | None = setting(None, "Gradient updates on the logged data.", least=0, main=True)

    def __post_init__(self) -> None:
        data = self.data
        if isinstance(data, str | os.PathLike):
            data = sources.absolute(data)
        elif isinstance(data, Mapping):
            data = Arrays([data])
        elif isinstance(data, list | tuple) and all(isinstance(one, Mapping) for one in data):
            data = Arrays(data)
        elif not (data is None or isinstance(data, Arrays | Dataset)):
            kind = type(data).__name__
            raise InputError(
                f"data must be a path, a dict of arrays or a list of them, not {kind}."
            )
        object.__setattr__(self, "data", data)


@dataclasses.dataclass(frozen=True)
class OfflineSettings:
    """Logged data"""

    validation_share: float | None = setting(
        None,
        "Share of the logged episodes that is held out and scored; auto is 0.1 if there are no "
        "tests, and else 0.",
        least=0,
        below=1,
    )
    data_share: float = setting(
        0.25,
        "Share of each batch in fine-tuning that is logged steps.",
        least=0,
        below=1,
        needs=[COLLECTING],
    )

    def logged_rows(self, batch_size: int) -> Array:
        """Every batch has logged steps beside the new ones (Ball et al., arXiv 2302.02948)."""
        count = min(round(self.data_share * batch_size), batch_size - 1)
        return np.arange(batch_size) >= batch_size - count


class OfflineDriver(OffPolicyDriver):
    """After `pretrain`, it goes on as any off-policy driver, with the same learner and state."""

    def __init__(
        self,
        learner: Learner,
        buffer: ReplayBuffer,
        held_out: ReplayBuffer,
        exploration: Exploration,
        seed: int,
        group: Group,
    ) -> None:
        super().__init__(learner, buffer, exploration, seed, group)
        assert buffer.recorded
        self._logged, self._held_out = buffer.recorded.buffer, held_out
        self.is_fine_tuning = True  # It never warms up with random actions.
        self.offline_updates = learner.settings[DataSettings].updates or 0

    def cycle(self, run: Cycle) -> Done:
        if (done := run.counters.updates) >= self.offline_updates:
            return super().cycle(run)
        end = min(run.next_stop(done, self.offline_updates), (done // _CYCLE + 1) * _CYCLE)
        learn = functools.partial(self.pretrain, end - done)
        metrics = run.learning(learn, done / self.offline_updates)
        run.counters.updates = end
        return [], 0, metrics

    def pretrain(self, updates: int, cycle: int, progress: float) -> Mapping[str, float]:
        with self._replaying(self._logged, updates):
            metrics = self.learn(cycle, progress)
        return {**metrics, **self._validate(progress)}

    @contextlib.contextmanager
    def _replaying(self, buffer: ReplayBuffer, updates: int) -> Iterator[None]:
        before = self.buffer, self.updates_due
        self.buffer, self.updates_due = buffer, updates
        try:
            yield
        finally:
            self.buffer, self.updates_due = before

    def _validate(self, progress: float) -> dict[str, float]:
        """The losses of updates on held-out steps, whose weights are thrown away."""
        if not self._held_out.storage.count():
            return {}
        rng, size = self._generator(seeds.Use.PROBE, 0), self._compiled.size
        batches, _ = self._held_out.sample(rng, size, self._batch_size, progress)
        context = self._context(progress)._replace(learning_rate=np.float32(0))
        count = min(size, max(1, _HELD_OUT_STEPS // self.own.batch_size))
        _, _, report = self._compiled(self.state, self.moments, batches, count, context)
        losses = {n: v for n, v in jax.device_get(report).items() if n.endswith("_loss")}
        return {f"validation_{name}": float(v.sum()) / count for name, v in losses.items()}


class LoggedExamples:
    """Steps are numbered through the training episodes, and then through the held-out ones."""

    def __init__(self, training: ReplayBuffer, held_out: ReplayBuffer) -> None:
        self.training, self.held_out = training, held_out

    def batches(self, steps: Array, actor: Actor) -> Rollout:
        """For `steps` of [update, row]."""
        batch = self.batch(steps.ravel())
        examples = actor.replayed_inputs(batch.observation), batch.action
        inputs, action = jax.tree.map(lambda v: v.reshape(*steps.shape, v.shape[-1]), examples)
        return cloning.as_rollout(inputs, action, actor)

    def batch(self, steps: Array) -> Batch:
        """The steps decide their goals, so that held-out ones always get the same."""
        buffer, rng = self.training, np.random.default_rng(steps[:16])
        if steps[0] >= buffer.storage.count():
            buffer, steps = self.held_out, steps - buffer.storage.count()
        return buffer.sampler.batch(buffer.at(buffer.storage.episodes.rows_of(steps)), rng)


class LoggedCloning(cloning.CloningDriver):
    def __init__(self, learner: BC, examples: LoggedExamples, seed: int, group: Group) -> None:
        self._logged = examples
        super().__init__(learner, None, seed, group)

    def _prepare(self, actor: Actor, rng: np.random.Generator) -> Array:
        self._examples = examples = self._logged
        self._training, held = examples.training.storage.count(), examples.held_out.storage.count()
        self._validation = self._training + rng.choice(held, min(held, _HELD_OUT_STEPS), False)
        if actor.network.chunks:  # It takes runs of consecutive steps to tell how long one lasts.
            firsts = rng.permutation(range(0, held, _RUN))[: _HELD_OUT_STEPS // _RUN, None]
            steps = (firsts + np.arange(_RUN)).ravel().astype(int)
            self._validation = self._training + steps[steps < held]
        preprocessor = actor.network.preprocessor
        count = _HELD_OUT_STEPS // preprocessor.frames
        seen = examples.batch(rng.integers(self._training, size=count)).observation
        vectors: Array = preprocessor.split_frames(preprocessor.stacked_features(seen).vector)
        return vectors[:, -1]
