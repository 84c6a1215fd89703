"""Gymnasium spaces as flat arrays, in a form that a model file can hold."""

import dataclasses
import math
from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from afterwit.core.errors import InputError
from afterwit.core.steps import Array, Observation

GOAL_KEYS = ("achieved_goal", "desired_goal")
_NO_BOUND = 1e30  # Envs also write the largest float where they mean infinity.


@dataclasses.dataclass(frozen=True)
class Part:
    """One array inside an observation."""

    path: tuple[str | int, ...]  # The keys that lead to it.
    shape: tuple[int, ...]
    classes: int = 0  # For a Discrete part, which becomes one-hot.
    start: int = 0

    @property
    def width(self) -> int:
        return self.classes or math.prod(self.shape)

    @property
    def name(self) -> str:
        return "observation" + "".join(f"[{key!r}]" for key in self.path)

    def read(self, observation: Any, dtype: type = np.float64) -> Array:
        """This part of one observation, or of a batch, as [..., width]."""
        try:
            for key in self.path:
                observation = observation[key]
            values: Array = np.array(observation, dtype=dtype)  # A copy: envs reuse their buffers.
        except (LookupError, OverflowError, TypeError, ValueError):
            raise InputError(f"{self.name} is missing or is not an array of numbers.") from None
        batch_axes = values.ndim - len(self.shape)
        if batch_axes < 0 or values.shape[batch_axes:] != self.shape:
            raise InputError(f"{self.name} has shape {values.shape}, not {self.shape}.")
        if self.classes:
            one_hot: Array = values[..., None] == self.start + np.arange(self.classes)
            return one_hot.astype(np.float64)
        return values.reshape(*values.shape[:batch_axes], self.width)


@dataclasses.dataclass(frozen=True)
class Spaces:
    """What an env observes and how it is driven."""

    state: tuple[Part, ...]
    goal_shape: tuple[int, ...] | None
    action_shape: tuple[int, ...]
    action_dtype: str
    action_low: tuple[float, ...]
    action_high: tuple[float, ...]
    images: tuple[Part, ...] = ()  # Arrays of bytes with two or more axes.

    @classmethod
    def of(cls, env: gym.Env[Any, Any]) -> "Spaces":
        observations, actions = env.observation_space, env.action_space
        if not isinstance(actions, gym.spaces.Box) or np.dtype(actions.dtype).kind != "f":
            raise InputError(f"Actions must be continuous (a Box of floats), not {actions}.")
        goals = goal_shape(observations)
        parts = [
            (part, _is_image(space))
            for part, space in _parts(observations, ())
            if goals is None or part.path[0] not in GOAL_KEYS
        ]
        low, high = _usable_bounds(actions)
        return cls(
            state=tuple(part for part, is_image in parts if not is_image),
            goal_shape=goals,
            action_shape=actions.shape,
            action_dtype=np.dtype(actions.dtype).name,
            action_low=tuple(low.tolist()),
            action_high=tuple(high.tolist()),
            images=tuple(part for part, is_image in parts if is_image),
        )

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "Spaces":
        """The inverse of `dataclasses.asdict` and a trip through JSON, which has no tuples."""

        def with_tuples(record: Mapping[str, Any]) -> dict[str, Any]:
            return {k: tuple(v) if isinstance(v, list) else v for k, v in record.items()}

        parts = {
            name: tuple(Part(**with_tuples(part)) for part in fields[name])
            for name in ("state", "images")
        }
        return cls(**{**with_tuples(fields), **parts})

    @property
    def state_width(self) -> int:
        return sum(part.width for part in self.state)

    @property
    def goal_width(self) -> int:
        return 0 if self.goal_shape is None else math.prod(self.goal_shape)

    @property
    def action_width(self) -> int:
        return len(self.action_low)

    def zeros(self, *leading: int, dtype: Any = np.float32) -> Observation:
        widths = (self.state_width, self.goal_width, self.goal_width)
        state, achieved, desired = (np.zeros((*leading, width), dtype) for width in widths)
        pixels = np.zeros((*leading, sum(image.width for image in self.images)), np.uint8)
        return Observation(state, achieved, desired, pixels)

    def flatten(self, observation: Any) -> Observation:
        """Turns an env's observation, or a batch of them, into flat arrays."""
        keys = () if self.goal_shape is None else GOAL_KEYS
        goals = [Part((key,), self.goal_shape or ()).read(observation) for key in keys]
        state = [part.read(observation) for part in self.state]
        images = [image.read(observation, np.uint8) for image in self.images]
        leading = {values.shape[:-1] for values in state + goals + images}
        if len(leading) > 1:
            raise InputError(f"The observation's parts differ in batch shape: {sorted(leading)}.")
        empty = np.zeros((*leading.pop(), 0))
        achieved, desired = goals or (empty, empty)
        pixels = np.concatenate([empty.astype(np.uint8), *images], axis=-1)
        return Observation(np.concatenate([empty, *state], axis=-1), achieved, desired, pixels)

    def to_env_action(self, action: Array) -> Array:
        """Maps flat actions in [-1, 1] onto the env's bounds, shape and type."""
        low, high = np.array(self.action_low), np.array(self.action_high)
        scaled: Array = np.clip((high + low) / 2 + action * (high - low) / 2, low, high)
        return scaled.astype(self.action_dtype).reshape((*action.shape[:-1], *self.action_shape))

    def require_same(self, other: "Spaces") -> None:
        """Refuses an env (`other`) that a model made for these spaces does not fit."""
        for mine, theirs in zip(self._summary(), other._summary(), strict=True):
            if mine != theirs:
                raise InputError(f"The model was made for {mine}, but the env has {theirs}.")

    def _summary(self) -> list[str]:
        return [
            ", ".join(f"{p.name} of shape {p.shape or (p.width,)}" for p in self.state),
            ", ".join(f"an image {p.name} of shape {p.shape}" for p in self.images) or "no image",
            "no goals" if self.goal_shape is None else f"goals of shape {self.goal_shape}",
            f"actions of shape {self.action_shape}",
            f"actions from {self.action_low} to {self.action_high}",
        ]


