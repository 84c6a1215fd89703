"""The on-policy cycle as one function: act, make a rollout of the steps, update."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from afterwit.algorithms.learner import Learner, OptimiserSettings
from afterwit.core.steps import Inputs, Observation, Rollout
from afterwit.drivers.compiled.collection import Played, collect, with_rows
from afterwit.drivers.compiled.driver import CompiledDriver, Report, State
from afterwit.drivers.compiled.program import Plan, Shard
from afterwit.drivers.on_policy import RolloutSettings, ScheduleWatch, rollout_buffer
from afterwit.drivers.rollouts import RewardScaler, RewardSettings
from afterwit.jax_envs.functional import JaxEnv, where, zeros
from afterwit.maths.moments import Moments, Tensor
from afterwit.networks.actor import Actor, Memory
from afterwit.networks.network import Outputs

_MOMENTS = ("rows", "mean", "variance")


class CompiledOnPolicy(CompiledDriver):
    def __init__(self, learner: Learner, env: JaxEnv, notices: list[str]) -> None:
        own = learner.settings[RolloutSettings]
        super().__init__(learner, env, own.num_envs, own.rollout_length or 0)
        self._schedule = ScheduleWatch(learner.settings[OptimiserSettings], notices)
        scaler = RewardScaler(learner.settings[RewardSettings], own.num_envs, learner.allreduce)
        memory = rollout_buffer(self.test_actor(), self.num_envs, self.cycle_length).memory
        self._set(memory=memory, rest=scaler.statistics | {"returns": np.zeros(own.num_envs)})

    def planned(self, plan: Plan, steps: int) -> Plan:
        """A step from the budget's last few rows would be mostly noise."""
        self._schedule.check(plan.progress)
        return plan._replace(due=int(not steps or 2 * plan.length >= self.cycle_length))

    def pure_cycle(
        self, state: State, storage: Any, plan: Plan, shard: Shard
    ) -> tuple[Any, Any, Any]:
        learner, keys = self.learner, [state.key(plan, use) for use in range(2)]
        actor = Actor(learner.network, state.moments, state.learner.weights)

        def behaviour(memory: Memory, seen: Observation, start: Tensor, noise: Tensor) -> Any:
            inputs = actor.stack(seen, memory._replace(episode_start=start))
            policy, _, rnn_state = _outputs(actor, inputs, start, memory.rnn_state)
            after = memory._replace(**inputs._asdict(), rnn_state=rnn_state)
            return after, learner.act(policy[0], noise), (policy[0], memory.rnn_state, after)

        like = learner.network.distribution.noise(np.random.default_rng(0), self.num_envs)
        draw = jax.random.gumbel if actor.spaces.discrete_actions else jax.random.normal
        noise, envs = draw(keys[0], (self.cycle_length, *like.shape)), shard(state.envs, 0)
        envs, memory, played, endings = collect(
            self.env, envs, behaviour, state.memory, noise, keys[1], plan.length, self.info_keys
        )
        state = state._replace(envs=envs, memory=memory)

        learn = jax.jit(self._learn)  # So that it is traced once.
        _, like = jax.eval_shape(learn, state, played, plan)
        state, metrics = jax.lax.cond(
            plan.due > 0, learn, lambda state, *_: (state, zeros(like)), state, played, plan
        )
        return state, storage, Report(endings, metrics, {})

    def model_extras(self) -> dict[str, Any]:
        rewards = {name: self.state.rest[name] for name in (*_MOMENTS, "largest")}
        return {"rewards": rewards, **super().model_extras()}

    def start_from(self, actor: Actor, extras: dict[str, Any] | None) -> None:
        self._set(rest=self.state.rest | (extras.pop("rewards") if extras else {}))
        super().start_from(actor, extras)

    def _learn(self, state: State, played: Played, plan: Plan) -> tuple[State, Any]:
        network, (_, _, memory) = self.learner.network, played.recorded
        newest = network.preprocessor.split_frames(memory.vector)[..., -1, :]
        moments = with_rows(state.moments, newest, played.is_step)
        # As on the host, only the very first update sees the normaliser that its steps have moved.
        acted_with = where(state.moments.rows == 0, moments, state.moments)
        statistics, reward = self._scaled(state.rest, played)
        rollout = self.rollout(Actor(network, acted_with, state.learner.weights), played, reward)
        learner, metrics = self.learner.update(state.learner, rollout, state.context(plan))
        metrics = {name: jnp.asarray(value, "f4").mean() for name, value in metrics.items()}
        return state._replace(learner=learner, moments=moments, rest=statistics), metrics

    def rollout(self, actor: Actor, played: Played, reward: Tensor) -> Rollout:
        """Bootstraps from the value of the true next observation wherever an episode is cut."""
        (behaviour, rnn_state, memory), is_step = played.recorded, played.is_step
        is_alive = is_step & ~played.terminated
        goes_on = is_alive & ~played.ended & jnp.pad(is_step[1:], ((0, 1), (0, 0)))

        seen, after = jax.tree.map(
            lambda values: values.reshape(is_step.size, *values.shape[2:]),
            (played.next_observation, memory._replace(episode_start=jnp.zeros_like(is_step))),
        )
        outputs = _outputs(actor, actor.stack(seen, after), after.episode_start, after.rnn_state)
        value = self.learner.state_value(outputs.policy, outputs.values).reshape(is_step.shape)
        gamma = self.learner.settings[RewardSettings].gamma
        return Rollout(
            actor.normalise(Inputs(memory.vector, memory.pixels)),
            played.episode_start,
            rnn_state,
            played.action,
            behaviour,
            reward + jnp.where(is_alive & ~goes_on, gamma * value, 0),
            discount=gamma * goes_on.astype("f4"),
            weight=is_step.astype("f4"),
        )

    def _scaled(self, old: dict[str, Tensor], played: Played) -> tuple[dict[str, Tensor], Tensor]:
        """The statistics after these steps, and the rewards as `RewardScaler` gives them."""
        own = self.learner.settings[RewardSettings]
        if not own.normalise_rewards:
            return old, played.reward * own.reward_scale

        def step(total: Tensor, now: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
            total = own.gamma * ~now[1] * total + now[0]
            return total, total

        last, returns = jax.lax.scan(step, old["returns"], (played.reward, played.episode_start))
        moments = with_rows(Moments(*map(old.get, _MOMENTS)), returns[..., None], played.is_step)
        largest = jnp.maximum(old["largest"], jnp.abs(played.reward).max())
        size = jnp.maximum(moments.variance[0] ** 0.5, largest / own.largest_reward)
        new = dict(zip(_MOMENTS, moments, strict=True), largest=largest, returns=last)
        return new, played.reward / jnp.where(size > 0, size, 1) * own.reward_scale


def _outputs(actor: Actor, inputs: Inputs, episode_start: Tensor, rnn_state: Tensor) -> Outputs:
    """For one step, so the policy and the values are [1, row, ...]."""
    once = jax.tree.map(lambda values: values[None], (actor.normalise(inputs), episode_start))
    return actor.network.unroll(actor.weights, *once, rnn_state)  # type: ignore[call-arg]
