"""Hindsight for logged episodes, which need have neither goals nor rewards: the task pays them."""

import dataclasses
from typing import Any

import numpy as np

from afterwit.algorithms.her import HindsightBuffer, HindsightSettings
from afterwit.core.settings import setting
from afterwit.core.steps import Array, Batch, Steps, ValueScale
from afterwit.goals.functions import Rows
from afterwit.goals.task import Goals
from afterwit.replay.buffer import ReplayBuffer
from afterwit.replay.ring import Layout


@dataclasses.dataclass(frozen=True)
class LoggedGoalSettings:
    """Hindsight"""

    random_goal_share: float = setting(
        0.3,
        "Share of hindsight goals taken from anywhere in the data, which joins episodes up.",
        least=0,
        most=1,
    )


class ExactGoals(Goals):
    """With no reward and no tolerance, only the very observation meets a goal, as in OGBench."""

    def __init__(self, space: Any, example: Rows, notices: list[str]) -> None:
        def reward(rows: Rows) -> Array:
            return -np.asarray((rows.achieved != rows.desired).any(axis=-1), np.float32)

        super().__init__(space, reward, [], example, notices, miss=-1.0, ends_at_goal=True)


class PaidByTask(HindsightBuffer):
    """Fine-tuning's steps are replayed by the same rules, so that values keep their meaning."""

    scale: ValueScale
    has_real_goals = True
    has_infos = True

    def batch(self, rng: np.random.Generator, rows: Array) -> Batch:
        own = self.settings[HindsightSettings]
        if own.hindsight == "none":
            goals = self.floats("desired_goal", rows)
        else:
            goals = self.new_goals(rng, rows)
            # No step ever meets a real goal exactly.
            if self.has_real_goals and not isinstance(self.goals, ExactGoals):
                is_real = rng.random(len(rows)) * (1 + own.hindsight_ratio) < 1
                goals[is_real] = self.floats("desired_goal", rows[is_real])
        return self.transitions(rows, goals, np.ones(len(rows), bool))

    def outcome(self, rows: Array, goals: Array, relabelled: Array) -> tuple[Array, Array, Array]:
        asked, task = self.asked(rows, goals), self.goals
        reward, failed = task.reward(asked), self.failed(rows)
        met = reward >= task.hit
        ended = task.terminated(asked) > 0 if task.terminated else met & task.ends_at_goal
        # A failure is as bad as missing the goal for ever, or it would be a way out.
        return reward + failed * np.float32(self.gamma * self.scale.lowest), ended | failed, met

    def asked(self, rows: Array, goals: Array) -> Rows:
        if self.needs_info and self.has_infos:
            infos = self.take("info", rows)
        else:
            infos = np.broadcast_to(self.goals.example.info, len(rows))
        return Rows(self.floats("achieved_goal", rows + 1), goals, infos)

    def failed(self, rows: Array) -> Array:
        """Whether the env ended the episode while its real goal was missed."""
        if not self.has_real_goals or self.goals.tolerance is None:
            return np.zeros(len(rows), bool)
        if (failed := self.take("terminated", rows)).any():
            last = self.asked(rows[failed], self.floats("desired_goal", rows[failed]))
            failed[failed] = self.goals.reward(last) < self.goals.hit
        return failed

    def measured_scale(self) -> ValueScale:
        """From the rewards of steps for each other's goals."""
        task, rng = self.goals, np.random.default_rng(0)
        rows, others = self.steps.draw(rng, 2000), self.steps.draw(rng, 2000)
        rewards = task.reward(self.asked(rows, self.floats("achieved_goal", others)))
        lowest = min(0, task.miss, float(rewards.min())) / (1 - self.gamma)
        highest = max(0, task.hit, float(rewards.max()))
        return ValueScale(lowest, highest / (1 if task.ends_at_goal else 1 - self.gamma), 1.0)

    def value_scale(self) -> ValueScale:
        return self.scale

    def step_columns(self, episode: Steps) -> dict[str, Array]:
        for function in self.goals.functions:
            function.recheck(Rows.of(episode))
        columns = {"action": episode.action, "reward": episode.reward, "info": episode.info}
        return columns | {"terminated": episode.terminated & (episode.success != 1)}

    def layout(self) -> Layout:
        kept = {*ReplayBuffer.layout(self), "info"}
        return {name: column for name, column in super().layout().items() if name in kept}


class NearAndFarGoals(HindsightBuffer):
    """OGBench's goals for values: later ones, as likely as their discount, and any others."""

    def new_goals(self, rng: np.random.Generator, rows: Array) -> Array:
        if self.settings[HindsightSettings].hindsight == "future":
            ahead = rng.geometric(1 - self.gamma, len(rows))
            later = rows + np.minimum(ahead, self.take("steps_left", rows))
            goals = self.floats("achieved_goal", later)
        else:
            goals = super().new_goals(rng, rows)
        is_random = rng.random(len(rows)) < self.settings[LoggedGoalSettings].random_goal_share
        goals[is_random] = self.floats("achieved_goal", 1 + self.steps.draw(rng, is_random.sum()))
        return goals
