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

    def read(self, observation: Any) -> Array:
        """This part of one observation, or of a batch, as [..., width]."""
        try:
            for key in self.path:
                observation = observation[key]
            values = np.array(observation, dtype=np.float64)  # A copy: envs reuse their buffers.
        except (LookupError, TypeError, ValueError):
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

    @classmethod
    def of(cls, env: gym.Env[Any, Any]) -> "Spaces":
        observations, actions = env.observation_space, env.action_space
        if not isinstance(actions, gym.spaces.Box) or np.dtype(actions.dtype).kind != "f":
            raise InputError(f"her and ddpg need continuous (Box) actions, not {actions}.")
        if not actions.is_bounded():
            raise InputError(f"her and ddpg need finite action bounds, not {actions}.")
        goals = goal_shape(observations)
        parts = _parts(observations, ())
        return cls(
            state=tuple(p for p in parts if goals is None or p.path[0] not in GOAL_KEYS),
            goal_shape=goals,
            action_shape=actions.shape,
            action_dtype=np.dtype(actions.dtype).name,
            action_low=tuple(actions.low.ravel().tolist()),
            action_high=tuple(actions.high.ravel().tolist()),
        )

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "Spaces":
        """The inverse of `dataclasses.asdict` and a trip through JSON, which has no tuples."""

        def with_tuples(record: Mapping[str, Any]) -> dict[str, Any]:
            return {k: tuple(v) if isinstance(v, list) else v for k, v in record.items()}

        state = tuple(Part(**with_tuples(part)) for part in fields["state"])
        return cls(**{**with_tuples(fields), "state": state})

    @property
    def state_width(self) -> int:
        return sum(part.width for part in self.state)

    @property
    def goal_width(self) -> int:
        return 0 if self.goal_shape is None else math.prod(self.goal_shape)

    @property
    def action_width(self) -> int:
        return len(self.action_low)

    def zeros(self, *leading: int, dtype: type = np.float32) -> Observation:
        widths = (self.state_width, self.goal_width, self.goal_width)
        return Observation(*(np.zeros((*leading, width), dtype) for width in widths))

    def flatten(self, observation: Any) -> Observation:
        """Turns an env's observation, or a batch of them, into flat arrays."""
        keys = () if self.goal_shape is None else GOAL_KEYS
        goals = [Part((key,), self.goal_shape or ()).read(observation) for key in keys]
        state = [part.read(observation) for part in self.state]
        leading = {values.shape[:-1] for values in state + goals}
        if len(leading) > 1:
            raise InputError(f"The observation's parts differ in batch shape: {sorted(leading)}.")
        empty = np.zeros((*leading.pop(), 0))
        return Observation(np.concatenate([empty, *state], axis=-1), *(goals or (empty, empty)))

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
        raise InputError(f"Goals must be single arrays, not {type(desired).__name__} spaces.")
    if achieved.shape != desired.shape:
        raise InputError(
            f"achieved_goal has shape {achieved.shape} but desired_goal {desired.shape}; "
            "they must be equal."
        )
    return achieved.shape


def _parts(space: gym.Space[Any], path: tuple[str | int, ...]) -> Iterator[Part]:
    if isinstance(space, gym.spaces.Dict):
        for key in sorted(space.keys()):
            yield from _parts(space[key], (*path, key))
    elif isinstance(space, gym.spaces.Tuple):
        for index, member in enumerate(space.spaces):
            yield from _parts(member, (*path, index))
    elif isinstance(space, gym.spaces.Discrete):
        yield Part(path, (), int(space.n), int(space.start))
    elif isinstance(space, gym.spaces.Box | gym.spaces.MultiBinary | gym.spaces.MultiDiscrete):
        yield Part(path, space.shape)
    else:
        raise InputError(f"Observations of the kind {type(space).__name__} are not supported.")
