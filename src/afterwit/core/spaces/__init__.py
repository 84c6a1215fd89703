"""Gymnasium spaces as flat arrays, in a form that a model file can hold."""

import dataclasses
import functools
import math
import reprlib
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from afterwit.core.errors import InputError
from afterwit.core.spaces.actions import ActionPart, action_fields
from afterwit.core.spaces.goals import GOAL_KEYS, goal_shape, members
from afterwit.core.spaces.parts import Part, is_image, parts_of, places
from afterwit.core.steps import Array, Observation

MASK_KEY = "action_mask"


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
    discrete_actions: bool = False  # Each number of an action is a choice, from low to high.
    # The numbers of an action whose bound only sets a scale, because the env has none.
    open_below: tuple[int, ...] = ()
    open_above: tuple[int, ...] = ()
    # Where the env gives one. A flat state then ends with a 1 or 0 for each choice of an action.
    action_mask: str = "none"
    goal_members: tuple[Part, ...] = ()  # Of a Dict or Tuple goal, which is flat in this order.
    unread: tuple[str, ...] = ()  # Keys that an observation need not have. Zeros stand in for them.
    action_parts: tuple[ActionPart, ...] = ()  # Of a Dict or Tuple, which is flat in this order.

    @classmethod
    def of(cls, env: Any, action_mask: str = "none") -> "Spaces":
        """Of an env, or of one member of a vector env."""
        observations, actions = single_spaces(env)
        goals = goal_shape(observations)
        parts = [
            (part, space)
            for part, space in parts_of(observations)
            if goals is None or part.path[0] not in GOAL_KEYS
        ]
        spaces = cls(
            state=tuple(part for part, space in parts if not is_image(space)),
            goal_shape=goals,
            images=tuple(part for part, space in parts if is_image(space)),
            action_mask=action_mask,
            goal_members=() if goals is None else members(observations["desired_goal"]),
            **action_fields(actions),
        )
        return spaces._with_plain_mask() if action_mask == "observation" else spaces

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "Spaces":
        """The inverse of `dataclasses.asdict` and a trip through JSON, which has no tuples."""

        def with_tuples(record: Mapping[str, Any]) -> dict[str, Any]:
            return {k: tuple(v) if isinstance(v, list) else v for k, v in record.items()}

        kinds = {"state": Part, "images": Part, "goal_members": Part, "action_parts": ActionPart}
        parts = {
            name: tuple(kind(**with_tuples(part)) for part in fields.get(name, ()))
            for name, kind in kinds.items()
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

    @property
    def action_classes(self) -> tuple[int, ...]:
        """How many choices each number of a discrete action has."""
        pairs = zip(self.action_low, self.action_high, strict=True)
        return tuple(int(high - low) + 1 for low, high in pairs if self.discrete_actions)

    @property
    def mask_width(self) -> int:
        return 0 if self.action_mask == "none" else sum(self.action_classes)

    @property
    def observes_mask(self) -> bool:
        return any(part.key == MASK_KEY for part in (*self.state, *self.images))

    def _with_plain_mask(self) -> "Spaces":
        """An observation's mask as numbers of the state: neither an image nor one-hot."""
        if not self.observes_mask:
            return self
        own = [Part(p.path, p.shape) for p in (*self.state, *self.images) if p.key == MASK_KEY]
        state, images = ([p for p in g if p.key != MASK_KEY] for g in (self.state, self.images))
        state = sorted(state + own, key=lambda part: part.path)
        return dataclasses.replace(self, state=tuple(state), images=tuple(images))

    @functools.cached_property
    def goal_groups(self) -> list[list[Part]]:
        """The parts of the achieved goal, and those of the desired one."""
        own = () if self.goal_shape is None else self.goal_members or [Part((), self.goal_shape)]
        return [[Part((key, *part.path), part.shape) for part in own] for key in GOAL_KEYS]

    @property
    def goal_parts(self) -> list[Part]:
        return [part for group in self.goal_groups for part in group]

    @property
    def parts(self) -> list[Part]:
        """All that an observation must have."""
        every = (*self.state, *self.goal_parts, *self.images)
        return [part for part in every if part.key not in self.unread]

    @property
    def has_real_actions(self) -> bool:
        return np.dtype(self.action_dtype).kind == "f"

    @property
    def has_open_bounds(self) -> bool:
        return bool(self.open_below or self.open_above)

    def zeros(self, *leading: int, dtype: Any = np.float32) -> Observation:
        widths = (self.state_width + self.mask_width, self.goal_width, self.goal_width)
        state, achieved, desired = (np.zeros((*leading, width), dtype) for width in widths)
        pixels = np.zeros((*leading, sum(image.width for image in self.images)), np.uint8)
        return Observation(state, achieved, desired, pixels)

    def flatten(
        self, observation: Any, *, each: bool = False, masks: Sequence[Any] | None = None
    ) -> Observation:
        """Turns an env's observation, a batch of them, or `each` in a list, into flat arrays.

        `masks` has an action mask for each of them, or None where all actions are allowed.
        """
        groups = self.state, *self.goal_groups, self.images
        kinds = np.float64, np.float64, np.float64, np.uint8
        read = [
            [None if p.key in self.unread else p.read(observation, kind, each=each) for p in group]
            for group, kind in zip(groups, kinds, strict=True)
        ]
        leading = {values.shape[:-1] for group in read for values in group if values is not None}
        if len(leading) > 1:
            raise InputError(f"The observation's parts differ in batch shape: {sorted(leading)}.")
        shape, flat = leading.pop(), []
        for group, arrays, kind in zip(groups, read, kinds, strict=True):
            pairs = zip(group, arrays, strict=True)
            filled = [np.zeros((*shape, p.width), kind) if v is None else v for p, v in pairs]
            flat.append(_joined(filled or [np.zeros((*shape, 0), kind)]))
        if self.mask_width:
            if self.action_mask == "observation":
                own = [at for part, at in places(self.state).items() if part.key == MASK_KEY]
                states = flat[0].reshape(-1, self.state_width)
                masks = list(states[:, own[0].start : own[-1].stop])
            allowed = self._allowed([None] * math.prod(shape) if masks is None else masks)
            flat[0] = _joined([flat[0], allowed.reshape(*shape, self.mask_width)])
        return Observation(*flat)

    def _allowed(self, masks: Sequence[Any]) -> Array:
        rows = np.ones((len(masks), self.mask_width))
        for row, mask in enumerate(masks):
            try:
                if mask is not None:
                    rows[row] = _flat(mask).reshape(self.mask_width)
            except (TypeError, ValueError):
                rows[row] = np.nan
            if not ((rows[row] == 0) | (rows[row] == 1)).all():
                raise InputError(
                    f"An action mask must hold a 1 or 0 for each of the {self.mask_width} "
                    f"choices, not {reprlib.repr(mask)}; action_mask=none ignores it."
                )
        return rows

    def best_allowed(self, state: Array, scores: Any = 0) -> Array:
        """The discrete actions that the masks in flat states allow, by `scores` from 0 to 1."""
        ranks = 2 * state[..., self.state_width : self.state_width + self.mask_width] + scores
        choices = np.split(ranks, np.cumsum(self.action_classes)[:-1], axis=-1)
        return np.stack([one.argmax(-1) for one in choices], axis=-1)

    def to_env_action(self, action: Array) -> Array:
        """Gives flat actions the env's bounds, shape and type.

        Discrete ones count from 0. For the others, -1 and 1 stand for the bounds.
        """
        origin, unit, least, most = self._action_map
        xp = action.__array_namespace__()
        scaled: Array = xp.minimum(xp.maximum(origin + action * unit, least), most)
        if not self.has_real_actions:
            scaled = scaled.round()
        return scaled.astype(self.action_dtype).reshape((*action.shape[:-1], *self.action_shape))

    def from_env_action(self, action: Array) -> Array:
        """The inverse of `to_env_action`."""
        origin, unit, _, _ = self._action_map
        leading = action.shape[: action.ndim - len(self.action_shape)]
        flat = action.reshape(*leading, self.action_width) - origin
        return np.asarray(flat / np.where(unit, unit, 1))

    @property
    def action_bounds(self) -> tuple[Array, Array]:
        """The env's own, flat, which may be infinite."""
        return self._action_map[2:]

    def random_action(self, rng: np.random.Generator, state: Array | None = None) -> Array:
        if self.mask_width and state is not None:
            return self.best_allowed(state, rng.random(self.mask_width))
        if self.discrete_actions:
            return rng.integers(self.action_classes)
        return rng.uniform(-1, 1, self.action_width)

    @functools.cached_property
    def _action_map(self) -> tuple[Array, Array, Array, Array]:
        low, high = np.array(self.action_low), np.array(self.action_high)
        if self.discrete_actions:
            return low, np.ones_like(low), low, high
        least, most = low.copy(), high.copy()
        least[list(self.open_below)], most[list(self.open_above)] = -np.inf, np.inf
        return (high + low) / 2, (high - low) / 2, least, most

    def require_same(self, other: "Spaces") -> None:
        """Refuses an env (`other`) that a model made for these spaces does not fit."""
        summaries = (one._with_plain_mask()._summary(self.unread) for one in (self, other))
        for mine, theirs in zip(*summaries, strict=True):
            if mine != theirs:
                raise InputError(f"The model was made for {mine}, but the env has {theirs}.")

    def _summary(self, unread: tuple[str, ...]) -> list[str]:
        actions = [
            f"{'discrete ' * self.discrete_actions}actions of shape {self.action_shape}",
            f"actions from {self.action_low} to {self.action_high}",
        ]
        if unread:  # Without its achieved goal, an env's desired goal counts as any other part.
            read = dataclasses.replace(self, unread=unread).parts
            return [", ".join(sorted(f"{p.name} of shape {p.shape}" for p in read)), *actions]
        return [
            ", ".join(f"{p.name} of shape {p.shape or (p.width,)}" for p in self.state),
            ", ".join(f"an image {p.name} of shape {p.shape}" for p in self.images) or "no image",
            "no goals" if self.goal_shape is None else f"goals of shape {self.goal_shape}",
            "goals of " + (", ".join(p.label for p in self.goal_members) or "one array"),
            f"{self.state_width} numbers of state",
            *actions,
        ]


def single_spaces(env: Any) -> tuple[Any, Any]:
    """The observation and action spaces of an env, or of one member of a vector env."""
    if isinstance(env, gym.vector.VectorEnv):
        return env.single_observation_space, env.single_action_space
    return env.observation_space, env.action_space


def _flat(mask: Any) -> Array:
    """The choices of a MultiDiscrete may each have a sequence, of its own length."""
    try:
        return np.array(mask, float).ravel()
    except ValueError:
        return np.concatenate([np.array(part, float).ravel() for part in mask])


def _joined(parts: list[Array]) -> Array:
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)
