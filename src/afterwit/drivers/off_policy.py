"""The off-policy loop: act with noise, store the steps, sample batches, update."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from afterwit.algorithms.learner import Context, Learner, OptimiserSettings
from afterwit.core import interrupts, seeds
from afterwit.core.rules import COLLECTING, Need, off
from afterwit.core.settings import setting
from afterwit.core.state import saved_as
from afterwit.core.steps import Array, Batch, Observation, Steps, ValueScale
from afterwit.drivers.cloning import PretrainingSettings
from afterwit.drivers.collection import Explorer
from afterwit.drivers.curriculum import Curriculum, Stalls
from afterwit.drivers.driver import in_32_bits, initial_state, require_finite
from afterwit.drivers.exploration import Exploration
from afterwit.drivers.host import HostDriver
from afterwit.drivers.updates import CompiledUpdates
from afterwit.maths.lazy import jax
from afterwit.networks.actor import Actor, Memory
from afterwit.networks.layers import Weights
from afterwit.ranks.group import Group
from afterwit.replay.buffer import ReplayBuffer


@dataclasses.dataclass(frozen=True)
class OffPolicySettings:
    """Collecting and learning"""

    num_envs: int = setting(
        8,
        "Copies of the env that are stepped together.",
        least=1,
        most=4096,
        needs=[COLLECTING],
        fixed=True,
    )
    cycle_length: int | None = setting(
        50,
        "Steps of each env between rounds of learning; auto is the env's time limit.",
        least=1,
        needs=[COLLECTING, off("is_robot", "on an instance, a cycle is an episode")],
    )
    learning_starts: int = setting(
        2000, "Env steps of random actions before learning starts.", least=0, needs=[COLLECTING]
    )
    batch_size: int = setting(
        256, "Replayed transitions in an update.", least=1, most=100_000, main=True
    )
    updates_per_step: float = setting(
        0.4,
        "Gradient updates for each env step.",
        above=0,
        needs=[
            COLLECTING,
            off("updates_per_cycle", "updates_per_cycle is set"),
            off("control_rate", "in real time, the learner uses all the time there is"),
        ],
        main=True,
    )
    updates_per_cycle: int | None = setting(
        None,
        "A fixed number of updates in each round of learning, in place of updates_per_step.",
        least=1,
        needs=[COLLECTING],
    )
    overlap: bool = setting(
        True,
        "Learn on another thread while steps are collected, with a policy that is one round old.",
        needs=[
            COLLECTING,
            Need(
                lambda _, run: run["driver"] != "compiled",
                "the compiled driver collects and learns in turn",
            ),
        ],
    )
    scale_values: bool = setting(
        True, "Divide rewards by their typical size for the learner.", fixed=True
    )
    moments_from: Literal["batches", "steps"] = setting(
        "batches", "Whether the input normaliser follows replayed batches or collected steps."
    )

    def updates_for(self, steps: int) -> float:
        """After a cycle of so many steps."""
        return self.updates_per_cycle or self.updates_per_step * steps

    def context(self, scale: ValueScale, *rest: Any) -> Context:
        """With Q's bounds in the learner's units."""
        lowest, highest, unit = scale if self.scale_values else (*scale[:2], 1.0)
        return Context._make((*rest, ValueScale(lowest / unit, highest / unit, unit), None))


@saved_as(
    state="learner",
    moments="inputs",
    memory="memory",
    buffer="replay",
    exploration="exploration",
    curriculum="curriculum",
    stalls="stalls",
    _compiled="first_policy",
    steps="steps",
    updates="updates",
    updates_due="updates_due",
    is_fine_tuning="fine_tuning",
)
class OffPolicyDriver(HostDriver):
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
        envs = group.share(own.num_envs)
        parts = learner.settings, buffer, learner.network.spaces, envs
        self.curriculum = Curriculum(*parts) if learner.settings.is_on("curriculum") else None
        self.stalls = Stalls(*parts) if learner.settings.is_on("stall_steps") else None
        # Under stalls any step may be the last of its episode, whose info is logged.
        self.replay, self.needs_info = buffer.storage, "info" in buffer.sampler.columns
        self.needs_info |= bool(self.stalls)

        self.state = initial_state(learner, seed)
        self.moments = learner.network.preprocessor.initial_moments()
        self.memory = self.actor(self.state.weights).blank_memory(envs)
        self.steps, self.updates, self.updates_due, self.is_fine_tuning = 0, 0, 0.0, False
        per_cycle = own.updates_for(own.num_envs * own.cycle_length)
        self._compiled = CompiledUpdates(learner, per_cycle, own.moments_from)

    def explorer(self, cycle: int) -> Explorer:
        self._start_compiling()
        if self.demonstrations and not (cycle or self.updates or self.is_fine_tuning):
            self._pretrain()
        actor, rng = self.actor(self.state.weights), self._generator(seeds.Use.EXPLORATION, cycle)
        is_warming_up = self.own.learning_starts > 0 and not (self.updates or self.is_fine_tuning)
        choose = self.exploration.policy(actor, self.learner.act, rng, is_warming_up)

        def act(observation: Observation, episode_start: Array) -> Array:
            if actor.network.chunks:  # Its own draws explore.
                memory = self.memory._replace(episode_start=episode_start)
                action, self.memory = actor.choose(observation, memory, rng)
                return action.clip(-1, 1)
            inputs = actor.stack(observation, self.memory._replace(episode_start=episode_start))
            self.memory = Memory(episode_start, *inputs, self.memory.rnn_state)
            return choose(actor.normalise(inputs), episode_start)

        explore: Explorer = act
        if self.curriculum:
            rng = self._generator(seeds.Use.CURRICULUM, cycle)
            explore = self.curriculum.steering(explore, rng, self.steps, self.updates > 0)
        return self.stalls.watching(explore) if self.stalls else explore

    @property
    def is_learning(self) -> bool:
        return self.steps >= self.own.learning_starts

    def wait_until_compiled(self) -> None:
        """The updates, and the actor if it acts through JAX."""
        actor = self.actor(self.state.weights)
        actor.choose(actor.spaces.zeros(1, dtype=float), actor.blank_memory(1), None)
        self._compiled.wait()

    def in_whole_calls(self, updates: float) -> int:
        return max(1, round(updates / self._compiled.size)) * self._compiled.size

    def gives_up(self) -> Array | bool:
        return self.stalls.have_stalled() if self.stalls else False

    def observe(self, steps: Steps) -> None:
        count = sum(self.group.gather(steps.reward.size))
        preprocessor = self.learner.network.preprocessor
        self.steps += count
        self.buffer.add(preprocessor.compress_steps(steps), self.is_learning)
        if self.is_learning:
            self.updates_due += self.own.updates_for(count)
        if self._compiled.moments_from == "steps":
            actor = self.actor(self.state.weights)
            seen = actor.features(steps.observation).vector[~steps.broken]
            self.moments = actor.with_moments_of(seen, self.learner.allreduce).moments

    def learn(self, cycle: int, progress: float) -> Mapping[str, float]:
        metrics, due = self.exploration.follow_schedule(progress), int(self.updates_due)
        if not due or not all(self.group.gather(self.buffer.count())):
            return metrics
        self._start_compiling()
        self.buffer.measure()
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
        self.state = initial_state(self.learner, self.seed, actor.weights, extras)
        self.moments, self.is_fine_tuning = actor.moments, True
        if extras is None:
            self._compiled.stay_near(actor.weights)

    def learned(self) -> dict[str, Any]:
        return self.buffer.task.for_params() if self.buffer.task else {}

    def store_running_episodes(self) -> None:
        self.buffer.flush()

    def abandon_episodes(self) -> None:
        self.buffer.running.abandon()

    def _start_compiling(self) -> None:
        if not self._compiled.has_program(imitates := self.buffer.imitates):
            blank = self.buffer.blank(self._compiled.size, self._batch_size)
            arguments = self.state, self.moments, blank, self._context(0)
            self._compiled.start_compiling(*arguments, imitates)

    def _pretrain(self) -> None:
        """The policy starts as a clone, and its critic knows what the demonstrations are worth."""
        samples = self.learner.settings[PretrainingSettings].pretrain_steps
        due, self.updates_due = self.updates_due, samples / self.own.batch_size
        self.learn(0, 0.0)
        self.updates_due = due

    def _context(self, progress: float, done: int = 0) -> Context:
        lowest, highest, units = zip(*self.group.gather(self.buffer.value_scale()), strict=True)
        scale = ValueScale(min(lowest), max(highest), sum(units) / len(units))
        rate = self.learner.settings[OptimiserSettings].rate(progress)
        seed = seeds.env_seed(self.seed, seeds.Use.LEARNING) ^ self.group.rank
        context: Context = in_32_bits(
            self.own.context(scale, float(progress), rate, self.updates + done, seed)
        )
        return context

    @property
    def _batch_size(self) -> int:
        return self.group.share(self.own.batch_size)

    def _generator(self, use: seeds.Use, cycle: int) -> np.random.Generator:
        return seeds.of_rank(self.group.rank, self.seed, use, cycle)
