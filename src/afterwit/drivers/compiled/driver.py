"""What the compiled drivers share: planning cycles, running them, and reading their reports."""

import abc
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from afterwit.algorithms.learner import Context, Learner, Metrics, OptimiserSettings
from afterwit.core import seeds
from afterwit.core.state import saved_as
from afterwit.core.steps import Episode
from afterwit.drivers.collection import require_some_whole_episodes
from afterwit.drivers.compiled import batching
from afterwit.drivers.compiled.collection import Endings, Envs
from afterwit.drivers.compiled.program import MOST_CYCLES, Plan, Program, Shard
from afterwit.drivers.driver import Cycle, Done, Driver, in_32_bits, initial_state, require_finite
from afterwit.jax_envs.functional import JaxEnv
from afterwit.maths.moments import Moments, Tensor
from afterwit.networks.actor import Actor


@saved_as(
    learner="learner", moments="inputs", envs="copies", memory="memory", rest="rest", seed="seed"
)
class State(NamedTuple):
    learner: Any
    moments: Moments
    envs: Envs
    memory: Any  # The behaviour policy's.
    rest: Any  # Running statistics.
    seed: Tensor

    def key(self, plan: Plan, use: Any) -> Tensor:
        """A key for each cycle and use. Threefry needs keys only to differ, so none is hashed."""
        mixed = ~self.seed.astype("u4") + jnp.asarray(use, "u4") * np.uint32(0x9E3779B9)
        return jnp.stack([mixed, plan.cycle.astype("u4")])

    def context(self, plan: Plan) -> Context:
        return Context(plan.progress, plan.learning_rate, plan.updates, self.seed)


class Report(NamedTuple):
    endings: Endings
    metrics: Metrics  # Means over the cycle's updates.
    rows: dict[str, Tensor]  # What replay has gained, as [time, env, ...].


@saved_as(
    state="",
    cycles="cycles",
    updates="updates",
    dropped="dropped",
    _blow_ups_in_a_row="blow_ups_in_a_row",
)
class CompiledDriver(Driver):
    storage: Any = None  # Too large to copy, so a checkpoint holds `replay` instead.

    def __init__(self, learner: Learner, env: JaxEnv, envs: int, cycle_length: int) -> None:
        self.learner, self.env, self.values = learner, env, learner.settings.values()
        self.num_envs, self.cycle_length = envs, cycle_length
        self.seed, self.info_keys = self.values["seed"], self.values["info_keys"]
        self.cycles = self.updates = self.dropped = self._blow_ups_in_a_row = 0
        first = initial_state(learner, self.seed), learner.network.preprocessor.initial_moments()
        seed = seeds.env_seed(self.seed, seeds.Use.LEARNING)
        self.state: State = in_32_bits(State(*first, Envs.blank(env, envs), (), (), seed))
        self._program = Program(self.pure_cycle, envs * cycle_length)

    @abc.abstractmethod
    def planned(self, plan: Plan, steps: int) -> Plan:
        """Fills in the updates and the exploration of a cycle that follows `steps` steps."""

    @abc.abstractmethod
    def pure_cycle(
        self, state: State, storage: Any, plan: Plan, shard: Shard
    ) -> tuple[Any, Any, Any]:
        """Collects and learns, as a pure function. It returns a `Report` last."""

    def first_storage(self) -> Any:
        return ()

    def after_cycles(self) -> None:
        pass

    def constants(self) -> tuple[Any, ...]:
        """All that `pure_cycle` depends on but its arguments. Seeds that agree share a program."""
        return {**self.values, "seed": None, "schedule": None}, self.learner.network.preprocessor

    def cycle(self, run: Cycle) -> Done:
        """Several at once, as far as something is due."""
        plans, budget = list[Plan](), run.settings.steps
        steps = start = run.counters.steps
        end = run.next_stop(steps, budget)
        while steps < end and not (plans and self.cycles % MOST_CYCLES == 0):
            length, share = run.length(self, steps), run.counters.progress(budget, steps)
            rate = self.learner.settings[OptimiserSettings].rate(share, steps)
            plan = Plan(self.cycles, length, share, rate, self.updates, 0, False, 0.0)
            plans.append(plan := self.planned(plan, steps))
            self.cycles, self.updates = self.cycles + 1, self.updates + plan.due
            steps += length * self.num_envs

        if self.storage is None:
            self.storage = self.first_storage()
        if batch := batching.current():
            results = batch.run(self._program, self.constants(), self.state, self.storage, plans)
        else:
            results = self._program.run(self.state, self.storage, plans)
        self.state, self.storage, reports = results

        episodes = [one for report in reports for one in self._episodes(report.endings)]
        for plan, report in zip(plans, reports, strict=True):
            if self.replay:
                self.replay.append({name: v[: plan.length] for name, v in report.rows.items()})
        run.collector.dropped = self.dropped
        self.after_cycles()
        learned = [r.metrics for plan, r in zip(plans, reports, strict=True) if plan.due] or [{}]
        metrics = {name: float(np.mean([one[name] for one in learned])) for name in learned[0]}
        require_finite(metrics, self.state.learner.weights)
        mean_rate = float(str(np.mean([plan.learning_rate for plan in plans])))
        return episodes, steps - start, {"learning_rate": mean_rate, **metrics}

    def test_actor(self) -> Actor:
        weights = self.learner.test_weights(self.state.learner)
        return Actor(self.learner.network, *jax.device_get((self.state.moments, weights)))

    def model_extras(self) -> dict[str, Any]:
        return self.learner.model_extras(self.state.learner)

    def start_from(self, actor: Actor, extras: dict[str, Any] | None) -> None:
        learner = initial_state(self.learner, self.seed, actor.weights, extras)
        self._set(learner=learner, moments=actor.moments)

    def _set(self, **parts: Any) -> None:
        self.state = self.state._replace(**in_32_bits(parts))

    def _episodes(self, endings: Endings) -> list[Episode]:
        if (outcomes := endings.broken[endings.ended | endings.broken]).size:
            self.dropped += int(outcomes.sum())
            since_a_whole_one = len(outcomes) if outcomes.all() else int(outcomes[::-1].argmin())
            self._blow_ups_in_a_row *= bool(outcomes.all())
            self._blow_ups_in_a_row += since_a_whole_one
            # With thousands of envs, many may blow up before the first episode ends.
            require_some_whole_episodes(self._blow_ups_in_a_row // max(1, self.num_envs // 8))
        *totals, info = jax.tree.map(lambda values: values[endings.ended].tolist(), endings[2:])
        infos = [
            {key: values[row] for key, values in info.items()} for row in range(len(totals[0]))
        ]
        return [Episode(*one) for one in zip(*totals, infos, strict=True)]
