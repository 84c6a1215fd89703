"""Giving up a training episode that has stalled, as when a walker lies on its back."""

from typing import Any

import numpy as np

from afterwit.additions.curriculum import CurriculumSettings, distance
from afterwit.algorithms.her import HindsightBuffer
from afterwit.core.state import saved_as
from afterwit.core.steps import Array, Observation
from afterwit.drivers.driver import Explorer
from afterwit.drivers.off_policy import OffPolicyDriver

_NOWHERE = 2  # Tolerances.


@saved_as(_anchors="stalls/anchors", _waited="stalls/waited")
class StallDriver(OffPolicyDriver):
    buffer: HindsightBuffer

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        envs = self.group.share(self.num_envs)
        self._anchors = np.zeros((envs, self.learner.network.spaces.goal_width))
        self._waited = np.zeros(envs, int)  # Steps since each achieved goal left its last anchor.
        self.needs_info = True  # Any step may be the last of its episode, whose info is logged.

    def explorer(self, cycle: int) -> Explorer:
        explore = super().explorer(cycle)

        def act(observation: Observation, episode_start: Array) -> Array:
            achieved = observation.achieved_goal
            has_left = episode_start | (distance(self.buffer, self._anchors, achieved) > _NOWHERE)
            self._anchors = np.where(has_left[:, None], achieved, self._anchors)
            self._waited = np.where(has_left, 0, self._waited) + 1
            return explore(observation, episode_start)

        return act

    def gives_up(self) -> Array | bool:
        return self._waited >= self.learner.settings[CurriculumSettings].stall_steps
