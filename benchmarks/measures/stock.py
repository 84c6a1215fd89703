"""Stock Gymnasium, as the judge of a policy and as a unit of time. The peers use it too."""

import time
from collections.abc import Callable
from typing import Any

import gymnasium as gym

_TIMED_STEPS = 1000


def make(env_id: str) -> gym.Env:
    import gymnasium_robotics  # noqa: F401

    return gym.make(env_id)


def step_seconds() -> float:
    """A stock step: one random step of FetchPush-v4 on one core, resets included."""
    with make("FetchPush-v4") as env:
        env.action_space.seed(0)
        env.reset(seed=0)
        start = time.perf_counter()
        for _ in range(_TIMED_STEPS):
            if env.step(env.action_space.sample())[3]:
                env.reset()
        return (time.perf_counter() - start) / _TIMED_STEPS


def success(
    act: Callable[[Any], Any], env_id: str, episodes: int, first_seed: int = 2**31
) -> float:
    """Success on the last step. By default, over episodes that no run has trained or tested on."""
    successes = 0.0
    with make(env_id) as env:
        for episode in range(episodes):
            (observation, _), truncated = env.reset(seed=first_seed + episode), False
            while not truncated:
                observation, _, _, truncated, info = env.step(act(observation))
            successes += float(info["is_success"])
    return successes / episodes
