"""What a goal env would pay for any pair of goals, and the scales that its reward implies."""

import contextlib
from typing import Any

import numpy as np

from afterwit.core.errors import InputError
from afterwit.core.steps import Array, Steps
from afterwit.envs import pen, tolerance, trial
from afterwit.envs.goal_functions import GoalFunction, Rows, agree
from afterwit.envs.make import Env, method
from afterwit.envs.trial import Trial
from afterwit.envs.vector import reset_safely

_WELL_OUTSIDE = 4  # Tolerances.
_MOST_EXAMPLES = 32


class Goals:
    """Asks an env that is between episodes, or a spare one, so relabelling disturbs none."""

    def __init__(self, played: Trial, notices: list[str]) -> None:
        env, examples = played.env, _examples(played.steps)
        self._notices = notices
        self._said: set[str] = set()
        self.space = env.observation_space["desired_goal"]  # type: ignore[index]
        self.reward = reward_function(env, examples)
        self._note_slow_calls(self.reward)

        info = tolerance.telling_info(self.reward, examples)
        tolerance.refuse_reading_success(self.reward, examples, info)
        self._first = tolerance.with_info(examples.at([0]), info)
        self._at_goal = self._first._replace(achieved=self._first.desired)
        self.hit, self.miss, self.tolerance = tolerance.levels(
            self.reward, examples, self._at_goal, self.space.dtype.kind == "f"
        )

        self.declares_an_end = False
        # The env's compute_terminated, where it says more than a sparse reward does.
        self.ends: GoalFunction | None = None
        self._probe_ending(env, examples)
        self.reads_info = any(function.reads_info for function in self.functions)

    def baseline(self, rows: Rows) -> Array:
        """What the steps pay apart from their goal: for a miss if sparse, and else for a hit."""
        if self.tolerance is None:
            hits = self.reward(rows._replace(desired=rows.achieved))
            if not self.reward.reads_info:
                return hits
            # Where a crash, say, sets the reward whatever the goal, no goal counts as met.
            others = (np.broadcast_to(goal, rows.desired.shape) for goal in self._first[:2])
            matters = [self.reward(rows._replace(desired=goals)) < hits for goals in others]
            return np.where(np.any(matters, axis=0), hits, np.inf)
        if not self.reward.reads_info:
            return np.full(len(rows.info), self.miss, "f4")
        far = _WELL_OUTSIDE * np.where(np.isfinite(self.tolerance), self.tolerance, 0)
        return self.reward(rows._replace(desired=rows.achieved - far))

    @property
    def functions(self) -> list[GoalFunction]:
        return [self.reward, self.ends] if self.ends else [self.reward]

    def pursued(self, episode: Steps) -> tuple[Rows, Array]:
        """The goals that the steps were paid for, and what compute_reward pays for them.

        Where a goal changes, some envs show the new one at once and others a step late.
        """
        rows = rows_of(episode)
        for function in self.functions:
            function.recheck(rows)
            self._note_slow_calls(function)
        rewards, shown_next = self.reward(rows), episode.next_observation.desired_goal
        if (shown_next != rows.desired).any():
            others = self.reward(rows._replace(desired=shown_next))
            late = agree(others, episode.reward) & ~agree(rewards, episode.reward)
            rows = rows._replace(desired=np.where(late[:, None], shown_next, rows.desired))
            rewards = np.where(late, others, rewards)
        if (~agree(episode.reward, rewards) & ~episode.terminated).any():
            self.say_once(
                "step() and compute_reward() give different rewards. Hindsight keeps the "
                "difference as a part that no goal changes; if a wrapper rescales rewards or "
                "goals, give it its own compute_reward."
            )
        return rows, rewards

    def say_once(self, notice: str) -> None:
        if notice not in self._said:
            self._said.add(notice)
            self._notices.append(notice)

    def _note_slow_calls(self, function: GoalFunction) -> None:
        if function.batches_with is None:
            self.say_once(
                f"{function.name}() does not give the same values for a batch as for single goals, "
                "so it is called row by row, which is slow."
            )

    def _probe_ending(self, env: Env, examples: Rows) -> None:
        if (function := method(env, "compute_terminated")) is None:
            return
        if self.tolerance is not None:
            edge = np.where(np.isfinite(self.tolerance), self.tolerance, 1)
            near = (tolerance.shifted(self._at_goal, k * edge) for k in (0.99, 1.01, _WELL_OUTSIDE))
            examples = Rows.join(examples, *near)
        # If it raises, as the base class does, or reads success, then real episodes will tell.
        with contextlib.suppress(InputError):
            ends = GoalFunction("compute_terminated", function, self.space, examples)
            tolerance.refuse_reading_success(ends, examples, self._at_goal.info[0])
            ended = ends(examples) > 0
            self.declares_an_end = bool(ends(self._at_goal)[0])
            met = self.reward(examples) > self.baseline(examples)
            if ended.any() and (self.tolerance is None or (ended != met).any()):
                self.ends = ends
                self._note_slow_calls(ends)


def try_out(env: Env, seed: int, episodes: int, length: int, **options: Any) -> Trial:
    """Plays a trial, and refuses a reward that changes with the env's state."""
    asked: list[tuple[GoalFunction, Rows, Array]] = []

    def ask(episode: Steps) -> None:
        examples = _examples(episode)
        reward = reward_function(env, examples)
        asked.append((reward, examples, reward.row_by_row(examples)))

    played = trial.play(env, seed, episodes, length, after_episode=ask, **options)
    reset_safely(env, played.spaces, played.seeds[0])
    for reward, examples, before in asked:
        if not agree(reward.row_by_row(examples), before).all():
            raise InputError(
                "compute_reward() gave different rewards for the same arguments, so it depends on "
                "hidden state or on chance. Hindsight asks it long after the step: put all that "
                "it needs in the goals or in the step's info."
            )
    return played


def reward_function(env: Env, examples: Rows) -> GoalFunction:
    if (function := method(env, "compute_reward")) is None:
        raise InputError(
            "Hindsight needs the env's compute_reward(achieved_goal, desired_goal, info), "
            "and this env has none."
        )
    space = env.observation_space["desired_goal"]  # type: ignore[index]
    return GoalFunction("compute_reward", function, space, examples, pen.stand_ins(env))


def rows_of(steps: Steps) -> Rows:
    return Rows(steps.next_observation.achieved_goal, steps.observation.desired_goal, steps.info)


def _examples(steps: Steps) -> Rows:
    """Real steps, and the same steps with goals that were met, or met by other steps."""
    rows = rows_of(steps)
    rows = rows.at(slice(None, None, 1 + len(rows.info) // _MOST_EXAMPLES))
    others = (rows.achieved, rows.achieved[::-1], np.roll(rows.desired, len(rows.info) // 2, 0))
    return Rows.join(rows, *(rows._replace(desired=goals) for goals in others))
