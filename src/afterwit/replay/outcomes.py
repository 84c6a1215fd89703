"""What rewards and endings the env has shown, and so what another goal would have brought."""

import math
from collections.abc import Mapping

import numpy as np

from afterwit.core.steps import Array, Steps, ValueScale
from afterwit.envs.goal_functions import Rows
from afterwit.envs.goals import Goals, agree

_PLAIN, _MET, _FAILED = range(3)  # Kinds of step.
_STEPS_FOR_SCALE = 2000


class Outcomes:
    """Learns from real steps whether a met goal ends the episode, and the range of rewards.

    A step's margin is its goal's reward less the baseline that the step pays apart from its goal.
    """

    def __init__(self, goals: Goals | None) -> None:
        self._goals = goals
        self._sparse = goals if goals and goals.tolerance is not None else None
        # The least margin that meets a goal; for a dense reward, real successes tell.
        self._enough = (self._sparse.hit - self._sparse.miss) / 1000 if self._sparse else 0.0
        # Met goals that ended their episode, less those that did not. The env's word breaks a tie.
        self._endings = 0.5 if goals and goals.declares_an_end else 0.0
        self._ranges = np.zeros((3, 2))  # Of the rewards of each kind of step, widened to hold 0.
        self._sums = np.zeros(3)  # Of the first real rewards, to the powers 0, 1 and 2.
        if goals:
            self._note(np.array([goals.hit, goals.miss]), np.array([True, not self._sparse]), False)

    def describe(self, episode: Steps) -> dict[str, Array]:
        """Takes in a real episode, and returns the columns that relabelling its steps needs."""
        if self._sums[0] < _STEPS_FOR_SCALE or not self._sums[2]:
            self._sums += [(episode.reward**power).sum() for power in range(3)]
        if self._goals is None:
            self._note(episode.reward, False, episode.terminated)
            return {}
        rows, goal_reward = self._goals.pursued(episode)
        baseline = self._goals.baseline(rows)
        if not self._sparse:
            successes = (goal_reward - baseline)[episode.success == 1]
            self._enough = float(successes.min(initial=self._enough))
        met = self.is_met(goal_reward, baseline)
        self._endings += np.where(episode.terminated, 1, -1)[met].sum()

        failed = episode.terminated & ~(self._goals.ends(rows) > 0 if self._goals.ends else met)
        if episode.terminated[-1] and not agree(episode.reward, goal_reward)[-1]:
            # What step() pays beyond the goal's reward, if it stands out, is for the ending.
            *earlier, last = episode.reward - goal_reward
            if last < 2 * min([0, *earlier]):
                failed[-1] = True  # A crash at the goal is still a crash.
            elif last > 2 * max([0, *earlier]) and not failed[-1]:
                goal_reward[-1] += last  # A prize that no other goal would have won.
        self._note(episode.reward, met, failed)
        return {"goal_reward": goal_reward, "baseline": baseline, "failed": failed}

    def is_met(self, goal_reward: Array, baseline: Array) -> Array:
        met: Array = goal_reward - baseline >= self._enough
        return met

    def relabel(self, rows: Rows, real: Mapping[str, Array]) -> tuple[Array, Array, Array]:
        """Under new goals: each step's reward, whether it ends, and whether it meets its goal."""
        assert self._goals is not None
        goal_reward = self._goals.reward(rows)
        reward = (real["reward"] - real["goal_reward"]) + goal_reward  # A crash keeps its penalty.
        met = self.is_met(goal_reward, real["baseline"])
        if self._goals.ends:
            terminated = real["failed"] | (self._goals.ends(rows) > 0)
        else:
            terminated = real["failed"] | met if self._endings > 0 else real["terminated"]
        self._note(reward, met, real["failed"])
        return reward, terminated, met

    def value_scale(self, gamma: float) -> ValueScale:
        """Bounds on any discounted return, whenever the episode may end."""
        ends_at_goal = self._endings > 0
        ranges = self._ranges.copy()
        ranges[[_PLAIN] if ends_at_goal else [_PLAIN, _MET]] /= 1 - gamma  # The others pay once.
        if not self._sparse:
            _, mean, square = self._sums / max(1, self._sums[0])
            step_cost = max(math.sqrt(max(0, square - mean**2)), abs(mean) / 5)
        elif ends_at_goal:
            step_cost = abs(self._sparse.hit * (1 - gamma) - self._sparse.miss)
        else:
            step_cost = self._sparse.hit - self._sparse.miss
        return ValueScale(float(ranges.min()), float(ranges.max()), float(step_cost) or 1.0)

    def state(self) -> dict[str, Array]:
        goal = np.array([self._enough, self._endings])
        return {"goal": goal, "ranges": self._ranges, "sums": self._sums}

    def restore(self, state: Mapping[str, Array]) -> None:
        self._enough, self._endings = state["goal"].tolist()
        self._ranges, self._sums = state["ranges"].copy(), state["sums"].copy()

    def _note(self, rewards: Array, met: Array | bool, failed: Array | bool) -> None:
        kinds = np.broadcast_to(
            np.where(failed, _FAILED, np.where(met, _MET, _PLAIN)), len(rewards)
        )
        for kind, (low, high) in enumerate(self._ranges):
            chosen = rewards[kinds == kind].astype(np.float64)
            self._ranges[kind] = chosen.min(initial=low), chosen.max(initial=high)
