"""The demonstrations that the imitation benchmarks learn from. Experts are trained with seed 0."""

import tempfile
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

import afterwit
from benchmarks.runs import Result

# Name: the env, how its expert is trained (None if it is not), and the episodes recorded.
EXPERTS = {
    "pendulum": ("Pendulum-v1", {"algorithm": "sac", "steps": 15_000}, 25),
    "point": ("toy_envs:Point-v0", None, 25),
    "pole": ("CartPole-v1", {"algorithm": "ppo", "steps": 100_000}, 25),
    "falling": ("CartPole-v1", {"algorithm": "ppo", "steps": 20_000}, 25),
    "hopper": ("Hopper-v4", {"algorithm": "ppo"}, 25),
    "cheetah": ("HalfCheetah-v4", {"algorithm": "ppo"}, 25),
    "pick": ("FetchPickAndPlace-v4", None, 100),
}


def make(name: str, folder: Path) -> Result:
    """Writes NAME.npz, and scores the expert and random play as the learners are scored."""
    env, _, episodes = EXPERTS[name]
    expert = _expert(name, folder)
    (folder / f"{name}.npz").unlink(missing_ok=True)
    afterwit.record(expert, env, episodes=episodes, seed=0, out=folder / f"{name}.npz")

    (actions := afterwit.make_env(env).action_space).seed(0)
    scoring, scores = {"seed": 1, "episodes": 20 if env.endswith("-v4") else 100}, {}
    for player, act in {"expert": expert, "random": lambda _: actions.sample()}.items():
        with tempfile.TemporaryDirectory() as scratch:
            played = afterwit.record(act, env, out=f"{scratch}/played.npz", **scoring)
        scores[player] = round(played.mean_return, 1)
    return scores


def _expert(name: str, folder: Path) -> Any:
    env, training, _ = EXPERTS[name]
    if name == "point":
        from toy_envs import steer

        return steer
    if training and not (folder / name).exists():
        # The bad expert is paid for falling.
        source = (
            (lambda: gym.wrappers.TransformReward(gym.make(env), np.negative))
            if name == "falling"
            else env
        )
        afterwit.train(env=source, out=folder / name, eval_episodes=0, quiet=True, **training)
    return afterwit.load(folder / name if training else env)
