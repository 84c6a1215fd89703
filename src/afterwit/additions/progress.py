"""A bonus for progress towards the goal.

A step's progress tells at once what Q would take many updates to spread back from the goal.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from afterwit.additions.movement import LEAST_MOVE
from afterwit.core.rules import SPARSE, on
from afterwit.core.settings import setting
from afterwit.core.steps import Array
from afterwit.goals.new_steps import NewSteps
from afterwit.goals.task import Goals
from afterwit.maths.moments import Tensor
from afterwit.replay.sampler import Drawn

_GROWTH = 0.05  # Of the buffer, between measurements.
# The quantile of a move's length that earns the whole bonus. Paying for more speed makes walkers
# fall over.
_TOP_SPEED = 0.7


@dataclasses.dataclass(frozen=True)
class ProgressSettings:
    """Additions: bonuses"""

    progress_bonus: float = setting(
        0.0,
        "The learner's bonus for a step that brings the goal nearer.",
        least=0,
        below=1,
        needs=[SPARSE],
        fixed="switch",
    )
    plan_routes: bool = setting(
        False,
        "Measure that progress along the shortest route through places that were visited, as a "
        "maze needs, and not along the straight way.",
        needs=[on("progress_bonus")],
        fixed=True,
        on_host=True,
    )


@dataclasses.dataclass(frozen=True)
class Progress:
    """The bonus, and the tracker of the top speed."""

    weight: float
    is_signed: bool = False  # For an object, whose lying still must earn nothing.
    columns: ClassVar[Mapping[str, Any]] = {}

    def __call__(self, steps: Drawn, goals: Tensor) -> Tensor:
        """Unless it is signed, standing still earns half, and going away at top speed nothing."""
        aim, distance = self.aim(steps, goals), steps.task.distance
        gain = distance(steps.before("achieved_goal"), aim)
        gain -= distance(steps.after("achieved_goal"), aim)
        progress = (gain / steps.statistics["progress"]["top_speed"]).clip(-1, 1)
        return self.weight * (progress if self.is_signed else (1 + progress) / 2)

    def aim(self, steps: Drawn, goals: Tensor) -> Tensor:
        return goals

    def first(self, envs: int, task: Goals) -> dict[str, Any]:
        return {"top_speed": 1.0, "measured_at": 0}

    def describe(self, old: Any, new: NewSteps, task: Goals) -> tuple[Any, dict[str, Tensor]]:
        return old, {}

    def measure(self, old: dict[str, Any], storage: Any, task: Goals) -> dict[str, Any]:
        last = int(old["measured_at"])
        if storage.end - last <= _GROWTH * min(last, storage.capacity):
            return old
        achieved, steps = storage.paths()
        return old | {"measured_at": storage.end} | self.surveyed(achieved, steps, task)

    def surveyed(self, achieved: Array, steps: Array, task: Goals) -> dict[str, Any]:
        """Each of `steps` leads from that row of `achieved` to the next."""
        speeds = task.distance(achieved[steps], achieved[steps + 1])
        moves = speeds[speeds > LEAST_MOVE / 10]
        return {"top_speed": float(np.quantile(moves, _TOP_SPEED))} if len(moves) else {}
