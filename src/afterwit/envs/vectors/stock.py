"""Gymnasium-Robotics' tasks in batches: stock results, without the Python of a stock step.

All copies share one model. Resets, goals and rewards are the stock env's own methods.
"""

import abc
import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import gymnasium as gym
import mujoco
import numpy as np
from gymnasium.utils import seeding

from afterwit.core import cores
from afterwit.core.spaces import Spaces
from afterwit.core.steps import Array, Observation
from afterwit.envs.make import Env, time_limit
from afterwit.envs.step_results import instabilities
from afterwit.envs.vectors.vector import Outcome

_STOCK_WRAPPERS = [gym.wrappers.TimeLimit, gym.wrappers.OrderEnforcing]


def are_stock(envs: Sequence[Env]) -> bool:
    """Whether these envs run only stock code, and are so alike that one can stand for all."""
    return all(map(_runs_stock_code, envs)) and len(set(map(_fingerprint, envs))) == 1


def _fingerprint(env: Env) -> tuple[int, str]:
    task: Any = env.unwrapped
    model = np.empty(mujoco.mj_sizeModel(task.model), np.uint8)
    mujoco.mj_saveModel(task.model, None, model)
    options = {n: v for n, v in vars(task).items() if isinstance(v, float | str | np.ndarray)}
    return zlib.crc32(model.data), repr((time_limit(env), options))


def _runs_stock_code(env: Env) -> bool:
    wrappers = []
    while isinstance(env, gym.Wrapper):
        if type(env) is not gym.wrappers.PassiveEnvChecker:
            wrappers.append(type(env))
        env = env.env
    patched = any(callable(getattr(type(env), name, None)) for name in vars(env))
    return wrappers == _STOCK_WRAPPERS and env.render_mode != "human" and not patched


class StockVector(abc.ABC):
    """A `Vector` of one stock task. A subclass knows its robot."""

    borrowed = resets_late = False
    shares_one_env = True

    def __init__(self, env: Env, size: int) -> None:
        self.spaces = Spaces.of(env)
        self.size = size
        self.threads = cores.available()
        task: Any = env.unwrapped
        self._env, self._task, self._model = env, task, task.model
        self.time_limit = time_limit(env)
        self._pool = ThreadPoolExecutor(cores.available(), "afterwit-physics")
        self._data = [mujoco.MjData(task.model) for _ in range(size)]
        self._goals = np.zeros((size, self.spaces.goal_width))
        self._ages = np.zeros(size, dtype=int)
        self._broken = np.zeros(size, dtype=bool)

    def reset(self, envs: Sequence[int], seeds: Sequence[int], ended: bool = False) -> Observation:
        for env, seed in zip(envs, seeds, strict=True):
            self._task.data = self._data[env]
            self._task.np_random, _ = seeding.np_random(seed)
            # The hand's own reset keeps the solver's last guess, and with it a trace of the past.
            mujoco.mj_resetData(self._model, self._data[env])
            while not self._task._reset_sim():
                pass
            self._goals[env] = self._task._sample_goal()
        self._ages[envs] = 0
        return self._observe(envs)

    def step(self, envs: Sequence[int], actions: Array) -> Outcome:
        # Threads draw from one iterator, so none waits while an env is left.
        work = iter(list(zip(envs, self._controls(np.clip(actions, -1, 1)), strict=True)))
        helpers = min(self.threads, len(envs)) - 1
        pending = [self._pool.submit(self._work_through, work) for _ in range(helpers)]
        self._work_through(work)
        for helper in pending:
            helper.result()

        self._ages[envs] += 1
        observation = self._observe(envs)
        reward, success = self._judge(observation.achieved_goal, observation.desired_goal)
        truncated, infos = self._ages[envs] >= (self.time_limit or np.inf), np.full(len(envs), None)
        infos[truncated] = [{"is_success": flag} for flag in success[truncated]]
        return Outcome(
            observation,
            reward=reward.astype(np.float64),
            terminated=np.zeros(len(envs), dtype=bool),
            truncated=truncated,
            success=success.astype(np.float64),
            broken=self._broken[envs] | ~observation.is_sane(),
            info=infos,
        )

    def apply(self, function: Callable[[Any, int], Any]) -> list[Any]:
        return [function(self._env, index) for index in range(self.size)]

    def close(self) -> None:
        self._pool.shutdown()
        self._task.close()

    def _work_through(self, work: Iterator[tuple[int, Array]]) -> None:
        for env, control in work:
            try:
                self._simulate(self._data[env], control)
                self._broken[env] = instabilities(self._data[env], mujoco).any()
            except mujoco.FatalError:
                self._broken[env] = True

    def _judge(self, achieved: Array, desired: Array) -> tuple[Array, Array]:
        """Rewards and successes."""
        task = self._task
        return task.compute_reward(achieved, desired, {}), task._is_success(achieved, desired)

    @abc.abstractmethod
    def _controls(self, actions: Array) -> Array:
        """A row for each `_simulate`."""

    @abc.abstractmethod
    def _simulate(self, data: Any, control: Array) -> None:
        """Runs in any thread. MuJoCo releases the GIL."""

    @abc.abstractmethod
    def _observe(self, envs: Sequence[int]) -> Observation: ...
