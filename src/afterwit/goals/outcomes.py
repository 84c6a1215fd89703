"""What rewards and endings the env has shown, and so what another goal would have brought."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from afterwit.core.state import saved_as
from afterwit.core.steps import Steps, ValueScale
from afterwit.goals.functions import Rows, agree
from afterwit.goals.new_steps import NewSteps, tells_success
from afterwit.goals.sparse import LearnedSparseForm
from afterwit.goals.task import Goals
from afterwit.maths.arrays import may_hold, replace_rows, surely_holds
from afterwit.maths.moments import Tensor

_STEPS_FOR_SCALE = 2000
Column = Callable[[str], Tensor]  # What was stored for some steps, by its name.


class Outcome(NamedTuple):
    reward: Tensor
    terminated: Tensor
    met: Tensor  # The step meets its goal.


@saved_as(
    least_margin="least_margin",
    endings="endings",
    is_trusted="trusts_terminated",
    ranges="ranges",
    sums="sums",
    extras="extras",
)
class Estimates(NamedTuple):
    """A step's margin is its goal's reward less the baseline that it pays apart from its goal."""

    least_margin: Tensor  # That meets a goal; for a dense reward, real successes tell.
    endings: Tensor  # Met goals that ended their episode, less those that did not.
    is_trusted: Tensor  # No step has yet contradicted compute_terminated.
    ranges: Tensor  # Of the rewards of plain, met and failed steps, widened to hold 0.
    sums: Tensor  # Of the first real rewards, to the powers 0, 1 and 2.
    extras: Tensor  # For each env, how far rewards fell below and rose above their goal terms.

    def noting(self, reward: Tensor, met: Tensor, failed: Tensor) -> "Estimates":
        xp = reward.__array_namespace__()
        kinds = xp.stack([~met & ~failed, met & ~failed, failed])
        chosen, (low, high) = xp.where(kinds, reward, 0), self.ranges.T
        bounds = xp.minimum(low, chosen.min(1)), xp.maximum(high, chosen.max(1))
        return self._replace(ranges=xp.stack(bounds, axis=1))

    def noting_real(
        self, reward: Tensor, is_step: Tensor, met: Tensor, failed: Tensor
    ) -> "Estimates":
        xp = reward.__array_namespace__()
        sums = xp.stack([is_step.sum(), reward.sum(), (reward**2).sum()])
        is_early = (self.sums[0] < _STEPS_FOR_SCALE) | (self.sums[2] == 0)
        return self._replace(sums=self.sums + is_early * sums).noting(reward, met, failed)


@dataclasses.dataclass(frozen=True)
class Outcomes:
    """Pure functions of `Estimates`, in NumPy or JAX. With no `goals` they track only rewards."""

    goals: Goals | None

    @property
    def columns(self) -> Mapping[str, Any]:
        """The part of a reward that a new goal replaces, and whether any goal ends the episode."""
        return {"goal_reward": "f4", "baseline": "f4", "failed": bool} if self.goals else {}

    def first(self, envs: int) -> Any:
        goals, sparse = self.goals, self._sparse
        margin = (sparse.hit - sparse.miss) / 1000 if sparse else 0.0
        endings = 0.5 if goals and goals.ends_at_goal else 0.0  # The task's word breaks a tie.
        numbers = map(np.array, (margin, endings, bool(goals and goals.terminated)))
        known = Estimates._make((*numbers, np.zeros((3, 2)), np.zeros(3), np.zeros((2, envs))))
        levels = np.array([goals.hit, goals.miss] if goals else [0, 0])
        return known.noting(levels, np.array([True, not sparse]), np.zeros(2, bool))

    def describe(self, known: Any, new: NewSteps, gamma: float) -> tuple[Any, dict[str, Tensor]]:
        """Takes in real steps, and returns the columns that relabelling them needs."""
        if (goals := self.goals) is None:
            reward, broken = new.steps.reward, new.steps.broken
            return known.noting_real(reward, ~broken, broken, new.steps.terminated), {}
        steps, rows, goal_reward = goals.score(goals.observe(new))
        xp, is_step = goal_reward.__array_namespace__(), ~steps.broken
        reward, goal_reward = steps.reward * is_step, goal_reward * is_step
        baseline = goals.baseline(rows)
        known, met = self._met_in(known, goals, steps, goal_reward - baseline)
        known, ended_by_goal = self._ended_by_goal(known, goals, steps, rows, met)
        failed = steps.terminated & ~ended_by_goal
        if goals.overrides_step:  # The env may end at a goal of its own.
            failed &= ~met & (steps.success != 1)
        if may_hold(steps.terminated):
            # step() may pay for an ending: for a crash at the goal, or else for the goal alone.
            extra = reward - goal_reward
            below, above = (
                new.running_maximum(xp.maximum(sign * extra, 0) * ~steps.terminated, carried)
                for sign, carried in zip((-1, 1), known.extras, strict=True)
            )
            is_usual = agree(reward, goal_reward) | ((-2 * below <= extra) & (extra <= 2 * above))
            is_paid = steps.terminated & ~failed & ~is_usual
            is_crash = (extra < 0) & (reward < goals.miss if self._sparse else True)
            failed |= is_paid & is_crash
            goal_reward = goal_reward + (is_paid & ~is_crash) * extra
            known = known._replace(extras=xp.stack([below, above])[:, -known.extras.shape[1] :])
        if goals.overrides_reward:
            # The env's penalty was not sized for this reward, so failing might pay.
            reward = reward + failed * min(0, goals.miss) * gamma / (1 - gamma)
        ended = ended_by_goal if goals.overrides_termination else steps.terminated
        endings = known.endings + (xp.where(ended, 1, -1) * (met & ~failed)).sum()
        known = known._replace(endings=endings)
        columns = {"reward": reward, "goal_reward": goal_reward, "baseline": baseline}
        known = known.noting_real(reward, is_step, met, failed)
        return known, columns | {"failed": failed}

    def relabel(
        self, known: Any, rows: Rows, stored: Column, relabelled: Tensor
    ) -> tuple[Any, Outcome]:
        """What stored steps would have brought under the goals of `rows`."""
        goals, xp = self.goals, rows.achieved.__array_namespace__()
        assert goals is not None
        reward, real, terminated, failed = map(
            stored, ("reward", "goal_reward", "terminated", "failed")
        )
        is_new = relabelled | goals.overrides_step  # Then real steps too are paid by the task.
        paid = replace_rows(real, is_new, lambda new: goals.reward(rows.at(new)))
        met = paid - stored("baseline") >= known.least_margin
        ends = met & (terminated | (known.endings > 0))
        if declared := goals.terminated:
            asks = is_new & known.is_trusted
            ends = replace_rows(ends, asks, lambda new: declared(rows.at(new)) > 0)
        reward = xp.where(is_new, (reward - real) + paid, reward)  # A crash keeps its penalty.
        outcome = Outcome(reward, xp.where(is_new, failed | ends, terminated), met)
        return known.noting(reward * is_new, met, failed), outcome

    def value_scale(self, known: Any, gamma: float) -> ValueScale:
        """Bounds on any discounted return, whenever the episode may end."""
        xp, ends_at_goal = known.ranges.__array_namespace__(), known.endings > 0
        repeats = xp.array([True, ~ends_at_goal, False])  # The other kinds of step pay once.
        ranges = known.ranges / xp.where(repeats, 1 - gamma, 1)[:, None]
        if sparse := self._sparse:
            if_it_ends = abs(sparse.hit * (1 - gamma) - sparse.miss)
            unit = xp.where(ends_at_goal, if_it_ends, sparse.hit - sparse.miss)
        else:
            _, mean, square = known.sums / xp.maximum(1, known.sums[0])
            unit = xp.maximum(xp.sqrt(xp.maximum(0, square - mean**2)), xp.abs(mean) / 5)
        return ValueScale(ranges.min(), ranges.max(), xp.where(unit > 0, unit, 1)[()])

    @property
    def _sparse(self) -> Goals | None:
        return self.goals if self.goals and self.goals.tolerance is not None else None

    def _met_in(
        self, known: Estimates, goals: Goals, steps: Steps, margins: Tensor
    ) -> tuple[Estimates, Tensor]:
        """Which real steps met their goal. A dense reward's threshold follows the env's word."""
        xp, by_margin = margins.__array_namespace__(), margins >= known.least_margin
        succeeded = (steps.success == 1) & xp.isfinite(margins)
        if isinstance(goals, LearnedSparseForm):
            return known, succeeded
        if self._sparse or (goals.overrides_reward and not goals.is_dense):
            return known, by_margin & ~steps.broken
        least = xp.minimum(known.least_margin, xp.where(succeeded, margins, np.inf).min())
        met = xp.where(tells_success(steps), succeeded, by_margin & ~steps.broken)
        return known._replace(least_margin=least), met

    def _ended_by_goal(
        self, known: Estimates, goals: Goals, steps: Steps, rows: Rows, met: Tensor
    ) -> tuple[Estimates, Tensor]:
        if goals.terminated and may_hold(known.is_trusted):
            ended = (goals.terminated(rows) > 0) & ~steps.broken
            is_wrong = (ended & ~steps.terminated).any() & (not goals.overrides_termination)
            known = known._replace(is_trusted=known.is_trusted & ~is_wrong)
            met = met.__array_namespace__().where(known.is_trusted, ended, met)
            if surely_holds(is_wrong):
                goals.say_once(
                    "compute_terminated() ends steps that step() does not, so it is ignored."
                )
        is_unexplained = steps.terminated & ~known.is_trusted & ~tells_success(steps)
        if not self._sparse and surely_holds(is_unexplained):
            goals.say_once(
                "Episodes terminate, and with a dense reward and no is_success in info, hindsight "
                "takes each such ending for a failure that holds under any goal."
            )
        return known, met
