"""Noticing a reward under which the quickest way to stop paying is to fail."""

import collections
import statistics
from typing import NamedTuple

from afterwit.core.steps import Array, Steps

_RECENT_EPISODES = 40
_RECENT_STEPS = 20  # Of an episode, which show what a step costs.
_LEAST_PENALTY = 5  # In steps' costs. A smaller one deters little.
_MOST = 0.75  # Of the failures. Where rewards vary, a few look cheap by chance.
_ENOUGH_FAILURES = 5


class _Termination(NamedTuple):
    """The last reward of an episode that terminated, and what the steps before it paid."""

    length: int
    last: float
    lowest: float
    usual: float
    highest: float

    def is_cheap(self) -> bool:
        steps_cost, penalty = self.usual < 0 and self.highest <= 0, self.lowest - self.last
        return steps_cost and penalty < _LEAST_PENALTY * -self.lowest


class FailFast:
    """Watches how episodes end, in `check` and in training."""

    def __init__(self, has_goals: bool, time_limit: int | None) -> None:
        self._has_goals, self._time_limit, self._longest = has_goals, time_limit, 0
        self._reports_success = self._has_spoken = False
        self._rewards = collections.deque[Array](maxlen=_RECENT_STEPS)
        self._terminations = collections.deque[_Termination](maxlen=_RECENT_EPISODES)

    def add(self, step: Steps, lengths: Array) -> None:
        """Takes one step of every env, and the lengths of their episodes after it."""
        self._rewards.append(step.reward)
        for env in (step.terminated | step.truncated).nonzero()[0]:
            length, success = int(lengths[env]), float(step.success[env])
            self._longest = max(self._longest, length)
            self._reports_success |= success >= 0  # It is NaN if the env does not say.
            *earlier, last = [float(rewards[env]) for rewards in self._rewards][-length:]
            if earlier and step.terminated[env] and success != 1 and not step.broken[env]:
                paid = min(earlier), statistics.median(earlier), max(earlier)
                self._terminations.append(_Termination(length, last, *paid))

    def warning(self, least_failures: int = _ENOUGH_FAILURES) -> str | None:
        """The cause and its fix, if failing pays."""
        # One at the greatest length may be a time limit, and saves no cost.
        failures = suspects = [
            one for one in list(self._terminations) if one.length < self._longest
        ]
        if self._has_goals and not self._reports_success:  # Meeting a goal raises the reward.
            failures = suspects = [one for one in failures if one.last <= one.usual]
        elif not self._reports_success:
            # At a flat cost, terminating may be the aim, as in MountainCar. A rising cost tells.
            suspects = [one for one in failures if one.last < one.lowest]
            least_failures = _ENOUGH_FAILURES
        costs = [-one.usual for one in suspects if one.is_cheap()]
        if len(costs) < max(least_failures, _MOST * len(failures)):
            return None
        cost, steps = statistics.mean(costs), self._time_limit or self._longest
        return (
            f"Each step costs about {cost:.3g}, and a failure terminates the episode with little "
            "or no penalty, so a policy can raise its return by learning to fail fast. Give a "
            f"failure a penalty above the cost that it saves ({cost * steps:.5g} over "
            f"{steps} steps), or do not terminate on it."
        )

    def notices(self) -> list[str]:
        """The warning, the first time that there is one."""
        if self._has_spoken or not (warning := self.warning()):
            return []
        self._has_spoken = True
        return [warning]