def goal_shape(space: gym.Space[Any]) -> tuple[int, ...] | None:
    """None if these are not the observations of a goal env."""
    if not isinstance(space, gym.spaces.Dict) or not set(GOAL_KEYS) <= set(space.keys()):
        return None
    achieved, desired = (space[key] for key in GOAL_KEYS)
    arrays = (gym.spaces.Box, gym.spaces.MultiBinary, gym.spaces.MultiDiscrete)
    if not (isinstance(achieved, arrays) and isinstance(desired, arrays)):
        kind = type(desired if isinstance(achieved, arrays) else achieved).__name__
        raise InputError(
            f"Goals must be single arrays, not {kind} spaces; join their parts in a wrapper, and "
            "give it a compute_reward that neither reads nor changes the env's state."
        )
    if achieved.shape != desired.shape:
        raise InputError(
            f"achieved_goal has shape {achieved.shape} but desired_goal {desired.shape}; "
            "they must be equal."
        )
    return achieved.shape


def has_open_bounds(actions: gym.spaces.Box) -> bool:
    return bool((np.abs(np.r_[actions.low.ravel(), actions.high.ravel()]) > _NO_BOUND).any())


def _usable_bounds(actions: gym.spaces.Box) -> tuple[Array, Array]:
    """The env's bounds. An open side gets -1 or 1, or lies 2 beyond the other side."""
    low, high = (side.ravel().astype(np.float64) for side in (actions.low, actions.high))
    open_below, open_above = low < -_NO_BOUND, high > _NO_BOUND
    low = np.where(open_below, np.where(open_above, -1, high - 2), low)
    return low, np.where(open_above, low + 2, high)


def _is_image(space: gym.Space[Any]) -> bool:
    return isinstance(space, gym.spaces.Box) and space.dtype == np.uint8 and len(space.shape) > 1


def _parts(
    space: gym.Space[Any], path: tuple[str | int, ...]
) -> Iterator[tuple[Part, gym.Space[Any]]]:
    if isinstance(space, gym.spaces.Dict):
        for key in sorted(space.keys()):
            yield from _parts(space[key], (*path, key))
    elif isinstance(space, gym.spaces.Tuple):
        for index, member in enumerate(space.spaces):
            yield from _parts(member, (*path, index))
    elif isinstance(space, gym.spaces.Discrete):
        yield Part(path, (), int(space.n), int(space.start)), space
    elif isinstance(space, gym.spaces.Box | gym.spaces.MultiBinary | gym.spaces.MultiDiscrete):
        yield Part(path, space.shape), space
    else:
        raise InputError(f"Observations of the kind {type(space).__name__} are not supported.")
