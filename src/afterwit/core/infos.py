"""The info dicts of steps, kept for reward functions that read them, and for takeovers."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from afterwit.core import sharing
from afterwit.core.errors import InputError
from afterwit.core.steps import Array

Info = dict[str, Any]
SUCCESS_KEYS = ("is_success", "success")  # Of an info. The mazes use the second.
NORMALISED_REWARD = "normalised_reward"  # What wrappers pay the learner, in place of the reward.
ELAPSED = "elapsed_env_steps"  # In the episode so far, where an action lasts for several.
SUCCEEDED = "succeeded_amid_an_action"  # Only there once that has happened in the episode.
LIMITED = "limited_action"  # What was executed, where max_action_change held an action back.
STOPPED = "stopped_by_an_exception"  # The step did not happen, and those before it hold.
RERECORD = "rerecord_episode"  # The operator asks for the episode to be discarded.
# HIL-SERL gives the first only during a takeover. gym-hil always gives the last two.
TAKEOVER_KEYS = ("intervene_action", "is_intervention", "teleop_action")
_TEXT_VALUE = re.compile(r'"(?<!"dtype")(: "|\])')  # In JSON: after a key, or last in a list.


def is_takeover(info: Mapping[str, Any] | None) -> bool:
    """Whether a person chose this step's action, in place of the policy."""
    if not info:
        return False
    return info.get("intervene_action") is not None or bool(info.get("is_intervention"))


def takeovers(infos: Array) -> Array:
    """`is_takeover` for each of an array of infos."""
    return np.fromiter(map(is_takeover, infos.flat), bool, infos.size).reshape(infos.shape)


def persons_action(info: Mapping[str, Any]) -> Any:
    """What the env executed during a takeover."""
    for key in ("intervene_action", "teleop_action"):
        if info.get(key) is not None:
            return info[key]
    raise InputError(
        "info['is_intervention'] says that a person took over, so info['teleop_action'] must "
        "hold the action that was executed."
    )


def plain_copy(info: Mapping[Any, Any]) -> Info:
    """Copies the numbers, text, arrays, and lists and dicts of those. Envs reuse their buffers."""
    plain = {key: _copy(v) for key, v in info.items() if isinstance(key, str) and _is_plain(v)}
    tensors = (
        key for key in TAKEOVER_KEYS if key not in plain and hasattr(info.get(key), "tolist")
    )
    return plain | {key: np.array(info[key].tolist()) for key in tensors}


def as_columns(infos: Sequence[Info], *, least_axes: int) -> Info:
    """A dict of arrays with a row for each info. Zeros fill the rows that lack a key."""
    columns: Info = {}
    for key in set().union(*infos):
        sample = next(info[key] for info in infos if key in info)
        if isinstance(sample, dict):
            columns[key] = as_columns([info.get(key, {}) for info in infos], least_axes=least_axes)
            continue
        zero = np.zeros_like(sample)
        values = np.array([info.get(key, zero) for info in infos])
        columns[key] = values[:, None] if values.ndim < least_axes else values
    return columns


def to_bytes(infos: Array) -> Array:
    """As JSON, so that loading a checkpoint unpickles nothing. Secrets and paths are withheld."""

    def tagged(values: Array) -> Info:
        return {"__array__": values.tolist(), "dtype": values.dtype.str, "shape": values.shape}

    text = json.dumps(rows := infos.tolist(), default=tagged)
    if _TEXT_VALUE.search(text):  # Most infos hold only numbers, and the search is slow.
        # A name that a reward compares recurs; a file for each step would fill the cache.
        sharing.remember_paths(rows[-1000:])
        text = json.dumps(sharing.shareable(rows), default=tagged)
    return np.frombuffer(text.encode(), np.uint8)


def from_bytes(content: Array) -> Array:
    def untagged(fields: Info) -> Any:
        if "__array__" not in fields:
            return fields
        return np.array(fields["__array__"], fields["dtype"]).reshape(fields["shape"])[()]

    rows = json.loads(text := content.tobytes(), object_hook=untagged)
    return np.array(sharing.restored(rows) if b"<path " in text else rows, dtype=object)


def _is_plain(value: Any) -> bool:
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "biufU"
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, int | float | str | Mapping)


def _copy(value: Any) -> Any:
    if isinstance(value, Mapping):
        return plain_copy(value)
    if isinstance(value, list | tuple):
        return [_copy(item) for item in value]
    return value.copy() if isinstance(value, np.ndarray) else value
