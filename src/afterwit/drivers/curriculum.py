"""Exploring towards a curriculum's goals.

Only the exploring policy is shown them. Steps are stored and logged with the env's own goals, so
the env needs no way to set one.
"""

from typing import Any

import numpy as np

from afterwit.additions.curriculum import CurriculumSettings, Practice, distance, frontier
from afterwit.algorithms.her import HindsightBuffer
from afterwit.core import code, seeds
from afterwit.core.errors import InputError, describe
from afterwit.core.state import saved_as
from afterwit.core.steps import Array, Observation
from afterwit.drivers.driver import Explorer
from afterwit.drivers.off_policy import OffPolicyDriver

_REPEAT = 0.8  # The chance that a random action is held, so that it leads somewhere.


@saved_as(
    _goals="curriculum/goals",
    _is_practising="curriculum/practising",
    _random_steps="curriculum/random_steps",
    _actions="curriculum/actions",
)
class CurriculumDriver(OffPolicyDriver):
    buffer: HindsightBuffer

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        envs, spaces = self.group.share(self.num_envs), self.learner.network.spaces
        self._goals = np.zeros((envs, spaces.goal_width), "f4")
        self._actions = np.zeros((envs, spaces.action_width))
        self._is_practising = np.zeros(envs, bool)
        self._random_steps = np.zeros(envs, int)  # Still to be taken.

    def explorer(self, cycle: int) -> Explorer:
        pursue, rng = super().explorer(cycle), self._generator(seeds.Use.CURRICULUM, cycle)
        spaces, has_learned = self.learner.network.spaces, self.updates > 0
        explore_steps = self.learner.settings[CurriculumSettings].explore_steps

        def act(observation: Observation, episode_start: Array) -> Array:
            self._is_practising &= ~episode_start
            self._random_steps *= ~episode_start
            has_met = self._is_practising & (self._random_steps == 0)
            if has_met.any():
                has_met &= distance(self.buffer, observation.achieved_goal, self._goals) <= 1
            self._random_steps[has_met] = explore_steps
            for env in np.flatnonzero((episode_start | has_met) & has_learned).tolist():
                self._choose(env, Practice(self.buffer, rng, observation.at(env), self.steps), rng)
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
        chosen = self.learner.settings[CurriculumSettings].curriculum
        function = frontier if chosen == "frontier" else code.function(chosen)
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
