"""The rollout buffer: what the policy saw and did, as an on-policy learner takes it."""

import dataclasses
from collections.abc import Callable

import numpy as np

from afterwit.core import infos
from afterwit.core.rules import on
from afterwit.core.settings import setting
from afterwit.core.state import saved_as
from afterwit.core.steps import Array, Inputs, Observation, Rollout, Steps
from afterwit.drivers.collection import Explorer
from afterwit.maths.allreduce import AllReduce
from afterwit.maths.lazy import jax
from afterwit.maths.moments import Moments
from afterwit.networks import heads
from afterwit.networks.actor import Actor, Memory
from afterwit.replay.segments import Played, Seen, Segments


@dataclasses.dataclass(frozen=True)
class RewardSettings:
    """Rewards"""

    gamma: float = setting(0.99, "The discount factor.", least=0, most=1)
    normalise_rewards: bool = setting(
        True, "Divide rewards by the running standard deviation of their discounted sum."
    )
    largest_reward: float = setting(
        10.0,
        "Scale normalised rewards down until none is larger than this.",
        above=0,
        needs=[on("normalise_rewards")],
    )
    reward_scale: float = setting(
        1.0, "Factor on the learner's rewards, after any normalising.", above=0
    )


@saved_as(statistics="", _returns="returns")
class RewardScaler:
    """The rewards that the learner sees. Logs never see these."""

    def __init__(self, settings: RewardSettings, num_envs: int, allreduce: AllReduce) -> None:
        self.settings, self._allreduce, self._returns = settings, allreduce, np.zeros(num_envs)
        self.statistics = {
            "rows": np.zeros(()),
            "mean": np.zeros(1),
            "variance": np.ones(1),
            "largest": np.zeros(()),
        }

    def observe(self, played: Played, largest: float) -> None:
        """`largest` is the size of the largest reward on any rank."""
        if self.settings.normalise_rewards:
            returns = np.zeros(played.reward.shape)
            decays = self.settings.gamma * ~played.episode_start
            for time, (decay, reward) in enumerate(zip(decays, played.reward, strict=True)):
                returns[time] = self._returns = decay * self._returns + reward
            old, names = self.statistics, ("rows", "mean", "variance")
            moments = self._allreduce.updated(
                Moments(*map(old.get, names)), returns[played.is_step][:, None]
            )
            self.statistics = dict(
                zip(names, moments, strict=True), largest=np.maximum(old["largest"], largest)
            )

    def __call__(self, reward: Array) -> Array:
        if self.settings.normalise_rewards:
            # Not clipped, which would make rare rewards of different sizes look alike.
            least = float(self.statistics["largest"]) / self.settings.largest_reward
            reward = reward / (max(self.statistics["variance"].item() ** 0.5, least) or 1)
        return reward * self.settings.reward_scale


@saved_as(memory="memory")
class RolloutBuffer:
    """Records the actor's inputs, outputs and recurrent state, which `Steps` does not hold."""

    def __init__(self, actor: Actor, num_envs: int, length: int) -> None:
        self.memory, self.num_envs = actor.blank_memory(num_envs), num_envs
        self._actor, self._length = actor, length
        self._rows: list[tuple[Array, ...]] = []

    def explorer(
        self, actor: Actor, act: Callable[[Array, Array], Array], rng: np.random.Generator
    ) -> Explorer:
        self._actor, self._rows = actor, []

        def step(observation: Observation, episode_start: Array) -> Array:
            before = Memory(episode_start, *self.memory[1:])
            outputs, self.memory = actor.advance(observation, before)
            self._rows.append(
                (episode_start, outputs, self.memory.vector, self.memory.pixels, before.rnn_state)
            )
            return np.asarray(act(outputs, actor.network.distribution.noise(rng, len(outputs))))

        return step

    def segments(self, steps: Steps) -> Segments:
        """The cycle's steps, padded to a rollout's length so that nothing is compiled twice."""
        episode_start, outputs, *seen = map(np.array, zip(*self._rows, strict=True))
        vector, pixels, rnn_state = seen
        is_step = ~steps.broken & ~infos.takeovers(steps.info)  # A person's is no policy's sample.
        next_is_step = np.concatenate([is_step[1:], np.zeros_like(is_step[:1])])
        is_alive = is_step & ~steps.terminated
        goes_on = is_alive & next_is_step & ~steps.truncated
        cut = is_alive & ~goes_on

        after = np.concatenate([rnn_state[1:], self.memory.rnn_state[None]])[cut]
        memory = Memory(np.zeros(len(after), bool), vector[cut], pixels[cut], after)
        after_cuts = Seen(*self._actor.stack(steps.next_observation.at(cut), memory), after)
        reward = np.where(is_step, steps.reward, 0).astype("f4")
        action = steps.action.astype(self._action_type)
        rows = Seen(*seen), Played(episode_start, action, outputs, reward, goes_on, cut, is_step)
        if missing := self._length - len(reward):
            rows = jax.tree.map(
                lambda v: np.concatenate([v, np.zeros_like(v, shape=(missing, *v.shape[1:]))]), rows
            )
        return Segments(*rows, after_cuts)

    def blank(self) -> Segments:
        """Of a rollout's shape, taking no memory."""
        network, flag = self._actor.network, np.zeros((), bool)
        seen = Seen(*(part[0] for part in self.memory[1:]))
        action = np.zeros(network.spaces.action_width, self._action_type)
        outputs = np.zeros(heads.output_width(network.head, network.spaces), "f4")
        rows = seen, Played(flag, action, outputs, np.zeros((), "f4"), flag, flag, flag)
        rows = jax.tree.map(
            lambda v: np.broadcast_to(v, (self._length, self.num_envs, *v.shape)), rows
        )
        return Segments(rows[0], rows[1], seen)

    @property
    def _action_type(self) -> str:
        return "i4" if self._actor.spaces.discrete_actions else "f4"


def to_rollout(
    segments: Segments,
    actor: Actor,
    rewards: RewardScaler,
    state_value: Callable[[Array, Array], Array],
) -> Rollout:
    """Normalises, and bootstraps from the value of what follows each cut, as `actor` sees it."""
    seen, played, after_cuts = segments
    count, envs, values = len(after_cuts.vector), played.cut.shape[1], [np.zeros(0)]
    for first in range(0, count, envs):  # In batches of the size that acting has compiled.
        rows = np.arange(first, first + envs) % count
        memory = Memory(np.zeros(envs, bool), *(part[rows] for part in after_cuts))
        outputs = actor.run(
            actor.normalise(Inputs(memory.vector, memory.pixels)), memory, values=True
        )
        values.append(state_value(outputs.policy, outputs.values))
    gamma, reward = rewards.settings.gamma, rewards(played.reward).astype("f4")
    reward[played.cut] += gamma * np.concatenate(values)[:count]
    return Rollout(
        actor.normalise(Inputs(seen.vector, seen.pixels)),
        played.episode_start,
        seen.rnn_state,
        played.action,
        played.behaviour,
        reward,
        discount=np.float32(gamma) * played.goes_on,
        weight=played.is_step.astype("f4"),
    )
