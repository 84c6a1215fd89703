"""Other hindsight goals than the paper's: the task's own, and jittered ones."""

import dataclasses

from afterwit.core.rules import HINDSIGHT, SPARSE, Need
from afterwit.core.settings import setting
from afterwit.maths.arrays import Random, lengths, replace_rows
from afterwit.maths.moments import Tensor
from afterwit.replay.sampler import Drawn

_ALREADY_THERE = 1 / 5  # Of the tolerance.

_SOME_ACHIEVED = Need(lambda own, _: own.real_goal_share < 1, "real_goal_share is 1")


@dataclasses.dataclass(frozen=True)
class GoalMixSettings:
    """Additions: hindsight goals"""

    real_goal_share: float = setting(
        0.2,
        "Share of hindsight goals taken from those that the task has set.",
        least=0,
        most=1,
        needs=HINDSIGHT,
    )
    swap_met_goals: float = setting(
        0.7,
        "Chance that a hindsight goal which was met before the step gives way to a real goal.",
        least=0,
        most=1,
        needs=[*HINDSIGHT, _SOME_ACHIEVED, SPARSE],
    )
    goal_jitter: float = setting(
        1.0,
        "How far a hindsight goal may be shifted, in tolerances, to teach where a goal ends.",
        least=0,
        needs=[*HINDSIGHT, _SOME_ACHIEVED, SPARSE],
    )

    def choose(self, steps: Drawn, goals: Tensor, rng: Random) -> Tensor:
        xp, task, count = steps.xp, steps.task, len(steps)

        def real(count: int) -> Tensor:
            return steps.others(rng, count).before("desired_goal")

        swap = rng.random(count) < self.real_goal_share
        if self.swap_met_goals:
            met = task.distance(steps.before("achieved_goal"), goals) < _ALREADY_THERE
            swap |= met & (rng.random(count) < self.swap_met_goals)
        if self.goal_jitter:
            # Along the line between two real goals, so only in directions in which goals vary.
            end, start = real(count), real(count)
            line = task.geometry.offset(start, end) * xp.isfinite(task.tolerance)
            length = lengths(line / task.tolerance).clip(min=1e-6)[:, None]
            jitter = line / length * self.goal_jitter * rng.random(count)[:, None]
            goals = task.geometry.shifted(goals, jitter).astype("f4")
        return replace_rows(goals, swap, lambda swapped: real(len(swapped)))
