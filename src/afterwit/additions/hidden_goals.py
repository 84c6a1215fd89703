"""Hindsight for a goal that only an episode's first observation shows. Then it is zeros."""

import numpy as np

from afterwit.core.steps import Array, Batch, Observation, Steps
from afterwit.maths.arrays import Random
from afterwit.replay.sampler import Drawn


def are_hidden(episodes: list[Steps]) -> bool:
    shown_later = any(episode.next_observation.desired_goal.any() for episode in episodes)
    return not shown_later and all(e.observation.desired_goal[0].any() for e in episodes)


def with_first_goal(episode: Steps) -> Steps:
    now, then = episode.observation, episode.next_observation
    goals = np.broadcast_to(now.desired_goal[:1], now.desired_goal.shape)
    now, then = (seen._replace(desired_goal=goals) for seen in (now, then))
    return episode._replace(observation=now, next_observation=then)


def shown_at_the_start(batch: Batch, first: Drawn, last: Drawn, rng: Random) -> Batch:
    """Every step is paid for the goal, but a replayed goal too is shown only at the start."""

    def hidden(seen: Observation, rows: Array) -> Observation:
        is_first = first.storage.take("frames_before", first.storage.stacks(rows)) == 0
        goals = seen.desired_goal.reshape(*is_first.shape, -1) * is_first[..., None]
        return seen._replace(desired_goal=goals.reshape(seen.desired_goal.shape))

    return batch._replace(
        observation=hidden(batch.observation, first.rows),
        next_observation=hidden(batch.next_observation, last.rows + 1),
    )
