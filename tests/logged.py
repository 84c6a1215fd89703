"""Logs of aimless play in the point env."""

import numpy as np

from toy_envs import point


def play(episodes=30, keys=("observation", "achieved_goal"), rewards=False):
    """A dict of arrays for each episode."""
    env, rng, logs = point(), np.random.default_rng(0), []
    for seed in range(episodes):
        actions = np.repeat(rng.uniform([0, -4], [2, 4], (10, 2)), 2, axis=0).astype("f4")
        first = env.reset(seed=seed)[0]
        seen, paid, *_ = zip(*map(env.step, actions), strict=True)
        observations = {key: np.array([one[key] for one in (first, *seen)]) for key in keys}
        logs.append({"observations": observations, "actions": actions})
        logs[-1] |= {"rewards": np.array(paid)} if rewards else {}
    return logs
