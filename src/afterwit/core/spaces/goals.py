"""Goal spaces. A goal that is a Dict or a Tuple is stored as one flat array."""

import math
from typing import Any

import gymnasium as gym
import numpy as np

from afterwit.core.errors import InputError
from afterwit.core.spaces.parts import Part, parts_of
from afterwit.core.steps import Array

GOAL_KEYS = ("achieved_goal", "desired_goal")


def goal_shape(space: gym.Space[Any]) -> tuple[int, ...] | None:
    """None if these are not the observations of a goal env."""
    if not isinstance(space, gym.spaces.Dict) or not set(GOAL_KEYS) <= set(space.keys()):
        return None
    achieved, desired = (space[key] for key in GOAL_KEYS)
    if (parts := members(achieved)) != members(desired):
        forms = ([(p.label, p.shape) for p in members(one)] or one for one in (achieved, desired))
        raise InputError(
            "achieved_goal has {} but desired_goal {}; they must be equal.".format(*forms)
        )
    if parts:
        return (sum(part.width for part in parts),)
    if isinstance(achieved, gym.spaces.Discrete) or isinstance(desired, gym.spaces.Discrete):
        raise InputError("A goal must not be a lone Discrete; use a MultiDiscrete of one number.")
    if achieved.shape != desired.shape:
        raise InputError(
            f"achieved_goal has shape {achieved.shape} but desired_goal {desired.shape}; "
            "they must be equal."
        )
    return achieved.shape


def members(goal: gym.Space[Any]) -> tuple[Part, ...]:
    """The arrays in a Dict or Tuple goal, as plain numbers. Empty for any other goal."""
    return tuple(Part(part.path, part.shape) for part, _ in parts_of(goal) if part.path)


def flat_goal_space(goal: gym.Space[Any]) -> gym.Space[Any]:
    if not (parts := members(goal)):
        return goal
    kind = np.result_type(*(np.dtype(space.dtype) for _, space in parts_of(goal)))
    dtype: Any = np.float64 if kind.kind == "f" else np.int64
    return gym.spaces.Box(-np.inf, np.inf, (sum(part.width for part in parts),), dtype)


def unflatten_goal(goal: gym.Space[Any], flat: Array) -> Any:
    """A copy of [..., width] in the goal space's own form. Floats keep their precision."""
    start = 0

    def take(space: gym.Space[Any]) -> Any:
        nonlocal start
        if isinstance(space, gym.spaces.Dict):
            return {key: take(space[key]) for key in sorted(space.keys())}
        if isinstance(space, gym.spaces.Tuple):
            return tuple(map(take, space.spaces))
        shape, kind = space.shape or (), np.dtype(space.dtype)
        values = flat[..., start : (start := start + math.prod(shape))]
        shaped = values.reshape((*flat.shape[:-1], *shape))
        return shaped.astype(flat.dtype if kind.kind == flat.dtype.kind == "f" else kind, order="C")

    return take(goal)
