"""The off-policy cycle as one function: act with noise, store the steps, sample, update."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from afterwit.algorithms.learner import Learner
from afterwit.core.state import saved_as
from afterwit.core.steps import Observation
from afterwit.drivers.compiled import exploration
from afterwit.drivers.compiled.collection import Played, collect, with_rows
from afterwit.drivers.compiled.draws import Draws, drawing
from afterwit.drivers.compiled.driver import CompiledDriver, Report, State
from afterwit.drivers.compiled.program import Plan, Shard
from afterwit.drivers.compiled.storage import DeviceStorage, HostCopy
from afterwit.drivers.exploration import EpsilonSettings
from afterwit.drivers.off_policy import OffPolicySettings
from afterwit.drivers.updates import CompiledUpdates
from afterwit.goals.outcomes import Outcomes
from afterwit.jax_envs.functional import JaxEnv, zeros
from afterwit.maths.moments import Tensor
from afterwit.networks.actor import Actor
from afterwit.replay.buffer import Recorded, ReplayBuffer
from afterwit.replay.episodes import LONGEST_PIECE
from afterwit.replay.sampler import Sampler


@saved_as(updates_due="updates_due", is_fine_tuning="fine_tuning", _updates="first_policy")
class CompiledOffPolicy(CompiledDriver):
    """The state's `rest` has the sampler's statistics, the demonstrations', and the task's."""

    replay: HostCopy

    def __init__(
        self, learner: Learner, env: JaxEnv, sampler: Sampler, demos: Recorded | None
    ) -> None:
        self._own = own = learner.settings[OffPolicySettings]
        super().__init__(learner, env, own.num_envs, own.cycle_length or 0)
        self._sampler, self._demos, task = sampler, demos, sampler.task
        self._epsilon = learner.settings.get(EpsilonSettings)
        self.updates_due, self.is_fine_tuning = 0.0, False
        per_cycle = own.updates_for(self.num_envs * self.cycle_length)
        self._updates = CompiledUpdates(learner, per_cycle, own.moments_from)
        rest = sampler.first_statistics(self.num_envs) | {"task": task and task.learned}
        if demos:
            demos.buffer.measure()
        rest["shown"] = demos and demos.buffer.statistics
        self._set(memory=np.zeros((self.num_envs, env.spaces.action_width)), rest=rest)
        self._like = self._blank_columns()
        self.replay = HostCopy(
            sampler.replay.buffer_size // self.num_envs,
            {name: (column.shape[1:], column.dtype) for name, column in self._like.items()},
        )

    def planned(self, plan: Plan, steps: int) -> Plan:
        own, count = self._own, plan.length * self.num_envs
        if steps + count >= own.learning_starts:
            self.updates_due += own.updates_for(count)
        self.updates_due -= (due := int(self.updates_due))
        is_warming_up = own.learning_starts > 0 and not (self.updates or self.is_fine_tuning)
        epsilon = self._epsilon.at(plan.progress) if self._epsilon else 0.0
        return plan._replace(due=due, is_warming_up=is_warming_up, epsilon=epsilon)

    def pure_cycle(
        self, state: State, storage: Any, plan: Plan, shard: Shard
    ) -> tuple[Any, Any, Any]:
        network, keys = self.learner.network, [state.key(plan, use) for use in range(3)]
        actor = Actor(network, state.moments, state.learner.weights)

        def outputs(seen: Observation) -> Tensor:
            return network(actor.weights, actor.normalise(actor.features(seen)))

        explore = exploration.epsilon_greedy if self._epsilon else exploration.action_noise
        shape = self.cycle_length, self.num_envs
        behaviour, draws = explore(self.learner, outputs, plan, keys[:2], shape)
        envs, memory, played, endings = collect(
            self.env,
            shard(state.envs, 0),
            behaviour,
            state.memory,
            draws,
            keys[2],
            plan.length,
            self.info_keys,
        )
        rest, columns = self.columns(state.rest, played)
        state = state._replace(envs=envs, memory=memory, rest=rest)
        if self._updates.moments_from == "steps":
            seen = actor.features(played.observation).vector
            state = state._replace(moments=with_rows(state.moments, seen, played.is_step))
        storage = storage.with_steps(columns, plan.length)
        state, metrics = self._learn(state, storage, plan, shard)
        metrics |= {"epsilon": plan.epsilon} if self._epsilon else {}
        return state, storage, Report(endings, metrics, columns)

    def columns(self, rest: Any, played: Played) -> tuple[Any, dict[str, Tensor]]:
        """The statistics after these steps, and the steps as replay holds them."""
        compress, sampler = self.learner.network.preprocessor.compress, self._knowing(rest)
        rest, described = sampler.describe(rest, played.as_new_steps())
        columns = {name: getattr(played, name) for name in ("reward", "terminated", "is_step")}
        columns |= {name: v.reshape(played.is_step.shape) for name, v in described.items()}
        columns |= compress(played.observation)._asdict()
        columns |= {f"next_{n}": v for n, v in compress(played.next_observation)._asdict().items()}
        columns |= {
            "action": played.action.astype("f4"),
            "steps_before": played.index % LONGEST_PIECE,
        }
        return rest | {"task": sampler.task and sampler.task.learned}, columns

    def buffer(self, rest: Any, storage: DeviceStorage) -> ReplayBuffer:
        """For one traced draw."""
        sampler = self._knowing(rest)
        if not self._demos:
            return ReplayBuffer(sampler, storage, dict(rest))
        own = self._demos.buffer
        of_demos = dataclasses.replace(own.sampler, outcomes=sampler.outcomes)
        shown = dataclasses.replace(own, sampler=of_demos, statistics=dict(rest["shown"]))
        rest = rest | {"shown": shown.statistics}
        return ReplayBuffer(sampler, storage, rest, self._demos._replace(buffer=shown))

    def after_cycles(self) -> None:
        """What only the host can work out follows the device from call to call."""
        if self._sampler.trackers or self.state.rest["task"]:
            rest = jax.device_get(self.state.rest)
            task = {"task": self._knowing(rest).task.learned}
            self._set(rest=self._sampler.measured(rest, self.replay) | task)

    def learned(self) -> dict[str, Any]:
        task = self._knowing(jax.device_get(self.state.rest)).task
        return task.for_params() if task else {}

    def constants(self) -> tuple[Any, ...]:
        task = self._sampler.task
        known = task and (task.hit, task.miss, task.ends_at_goal, task.terminated is None)
        tolerance = task and not task.learned and np.asarray(task.tolerance).tolist()
        return *super().constants(), known, tolerance

    def _knowing(self, rest: Any) -> Sampler:
        if not rest["task"]:
            return self._sampler
        outcomes = Outcomes(self._sampler.task.with_learned(rest["task"]))
        return dataclasses.replace(self._sampler, outcomes=outcomes)

    def first_storage(self) -> DeviceStorage:
        """No larger than the budget needs. A resumed run's is filled from `replay`."""
        replay, size = self.replay, self.cycle_length
        needed = math.ceil(self.values["steps"] / self.num_envs)
        storage = DeviceStorage.blank(
            self._like, min(replay.capacity, max(size, needed)), replay.start
        )
        add = jax.jit(DeviceStorage.with_steps, donate_argnums=0)
        for first in range(replay.start, replay.end, size):
            count, rows = min(size, replay.end - first), replay.export(first + np.arange(size))
            for column in rows.values():
                column[count:] = 0
            storage = add(storage, rows, count)
        return storage

    def start_from(self, actor: Actor, extras: dict[str, Any] | None) -> None:
        super().start_from(actor, extras)
        self.is_fine_tuning = True
        if extras is None:
            self._updates.stay_near(actor.weights)

    def _learn(
        self, state: State, storage: DeviceStorage, plan: Plan, shard: Shard
    ) -> tuple[State, dict[str, Tensor]]:
        size, own = self._updates.size, self._own

        @jax.jit  # So that it is traced once.
        def some_updates(learner: Any, moments: Any, rest: Any, done: Tensor) -> Any:
            def sample(draws: Draws) -> tuple[Any, ...]:
                buffer = self.buffer(rest, storage)
                batches, _ = buffer.sample(draws, size, own.batch_size, plan.progress)
                return batches, buffer.statistics, buffer.value_scale()

            batches, rest, scale = drawing(sample, state.key(plan, 3 + done))
            context = own.context(
                scale, *state.context(plan._replace(updates=plan.updates + done))[:4]
            )
            count = jnp.minimum(size, plan.due - done)
            *learned, reports = self._updates.run(
                learner, moments, shard(batches, 1), count, context
            )
            return (*learned, rest), jax.tree.map(jnp.sum, reports)

        def body(carry: Any) -> Any:
            done, learned, sums = carry
            learned, more = some_updates(*learned, done)
            return done + size, learned, jax.tree.map(jnp.add, sums, more)

        first, learned = np.int32(0), (state.learner, state.moments, state.rest)
        sums = zeros(jax.eval_shape(some_updates, *learned, first)[1])
        _, (learner, moments, rest), sums = jax.lax.while_loop(
            lambda carry: carry[0] < plan.due, body, (first, learned, sums)
        )
        state = state._replace(learner=learner, moments=moments, rest=rest)
        return state, {name: total / jnp.maximum(plan.due, 1) for name, total in sums.items()}

    def _blank_columns(self) -> dict[str, Any]:
        shape, spaces = (self.cycle_length, self.num_envs), self.env.spaces
        flag, number, index = (np.zeros(shape, kind) for kind in (bool, "f4", "i4"))
        seen, action = spaces.zeros(*shape), np.zeros((*shape, spaces.action_width), "f4")
        played = Played(flag, flag, seen, action, number, seen, flag, flag, number, index, flag, ())
        like: dict[str, Any] = jax.eval_shape(self.columns, self.state.rest, played)[1]
        return like
