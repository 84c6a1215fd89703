"""The off-policy loop: act with noise, store the steps, sample batches, update."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Literal

import jax
import numpy as np

from afterwit.algorithms.learner import Context, Learner, OptimiserSettings
from afterwit.core import interrupts, seeds
from afterwit.core.settings import setting
from afterwit.core.state import saved_as
from afterwit.core.steps import Array, Batch, Observation, Steps, ValueScale
from afterwit.drivers.driver import Driver, Explorer, initial_state, require_finite
from afterwit.drivers.exploration import Exploration
from afterwit.drivers.updates import CompiledUpdates
from afterwit.networks.actor import Actor, Memory
from afterwit.networks.layers import Weights
from afterwit.ranks.group import Group
from afterwit.replay.buffer import ReplayBuffer


@dataclasses.dataclass(frozen=True)
class OffPolicySettings:
    """Collecting and learning"""

    num_envs: int = setting(8, "Copies of the env that are stepped together.", least=1, most=4096)
    cycle_length: int | None = setting(
        50, "Steps of each env between rounds of learning; auto is the env's time limit.", least=1
    )
    learning_starts: int = setting(
        2000, "Env steps of random actions before learning starts.", least=0
    )
    batch_size: int = setting(256, "Replayed transitions in an update.", least=1, most=100_000)
    updates_per_step: float = setting(0.4, "Gradient updates for each env step.", above=0)
    updates_per_cycle: int | None = setting(
        None,
        "A fixed number of updates in each round of learning, in place of updates_per_step.",
        least=1,
    )
    overlap: bool = setting(
        True,
        "Learn on another thread while steps are collected, with a policy that is one round old.",
    )
    scale_values: bool = setting(True, "Divide rewards by their typical size for the learner.")
    moments_from: Literal["batches", "steps"] = setting(
        "batches", "Whether the input normaliser follows replayed batches or collected steps."
    )

    def idle(self) -> dict[str, str]:
        return {"updates_per_step": "updates_per_cycle is set"} if self.updates_per_cycle else {}


@saved_as(
    state="learner",
    moments="inputs",
    memory="memory",
    buffer="replay",
    exploration="exploration",
    steps="steps",
    updates="updates",
    updates_due="updates_due",
    is_fine_tuning="fine_tuning",
)
class OffPolicyDriver(Driver):
    def __init__(
        self,
        learner: Learner,
        buffer: ReplayBuffer,
        exploration: Exploration,
        seed: int,
        group: Group,
    ) -> None:
        self.learner, self.buffer, self.exploration = learner, buffer, exploration
        self.seed, self.group = seed, group
        self.own = own = learner.settings[OffPolicySettings]
        assert own.cycle_length is not None, "an automatic length is resolved with the env"
        self.num_envs, self.cycle_length, self.overlap = own.num_envs, own.cycle_length, own.overlap
        self.replay, self.needs_info = buffer, buffer.needs_info

        rng = seeds.generator(seed, seeds.Use.WEIGHTS)
        self.state = initial_state(learner, rng)
        self.moments = learner.network.preprocessor.initial_moments()
        self.memory = self.actor(self.state.weights).blank_memory(group.share(own.num_envs))
        self.steps, self.updates, self.updates_due, self.is_fine_tuning = 0, 0, 0.0, False
        per_cycle = own.updates_per_cycle or own.updates_per_step * own.num_envs * own.cycle_length
        self._compiled = CompiledUpdates(learner, per_cycle, own.moments_from == "batches")

    def explorer(self, cycle: int) -> Explorer:
        self._compiled.start_compiling(self.state, self.moments, self._blank, self._context(0))
        actor, rng = self.actor(self.state.weights), self._generator(seeds.Use.EXPLORATION, cycle)
        is_warming_up = self.own.learning_starts > 0 and not (self.updates or self.is_fine_tuning)
        choose = self.exploration.policy(actor, self.learner.act, rng, is_warming_up)

        def act(observation: Observation, episode_start: Array) -> Array:
            inputs = actor.stack(observation, self.memory._replace(episode_start=episode_start))
            self.memory = Memory(episode_start, *inputs, self.memory.rnn_state)
            return choose(actor.normalise(inputs), episode_start)

        return act

    def observe(self, steps: Steps) -> None:
        count = sum(self.group.gather(steps.reward.size))
        preprocessor = self.learner.network.preprocessor
        self.steps += count
        is_learning = self.steps >= self.own.learning_starts
        self.buffer.add(preprocessor.compress_steps(steps), is_learning)
        if is_learning:
            self.updates_due += self.own.updates_per_cycle or self.own.updates_per_step * count
        if self.own.moments_from == "steps":
            actor = self.actor(self.state.weights)
            seen = actor.features(steps.observation).vector[~steps.broken]
            self.moments = actor.with_moments_of(seen, self.learner.allreduce).moments

    def learn(self, cycle: int, progress: float) -> Mapping[str, float]:
        metrics, due = self.exploration.follow_schedule(progress), int(self.updates_due)
        if not due or not all(self.group.gather(len(self.buffer.steps))):
            return metrics
        rng, size = self._generator(seeds.Use.REPLAY, cycle), self._compiled.size
        state, moments, reports = self.state, self.moments, []
        for done in range(0, due, size):
            interrupts.check()
            count, context = min(size, due - done), self._context(progress, done)
            batches, rows = self.buffer.sample(rng, size, self._batch_size, progress)
            state, moments, report = self._compiled(state, moments, batches, count, context)
            if batches.weight is not None:
                self.buffer.update_priorities(
                    rows[:count], np.asarray(report.pop("td_errors"))[:count]
                )
            reports.append(report)
            # Sampling while XLA works takes time from the envs, and could reorder ranks' calls.
            may_sample_ahead = self.is_bottleneck and self.group.size == 1
            jax.block_until_ready(reports[-2:-1] if may_sample_ahead else report)  # type: ignore[no-untyped-call]

        reports = jax.device_get(reports)
        metrics |= {name: sum(float(r[name].sum()) for r in reports) / due for name in reports[0]}
        require_finite(metrics, state.weights)
        self.state, self.moments = state, moments
        self.updates, self.updates_due = self.updates + due, self.updates_due - due
        return metrics | self.after_learning(rng, jax.tree.map(lambda values: values[0], batches))

    def after_learning(self, rng: np.random.Generator, batch: Batch) -> dict[str, float]:
        return self.exploration.adapt(self.actor(self.state.weights), batch.observation, rng)

    def actor(self, weights: Weights) -> Actor:
        return Actor(self.learner.network, *jax.device_get((self.moments, weights)))

    def test_actor(self) -> Actor:
        return self.actor(self.learner.test_weights(self.state))

    def model_extras(self) -> dict[str, Any]:
        return self.learner.model_extras(self.state)

    def start_from(self, actor: Actor, extras: dict[str, Any] | None) -> None:
        state = self.learner.init(actor.weights, seeds.generator(self.seed, seeds.Use.WEIGHTS))
        self.state = self.learner.with_model_extras(state, extras) if extras else state
        self.moments, self.is_fine_tuning = actor.moments, True

    def learned(self) -> dict[str, Any]:
        return self.buffer.outcomes.learned()

    def store_running_episodes(self) -> None:
        self.buffer.flush()

    def abandon_episodes(self) -> None:
        self.buffer.running.abandon()

    def _context(self, progress: float, done: int = 0) -> Context:
        lowest, highest, units = zip(*self.group.gather(self.buffer.value_scale()), strict=True)
        unit = sum(units) / len(units) if self.own.scale_values else 1.0
        scale = ValueScale._make(np.array([min(lowest) / unit, max(highest) / unit, unit], "f4"))
        rate = self.learner.settings[OptimiserSettings].rate(progress)
        seed = seeds.env_seed(self.seed, seeds.Use.LEARNING) ^ self.group.rank
        return Context(
            np.float32(progress), rate, np.int32(self.updates + done), np.int32(seed), scale
        )

    def _blank(self, updates: int) -> Batch:
        return self.buffer.blank(updates, self._batch_size)

    @property
    def _batch_size(self) -> int:
        return self.group.share(self.own.batch_size)

    def _generator(self, use: seeds.Use, cycle: int) -> np.random.Generator:
        return seeds.of_rank(self.group.rank, self.seed, use, cycle)
