"""The on-policy loop: act, make a rollout of the steps, update."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from afterwit.algorithms.learner import Context, Learner, OptimiserSettings
from afterwit.core import interrupts, seeds
from afterwit.core.memory import require_memory
from afterwit.core.settings import setting
from afterwit.core.state import saved_as
from afterwit.core.steps import Steps
from afterwit.drivers import cloning
from afterwit.drivers.collection import Explorer
from afterwit.drivers.driver import initial_state, require_finite
from afterwit.drivers.host import HostDriver
from afterwit.drivers.rollouts import RewardScaler, RewardSettings, RolloutBuffer, to_rollout
from afterwit.maths.lazy import jax
from afterwit.networks import compiling
from afterwit.networks.actor import Actor
from afterwit.ranks.group import Group
from afterwit.replay.segments import SegmentReplay, Segments, SegmentSettings

_COPIES = 6  # Of a rollout's observations, while it is collected and learned from.


@dataclasses.dataclass(frozen=True)
class RolloutSettings:
    """Collecting and learning"""

    num_envs: int = setting(
        8, "Copies of the env that are stepped together.", least=1, most=4096, fixed=True, main=True
    )
    rollout_length: int | None = setting(
        None, "Steps of each env in a rollout; auto divides rollout_steps by num_envs.", least=1
    )
    rollout_steps: int = setting(
        2048,
        "Steps in a rollout, over all envs. rollout_length overrides it.",
        least=1,
        resolves="rollout_length",
        main=True,
    )


def rollout_buffer(actor: Actor, envs: int, length: int) -> RolloutBuffer:
    buffer = RolloutBuffer(actor, envs, length)
    require_memory("A rollout", _COPIES * sum(part.nbytes for part in buffer.blank().seen))
    return buffer


@dataclasses.dataclass
class ScheduleWatch:
    own: OptimiserSettings
    notices: list[str]
    has_warned: bool = False

    def check(self, progress: float) -> None:
        is_named = isinstance(self.own.schedule, str) and self.own.schedule != "constant"
        if progress >= 1 and is_named and not self.has_warned:
            self.has_warned = True
            self.notices.append(
                f"The schedule has ended, so the learning rate stays at {self.own.rate(1):.2g}; "
                "for a new schedule, start a run with this one as init."
            )


@saved_as(
    state="learner",
    moments="inputs",
    buffer="",
    rewards="rewards",
    steps="steps",
    updates="updates",
)
class OnPolicyDriver(HostDriver):
    def __init__(self, learner: Learner, seed: int, group: Group, notices: list[str]) -> None:
        own, network = learner.settings[RolloutSettings], learner.network
        assert own.rollout_length is not None, "an automatic length is resolved with the env"
        self.num_envs, self.cycle_length = own.num_envs, own.rollout_length
        self.learner, self.seed, self.group = learner, seed, group

        self.state = initial_state(learner, seed)
        self.moments, self.steps, self.updates = network.preprocessor.initial_moments(), 0, 0
        self.buffer = rollout_buffer(
            self.test_actor(), group.share(own.num_envs), self.cycle_length
        )
        self.rewards = RewardScaler(
            learner.settings[RewardSettings], self.buffer.num_envs, learner.allreduce
        )
        self._latest: Segments | None = None
        self._schedule = ScheduleWatch(learner.settings[OptimiserSettings], notices)
        self._update: Callable[..., Any] = learner.update
        if not learner.loops_in_python:
            self._update = compiling.jit(
                learner.update, learner.settings, convolves=network.preprocessor.may_convolve
            )

    def explorer(self, cycle: int) -> Explorer:
        if cycle == 0 and self.demonstrations:
            rng = seeds.generator(self.seed, seeds.Use.PRETRAINING)
            self.start_from(
                cloning.pretrained(self.test_actor(), self.learner, self.demonstrations, rng), None
            )
        rng = seeds.of_rank(self.group.rank, self.seed, seeds.Use.EXPLORATION, cycle)
        return self.buffer.explorer(self._actor(), self.learner.act, rng)

    def observe(self, steps: Steps) -> None:
        segments = self.buffer.segments(steps)
        own = int(segments.played.is_step.sum()), float(np.abs(segments.played.reward).max())
        counts, largest = zip(*self.group.gather(own), strict=True)
        # A step from the budget's last few rows would be mostly noise.
        is_too_short = self.steps and 2 * len(steps.reward) < self.cycle_length
        self._latest = None if is_too_short or not any(counts) else segments
        self.steps += sum(counts)
        if self._latest:
            self.rewards.observe(segments.played, max(largest))

    def learn(self, cycle: int, progress: float) -> Mapping[str, float]:
        if (latest := self._latest) is None:
            return {}
        self._schedule.check(progress)
        # The normaliser moves after learning, so the learner sees the inputs that were acted on.
        # The very first policy hardly depends on its inputs, so it need not learn on raw ones.
        if is_first := not self.moments.rows:
            self._update_moments(latest)
        rng = seeds.of_rank(self.group.rank, self.seed, seeds.Use.LEARNING, cycle)
        metrics = self.learn_from(latest, progress, rng)
        if not is_first:
            self._update_moments(latest)
        return metrics

    def learn_from(
        self, segments: Segments, progress: float, rng: np.random.Generator
    ) -> dict[str, float]:
        interrupts.check()
        rollout = to_rollout(segments, self._actor(), self.rewards, self.learner.state_value)
        rate = self.learner.settings[OptimiserSettings].rate(progress)
        context = Context(progress, rate, self.updates, self._key_seed)
        if self.learner.loops_in_python:
            context = context._replace(rng=rng)
        state, report = self._update(self.state, rollout, context)
        metrics = {name: float(np.mean(value)) for name, value in jax.device_get(report).items()}
        require_finite(metrics, state.weights)
        self.state, self.updates = state, self.updates + 1
        return metrics

    def test_actor(self) -> Actor:
        return Actor(self.learner.network, self.moments, self.learner.test_weights(self.state))

    def model_extras(self) -> dict[str, Any]:
        return {"rewards": self.rewards.statistics, **self.learner.model_extras(self.state)}

    def start_from(self, actor: Actor, extras: dict[str, Any] | None) -> None:
        if extras:
            self.rewards.statistics = extras.pop("rewards")
        self.state = initial_state(self.learner, self.seed, actor.weights, extras)
        self.moments = actor.moments

    def _actor(self) -> Actor:
        return Actor(self.learner.network, self.moments, self.state.weights)

    def _update_moments(self, segments: Segments) -> None:
        frames = self.learner.network.preprocessor.split_frames(
            segments.seen.vector[segments.played.is_step]
        )
        self.moments = self._actor().with_moments_of(frames[:, -1], self.learner.allreduce).moments

    @functools.cached_property
    def _key_seed(self) -> int:
        return seeds.env_seed(self.seed, seeds.Use.LEARNING) ^ self.group.rank


class ReplayingDriver(OnPolicyDriver):
    """ACER's: after each new rollout it also learns from a few replayed ones."""

    replay: SegmentReplay

    def __init__(self, learner: Learner, seed: int, group: Group, notices: list[str]) -> None:
        super().__init__(learner, seed, group, notices)
        self._own = own = learner.settings[SegmentSettings]
        frames = learner.network.preprocessor.frames if own.store_frames_once else 1
        self.replay = SegmentReplay(group.share(own.buffer_size), self.buffer.blank(), frames)

    def learn_from(
        self, segments: Segments, progress: float, rng: np.random.Generator
    ) -> dict[str, float]:
        self.replay.add(segments)
        metrics = super().learn_from(segments, progress, rng)
        replays = self.group.gather(rng.poisson(self._own.replay_ratio))[0]
        for _ in range(replays * (self.steps >= self._own.learning_starts)):
            super().learn_from(self.replay.sample(rng, self.buffer.num_envs), progress, rng)
        return metrics
