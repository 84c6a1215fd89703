"""Acting for an on-policy algorithm, and turning the steps into its rollouts."""

import dataclasses
from collections.abc import Callable, Mapping

import jax
import numpy as np

from afterwit.core.settings import setting
from afterwit.core.steps import Array, Inputs, Observation, Rollout, Steps
from afterwit.maths.moments import Moments
from afterwit.maths.pooling import Pool
from afterwit.networks.stochastic import Memory, StochasticActor
from afterwit.replay.segments import Played, Seen, Segments


@dataclasses.dataclass(frozen=True)
class RewardSettings:
    gamma: float = setting(0.99, "The discount.", least=0, most=1)
    normalise_rewards: bool = setting(
        True, "Divide rewards by the running deviation of their discounted sum."
    )
    largest_reward: float = setting(10.0, "Or by more, so that none is larger than this.", above=0)
    reward_scale: float = setting(1.0, "Factor on rewards, after any normalising.", above=0)

    def idle(self) -> dict[str, str]:
        return {} if self.normalise_rewards else {"largest_reward": "normalise_rewards is off"}


class RewardScaler:
    """The rewards that the learner sees. Logs never see these."""

    def __init__(self, settings: RewardSettings, num_envs: int, pool: Pool | None = None) -> None:
        self.settings, self._pool = settings, pool or Pool()
        self._moments = Moments(np.zeros(()), np.zeros(1), np.ones(1))
        self._largest = 0.0
        self.sums = np.zeros(num_envs)

    def observe(self, played: Played, largest: float = 0.0) -> None:
        """`largest` is the size of the largest reward on any rank."""
        if self.settings.normalise_rewards:
            sums, decays = np.zeros(played.reward.shape), self.settings.gamma * ~played.fresh
            for time, (decay, reward) in enumerate(zip(decays, played.reward, strict=True)):
                sums[time] = self.sums = decay * self.sums + reward
            self._moments = self._pool.updated(self._moments, sums[played.is_step][:, None])
            self._largest = max(self._largest, largest or float(np.abs(played.reward).max()))

    def __call__(self, reward: Array) -> Array:
        if self.settings.normalise_rewards:
            # Not clipped, which would make rare prizes of different sizes look alike.
            least = self._largest / self.settings.largest_reward
            reward = reward / (max(self._moments.variance.item() ** 0.5, least) or 1)
        return reward * self.settings.reward_scale

    def state(self) -> dict[str, Array]:
        return {**self._moments._asdict(), "largest": np.array(self._largest)}

    def restore(self, state: Mapping[str, Array]) -> None:
        self._moments = Moments._make(state[name] for name in Moments._fields)
        self._largest = float(state["largest"])


class Player:
    """Draws actions, and notes what the actor saw, which `Steps` does not hold."""

    def __init__(self, actor: StochasticActor, num_envs: int) -> None:
        self.memory = actor.fresh_memory(num_envs)
        self.begin(actor, np.random.default_rng(0))

    def begin(self, actor: StochasticActor, rng: np.random.Generator) -> None:
        self._actor, self._rng = actor, rng
        self._notes: list[tuple[Array, ...]] = []

    def act(self, observation: Observation, fresh: Array) -> Array:
        before = Memory(fresh, *self.memory[1:])
        outputs, self.memory = self._actor.advance(observation, before)
        self._notes.append((fresh, outputs, self.memory.vector, self.memory.pixels, before.cells))
        return self._actor.network.distribution.choose(outputs, self._rng)

    def segments(self, steps: Steps, length: int) -> Segments:
        """The cycle's steps, padded to `length` so that nothing is compiled twice."""
        fresh, outputs, *seen = map(np.array, zip(*self._notes, strict=True))
        vector, pixels, cells = seen
        is_step = ~steps.broken
        next_is_step = np.concatenate([is_step[1:], np.zeros_like(is_step[:1])])
        lives = is_step & ~steps.terminated
        goes_on = lives & next_is_step & ~steps.truncated
        cut = lives & ~goes_on

        cells_after = np.concatenate([cells[1:], self.memory.cells[None]])[cut]
        memory = Memory(np.zeros(len(cells_after), bool), vector[cut], pixels[cut], cells_after)
        after_cuts = Seen(*self._actor.stack(steps.next_observation.at(cut), memory), cells_after)
        reward = np.where(is_step, steps.reward, 0).astype("f4")
        action = steps.action.astype("i4" if self._actor.spaces.discrete_actions else "f4")
        rows = Seen(*seen), Played(fresh, action, outputs, reward, goes_on, cut, is_step)
        if missing := length - len(reward):
            rows = jax.tree.map(
                lambda v: np.concatenate([v, np.zeros_like(v, shape=(missing, *v.shape[1:]))]), rows
            )
        return Segments(*rows, after_cuts)


def to_rollout(
    segments: Segments,
    actor: StochasticActor,
    rewards: RewardScaler,
    state_value: Callable[[Array, Array], Array],
) -> Rollout:
    """Normalises, and values what follows each cut, as the present actor does."""
    seen, played, after_cuts = segments
    count, envs, values = len(after_cuts.cells), played.cut.shape[1], [np.zeros(0)]
    for first in range(0, count, envs):  # In batches of the size that acting has compiled.
        *inputs, cells = (part[np.arange(first, first + envs) % count] for part in after_cuts)
        values.append(state_value(*actor.values(Inputs(*inputs), cells)))
    gamma, reward = rewards.settings.gamma, rewards(played.reward).astype("f4")
    reward[played.cut] += gamma * np.concatenate(values)[:count]
    return Rollout(
        actor.normalise(Inputs(seen.vector, seen.pixels)),
        played.fresh,
        seen.cells,
        played.action,
        played.behaviour,
        reward,
        discount=np.float32(gamma) * played.goes_on,
        weight=played.is_step.astype("f4"),
    )
