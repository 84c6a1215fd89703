"""A goal chooser or a bonus of the user's own."""

import dataclasses
from collections.abc import Callable
from typing import Any

from afterwit.core.errors import InputError, describe
from afterwit.core.rules import SPARSE
from afterwit.core.settings import setting
from afterwit.maths.arrays import Random, is_traced, surely_holds
from afterwit.maths.moments import Tensor
from afterwit.replay.sampler import Drawn


@dataclasses.dataclass(frozen=True)
class BonusSettings:
    """Additions: bonuses"""

    bonus: str | None = setting(
        None,
        "Your own bonus(steps, goals), as module:name: the share of a miss's cost that the learner "
        "gets back for each step.",
        or_function=True,
        needs=[SPARSE],
        fixed="switch",
    )


class ReplayedSteps:
    """The steps that a function of yours chooses goals for, or pays. Arrays have a row for each.

    Step t of an episode leads from its observation t to t + 1. Under the compiled driver the
    arrays are JAX's.

    Attributes:
        index: Each step's t.
        episode_length: The steps in its episode.
        state: The flat observation before the step, without its goals.
        action: The step's action, from -1 to 1 if it is continuous.
        next_state: The flat observation after the step.
    """

    def __init__(self, steps: Drawn) -> None:
        self._steps = steps
        self.index: Tensor = steps.take("steps_before").astype(int)
        self.episode_length: Tensor = self.index + steps.steps_left()
        self.state, self.next_state = steps.before("state"), steps.after("state")
        self.action = steps.take("action")

    def achieved_goal(self, index: Tensor) -> Tensor:
        """The achieved goal at an observation of each step's episode.

        Args:
            index: Which observation, for all steps or for each. The nearest in the buffer is used.
        """
        return self._goal("achieved_goal", index)

    def desired_goal(self, index: Tensor) -> Tensor:
        """The desired goal at an observation of each step's episode.

        Args:
            index: Which observation, for all steps or for each. The nearest in the buffer is used.
        """
        return self._goal("desired_goal", index)

    def _goal(self, part: str, index: Tensor) -> Tensor:
        steps, left = self._steps, self._steps.steps_left()
        ahead = (index - self.index).clip(-steps.steps_before(), left)
        there = steps.later(steps.xp.minimum(ahead, left - 1))
        goals = steps.xp.where((ahead == left)[:, None], there.after(part), there.before(part))
        return goals.reshape(len(steps), *steps.task.space.shape)


def own_goals(function: Callable[..., Any], steps: Drawn, goals: Tensor, rng: Random) -> Tensor:
    shape = len(steps), *steps.task.space.shape
    chosen = _called("hindsight function(steps, rng)", function, "goal", shape, steps, rng)
    return chosen.reshape(len(steps), -1)


def own_bonus(function: Callable[..., Any], steps: Drawn, goals: Tensor) -> Tensor:
    goals = goals.reshape(len(steps), *steps.task.space.shape)
    return _called("bonus function(steps, goals)", function, "number", (len(steps),), steps, goals)


def _called(
    name: str, function: Any, kind: str, shape: tuple[int, ...], steps: Drawn, argument: Any
) -> Tensor:
    try:
        values = steps.xp.array(function(ReplayedSteps(steps), argument), "f4")
    except Exception as error:
        advice = "; use its arrays' own methods, or set driver to host" * is_traced(steps.rows)
        raise InputError(f"The {name} failed ({describe(error)}){advice}.") from error
    if values.shape != shape or surely_holds(~steps.xp.isfinite(values)):
        raise InputError(
            f"The {name.partition('(')[0]} must return a finite {kind} for each step, of shape "
            f"{shape}; it returned shape {values.shape}."
        )
    return values
