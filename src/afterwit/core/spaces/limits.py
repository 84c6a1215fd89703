"""How far an action may be from the one before it."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from afterwit.core.errors import InputError
from afterwit.core.spaces import Spaces
from afterwit.core.spaces.actions import choices
from afterwit.core.steps import Array

_USUAL_SHARE = 0.25  # Of an action's range.
_DEMONSTRATED = 0.999  # The quantile of the demonstrations' changes that stays possible.


@dataclasses.dataclass(frozen=True)
class ActionLimit:
    """In the env's own units, with a number for each of a flat action's."""

    change: Array  # Infinite where there is no limit.
    rest: Array  # Stands for the action before an episode's first.

    @classmethod
    def of(cls, values: Mapping[str, Any], spaces: Spaces) -> "ActionLimit | None":
        """From a run's settings, or a policy's info."""
        if not (values.get("max_action_change") and _is_continuous(spaces)):
            return None
        change, width = np.array(values["max_action_change"], float), spaces.action_width
        if change.size not in (1, width):
            raise InputError(f"max_action_change has {change.size} numbers, an action {width}.")
        is_free = (change == 0) | (choices(spaces.action_parts) if spaces.action_parts else False)
        rest = np.array(values.get("rest_action") or resting(spaces), float)
        if rest.shape != (width,) or not np.allclose(rest, rest.clip(*spaces.action_bounds)):
            bounds = f"from {spaces.action_low} to {spaces.action_high}"
            raise InputError(f"rest_action must be an action, {bounds}, not {rest.tolist()}.")
        change = np.where(is_free, np.inf, change) * np.ones(width)
        return cls(change, rest.clip(*spaces.action_bounds))

    def __call__(self, action: Any, last: Any) -> Any:
        """For flat actions, in NumPy or JAX."""
        xp = action.__array_namespace__()
        limited = xp.minimum(xp.maximum(action, last - self.change), last + self.change)
        return limited.astype(action.dtype)


def for_a_robot(spaces: Spaces, shown: Sequence[Array] = ()) -> dict[str, Any]:
    """The automatic settings. `shown` has each demonstration's flat actions, in the env's units.

    Their first actions show where the robot rests, which under position control is not at 0.
    """
    if not _is_continuous(spaces):
        return {}
    change, rest = _USUAL_SHARE * np.subtract(spaces.action_high, spaces.action_low), None
    if shown and shown[0].shape[1] == spaces.action_width:
        rest = np.mean([actions[0] for actions in shown], axis=0).clip(*spaces.action_bounds)
        steps = np.concatenate([np.diff(actions, axis=0, prepend=rest[None]) for actions in shown])
        change = np.maximum(change, np.quantile(abs(steps), _DEMONSTRATED, 0, method="higher"))
    return {
        "max_action_change": tuple(change.tolist()) if np.ptp(change) else change[0].item(),
        "rest_action": () if rest is None else tuple(rest.tolist()),
    }


def among(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: values[name] for name in ("max_action_change", "rest_action") if values.get(name)}


def resting(spaces: Spaces) -> list[float]:
    """0, or the middle of a range that does not hold it."""
    low, high = spaces.action_bounds
    middle = np.add(spaces.action_low, spaces.action_high) / 2
    return list(np.where((low <= 0) & (high >= 0), 0, middle))


def _is_continuous(spaces: Spaces) -> bool:
    return spaces.has_real_actions and not spaces.discrete_actions
