"""Hindsight for a goal that only an episode's first observation shows. Then it is zeros."""

from collections.abc import Mapping

import numpy as np

from afterwit.algorithms.her import HindsightBuffer
from afterwit.core.steps import Array, Observation, Steps
from afterwit.replay.ring import Layout


def are_hidden(episodes: list[Steps]) -> bool:
    shown_later = any(episode.next_observation.desired_goal.any() for episode in episodes)
    return not shown_later and all(e.observation.desired_goal[0].any() for e in episodes)


def with_first_goal(episode: Steps) -> Steps:
    now, then = episode.observation, episode.next_observation
    goals = np.broadcast_to(now.desired_goal[:1], now.desired_goal.shape)
    now, then = (seen._replace(desired_goal=goals) for seen in (now, then))
    return episode._replace(observation=now, next_observation=then)


class HiddenGoals(HindsightBuffer):
    """Every step is paid for the goal, but a replayed goal too is shown only at the start."""

    def layout(self) -> Layout:
        return super().layout() | {"shows_goal": ((), np.bool_)}

    def _store(self, piece: Steps, context: int) -> None:
        super()._store(with_first_goal(piece), context)

    def append(self, columns: Mapping[str, Array]) -> None:
        super().append({**columns, "shows_goal": np.arange(len(columns["state"])) == 0})

    def observation(self, rows: Array) -> Observation:
        return self._shown_in(super().observation(rows), self.take("shows_goal", self.stacks(rows)))

    def with_goals(self, seen: Observation, goals: Array, relabelled: Array) -> Observation:
        shown = np.abs(seen.desired_goal).reshape(len(goals), self._frames, -1).max(axis=-1) > 0
        return self._shown_in(super().with_goals(seen, goals, relabelled), shown)

    def _shown_in(self, seen: Observation, frames: Array) -> Observation:
        goals = seen.desired_goal.reshape(*frames.shape, -1) * frames[..., None]
        return seen._replace(desired_goal=goals.reshape(seen.desired_goal.shape))
