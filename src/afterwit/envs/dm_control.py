"""The DeepMind Control Suite (Tassa et al., arXiv 1801.00690) through Shimmy, by its tasks' names.

The physics, the observations and the rewards are the stock ones.
"""

import math
import os
import warnings
from collections.abc import Mapping
from typing import Any

import gymnasium as gym

from afterwit.core.errors import InputError, describe, unknown
from afterwit.envs import opengl

PREFIX = "dm_control/"
_SHIMMYS_VERSION = "-v0"


class Task(gym.wrappers.TimeLimit[Any, Any]):
    """The suite ends its episodes by itself, but says nowhere when."""

    default_action_repeat = 2  # That of published results. The run repeats, so every step counts.

    def __init__(self, env: gym.Env[Any, Any], limit: int) -> None:
        super().__init__(env, limit)
        # Shimmy gives a step's milliseconds.
        self.metadata = {**env.metadata, "render_fps": 1 / env.get_wrapper_attr("dt")}


def is_task(name: str) -> bool:
    """An id with a version is Shimmy's own, and is left as it is."""
    return name.startswith(PREFIX) and not name.endswith(_SHIMMYS_VERSION)


def make(name: str, kwargs: Mapping[str, Any]) -> gym.Env[Any, Any]:
    if "MUJOCO_GL" not in os.environ:  # dm_control settles on a backend as it is imported.
        opengl.prepare(window=False)
    try:
        with warnings.catch_warnings(action="ignore"):  # GLFW's, where nothing can draw.
            import shimmy  # noqa: F401
            from dm_control import suite
    except ImportError as error:
        raise InputError(
            f"{name} needs an extra ({describe(error)}); run: pip install shimmy dm-control"
        ) from error
    # The episodes of lqr have no time limit.
    tasks = [f"{PREFIX}{domain}-{task}" for domain, task in suite.ALL_TASKS if domain != "lqr"]
    # Papers write finger-turn-hard for finger-turn_hard.
    task = next((one for one in tasks if one.replace("_", "-") == name.replace("_", "-")), None)
    if task is None:
        raise unknown("env", name, tasks)
    following = {"render_kwargs": {"camera_id": 0}}  # The free camera is soon left behind.
    try:
        env = gym.make(task + _SHIMMYS_VERSION, disable_env_checker=True, **{**following, **kwargs})
    except Exception as error:
        raise InputError(f"Could not build {name} ({describe(error)}).") from error
    return Task(env, math.ceil(env.get_wrapper_attr("_step_limit")))
