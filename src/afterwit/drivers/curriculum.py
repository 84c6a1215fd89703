"""Exploring towards a curriculum's goals, and giving up episodes that stall.

Only the exploring policy is shown those goals. Steps are stored and logged with the env's own
goals, so the env needs no way to set one.
"""

import functools

import numpy as np

from afterwit.additions.curriculum import CurriculumSettings, Practice, frontier, later_turn
from afterwit.additions.features import FeatureSettings
from afterwit.core import code
from afterwit.core.errors import InputError, describe
from afterwit.core.settings import Settings
from afterwit.core.spaces import Spaces
from afterwit.core.state import saved_as
from afterwit.core.steps import Array, Observation
from afterwit.drivers.collection import Explorer
from afterwit.replay.buffer import ReplayBuffer

_NOWHERE = 2  # Tolerances.
_REPEAT = 0.8  # The chance that a random action is held, so that it leads somewhere.


@saved_as(
    _goals="goals", _is_practising="practising", _random_steps="random_steps", _actions="actions"
)
class Curriculum:
    def __init__(self, settings: Settings, buffer: ReplayBuffer, spaces: Spaces, envs: int) -> None:
        self._own, self._buffer, self._spaces = settings[CurriculumSettings], buffer, spaces
        objects = settings[FeatureSettings].goal_objects
        self._frontier = frontier if objects == 1 else functools.partial(later_turn, objects)
        self._goals = np.zeros((envs, spaces.goal_width), "f4")
        self._actions = np.zeros((envs, spaces.action_width))
        self._is_practising = np.zeros(envs, bool)
        self._random_steps = np.zeros(envs, int)  # Still to be taken.

    def steering(
        self, pursue: Explorer, rng: np.random.Generator, steps: int, has_learned: bool
    ) -> Explorer:
        spaces, buffer = self._spaces, self._buffer

        def act(observation: Observation, episode_start: Array) -> Array:
            self._is_practising &= ~episode_start
            self._random_steps *= ~episode_start
            has_met = self._is_practising & (self._random_steps == 0)
            if has_met.any():
                has_met &= buffer.task.distance(observation.achieved_goal, self._goals) <= 1
            self._random_steps[has_met] = self._own.explore_steps
            for env in np.flatnonzero((episode_start | has_met) & has_learned).tolist():
                self._choose(env, Practice(buffer, rng, observation.at(env), steps), rng)
            goals = np.where(self._is_practising[:, None], self._goals, observation.desired_goal)
            actions = pursue(observation._replace(desired_goal=goals), episode_start)
            for env in np.flatnonzero(self._random_steps).tolist():
                is_held = spaces.has_real_actions and rng.random() < _REPEAT
                new = spaces.random_action(rng, observation.state[env])
                actions[env] = self._actions[env] if is_held else new
                self._random_steps[env] -= 1
            self._actions = actions.astype(np.float64)
            return actions

        return act

    def _choose(self, env: int, practice: Practice, rng: np.random.Generator) -> None:
        chosen = self._own.curriculum
        function = self._frontier if chosen == "frontier" else code.function(chosen)
        own = practice.desired_goal.astype(np.float32)
        try:
            goal = np.array(function(practice, rng), np.float32).ravel()
        except Exception as error:
            raise InputError(
                f"The curriculum function(practice, rng) failed ({describe(error)})."
            ) from error
        if goal.shape != own.shape or not np.isfinite(goal).all():
            raise InputError(
                f"The curriculum function must return a goal of {own.size} finite numbers; "
                f"it returned {goal}."
            )
        self._goals[env], self._is_practising[env] = goal, (goal != own).any()


@saved_as(_anchors="anchors", _waited="waited")
class Stalls:
    """As when a walker lies on its back."""

    def __init__(self, settings: Settings, buffer: ReplayBuffer, spaces: Spaces, envs: int) -> None:
        self._own, self._task = settings[CurriculumSettings], buffer.task
        self._anchors = np.zeros((envs, spaces.goal_width))
        self._waited = np.zeros(envs, int)  # Steps since each achieved goal left its last anchor.

    def watching(self, explore: Explorer) -> Explorer:
        def act(observation: Observation, episode_start: Array) -> Array:
            achieved = observation.achieved_goal
            has_left = episode_start | (self._task.distance(self._anchors, achieved) > _NOWHERE)
            self._anchors = np.where(has_left[:, None], achieved, self._anchors)
            self._waited = np.where(has_left, 0, self._waited) + 1
            return explore(observation, episode_start)

        return act

    def have_stalled(self) -> Array:
        return self._waited >= self._own.stall_steps
