"""From what the user named to a Gymnasium env, or to a sentence on why there is none."""

import contextlib
import dataclasses
import importlib
import importlib.metadata
import io
import re
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import gymnasium as gym

from afterwit.core.errors import InputError, describe, unknown

Env = gym.Env[Any, Any]
EnvLike = str | Callable[[], Env]


@dataclasses.dataclass(frozen=True)
class EnvSource:
    """A way to build any number of copies of one env."""

    env: EnvLike
    kwargs: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        if not isinstance(self.env, str) and not callable(self.env):
            raise InputError(
                "env must be a Gymnasium id or a function that returns a new env, "
                f"not {type(self.env).__name__}."
            )
        if self.kwargs and not self.id:
            raise InputError("env_kwargs need an env id; pass them inside your function instead.")

    @property
    def id(self) -> str | None:
        return self.env if isinstance(self.env, str) else None

    def make(self) -> Env:
        env = _make_by_id(self.env, self.kwargs) if isinstance(self.env, str) else self.env()
        if not isinstance(env, gym.Env):
            raise InputError(
                f"The env function returned {type(env).__name__}, not a gymnasium.Env."
            )
        return env


def time_limit(env: Env) -> int | None:
    """The steps after which a TimeLimit wrapper cuts an episode, if there is one."""
    limits = []
    while isinstance(env, gym.Wrapper):
        if isinstance(env, gym.wrappers.TimeLimit):
            limits.append(env._max_episode_steps)
        env = env.env
    return min(limits, default=None)


def versions() -> dict[str, str]:
    """Versions that decide what a run computes. One env id is not one task across simulators."""
    packages = ("afterwit", "jax", "numpy", "gymnasium", "gymnasium-robotics", "mujoco")
    return {package: importlib.metadata.version(package) for package in packages}


def _make_by_id(env_id: str, kwargs: Mapping[str, Any]) -> Env:
    module, _, name = env_id.rpartition(":")
    if module:
        _import_user_module(module)
    if name not in gym.registry:
        # The import prints a notice about unrelated envs.
        with contextlib.redirect_stderr(io.StringIO()):
            importlib.import_module("gymnasium_robotics")
    _require_current(name)
    try:
        return gym.make(name, **kwargs)
    except Exception as error:
        mujoco = versions()["mujoco"]
        too_new = tuple(map(int, re.findall(r"\d+", mujoco)[:2])) >= (3, 12)
        if too_new and "gymnasium_robotics" in str(gym.registry[name].entry_point):
            raise InputError(
                f"MuJoCo {mujoco} cannot build {name}; run: pip install 'mujoco>=3.8,<3.12'"
            ) from error
        raise InputError(f"Could not build {name} ({describe(error)}).") from error


def _import_user_module(module: str) -> None:
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        importlib.import_module(module)
    except Exception as error:
        raise InputError(f"Could not import the module {module!r} ({describe(error)}).") from error


def _require_current(name: str) -> None:
    """Refuses unknown ids, and retired ones such as those that need the abandoned mujoco-py."""
    usable = {key: s for key, s in gym.registry.items() if "MujocoPy" not in str(s.entry_point)}
    if name in usable:
        return
    task = re.sub(r"-v\d+$", "", name)
    siblings = [spec for key, spec in usable.items() if key.startswith(f"{task}-v")]
    if siblings:
        newest = max(siblings, key=lambda spec: spec.version or 0)
        raise InputError(f"{name} is not available; use {newest.id}.")
    raise unknown("env", name, usable)
