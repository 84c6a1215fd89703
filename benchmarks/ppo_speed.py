"""PPO's steps per second on HalfCheetah, for afterwit and its peers at equal settings.

Each runs in a process of its own: python -m benchmarks.ppo_speed NAME ENVS WORKERS. The clock
starts after the first rollouts, so imports and compiling are left out for all.
"""

import importlib
import json
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

ENV = "HalfCheetah-v4"
NAMES = ("simulator", "afterwit", "stable_baselines3", "sbx")
LAYOUTS = ((1, 0), (8, 0), (8, 2))  # Envs, and workers. A peer's subprocesses have an env each.
_ROLLOUT, _WARM_UP, _TIMED = 2048, 2, 6


def simulator(envs: int, workers: int) -> float:
    """One stock env under random actions that were drawn beforehand."""
    env, actions = gym.make(ENV), np.random.default_rng(0).uniform(-1, 1, (_TIMED * _ROLLOUT, 6))
    env.reset(seed=0)
    start = time.perf_counter()
    for action in actions:
        if env.step(action)[3]:
            env.reset()
    return time.perf_counter() - start


def ours(envs: int, workers: int) -> float:
    import afterwit

    settings = {"num_envs": envs, "workers": workers, "rollout_steps": _ROLLOUT, "batch_size": 64}
    settings |= {"epochs": 10, "hidden": 64, "layers": 2}
    settings |= {"steps": (_WARM_UP + _TIMED) * _ROLLOUT, "eval_interval": _ROLLOUT}
    with tempfile.TemporaryDirectory() as out:
        afterwit.train(
            "ppo", ENV, out=out, quiet=True, eval_episodes=0, log_formats="json", **settings
        )
        rows = list(map(json.loads, (Path(out) / "progress.json").read_text().splitlines()))
    return rows[-1]["total/seconds"] - rows[_WARM_UP - 1]["total/seconds"]


def peer(package: str, envs: int, workers: int) -> float:
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecNormalize

    env = VecNormalize(
        make_vec_env(ENV, envs, vec_env_cls=SubprocVecEnv if workers else DummyVecEnv)
    )
    settings: dict[str, Any] = {"n_steps": _ROLLOUT // envs, "batch_size": 64, "n_epochs": 10}
    model = importlib.import_module(package).PPO("MlpPolicy", env, seed=0, **settings)
    model.learn(_WARM_UP * _ROLLOUT)
    start = time.perf_counter()
    model.learn(_TIMED * _ROLLOUT, reset_num_timesteps=False)
    seconds = time.perf_counter() - start
    env.close()
    return seconds


if __name__ == "__main__":
    name, *layout = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
    own = {"simulator": simulator, "afterwit": ours}
    print(_TIMED * _ROLLOUT / (own[name](*layout) if name in own else peer(name, *layout)))
