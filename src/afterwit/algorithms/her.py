"""Hindsight Experience Replay (Andrychowicz et al., arXiv 1707.01495).

A step is replayed as if its goal had been one that was in fact achieved. The paper's Algorithm 1
stores such copies; here they are made as a batch is sampled, so any off-policy learner takes them.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from afterwit.core.rules import on
from afterwit.core.settings import setting
from afterwit.core.steps import Batch, Observation
from afterwit.goals.functions import Rows
from afterwit.maths.arrays import Random
from afterwit.maths.moments import Tensor
from afterwit.replay.sampler import Drawn, Sampler

GoalChooser = Callable[[Drawn, Tensor, Random], Tensor]  # It gets the goals of the one before.
# What each step earns if it misses its goal, as a share of what the miss costs. The sum of all
# is kept from 0 to 1, so that values stay in their range.
Bonus = Callable[[Drawn, Tensor], Tensor]


@dataclasses.dataclass(frozen=True)
class HindsightSettings:
    """Hindsight"""

    hindsight: Literal["future", "final", "episode", "random", "none"] = setting(
        "future",
        "Which achieved goals replace the real ones. It also takes your own function, as "
        "module:name.",
        or_function=True,
        needs=[on("hindsight_ratio")],
        fixed="switch",
        main=True,
    )
    hindsight_ratio: float = setting(
        4.0, "Relabelled steps for each real one; the paper's k.", least=0, needs=[on("hindsight")]
    )


@dataclasses.dataclass(frozen=True)
class Strategy:
    """The paper's ways to choose goals, from its section 4.5."""

    name: str

    def __call__(self, steps: Drawn, goals: Tensor, rng: Random) -> Tensor:
        match self.name:
            case "future":
                achieving = steps.later(rng.integers(steps.steps_left()))
            case "final":
                achieving = steps.later(steps.steps_left() - 1)
            case "episode":
                before = steps.steps_before()
                achieving = steps.later(rng.integers(before + steps.steps_left()) - before)
            case _:
                achieving = steps.others(rng, len(steps))
        return achieving.after("achieved_goal")


@dataclasses.dataclass(frozen=True)
class Hindsight(Sampler):
    """additions/lists.py fills its lists. The paper has one goal chooser, a `Strategy`."""

    ratio: float | None = 4.0  # The paper's k. With None, no step keeps its real goal.
    goal_choosers: Sequence[GoalChooser] = ()
    bonuses: Sequence[Bonus] = ()

    def batch(self, steps: Drawn, rng: Random) -> Batch:
        """Gives k of every k + 1 steps a new goal."""
        goals = steps.before("desired_goal")
        for choose in self.goal_choosers:
            goals = choose(steps, goals, rng)
        relabelled = steps.xp.full(len(steps), bool(self.goal_choosers))
        if self.goal_choosers and self.ratio is not None:
            relabelled = rng.random(len(steps)) * (1 + self.ratio) >= 1
        return self.transitions(steps, goals, relabelled, rng)

    def transitions(self, steps: Drawn, goals: Tensor, relabelled: Tensor, rng: Random) -> Batch:
        """The transitions from `steps`; the `relabelled` ones as if they had pursued `goals`."""
        batch, last = self.n_step(steps, lambda single: self.outcome(single, goals, relabelled))
        batch = batch._replace(
            observation=self.with_goals(batch.observation, goals, relabelled),
            next_observation=self.with_goals(batch.next_observation, goals, relabelled),
        )
        return self.edited(batch, last, steps, rng)

    def with_goals(self, seen: Observation, goals: Tensor, relabelled: Tensor) -> Observation:
        xp, real = goals.__array_namespace__(), seen.desired_goal
        in_all_frames = xp.tile(goals.astype(real.dtype), real.shape[1] // goals.shape[1])
        return seen._replace(desired_goal=xp.where(relabelled[:, None], in_all_frames, real))

    def outcome(self, steps: Drawn, goals: Tensor, relabelled: Tensor) -> tuple[Tensor, Tensor]:
        """For single steps: r(s, a, g), and whether the episode ends."""
        known = steps.statistics
        goals = steps.xp.where(relabelled[:, None], goals, steps.before("desired_goal"))
        infos = steps.take("info") if self.task.reads_info else np.empty(len(steps), object)
        achieved = steps.after("achieved_goal")
        asked = Rows(achieved, self.for_the_reward(achieved, goals), infos)
        known["outcomes"], (reward, terminated, met) = self.outcomes.relabel(
            known["outcomes"], asked, steps.take, relabelled
        )
        if self.bonuses:
            share = steps.xp.clip(sum(bonus(steps, goals) for bonus in self.bonuses), 0, 1)
            reward = reward + (share * self.value_scale(known).unit).astype("f4") * ~met
        return reward, terminated

    def for_the_reward(self, achieved: Tensor, goals: Tensor) -> Tensor:
        return goals
