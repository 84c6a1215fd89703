"""Learning to place several objects, one at a time.

Chance never places them all, so a sparse reward would say nothing. Each step is therefore replayed
as if its goal had been for one object alone, and the policy takes the objects in turn.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from afterwit.algorithms.her import HindsightBuffer
from afterwit.core.errors import InputError
from afterwit.core.settings import Settings
from afterwit.core.steps import Array, Batch, Observation
from afterwit.recipe.features import FeatureSettings
from afterwit.recipe.movement import LEAD_UP, LEAST_MOVE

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
    """In its goals, NaN stands for an object that may be anywhere."""

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._objects = self.settings[FeatureSettings].objects
        self._settling_steps = self.settings.values().get("settling_steps", 0)

    def transitions(self, rows: Array, goals: Array, relabelled: Array) -> Batch:
        objects, chosen = self._objects, self._handled(rows)
        goals = np.where(relabelled[:, None], goals, self.floats("desired_goal", rows))
        objects.apart(goals)[np.arange(objects.count) != chosen[:, None]] = np.nan
        batch = super().transitions(rows, goals, np.ones_like(relabelled))
        if batch.state_change is None:
            return batch
        return batch._replace(state_change=objects.state_in_turn(batch.state_change, chosen))

    def with_goals(self, seen: Observation, goals: Array, relabelled: Array) -> Observation:
        desired = super().with_goals(seen, goals, relabelled).desired_goal
        return seen._replace(desired_goal=np.where(np.isnan(desired), seen.achieved_goal, desired))

    def outcome(self, rows: Array, goals: Array, relabelled: Array) -> tuple[Array, Array, Array]:
        """The env's reward is shown a larger miss, as one object has only part of the tolerance."""
        achieved = self.floats("achieved_goal", rows + 1)
        miss = np.nan_to_num(goals - achieved) / self._objects.tolerance
        return super().outcome(rows, achieved + miss, relabelled)

    def _handled(self, rows: Array) -> Array:
        """The object that is about to move most, or if none is, the one whose turn it was."""
        soon = rows + np.minimum(self.take("steps_left", rows), LEAD_UP)
        now, tolerance = self.take("achieved_goal", rows), self.goals.tolerance
        moves = self._objects.apart((self.take("achieved_goal", soon) - now) / tolerance)
        lengths = np.linalg.norm(moves, axis=-1)
        lengths[self.take("steps_before", rows) < self._settling_steps] = 0
        turn = self._objects.turn((self.take("desired_goal", rows) - now) / tolerance)
        return np.asarray(np.where(lengths.max(axis=1) > LEAST_MOVE, lengths.argmax(axis=1), turn))
