"""Learning to place several objects, one at a time.

Chance never places them all, so a sparse reward would say nothing. Each step is therefore replayed
as if its goal had been for one object alone, and the policy takes the objects in turn.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from afterwit.additions.features import FeatureSettings
from afterwit.additions.movement import LEAD_UP, LEAST_MOVE
from afterwit.algorithms.her import Hindsight
from afterwit.core.errors import InputError
from afterwit.core.settings import Settings
from afterwit.core.steps import Batch, Observation
from afterwit.goals.objects import Objects
from afterwit.maths.arrays import Random, lengths
from afterwit.maths.moments import Tensor
from afterwit.replay.sampler import Drawn

_AT_ODDS = ("critic_only", "goal_images", "goal_periods", "goal_quaternions", "plan_routes")


def obstacle(values: Mapping[str, Any]) -> str | None:
    """What in these settings keeps a policy from taking objects in turn, if anything."""
    if not (values["goal_direction"] and values["relative_goals"]):
        return "needs goal_direction and relative_goals, and so a goal env with a sparse reward"
    return next((f"does not go with {name}" for name in _AT_ODDS if values.get(name)), None)


def require_no_obstacle(settings: Settings) -> None:
    if settings[FeatureSettings].goal_objects > 1 and (reason := obstacle(settings.values())):
        raise InputError(f"goal_objects above 1 {reason}.")


@dataclasses.dataclass(frozen=True)
class OneAtATime(Hindsight):
    """In its goals, NaN stands for an object that should stay wherever it is."""

    objects: Objects = dataclasses.field(default_factory=Objects)
    settling_steps: int = 0

    def transitions(self, steps: Drawn, goals: Tensor, relabelled: Tensor, rng: Random) -> Batch:
        xp, objects, real = steps.xp, self.objects, steps.before("desired_goal")
        turn = objects.turn(self.task.offset(steps.before("achieved_goal"), real))
        # A new goal is for the object that is about to move most. Real goals keep their turn, or
        # the critic would never see what it costs to disturb another object.
        moves = self._travel(steps, xp.minimum(steps.steps_left(), LEAD_UP))
        chosen = xp.where(relabelled & (moves.max(axis=1) > LEAST_MOVE), moves.argmax(axis=1), turn)
        places = objects.apart(xp.where(relabelled[:, None], goals, real))
        is_chosen = (np.arange(objects.count) == chosen[:, None])[..., None]
        goals = xp.where(is_chosen, places, np.nan).reshape(real.shape)
        batch = super().transitions(steps, goals, xp.ones_like(relabelled), rng)
        if batch.state_change is None:
            return batch
        return batch._replace(state_change=objects.state_in_turn(batch.state_change, chosen))

    def with_goals(self, seen: Observation, goals: Tensor, relabelled: Tensor) -> Observation:
        xp, desired = goals.__array_namespace__(), super().with_goals(seen, goals, relabelled)[2]
        return seen._replace(desired_goal=xp.where(xp.isnan(desired), seen.achieved_goal, desired))

    def outcome(self, steps: Drawn, goals: Tensor, relabelled: Tensor) -> tuple[Tensor, Tensor]:
        xp, objects, achieved = steps.xp, self.objects, steps.after("achieved_goal")
        stays = xp.isnan(goals)
        reward, terminated = super().outcome(steps, xp.where(stays, achieved, goals), relabelled)
        # Moving another object by its tolerance, or more, costs as much as a missed step.
        others = self._travel(steps, 1) * objects.apart(stays)[..., 0]
        disturbance = (lengths(others) / objects.tolerance).clip(max=1)
        cost = self.value_scale(steps.statistics).unit * disturbance
        return reward - cost.astype("f4"), terminated

    def for_the_reward(self, achieved: Tensor, goals: Tensor) -> Tensor:
        """It is shown a larger miss, as one object has only part of the tolerance."""
        return achieved + (goals - achieved) / self.objects.tolerance

    def _travel(self, steps: Drawn, count: Tensor) -> Tensor:
        """How far each object goes in so many steps, in the goal's tolerances."""
        end = steps.later(count - 1).after("achieved_goal")
        change = self.objects.apart(self.task.offset(steps.before("achieved_goal"), end))
        has_settled = steps.take("steps_before") >= self.settling_steps
        return lengths(change) * has_settled[:, None]
