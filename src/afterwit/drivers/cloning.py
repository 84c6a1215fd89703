"""Behaviour cloning as a run of its own, and as the start of an on-policy run."""

import dataclasses
import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from afterwit.algorithms.bc import BC, BCSettings
from afterwit.algorithms.learner import Context, Learner, OptimiserSettings
from afterwit.algorithms.on_policy import State
from afterwit.core import interrupts, seeds
from afterwit.core.errors import InputError
from afterwit.core.rules import DEMOS
from afterwit.core.settings import setting
from afterwit.core.state import saved_as
from afterwit.core.steps import Array, Inputs, Rollout
from afterwit.data.demonstrations import Demonstrations
from afterwit.drivers.driver import Cycle, Done, Driver, initial_state, require_finite
from afterwit.maths.allreduce import AllReduce
from afterwit.networks.actor import Actor
from afterwit.networks.chunks import ChunkSettings
from afterwit.ranks.group import Group

_UPDATES_PER_CYCLE = 50
_LEAST_EPISODES_TO_SPLIT = 5  # With fewer, steps are held back instead of whole episodes.
_PRETRAINING_BATCH, _PRETRAINING_RATE = 128, np.float32(1e-3)


@dataclasses.dataclass(frozen=True)
class PretrainingSettings:
    """Demonstrations"""

    pretrain_steps: int = setting(
        300_000,
        "Demonstrated samples to clone before training starts.",
        least=0,
        needs=[DEMOS],
        fixed=True,
        before=0,
    )


class Examples:
    """Demonstrated steps, as the actor would see them."""

    def __init__(self, demonstrations: Demonstrations, actor: Actor) -> None:
        own = [(actor.features(one.observation), one.action) for one in demonstrations.episodes]
        inputs, actions = zip(*own, strict=True)
        self.inputs = Inputs._make(map(np.concatenate, zip(*inputs, strict=True)))
        self._action, self.lengths = np.concatenate(actions), list(map(len, actions))
        self._firsts = np.repeat(np.cumsum([0, *self.lengths[:-1]]), self.lengths)
        self._lasts = np.repeat(np.cumsum(self.lengths) - 1, self.lengths)

    def __len__(self) -> int:
        return len(self._action)

    def batches(self, rows: Array, actor: Actor) -> Rollout:
        """For `rows` of [update, row]."""
        back = np.arange(1 - actor.network.preprocessor.frames, 1)
        frames = np.maximum(rows[..., None] + back, self._firsts[rows][..., None])
        stacked = Inputs._make(part[frames].reshape(*rows.shape, -1) for part in self.inputs)
        ahead = np.arange(actor.network.chunks.length if actor.network.chunks else 1)
        action = self._action[np.minimum(rows[..., None] + ahead, self._lasts[rows][..., None])]
        return as_rollout(actor.normalise(stacked), action.reshape(*rows.shape, -1), actor)


def as_rollout(inputs: Inputs, action: Array, actor: Actor) -> Rollout:
    action = action.astype("i4" if actor.spaces.discrete_actions else "f4")
    none, ones = np.zeros((*action.shape[:-1], 0), "f4"), np.ones(action.shape[:-1], "f4")
    return Rollout(inputs, ones > 0, none, action, none, ones, ones, ones)


def pretrained(
    actor: Actor, learner: Learner, demonstrations: Demonstrations, rng: np.random.Generator
) -> Actor:
    """Every rank does the same, so nothing needs averaging."""
    if not (samples := learner.settings[PretrainingSettings].pretrain_steps):
        return actor
    cloner = BC().bind(learner.settings, learner.network, AllReduce())
    examples, shape = Examples(demonstrations, actor), (_UPDATES_PER_CYCLE, _PRETRAINING_BATCH)
    if not actor.moments.rows:
        actor = actor.with_moments_of(examples.inputs.vector, AllReduce())
    state = cloner.init(actor.weights, rng)
    for _ in range(math.ceil(samples / math.prod(shape))):
        interrupts.check()
        batches = examples.batches(rng.integers(len(examples), size=shape), actor)
        state, metrics = cloner.update(state, batches, Context(0, _PRETRAINING_RATE, 0, 0))
        require_finite(metrics)
    return dataclasses.replace(actor, weights=state.weights)


