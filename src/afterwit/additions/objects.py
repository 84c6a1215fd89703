"""Learning to place several objects, one at a time.

Chance never places them all, so a sparse reward would say nothing. Each step is therefore replayed
as if its goal had been for one object alone, and the policy takes the objects in turn.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from afterwit.additions.features import FeatureSettings
from afterwit.additions.movement import LEAD_UP, LEAST_MOVE
from afterwit.algorithms.her import HindsightBuffer
from afterwit.core.errors import InputError
from afterwit.core.settings import Settings
from afterwit.core.steps import Array, Batch, Observation

DISTURBANCE_COST = 4  # In missed steps, for moving another object by its tolerance or more.
_AT_ODDS = ("critic_only", "goal_images", "goal_periods", "goal_quaternions", "progress_bonus")


def obstacle(values: Mapping[str, Any]) -> str | None:
    """What in these settings keeps a policy from taking objects in turn, if anything."""
    if not (values["goal_direction"] and values["relative_goals"]):
        return "needs goal_direction and relative_goals, and so a goal env with a sparse reward"
    return next((f"does not go with {name}" for name in _AT_ODDS if values.get(name)), None)


def require_no_obstacle(settings: Settings) -> None:
    if settings[FeatureSettings].goal_objects > 1 and (reason := obstacle(settings.values())):
        raise InputError(f"goal_objects above 1 {reason}.")


class OneAtATime(HindsightBuffer):
    """In its goals, NaN stands for an object that should stay wherever it is."""

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._objects = self.settings[FeatureSettings].objects
        self._settling_steps = self.settings.values().get("settling_steps", 0)

    def transitions(self, rows: Array, goals: Array, relabelled: Array) -> Batch:
        objects, real = self._objects, self.floats("desired_goal", rows)
        turn = objects.turn((real - self.take("achieved_goal", rows)) / self.goals.tolerance)
        # A new goal is for the object that is about to move most. Real goals keep their turn, or
        # the critic would never see what it costs to disturb another object.
        moves = self._travel(rows, np.minimum(self.take("steps_left", rows), LEAD_UP))
        chosen = np.where(relabelled & (moves.max(axis=1) > LEAST_MOVE), moves.argmax(axis=1), turn)
        goals = np.where(relabelled[:, None], goals, real)
        objects.apart(goals)[np.arange(objects.count) != chosen[:, None]] = np.nan
        batch = super().transitions(rows, goals, np.ones_like(relabelled))
        if batch.state_change is None:
            return batch
        return batch._replace(state_change=objects.state_in_turn(batch.state_change, chosen))

    def with_goals(self, seen: Observation, goals: Array, relabelled: Array) -> Observation:
        desired = super().with_goals(seen, goals, relabelled).desired_goal
        return seen._replace(desired_goal=np.where(np.isnan(desired), seen.achieved_goal, desired))

    def outcome(self, rows: Array, goals: Array, relabelled: Array) -> tuple[Array, Array, Array]:
        objects, achieved = self._objects, self.floats("achieved_goal", rows + 1)
        # The env's reward is shown a larger miss, as one object has only part of the tolerance.
        miss = np.nan_to_num(goals - achieved) / objects.tolerance
        reward, terminated, met = super().outcome(rows, achieved + miss, relabelled)
        others = self._travel(rows, 1) * np.isnan(objects.apart(goals)[..., 0])
        disturbance = (np.linalg.norm(others, axis=1) / objects.tolerance).clip(max=1)
        cost = DISTURBANCE_COST * self.outcomes.value_scale(self.gamma).unit * disturbance
        return reward - cost.astype(np.float32), terminated, met

    def _travel(self, rows: Array, steps: Array | int) -> Array:
        """How far each object goes in so many steps, in the goal's tolerances."""
        change = self.take("achieved_goal", rows + steps) - self.take("achieved_goal", rows)
        lengths = np.linalg.norm(self._objects.apart(change / self.goals.tolerance), axis=-1)
        has_settled = self.take("steps_before", rows) >= self._settling_steps
        return np.asarray(lengths * has_settled[:, None])
