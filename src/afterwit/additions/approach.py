"""Bonuses that draw the robot to an object which random play seldom touches, and to carrying it."""

import dataclasses

from afterwit.additions.closeness import closeness
from afterwit.additions.features import FeatureSettings
from afterwit.core.rules import SPARSE, on
from afterwit.core.settings import setting
from afterwit.maths.arrays import falling, lengths, may_hold
from afterwit.maths.moments import Tensor
from afterwit.replay.sampler import Drawn
from afterwit.replay.storage import MOVES

_GIVING_UP = (120, 200)  # Episodes over which the bonus ends, as its tip may be a bad guess.
# The approach bonus that lasts. One object may be dropped. Of several, a move of the first does not
# show that the others were found.
_LASTING, _LASTING_FOR_SEVERAL = 0.1, 0.5
_SLIP = 0.3  # Of a carried object against the tip, as a share of its own move.


@dataclasses.dataclass(frozen=True)
class ApproachSettings:
    """Additions: bonuses"""

    approach_bonus: float = setting(
        0.0,
        "The learner's bonus for bringing the robot's tip near the object, until moves are common.",
        least=0,
        below=1,
        needs=[on("approach_from"), SPARSE],
    )
    carry_bonus: float = setting(
        0.0,
        "The learner's bonus for a step in which the object follows the robot's tip. It ends by "
        "half of the budget. With it, a part of the approach bonus lasts, and novelty counts "
        "from where the object starts.",
        least=0,
        below=1,
        needs=[on("approach_from"), SPARSE],
    )


@dataclasses.dataclass(frozen=True)
class Approach:
    own: ApproachSettings
    features: FeatureSettings

    def approach_bonus(self, steps: Drawn, goals: Tensor) -> Tensor:
        moves = steps.statistics["movement"]
        weight = self.own.approach_bonus * moves.rarity() * falling(moves.episodes, *_GIVING_UP)
        if self.own.carry_bonus:
            lasting = _LASTING if self.features.goal_objects == 1 else _LASTING_FOR_SEVERAL
            weight = steps.xp.maximum(weight, min(lasting, self.own.approach_bonus))
        if not may_hold(weight):
            return 0
        tolerance: Tensor = steps.task.tolerance
        unit = tolerance.min() * self.features.objects.tolerance
        return weight * closeness(self._tip(steps, steps.after, goals) / unit)

    def carry_bonus(self, steps: Drawn, goals: Tensor) -> Tensor:
        if not may_hold(weight := falling(steps.xp.asarray(steps.progress), 0.3, 0.5)):
            return 0
        slip = self._tip(steps, steps.after, goals) - self._tip(steps, steps.before, goals)
        move = steps.after("achieved_goal") - steps.before("achieved_goal")
        follows = steps.take(MOVES) & (lengths(slip) < _SLIP * lengths(move))
        return self.own.carry_bonus * weight * follows

    def _tip(self, steps: Drawn, part: Tensor, goals: Tensor) -> Tensor:
        """From the object whose turn it is, before or after the steps."""
        objects, state, achieved = self.features.objects, part("state"), part("achieved_goal")
        if objects.count > 1:
            turn = objects.turn(steps.task.offset(steps.after("achieved_goal"), goals))
            state, achieved = objects.state_in_turn(state, turn), objects.in_turn(achieved, turn)
        return self.features.from_the_object(state, achieved)