@saved_as(
    state="learner",
    _best="best",
    _moments="inputs",
    _lowest="lowest_loss",
    _waited="waited",
    _executed="executed",
)
class CloningDriver(Driver):
    """It takes no steps in the env. Its "envs" are the rows of a batch, and its steps samples."""

    is_offline = True
    state: State
    _examples: Any
    _training: Any  # Its steps, or how many of the first they are.

    def __init__(
        self, learner: BC, demonstrations: Demonstrations | None, seed: int, group: Group
    ) -> None:
        self._learner, self._own = learner, learner.settings[BCSettings]
        self._seed, self._group, self.demonstrations = seed, group, demonstrations
        self.num_envs, self.cycle_length = self._own.batch_size, _UPDATES_PER_CYCLE
        self._executed = learner.network.chunks and learner.network.chunks.length
        network, rng = learner.network, seeds.generator(seed, seeds.Use.WEIGHTS)
        actor = Actor(network, network.preprocessor.initial_moments(), network.init(rng))
        seen = self._prepare(actor, seeds.generator(seed, seeds.Use.PROBE))
        self.start_from(actor.with_moments_of(seen, AllReduce()), None)
        self._lowest, self._waited = math.inf, 0

    @property
    def stop_reason(self) -> str | None:
        if 0 < self._own.patience <= self._waited:
            return f"Stopped early: the validation loss has not fallen below {self._lowest:.3g}."
        return None

    def cycle(self, run: Cycle) -> Done:
        updates = run.length(self, run.counters.steps)
        metrics = run.learning(functools.partial(self.learn, updates), run.progress)
        return [], updates * self._group.share(self.num_envs), metrics

    def learn(self, updates: int, cycle: int, progress: float) -> Mapping[str, float]:
        rng = seeds.generator(self._seed, seeds.Use.LEARNING, cycle)
        rows = rng.choice(self._training, (updates, self._own.batch_size))
        batches = self._examples.batches(
            rows[:, self._group.rank :: self._group.size], self.test_actor()
        )
        rate = self._learner.settings[OptimiserSettings].rate(progress)
        state, report = self._learner.update(
            self.state, batches, Context(progress, rate, cycle, 0, rng=rng)
        )
        metrics = {name: float(value) for name, value in report.items()}
        if len(self._validation):
            metrics["validation_loss"] = self._validate(state.weights)
        require_finite(metrics, state.weights)
        self.state, self._waited = state, self._waited + 1
        if (loss := metrics.get("validation_loss", -math.inf)) <= self._lowest:
            self._best, self._lowest, self._waited = state.weights, loss, 0
        if self._executed:  # A flow goes on gaining long after this loss has stopped falling.
            self._best = state.weights
        return metrics

    def test_actor(self) -> Actor:
        """The one with the lowest validation loss, or with chunks the latest."""
        network = self._learner.network
        if network.chunks and self._executed:
            chunks = dataclasses.replace(network.chunks, executed=self._executed)
            network = (
                network if chunks == network.chunks else dataclasses.replace(network, chunks=chunks)
            )
        return Actor(network, self._moments, self._best)

    def start_from(self, actor: Actor, extras: dict[str, Any] | None) -> None:
        self._moments, self._best = actor.moments, actor.weights
        self.state = initial_state(self._learner, self._seed, actor.weights)

    def _prepare(self, actor: Actor, rng: np.random.Generator) -> Array:
        """Holds out some examples, and returns inputs for the normaliser."""
        assert self.demonstrations
        self._examples = Examples(self.demonstrations, actor)
        self._training, self._validation = self._split(rng)
        return np.asarray(self._examples.inputs.vector[self._training])

    def _split(self, rng: np.random.Generator) -> tuple[Array, Array]:
        lengths, share = self._examples.lengths, self._own.validation_share
        sizes = lengths if len(lengths) >= _LEAST_EPISODES_TO_SPLIT else [1] * sum(lengths)
        held = math.ceil(share * len(sizes))
        if held == len(sizes):
            raise InputError(f"validation_share {share:g} leaves no demonstration to train on.")
        is_held = np.repeat(rng.permutation(len(sizes)) < held, sizes)
        return np.flatnonzero(~is_held), np.flatnonzero(is_held)

    def _validate(self, weights: Any) -> float:
        """In parts of one size, so that memory is bounded and one compilation serves."""
        count, total, misses = len(self._validation), 0.0, list[Array]()
        size = min(count, 256 if self._learner.network.preprocessor.may_convolve else 4096)
        for first in range(0, count, size):
            places = np.arange(first, first + size)[None]
            batch = self._examples.batches(self._validation[places % count], self.test_actor())
            batch = batch._replace(weight=(places < count).astype("f4"))
            loss, own = self._learner.validate(weights, batch)
            total, misses = total + float(loss) * float(batch.weight.sum()), [*misses, own]
        chunks = self._learner.network.chunks
        if chunks and self._learner.settings[ChunkSettings].chunk is None:
            self._executed = chunks.worth_executing(np.concatenate(misses)[:count])
        return self._group.gather(total / count)[0]
