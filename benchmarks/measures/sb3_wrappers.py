"""Checks afterwit behind the real VecEnvs of Stable-Baselines3, for which the tests have stand-ins.

It needs `pip install stable-baselines3` beside afterwit.
"""

from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

import afterwit
from benchmarks.tasks import Task

SETTINGS = {"rollout_length": 64, "eval_episodes": 2, "quiet": True}


class Clock(gym.Env[Any, Any]):
    """Pays `wage` for saying which half of its ten steps it is in. It shows the time plus 100."""

    observation_space, action_space, wage = gym.spaces.Box(0, 200, (1,)), gym.spaces.Discrete(2), 1

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self.time = 0
        return np.float32([100]), {}

    def step(self, action: Any) -> Any:
        reward, self.time = self.wage * float(action == (self.time >= 5)), self.time + 1
        return np.float32([100 + self.time]), reward, False, self.time == 10, {}


def in_a_dict() -> gym.Env[Any, Any]:
    space = gym.spaces.Dict(time=Clock.observation_space, other=gym.spaces.Discrete(2))
    return gym.wrappers.TransformObservation(Clock(), lambda x: {"time": x, "other": 0}, space)


def with_gymnasiums() -> gym.Env[Any, Any]:
    return gym.wrappers.NormalizeReward(gym.wrappers.NormalizeObservation(Clock()))


def check(task: Task, seed: int, folder: Path) -> dict[str, Any]:
    """It fails at the first fault."""
    from stable_baselines3.common.vec_env import (
        DummyVecEnv,
        SubprocVecEnv,
        VecMonitor,
        VecNormalize,
    )

    env = {
        "normalised": lambda: VecMonitor(VecNormalize(DummyVecEnv([Clock] * 2))),
        "one-key": lambda: VecNormalize(DummyVecEnv([in_a_dict] * 2), norm_obs_keys=["time"]),
        "subprocesses": lambda: SubprocVecEnv([with_gymnasiums] * 2),
    }[task.env]

    def stop(report: Any) -> bool:
        report.envs.set_attr("wage", [1, 1])
        assert report.envs.get_attr("wage") == (1, 1)
        return bool(report.steps >= 2048)

    afterwit.train(
        "ppo", env, out=folder, steps=4096, eval_interval=2048, callback=stop, seed=seed, **SETTINGS
    )
    policy = afterwit.resume(folder, env=env, quiet=True).policy
    (results,) = afterwit.load_results(folder)
    returns = results.monitor.r
    assert set(returns) <= set(range(11)) and returns.tail(20).mean() > 9, "logged returns"
    assert round(results.progress["test/mean_return"].iloc[-1], 6) == 10, "the run's own test"
    assert round(afterwit.evaluate(folder, env, episodes=2).mean_return, 6) == 10, "eval"
    assert policy.info["normalize_reward"]["count"] >= 4096, "the moments through resume"
    return {"ok": 1}
