"""Hindsight for logged episodes, which need have neither goals nor rewards: the task pays them."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from afterwit.core import code
from afterwit.core.rules import Need, on
from afterwit.core.settings import setting
from afterwit.core.steps import Array, ValueScale
from afterwit.goals.functions import Rows
from afterwit.goals.new_steps import NewSteps
from afterwit.goals.outcomes import Column, Outcome, Outcomes
from afterwit.goals.task import Goals
from afterwit.maths.arrays import Random, replace_rows
from afterwit.maths.moments import Tensor
from afterwit.replay.sampler import Drawn
from afterwit.replay.storage import Storage

_BUILT_IN = Need(lambda _, run: not code.is_function(run["hindsight"]), "hindsight is your own")


@dataclasses.dataclass(frozen=True)
class LoggedGoalSettings:
    """Hindsight"""

    random_goal_share: float = setting(
        0.3,
        "Share of hindsight goals taken from anywhere in the data, which joins episodes up.",
        least=0,
        most=1,
        needs=[on("hindsight"), _BUILT_IN],
    )


class ExactGoals(Goals):
    """With no reward and no tolerance, only the very observation meets a goal, as in OGBench."""

    def __init__(self, space: Any, example: Rows, notices: list[str]) -> None:
        def reward(rows: Rows) -> Array:
            return -np.asarray((rows.achieved != rows.desired).any(axis=-1), np.float32)

        super().__init__(space, reward, [], example, notices, miss=-1.0, ends_at_goal=True)


@dataclasses.dataclass(frozen=True)
class PaidByTask(Outcomes):
    """Fine-tuning's steps are replayed by the same rules, so that values keep their meaning."""

    goals: Goals
    scale: ValueScale
    gamma: float
    has_real_goals: bool = True

    @property
    def columns(self) -> Mapping[str, Any]:
        return {}

    def first(self, envs: int) -> None:
        return None

    def describe(self, known: Any, new: NewSteps, gamma: float) -> tuple[Any, dict[str, Tensor]]:
        for function in self.goals.functions:
            function.recheck(Rows.of(new.steps))
        return known, {"terminated": new.steps.terminated & (new.steps.success != 1)}

    def relabel(
        self, known: Any, rows: Rows, stored: Column, relabelled: Tensor
    ) -> tuple[Any, Outcome]:
        def misses_its_own(ended: Tensor) -> Tensor:
            real = stored("desired_goal")[ended].astype("f4")
            return task.reward(rows.at(ended).with_goals(real)) < task.hit

        task = self.goals
        failed = stored("terminated") & (self.has_real_goals and task.tolerance is not None)
        reward, failed = task.reward(rows), replace_rows(failed, failed, misses_its_own)
        met = reward >= task.hit
        ended = task.terminated(rows) > 0 if task.terminated else met & task.ends_at_goal
        # A failure is as bad as missing the goal for ever, or it would be a way out.
        reward = reward + failed * np.float32(self.gamma * self.scale.lowest)
        return known, Outcome(reward, ended | failed, met)

    def value_scale(self, known: Any, gamma: float) -> ValueScale:
        return self.scale


def measured_scale(task: Goals, storage: Storage, gamma: float) -> ValueScale:
    """From the rewards of steps for each other's goals."""
    rng = np.random.default_rng(0)
    rows, others = storage.draw(rng, 2000), storage.draw(rng, 2000)
    goals = storage.after("achieved_goal", rows), storage.before("achieved_goal", others)
    rewards = task.reward(Rows(*goals, storage.take("info", rows)))
    lowest = min(0, task.miss, float(rewards.min())) / (1 - gamma)
    highest = max(0, task.hit, float(rewards.max())) / (1 if task.ends_at_goal else 1 - gamma)
    return ValueScale._make(np.array([lowest, highest, 1]))


def discounted_future(gamma: float, steps: Drawn, goals: Tensor, rng: Any) -> Tensor:
    """OGBench's goals for values are later ones, as likely as their discount, ..."""
    ahead = np.minimum(rng.geometric(1 - gamma, len(steps)), steps.steps_left())
    return steps.later(ahead - 1).after("achieved_goal")


def from_anywhere(share: float, steps: Drawn, goals: Tensor, rng: Random) -> Tensor:
    """... and a share of any others."""
    is_random = rng.random(len(steps)) < share
    return replace_rows(
        goals, is_random, lambda i: steps.others(rng, len(i)).after("achieved_goal")
    )
