"""What the compiled drivers share: planning cycles, running them, and reading their reports."""

import abc
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from afterwit.algorithms.learner import Context, Metrics, OptimiserSettings
from afterwit.config.run_settings import RunSettings
from afterwit.core import seeds
from afterwit.core.state import saved_as
from afterwit.core.steps import Array, Episode
from afterwit.drivers.collection import require_some_whole_episodes
from afterwit.drivers.compiled import batching
from afterwit.drivers.compiled.collection import Endings, Envs
from afterwit.drivers.compiled.program import Plan, Program, Shard
from afterwit.drivers.driver import Driver, require_finite
from afterwit.drivers.off_policy import OffPolicyDriver
from afterwit.drivers.on_policy import OnPolicyDriver
from afterwit.jax_envs.functional import JaxEnv
from afterwit.maths.moments import Moments, Tensor
from afterwit.networks.actor import Actor

_MOST_CYCLES = 16  # Between two looks at the clock and at requests to stop.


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
    """Takes over from a host driver that has not started, which lends it the learner."""

    storage: Any = None  # Too large to copy, so a checkpoint holds `replay` instead.

    def __init__(self, host: OffPolicyDriver | OnPolicyDriver, env: JaxEnv) -> None:
        self.host, self.env, self.learner = host, env, host.learner
        self.num_envs, self.cycle_length = host.num_envs, host.cycle_length
        self.info_keys = host.learner.settings[RunSettings].info_keys
        self.cycles = self.updates = self.dropped = self._blow_ups_in_a_row = 0
        self.state, self._program = self._first_state(), Program(self.cycle)

    @abc.abstractmethod
    def first_parts(self) -> tuple[Any, Any]:
        """The state's `memory` and `rest`."""

    @abc.abstractmethod
    def planned(self, plan: Plan, steps: int) -> Plan:
        """Fills in the updates and the exploration of a cycle that follows `steps` steps."""

    @abc.abstractmethod
    def cycle(self, state: State, storage: Any, plan: Plan, shard: Shard) -> tuple[Any, Any, Any]:
        """Collects and learns, as a pure function. It returns a `Report` last."""

    def first_storage(self) -> Any:
        return ()

    def constants(self) -> tuple[Any, ...]:
        """All that `cycle` depends on besides its arguments. Seeds that agree share a program."""
        values = self.learner.settings.values()
        return {**values, "seed": None, "schedule": None}, self.learner.network.preprocessor

    def play(
        self, steps: int, own: RunSettings, progress: Callable[[int, int], float]
    ) -> tuple[list[Episode], int, Mapping[str, float]]:
        """Runs cycles until the budget ends, or a test, a kept policy or a clip is due."""
        plans, start, budget = list[Plan](), steps, own.steps
        intervals = own.eval_interval, own.save_interval, own.video_interval
        end = min([budget, *((steps // one + 1) * one for one in intervals if one)])
        while steps < end and not (plans and self.cycles % _MOST_CYCLES == 0):
            length = min(self.cycle_length, math.ceil((budget - steps) / self.num_envs))
            share = progress(budget, steps)
            rate = self.learner.settings[OptimiserSettings].rate(share, steps)
            plan = Plan(self.cycles, length, share, rate, self.updates, 0, False, 0.0)
            plans.append(_in_32_bits(plan := self.planned(plan, steps)))
            self.cycles, self.updates = self.cycles + 1, self.updates + plan.due
            steps += length * self.num_envs

        if self.storage is None:
            self.storage = self.first_storage()
        if batch := batching.current():
            results = batch.run(self.cycle, self.constants(), self.state, self.storage, plans)
        else:
            results = self._program.run(self.state, self.storage, plans)
        self.state, self.storage, reports = results

        episodes = [one for report in reports for one in self._episodes(report.endings)]
        for plan, report in zip(plans, reports, strict=True):
            if self.replay:
                self.replay.append({name: v[: plan.length] for name, v in report.rows.items()})
        learned = [r.metrics for plan, r in zip(plans, reports, strict=True) if plan.due] or [{}]
        metrics = {name: float(np.mean([one[name] for one in learned])) for name in learned[0]}
        require_finite(metrics, self.state.learner.weights)
        mean_rate = float(str(np.mean([plan.learning_rate for plan in plans])))
        return episodes, steps - start, {"learning_rate": mean_rate, **metrics}

    def learn(self, cycle: int, progress: float) -> Mapping[str, float]:
        raise NotImplementedError("It learns in play().")

    def test_actor(self) -> Actor:
        weights = self.learner.test_weights(self.state.learner)
        return Actor(self.learner.network, *jax.device_get((self.state.moments, weights)))

    def model_extras(self) -> dict[str, Any]:
        return self.learner.model_extras(self.state.learner)

    def start_from(self, actor: Actor, extras: dict[str, Any] | None) -> None:
        self.host.start_from(actor, extras)
        self.state = self._first_state()

    def _first_state(self) -> State:
        host, envs = self.host, Envs.blank(self.env, self.num_envs)
        seed = seeds.env_seed(host.seed, seeds.Use.LEARNING)
        state: State = _in_32_bits(State(host.state, host.moments, envs, *self.first_parts(), seed))
        return state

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


def _in_32_bits(tree: Any) -> Any:
    def narrowed(leaf: Any) -> Array:
        return np.asarray(leaf, jax.dtypes.canonicalize_dtype(np.asarray(leaf).dtype))

    return jax.tree.map(narrowed, tree)
