"""Reading an action space's shape, type and bounds."""

import math
from typing import Any

import gymnasium as gym
import numpy as np

from afterwit.core.errors import InputError

_NO_BOUND = 1e30  # Envs also write the largest float where they mean infinity.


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
            "Actions must be a Box, Discrete, MultiDiscrete or MultiBinary, "
            f"not a {type(actions).__name__}; join their parts in a wrapper."
        )
    return fields | {
        "action_shape": tuple(map(int, actions.shape)),
        "action_dtype": np.dtype(actions.dtype).name,
        "action_low": tuple(low.tolist()),
        "action_high": tuple(high.tolist()),
    }
