"""A bonus that draws the robot to an object that random play seldom or never touches."""

import dataclasses

from afterwit.additions.closeness import closeness
from afterwit.core.errors import InputError
from afterwit.core.rules import (
    SPARSE,
    on,
)
from afterwit.core.settings import setting
from afterwit.goals.objects import Objects
from afterwit.maths.arrays import falling, may_hold
from afterwit.maths.moments import Tensor
from afterwit.replay.sampler import Drawn

_GIVING_UP = (120, 200)  # Episodes over which the bonus ends, as its tip may be a bad guess.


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
    approach_from: tuple[int, ...] = setting(
        (),
        "Indices of the tip's position in the flat observation, for approach_bonus.",
        needs=[on("approach_bonus")],
    )
    approach_to: tuple[int, ...] = setting(
        (),
        "Indices of the object's position, where the achieved goal's follow the observation's. "
        "Leave it empty if approach_from is the offset between the two.",
        needs=[on("approach_bonus")],
    )


@dataclasses.dataclass(frozen=True)
class Approach:
    own: ApproachSettings
    objects: Objects
    width: int  # Of the state and the achieved goal together.

    def __post_init__(self) -> None:
        tip, target, size = self.own.approach_from, self.own.approach_to, self.width
        if len(target) not in (0, len(tip)) or not all(0 <= i < size for i in (*tip, *target)):
            raise InputError(
                f"approach_from and approach_to must be equally many indices from 0 to {size - 1}."
            )

    def __call__(self, steps: Drawn, goals: Tensor) -> Tensor:
        own, objects, moves = self.own, self.objects, steps.statistics["movement"]
        if not may_hold(weight := moves.rarity() * falling(moves.episodes, *_GIVING_UP)):
            return 0
        state, achieved = steps.after("state"), steps.after("achieved_goal")
        tolerance: Tensor = steps.task.tolerance
        turn = objects.turn((goals - achieved) / tolerance)
        seen = steps.xp.hstack(
            [objects.state_in_turn(state, turn), objects.in_turn(achieved, turn)]
        )
        tip, target = (seen[:, list(part)] for part in (own.approach_from, own.approach_to))
        offset = tip - target if own.approach_to else tip
        return (
            own.approach_bonus * weight * closeness(offset / (tolerance.min() * objects.tolerance))
        )
