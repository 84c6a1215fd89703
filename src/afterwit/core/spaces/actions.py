"""Reading an action space's shape, type and bounds, and joining the parts of a nested one."""

import dataclasses
import functools
import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from afterwit.core.errors import InputError
from afterwit.core.spaces.parts import leaf_spaces
from afterwit.core.steps import Array

_NO_BOUND = 1e30  # Envs also write the largest float where they mean infinity.
_HALF = 0.499  # Beyond the first and the last choice, so that all have the same room.


@dataclasses.dataclass(frozen=True)
class ActionPart:
    """One array inside a Dict or Tuple action."""

    path: tuple[str | int, ...]
    shape: tuple[int, ...]
    dtype: str

    @property
    def is_discrete(self) -> bool:
        return np.dtype(self.dtype).kind != "f"

    @property
    def label(self) -> str:
        return ".".join(map(str, ("action", *self.path)))


def action_fields(actions: Any) -> dict[str, Any]:
    """The fields of `Spaces` that describe this space."""
    fields: dict[str, Any] = {"discrete_actions": not isinstance(actions, gym.spaces.Box)}
    if isinstance(actions, gym.spaces.Discrete | gym.spaces.MultiDiscrete):
        counts = actions.n if isinstance(actions, gym.spaces.Discrete) else actions.nvec
        low = np.ravel(actions.start).astype(np.float64)
        high = low + np.ravel(counts) - 1
    elif isinstance(actions, gym.spaces.MultiBinary):
        low, high = np.zeros(math.prod(actions.shape)), np.ones(math.prod(actions.shape))
    elif isinstance(actions, gym.spaces.Box):
        low, high = (side.ravel().astype(np.float64) for side in (actions.low, actions.high))
        below = (low < -_NO_BOUND) | ~actions.bounded_below.ravel()
        above = (high > _NO_BOUND) | ~actions.bounded_above.ravel()
        # An open side gets -1 or 1, or lies 2 beyond the other side.
        low = np.where(below, np.where(above, -1, high - 2), low)
        high = np.where(above, low + 2, high)
        fields["open_below"] = tuple(np.flatnonzero(below).tolist())
        fields["open_above"] = tuple(np.flatnonzero(above).tolist())
    else:
        raise InputError(
            "Actions must be a Box, Discrete, MultiDiscrete or MultiBinary, or in a single env a "
            f"Dict or Tuple of those, not a {type(actions).__name__}."
        )
    return fields | {
        "action_parts": getattr(actions, "parts", ()),
        "action_shape": tuple(map(int, actions.shape)),
        "action_dtype": np.dtype(actions.dtype).name,
        "action_low": tuple(low.tolist()),
        "action_high": tuple(high.tolist()),
    }


def joined_space(nested: gym.Space[Any]) -> gym.Space[Any]:
    """One space for all parts, whose `parts` are those of the Dict or Tuple.

    Beside continuous parts, a choice is one more real number, which is rounded.
    """
    leaves = list(leaf_spaces(nested))
    own = [action_fields(space) for _, space in leaves]
    parts = tuple(
        ActionPart(path, one["action_shape"], one["action_dtype"])
        for (path, _), one in zip(leaves, own, strict=True)
    )
    low, high = [], []
    for part, (_, space), one in zip(parts, leaves, own, strict=True):
        box: Any = space
        low += [np.ravel(one["action_low"] if part.is_discrete else box.low)]
        high += [np.ravel(one["action_high"] if part.is_discrete else box.high)]
    least, most, is_choice = np.concatenate(low), np.concatenate(high), choices(parts)
    joined: Any = (
        gym.spaces.MultiDiscrete((most - least + 1).astype(int), start=least.astype(int))
        if is_choice.all()
        else gym.spaces.Box(
            (least - _HALF * is_choice).astype("f4"), (most + _HALF * is_choice).astype("f4")
        )
    )
    joined.parts = parts
    return joined  # type: ignore[no-any-return]


def choices(parts: Sequence[ActionPart]) -> Array:
    """Which numbers of a joined action are discrete."""
    return np.array([p.is_discrete for p in parts for _ in range(math.prod(p.shape))], bool)


def split(parts: Sequence[ActionPart], flat: Array) -> list[Array]:
    """From joined actions as [..., width], in NumPy or JAX, and still in their type."""
    arrays, start = [], 0
    for part in parts:
        values = flat[..., start : (start := start + math.prod(part.shape))]
        values = values.round() if part.is_discrete else values
        arrays.append(values.reshape((*flat.shape[:-1], *part.shape)))
    return arrays


def nested(parts: Sequence[ActionPart], flat: Array) -> Any:
    """A joined action, or a batch of them, as the env takes it."""

    def nest(leaves: dict[Any, Any]) -> Any:
        if () in leaves:
            return leaves[()]
        keys = list(dict.fromkeys(path[0] for path in leaves))
        inner = [nest({p[1:]: v for p, v in leaves.items() if p[0] == key}) for key in keys]
        return tuple(inner) if isinstance(keys[0], int) else dict(zip(keys, inner, strict=True))

    own = zip(parts, split(parts, np.asarray(flat)), strict=True)
    # An env may use a lone choice as a key.
    return nest({p.path: v.astype(p.dtype)[() if p.is_discrete else ...] for p, v in own})


def joined(parts: Sequence[ActionPart], action: Any) -> Any:
    """The inverse of `nested`, for one action. One that is joined already stays as it is."""
    if not (parts and isinstance(action, Mapping | tuple)):
        return action
    try:
        get: Any = operator.getitem
        leaves: Any = (functools.reduce(get, part.path, action) for part in parts)
        return np.concatenate([np.ravel(leaf) for leaf in leaves])
    except (LookupError, TypeError, ValueError):
        names = ", ".join(part.label for part in parts)
        raise InputError(f"An action of this env has {names}, and {action!r} does not.") from None
