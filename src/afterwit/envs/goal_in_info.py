"""OGBench's protocol: `reset` gives a goal observation as info["goal"], for one of a few tasks."""

import contextlib
import inspect
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np

from afterwit.core.errors import InputError

TASK = "task_id"


class GoalInInfo(gym.Wrapper[Any, Any, Any, Any]):
    """Makes a goal env whose achieved goal is the whole observation.

    Unless `options` choose, consecutive seeds take the env's `num_tasks` tasks in turn.
    """

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        super().__init__(env)
        self.observation_space = gym.spaces.Dict(
            achieved_goal=env.observation_space, desired_goal=env.observation_space
        )
        self._goal: Any = None
        self._task: dict[str, Any] = {}
        # OGBench's arms have methods of these names, which score their own state and take no goals.
        for name in filter(env.has_wrapper_attr, ("compute_reward", "compute_terminated")):
            try:
                inspect.signature(env.get_wrapper_attr(name)).bind("achieved", "desired", "info")
            except TypeError:
                setattr(self, name, None)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        tasks = self.has_wrapper_attr("num_tasks") and self.get_wrapper_attr("num_tasks")
        if tasks and seed is not None and not {TASK, "task_info"} & set(options or ()):
            options = {**(options or {}), TASK: 1 + seed % tasks}
        if tasks and (options or {}).get(TASK, 1) not in range(1, tasks + 1):
            raise InputError(f"{TASK} must be from 1 to {tasks}, not {options[TASK]!r}.")
        with _seeded(self.env, seed):
            observation, info = self.env.reset(seed=seed, options=options)
        if not _is_alike(info.get("goal"), observation):
            raise InputError(
                "The policy needs a goal. The env must give one as desired_goal in its "
                "observation, or as a whole observation in the info['goal'] of reset()."
            )
        self._goal, self._task = (
            info["goal"],
            {k: v for k, v in (options or {}).items() if k == TASK},
        )
        return {"achieved_goal": observation, "desired_goal": self._goal}, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        seen = {"achieved_goal": observation, "desired_goal": self._goal}
        return seen, reward, terminated, truncated, self._task | info


def gives_goal(env: object) -> bool:
    """Resets the env to find out."""
    if not isinstance(env, gym.Env):
        return False
    with _seeded(env, 0):
        observation, info = env.reset(seed=0)
    return _is_alike(info.get("goal"), observation)


def _is_alike(goal: Any, observation: Any) -> bool:
    if isinstance(observation, dict):
        return isinstance(goal, dict) and goal.keys() == observation.keys()
    return goal is not None and np.shape(goal) == np.shape(observation)


@contextlib.contextmanager
def _seeded(env: gym.Env[Any, Any], seed: int | None) -> Iterator[None]:
    """OGBench's resets draw from NumPy's global generator and the action space, not the seed."""
    if seed is None:
        yield
        return
    before = np.random.get_state()
    np.random.seed(seed % 2**32)
    env.unwrapped.action_space.seed(seed)
    try:
        yield
    finally:
        np.random.set_state(before)
