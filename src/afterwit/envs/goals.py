"""What a goal env would pay for any pair of goals, and the scales that its reward implies."""

import contextlib
from typing import Any

import numpy as np

from afterwit.core.errors import InputError
from afterwit.core.steps import Array, Steps
from afterwit.envs import pen, trial
from afterwit.envs.goal_functions import GoalFunction, Rows
from afterwit.envs.make import Env, method
from afterwit.envs.trial import Trial
from afterwit.envs.vector import reset_safely

_SHIFTS = 2.0 ** np.arange(-20, 21)  # Tried in turn, to bracket the edge of a goal.
_FAR = 1000  # Tolerances.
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

        first = rows_of(played.episodes[0]).at([0])
        self._at_goal = first._replace(achieved=first.desired)
        self.hit = float(self.reward(self._at_goal)[0])
        self.miss = self.hit  # Stays so unless the reward is sparse.
        # For a sparse reward, how far each number of a goal may be off; infinite if it is ignored.
        self.tolerance = self._probe_tolerance(examples)
        if self.tolerance is None:
            self._require_goals_to_matter(examples)

        self.declares_an_end = False
        # The env's compute_terminated, where it says more than a sparse reward does.
        self.ends: GoalFunction | None = None
        self._probe_ending(env, examples)
        self.reads_info = self.reward.reads_info or bool(self.ends and self.ends.reads_info)

    def baseline(self, rows: Rows) -> Array:
        """What the steps pay apart from their goal: for a miss if sparse, and else for a hit."""
        if self.tolerance is None:
            return self.reward(rows._replace(desired=rows.achieved))
        if not self.reward.reads_info:
            return np.full(len(rows.info), self.miss, "f4")
        far = _FAR * np.where(np.isfinite(self.tolerance), self.tolerance, 0)
        return self.reward(rows._replace(desired=rows.achieved + far))

    def pursued(self, episode: Steps) -> tuple[Rows, Array]:
        """The goals that the steps were paid for, and what compute_reward pays for them.

        Where a goal changes, some envs show the new one at once and others a step late.
        """
        rows = rows_of(episode)
        for function in filter(None, (self.reward, self.ends)):
            function.recheck(rows)
            self._note_slow_calls(function)
        rewards, shown_next = self.reward(rows), episode.next_observation.desired_goal
        if (shown_next != rows.desired).any():
            others = self.reward(rows._replace(desired=shown_next))
            late = np.abs(others - episode.reward) < np.abs(rewards - episode.reward)
            rows = rows._replace(desired=np.where(late[:, None], shown_next, rows.desired))
            rewards = np.where(late, others, rewards)
        if (~agree(episode.reward, rewards) & ~episode.terminated).any():
            self._say_once(
                "step() and compute_reward() give different rewards. Hindsight keeps the "
                "difference as a part that no goal changes; if a wrapper rescales rewards or "
                "goals, give it its own compute_reward."
            )
        return rows, rewards

    def _say_once(self, notice: str) -> None:
        if notice not in self._said:
            self._said.add(notice)
            self._notices.append(notice)

    def _note_slow_calls(self, function: GoalFunction) -> None:
        if function.batches_with is None:
            self._say_once(
                f"{function.name}() does not give the same values for a batch as for single goals, "
                "so it is called row by row, which is slow."
            )

    def _shifted(self, shifts: Array) -> Rows:
        """Rows in which one number each of the achieved goal is off by its shift."""
        rows = self._at_goal.at(np.zeros(len(shifts), int))
        return rows._replace(achieved=rows.desired + np.diag(shifts))

    def _probe_tolerance(self, examples: Rows) -> Array | None:
        """Moves the achieved goal away, one number at a time, until the reward drops."""
        if self.space.dtype.kind != "f":
            return None
        width = examples.desired.shape[1]
        with np.errstate(all="ignore"):
            rewards = np.array([self.reward(self._shifted(np.full(width, s))) for s in _SHIFTS])
        same_info = examples._replace(info=self._at_goal.info.repeat(len(examples.info)))
        levels = {*self.reward(same_info).tolist(), *rewards[np.isfinite(rewards)].tolist()}
        missed = rewards < self.hit
        if len(levels) != 2 or not missed.any() or missed[0].any():
            return None
        self.miss = min(levels)
        outside = _SHIFTS[missed.argmax(axis=0)]
        inside = outside / 2
        for _ in range(20):
            middle = (inside + outside) / 2
            hit = self.reward(self._shifted(middle)) == self.hit
            inside, outside = np.where(hit, middle, inside), np.where(hit, outside, middle)
        return np.where(missed.any(axis=0), inside, np.inf).astype(np.float32)

    def _require_goals_to_matter(self, examples: Rows) -> None:
        spread = 1 + np.ptp(examples.achieved, axis=0)
        far = examples._replace(desired=examples.achieved + spread)
        hits = self.reward(examples._replace(desired=examples.achieved))
        if agree(self.reward(examples), hits).all() and agree(self.reward(far), hits).all():
            raise InputError(
                "compute_reward() pays the same for any goal, so hindsight could teach nothing. "
                "It must use its two goal arguments, not a goal or a distance kept in the env "
                "or in info."
            )
        if (self.reward(far) > hits).all():
            raise InputError("compute_reward() pays more for a missed goal than for a met one.")

    def _probe_ending(self, env: Env, examples: Rows) -> None:
        if (function := method(env, "compute_terminated")) is None:
            return
        if self.tolerance is not None:
            edge = np.where(np.isfinite(self.tolerance), self.tolerance, 1)
            examples = Rows.join(examples, *(self._shifted(k * edge) for k in (0.99, 1.01, _FAR)))
        # The base class of Gymnasium-Robotics only raises. Real episodes will tell.
        with contextlib.suppress(InputError):
            ends = GoalFunction("compute_terminated", function, self.space, examples)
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


def agree(rewards: Array, others: Array) -> Array:
    return np.isclose(rewards, others, rtol=1e-4, atol=1e-6, equal_nan=True)


def _examples(steps: Steps) -> Rows:
    """Real steps, and the same steps with goals that were met, or met by other steps."""
    rows = rows_of(steps)
    rows = rows.at(slice(None, None, 1 + len(rows.info) // _MOST_EXAMPLES))
    others = (rows.achieved, rows.achieved[::-1], np.roll(rows.desired, len(rows.info) // 2, 0))
    return Rows.join(rows, *(rows._replace(desired=goals) for goals in others))
