"""Other hindsight goals than the paper's: the task's own, jittered ones, and the user's."""

import dataclasses

import numpy as np

from afterwit.additions.features import FeatureSettings
from afterwit.algorithms.her import HindsightBuffer, HindsightSettings
from afterwit.core import code
from afterwit.core.errors import InputError, describe
from afterwit.core.settings import setting
from afterwit.core.steps import Array
from afterwit.replay.ring import Ring

ALREADY_THERE = 1 / 5  # Of the tolerance.


@dataclasses.dataclass(frozen=True)
class GoalMixSettings:
    """Additions: hindsight goals"""

    real_goal_share: float = setting(
        0.2, "Share of hindsight goals taken from those that the task has set.", least=0, most=1
    )
    swap_met_goals: float = setting(
        0.7,
        "Chance that a hindsight goal which was met before the step gives way to a real goal.",
        least=0,
        most=1,
    )
    goal_jitter: float = setting(
        1.0,
        "How far a hindsight goal may be shifted, in tolerances, to teach where a goal ends.",
        least=0,
    )

    def idle(self) -> dict[str, str]:
        names = ("swap_met_goals", "goal_jitter") if self.real_goal_share == 1 else ()
        return dict.fromkeys(names, "real_goal_share is 1")


class GoalMix(HindsightBuffer):
    def new_goals(self, rng: np.random.Generator, rows: Array) -> Array:
        own, tolerance = self.settings[GoalMixSettings], self.goals.tolerance
        goals, geometry = super().new_goals(rng, rows), self.settings[FeatureSettings].geometry
        swap = rng.random(len(rows)) < own.real_goal_share
        if tolerance is not None and own.swap_met_goals:
            offset = geometry.offset(self.floats("achieved_goal", rows), goals) / tolerance
            met = np.einsum("ij,ij->i", offset, offset) < ALREADY_THERE**2
            swap |= met & (rng.random(len(rows)) < own.swap_met_goals)
        if tolerance is not None and own.goal_jitter:
            # Along the line between two real goals, so only in directions in which goals vary.
            end, start = self._real_goals(rng, len(rows)), self._real_goals(rng, len(rows))
            line = geometry.offset(start, end) * np.isfinite(tolerance)
            length = np.linalg.norm(line / tolerance, axis=1, keepdims=True).clip(min=1e-6)
            jitter = line / length * own.goal_jitter * rng.random((len(rows), 1))
            goals = geometry.shifted(goals, jitter).astype(np.float32)
        goals[swap] = self._real_goals(rng, swap.sum())
        return goals

    def _real_goals(self, rng: np.random.Generator, count: int) -> Array:
        return self.floats("desired_goal", self.steps.draw(rng, count))


class ReplayedSteps:
    """The steps that a hindsight function chooses goals for. Every array has a row for each.

    Step t of an episode leads from its observation t to t + 1.

    Attributes:
        index: Each step's t.
        episode_length: The steps in its episode.
    """

    def __init__(self, buffer: Ring, rows: Array, goal_shape: tuple[int, ...]) -> None:
        self._buffer, self._goal_shape = buffer, goal_shape
        self.index: Array = buffer.take("steps_before", rows).astype(np.int64)
        self.episode_length: Array = self.index + buffer.take("steps_left", rows)
        self._first_rows = rows - self.index

    def achieved_goal(self, index: Array | int) -> Array:
        """The achieved goal at an observation of each step's episode.

        Args:
            index: Which observation, for all steps or for each. The nearest in the buffer is used.
        """
        return self._goal("achieved_goal", index)

    def desired_goal(self, index: Array | int) -> Array:
        """The desired goal at an observation of each step's episode.

        Args:
            index: Which observation, for all steps or for each. The nearest in the buffer is used.
        """
        return self._goal("desired_goal", index)

    def _goal(self, name: str, index: Array | int) -> Array:
        rows = self._first_rows + np.clip(index, 0, self.episode_length)
        goals = self._buffer.floats(name, np.maximum(rows, self._buffer.start))
        return goals.reshape(len(rows), *self._goal_shape)


class UsersGoals(HindsightBuffer):
    def new_goals(self, rng: np.random.Generator, rows: Array) -> Array:
        function = code.function(self.settings[HindsightSettings].hindsight)
        shape = (len(rows), *self.goals.space.shape)
        try:
            goals = np.array(function(ReplayedSteps(self, rows, shape[1:]), rng), np.float32)
        except Exception as error:
            raise InputError(
                f"The hindsight function(steps, rng) failed ({describe(error)})."
            ) from error
        if goals.shape != shape or not np.isfinite(goals).all():
            raise InputError(
                "The hindsight function must return a finite goal for each step, of shape "
                f"{shape}; it returned shape {goals.shape}."
            )
        return goals.reshape(len(rows), -1)
