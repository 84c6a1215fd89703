"""The off-policy cycle as one function: act with noise, store the steps, sample, update."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from afterwit.additions.movement import Movement
from afterwit.config.run_settings import RunSettings
from afterwit.core.state import saved_as
from afterwit.core.steps import Observation, ValueScale
from afterwit.drivers.compiled import exploration
from afterwit.drivers.compiled.additions import Moves, RecipeSampler
from afterwit.drivers.compiled.collection import Played, collect, with_rows
from afterwit.drivers.compiled.driver import CompiledDriver, Report, State
from afterwit.drivers.compiled.outcomes import Outcomes
from afterwit.drivers.compiled.program import Plan, Shard
from afterwit.drivers.compiled.storage import Storage
from afterwit.drivers.exploration import EpsilonSettings
from afterwit.drivers.off_policy import OffPolicyDriver
from afterwit.drivers.updates import CompiledUpdates
from afterwit.jax_envs.functional import JaxEnv, zeros
from afterwit.maths.moments import Tensor
from afterwit.networks.actor import Actor
from afterwit.replay.buffer import ReplaySettings
from afterwit.replay.episodes import LONGEST_PIECE
from afterwit.replay.ring import Ring


@saved_as(updates_due="updates_due", is_fine_tuning="fine_tuning")
class CompiledOffPolicy(CompiledDriver):
    host: OffPolicyDriver
    replay: Ring  # Each of its rows is one step of every env.

    def __init__(self, host: OffPolicyDriver, env: JaxEnv) -> None:
        self._goals, self._own = getattr(host.buffer, "goals", None), host.own
        self._tolerance = self._goals.tolerance if self._goals else None
        self._outcomes = Outcomes(env, self._goals)
        self._epsilon = host.learner.settings.get(EpsilonSettings)
        super().__init__(host, env)
        self.updates_due, self.is_fine_tuning, own = 0.0, False, host.own
        per_cycle = (
            own.updates_per_cycle or own.updates_per_step * self.num_envs * self.cycle_length
        )
        self._updates = CompiledUpdates(self.learner, per_cycle, own.moments_from == "batches")
        self._like = self._blank_columns()
        self.replay = Ring(
            self.learner.settings[ReplaySettings].buffer_size // self.num_envs,
            {name: (column.shape[1:], column.dtype) for name, column in self._like.items()},
        )

    def first_parts(self) -> tuple[Any, Any]:
        spaces, moves = self.env.spaces, None
        if isinstance(self.host.buffer, Movement):
            moves = Moves.first(self.num_envs, spaces.goal_width)
        noise = np.zeros((self.num_envs, spaces.action_width))
        return noise, {"outcomes": self._outcomes.first(self.num_envs), "movement": moves}

    def planned(self, plan: Plan, steps: int) -> Plan:
        own, count = self._own, plan.length * self.num_envs
        if steps + count >= own.learning_starts:
            self.updates_due += own.updates_per_cycle or own.updates_per_step * count
        self.updates_due -= (due := int(self.updates_due))
        is_warming_up = own.learning_starts > 0 and not (self.updates or self.is_fine_tuning)
        epsilon = self._epsilon.at(plan.progress) if self._epsilon else 0.0
        return plan._replace(due=due, is_warming_up=is_warming_up, epsilon=epsilon)

    def cycle(self, state: State, storage: Any, plan: Plan, shard: Shard) -> tuple[Any, Any, Any]:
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
        rest, columns = self.columns(state.rest, played, plan.length)
        state = state._replace(envs=envs, memory=memory, rest=rest)
        if self._own.moments_from == "steps":
            seen = actor.features(played.observation).vector
            state = state._replace(moments=with_rows(state.moments, seen, played.is_step))
        storage = storage.with_steps(columns, plan.length)
        state, metrics = self._learn(state, storage, plan, shard)
        metrics |= {"epsilon": plan.epsilon} if self._epsilon else {}
        return state, storage, Report(endings, metrics, columns)

    def columns(self, rest: Any, played: Played, length: Tensor) -> tuple[Any, dict[str, Tensor]]:
        """The running statistics after these steps, and the steps as replay holds them."""
        compress = self.learner.network.preprocessor.compress
        estimates, columns = self._outcomes.describe(rest["outcomes"], played)
        if (moves := rest["movement"]) is not None:
            moves, of_movement = moves.after(played, length, self._tolerance, self.learner.settings)
            columns |= of_movement
        columns |= compress(played.observation)._asdict()
        columns |= {f"next_{n}": v for n, v in compress(played.next_observation)._asdict().items()}
        columns |= {name: getattr(played, name) for name in ("reward", "terminated", "is_step")}
        columns |= {
            "action": played.action.astype("f4"),
            "steps_before": played.index % LONGEST_PIECE,
        }
        return {"outcomes": estimates, "movement": moves}, columns

    def sampler(self, rest: Any, storage: Storage) -> RecipeSampler:
        arguments = self.learner.settings, storage, self._outcomes, rest["outcomes"]
        return RecipeSampler(*arguments, tolerance=self._tolerance, moves=rest["movement"])

    def constants(self) -> tuple[Any, ...]:
        goals = self._goals
        known = goals and (goals.hit, goals.miss, goals.ends_at_goal, goals.terminated is None)
        return *super().constants(), known, np.asarray(self._tolerance).tolist()

    def first_storage(self) -> Storage:
        """No larger than the budget needs. A resumed run's is filled from `replay`."""
        replay, size = self.replay, self.cycle_length
        needed = math.ceil(self.learner.settings[RunSettings].steps / self.num_envs)
        storage = Storage.blank(self._like, min(replay.capacity, max(size, needed)), replay.start)
        add = jax.jit(Storage.with_steps, donate_argnums=0)
        for first in range(replay.start, replay.end, size):
            count, rows = min(size, replay.end - first), replay.export(first + np.arange(size))
            for column in rows.values():
                column[count:] = 0
            storage = add(storage, rows, count)
        return storage

    def start_from(self, actor: Actor, extras: dict[str, Any] | None) -> None:
        super().start_from(actor, extras)
        self.is_fine_tuning = True

    def _learn(
        self, state: State, storage: Storage, plan: Plan, shard: Shard
    ) -> tuple[State, dict[str, Tensor]]:
        size, own = self._updates.size, self._own

        @jax.jit  # So that it is traced once.
        def some_updates(learner: Any, moments: Any, estimates: Any, done: Tensor) -> Any:
            sampler = self.sampler(state.rest | {"outcomes": estimates}, storage)
            rows = sampler.sample(state.key(plan, 3 + done), size * own.batch_size)
            batches = jax.tree.map(lambda v: v.reshape(size, own.batch_size, *v.shape[1:]), rows)
            scale = jnp.array(self._outcomes.value_scale(estimates, sampler.gamma))
            scale *= self.learner.settings[ReplaySettings].reward_scale
            unit = scale[2] if own.scale_values else jnp.float32(1)
            context = state.context(plan._replace(updates=plan.updates + done))
            context = context._replace(scale=ValueScale._make((*scale[:2] / unit, unit)))
            count = jnp.minimum(size, plan.due - done)
            *learned, reports = self._updates.run(
                learner, moments, shard(batches, 1), count, context
            )
            return (*learned, sampler.estimates), jax.tree.map(jnp.sum, reports)

        def body(carry: Any) -> Any:
            done, learned, sums = carry
            learned, more = some_updates(*learned, done)
            return done + size, learned, jax.tree.map(jnp.add, sums, more)

        first, learned = np.int32(0), (state.learner, state.moments, state.rest["outcomes"])
        sums = zeros(jax.eval_shape(some_updates, *learned, first)[1])
        _, (learner, moments, estimates), sums = jax.lax.while_loop(
            lambda carry: carry[0] < plan.due, body, (first, learned, sums)
        )
        state = state._replace(
            learner=learner, moments=moments, rest=state.rest | {"outcomes": estimates}
        )
        return state, {name: total / jnp.maximum(plan.due, 1) for name, total in sums.items()}

    def _blank_columns(self) -> dict[str, Any]:
        shape, spaces = (self.cycle_length, self.num_envs), self.env.spaces
        flag, number, index = (np.zeros(shape, kind) for kind in (bool, "f4", "i4"))
        seen, action = spaces.zeros(*shape), np.zeros((*shape, spaces.action_width), "f4")
        played = Played(flag, flag, seen, action, number, seen, flag, flag, number, index, ())
        like: dict[str, Any] = jax.eval_shape(self.columns, self.state.rest, played, 1)[1]
        return like
