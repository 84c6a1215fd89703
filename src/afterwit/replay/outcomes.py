"""What rewards and endings the env has shown, and so what another goal would have brought."""

from collections.abc import Mapping

import numpy as np

from afterwit.core.steps import Array, ValueScale
from afterwit.envs.goals import Goals


class Outcomes:
    """Learns from real steps whether a met goal ends the episode, and the range of rewards."""

    def __init__(self, goals: Goals | None) -> None:
        self._sparse = goals if goals and goals.tolerance is not None else None
        # The least goal reward that counts as success; for a dense reward, real successes tell.
        self._enough = goals.hit if goals else np.inf
        # Met goals that ended their episode, less those that did not. The env's word breaks a tie.
        self._endings = 0.5 if goals and goals.declares_an_end else 0.0
        self._lowest = self._sparse.miss if self._sparse else np.inf
        self._highest = goals.hit if goals else -np.inf
        self._highest_unended = self._lowest if self._sparse else -np.inf

    def note_real(self, goal_reward: Array, terminated: Array, success: Array) -> None:
        if not self._sparse:
            self._enough = goal_reward.min(where=success == 1, initial=self._enough)
        self._endings += np.where(terminated, 1, -1)[self.is_met(goal_reward)].sum()

    def note_rewards(self, rewards: Array, terminated: Array) -> None:
        self._lowest = min(self._lowest, float(rewards.min()))
        self._highest = max(self._highest, float(rewards.max()))
        self._highest_unended = float(rewards[~terminated].max(initial=self._highest_unended))

    def is_met(self, goal_reward: Array) -> Array:
        return goal_reward >= self._enough

    def terminated(self, terminated: Array, goal_reward: Array, new_goal_reward: Array) -> Array:
        """Whether steps end their episode under new goals. A failure does under any goal."""
        if self._endings <= 0:
            return terminated
        ended: Array = (terminated & ~self.is_met(goal_reward)) | self.is_met(new_goal_reward)
        return ended

    def value_scale(self, gamma: float) -> ValueScale:
        """Bounds on any discounted return, whenever the episode may end."""
        lowest, highest = min(self._lowest, 0) / (1 - gamma), max(self._highest, 0) / (1 - gamma)
        if not self._sparse:
            return ValueScale(lowest, highest, 1.0)
        unmet = self._sparse.miss / (1 - gamma)
        if self._endings <= 0:
            return ValueScale(lowest, highest, self._sparse.hit - self._sparse.miss)
        # The goal pays once.
        highest = max(self._highest, 0) + max(self._highest_unended, 0) / (1 - gamma)
        return ValueScale(lowest, highest, abs(self._sparse.hit - unmet) * (1 - gamma) or 1.0)

    def state(self) -> dict[str, Array]:
        rewards = [self._lowest, self._highest, self._highest_unended]
        return {"goal": np.array([self._enough, self._endings]), "rewards": np.array(rewards)}

    def restore(self, state: Mapping[str, Array]) -> None:
        self._enough, self._endings = state["goal"].tolist()
        self._lowest, self._highest, self._highest_unended = state["rewards"].tolist()
