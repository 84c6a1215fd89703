"""A goal curriculum: practise at the edge of what has been reached, and explore on from there.

It follows MEGA and OMEGA (Pitis et al., arXiv 2007.02832).
"""

import dataclasses
from typing import Literal

import numpy as np

from afterwit.core.rules import SPARSE, off, on
from afterwit.core.settings import setting
from afterwit.core.steps import Array, Observation
from afterwit.replay.buffer import ReplayBuffer

_SAMPLE, _CANDIDATES = 2000, 100  # Achieved goals for the density, and to choose among.
_WITHIN_REACH = 2  # Tolerances from an achieved goal. It is also the density's bandwidth.


@dataclasses.dataclass(frozen=True)
class CurriculumSettings:
    """Additions: curriculum"""

    curriculum: Literal["frontier"] | None = setting(
        None,
        "Which goals training episodes pursue in place of the env's: the frontier of those that "
        "were reached, or your own function, as module:name.",
        or_function=True,
        needs=[SPARSE],
        fixed="switch",
        on_host=True,
    )
    explore_steps: int = setting(
        20,
        "Random steps after a curriculum's goal is met, before the next is chosen.",
        least=0,
        needs=[on("curriculum", "there is no curriculum")],
    )
    stall_steps: int = setting(
        0,
        "Cut a training episode short once its achieved goal has stayed within two tolerances "
        "of one place for this many steps; 0 never does.",
        least=0,
        needs=[off("is_vector", "the envs of a vector cannot be reset one by one"), SPARSE],
        fixed="switch",
        on_host=True,
    )


class Practice:
    """What a curriculum knows when it chooses a goal for one env. All goals are flat.

    Attributes:
        achieved_goal: Where that env is now.
        desired_goal: The goal that the env has set.
        steps: The run's env steps so far.
    """

    def __init__(
        self, buffer: ReplayBuffer, rng: np.random.Generator, now: Observation, steps: int
    ) -> None:
        self._storage, self._task, self._rng = buffer.storage, buffer.task, rng
        self.achieved_goal: Array = now.achieved_goal.copy()
        self.desired_goal: Array = now.desired_goal.copy()
        self.steps = steps

    def past_achieved_goals(self, count: int) -> Array:
        """Goals that were achieved, drawn from the replay buffer.

        Args:
            count: How many rows to draw.
        """
        return np.asarray(
            self._storage.after("achieved_goal", self._storage.draw(self._rng, count))
        )

    def past_desired_goals(self, count: int) -> Array:
        """Goals that the env has set, drawn from the replay buffer.

        Args:
            count: How many rows to draw.
        """
        return np.asarray(
            self._storage.before("desired_goal", self._storage.draw(self._rng, count))
        )

    def distance(self, first: Array, second: Array) -> Array:
        """The distance between goals, in tolerances.

        Args:
            first: Goals, in an array of any leading axes.
            second: Goals whose axes broadcast with those.
        """
        return np.asarray(self._task.distance(first, second))


def frontier(practice: Practice, rng: np.random.Generator) -> Array:
    """The env's goal once it is within reach, and until then one that was rarely achieved."""
    achieved = practice.past_achieved_goals(_SAMPLE)
    if practice.distance(achieved, practice.desired_goal).min() < _WITHIN_REACH:
        return practice.desired_goal
    candidates = achieved[:_CANDIDATES]
    distances = practice.distance(candidates[:, None], achieved) / _WITHIN_REACH
    density = np.exp(-(distances**2) / 2).sum(axis=1)
    # An object that was flung away is rare too, but leads nowhere.
    way = practice.distance(candidates, practice.desired_goal)
    return np.asarray(candidates[np.argmin(density * way)])


def later_turn(count: int, practice: Practice, rng: np.random.Generator) -> Array:
    """The frontier of several objects. Some first ones may stay where they are, so that a skill
    which only a later one needs, such as lifting, is practised from the start."""
    goal = practice.desired_goal.copy()
    skipped = slice(rng.integers(count) * len(goal) // count)
    goal[skipped] = practice.achieved_goal[skipped]
    return goal
