"""What a run does for an env that exists once, and may move in the world."""

import contextlib
import dataclasses
from typing import Any

import gymnasium as gym
import numpy as np

from afterwit.config.run_settings import RunSettings
from afterwit.core.settings import Settings
from afterwit.core.spaces import Spaces, limits
from afterwit.core.steps import Array
from afterwit.data.dataset import ACTIONS, Dataset
from afterwit.envs.make import AnyEnv, EnvSource, single
from afterwit.envs.robot import as_robot, then_holding


def opened(
    stack: contextlib.ExitStack, source: EnvSource, rate: float | None, recovers: bool = True
) -> EnvSource:
    """With a rate, an id or a function is built once, and is then an instance like any other."""
    if not (rate or source.is_instance):
        return source
    env: Any = source.env if source.is_instance else source.build()
    if not source.is_instance:
        stack.callback(env.close)
    env = as_robot(single(env, "control_rate") if rate else env, rate, recovers)
    stack.enter_context(then_holding(env))
    return dataclasses.replace(source, env=env, kwargs={}, game=None)


def with_limit(
    source: EnvSource, env: AnyEnv, settings: Settings, shown: Dataset | None, is_for_a_robot: bool
) -> tuple[EnvSource, Settings]:
    """Settles max_action_change, which is on for an instance unless the user has set it to 0."""
    own = settings[RunSettings]
    is_robot = is_for_a_robot and isinstance(env, gym.Env)
    if not (is_robot if own.max_action_change is None else own.max_action_change):
        return source, settings
    found = limits.for_a_robot(Spaces.of(env), _actions(shown) if shown else ())
    settings = settings.replace(**{n: v for n, v in found.items() if not getattr(own, n)})
    view = dataclasses.replace(source.view, limit=limits.among(settings.values()))
    return source.viewed(view), settings


def _actions(data: Dataset) -> list[Array]:
    flat = data.columns[ACTIONS].reshape(len(data.columns[ACTIONS]), -1)
    own = zip(data.firsts, data.action_counts, strict=True)
    return [np.asarray(flat[first : first + count], float) for first, count in own if count]
