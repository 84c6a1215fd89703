"""A bonus for a near miss, where random play never comes near a goal."""

import dataclasses

import numpy as np

from afterwit.core.rules import SPARSE
from afterwit.core.settings import setting
from afterwit.maths.arrays import lengths
from afterwit.maths.moments import Tensor
from afterwit.replay.sampler import Drawn

_FARTHEST = 32  # Tolerances.


@dataclasses.dataclass(frozen=True)
class ClosenessSettings:
    """Additions: bonuses"""

    closeness_bonus: float = setting(
        0.0,
        "The learner's bonus for a near miss. It suits goals that random play never comes near.",
        least=0,
        below=1,
        needs=[SPARSE],
    )

    def bonus(self, steps: Drawn, goals: Tensor) -> Tensor:
        offset = steps.task.offset(steps.after("achieved_goal"), goals)
        return self.closeness_bonus * closeness(offset)


def closeness(offset: Tensor) -> Tensor:
    """From 1 within a tolerance down to 0, with the log of the distance."""
    xp = offset.__array_namespace__()
    return 1 - xp.log(lengths(offset).clip(1, _FARTHEST)) / np.log(_FARTHEST)
