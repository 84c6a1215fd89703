"""The one set of checks: what is wrong with a dataset's numbers, alone and for an env."""

import functools
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from afterwit.core.spaces import Spaces, single_spaces
from afterwit.core.spaces.parts import Part
from afterwit.core.steps import LARGEST_NUMBER, Array
from afterwit.data import recording
from afterwit.data.dataset import ACTIONS, REWARDS, Dataset, chunks, observes

NO_STEPS = "every row ends an episode, so no action has an observation after it"
_ROUNDING = 1e-5  # By which an action may pass a bound, as a share of half its range.


def column_of(part: Part, data: Dataset, spaces: Spaces) -> str:
    """Where nothing but goals is observed, the data's whole observation is the achieved goal."""
    name = recording.name_of(part.path)
    is_whole = part.key == "achieved_goal" and not (spaces.state or spaces.images)
    return recording.name_of(part.path[1:]) if is_whole and name not in data.columns else name


def has_achieved_goals(data: Dataset) -> bool:
    return observes(data.columns, "achieved_goal")


def has_real_goals(data: Dataset) -> bool:
    return observes(data.columns, "desired_goal")


def in_numbers(data: Dataset) -> Iterator[str]:
    fault = f"is not a finite number of at most {LARGEST_NUMBER:g}"
    for name, values in data.columns.items():
        if values.dtype.kind == "f":
            yield from _wrong(data, name, fault, lambda v: ~(abs(v) <= np.float32(LARGEST_NUMBER)))
    if REWARDS in data.columns and math.prod(shape := data.columns[REWARDS].shape[1:]) != 1:
        yield f"the rows of {REWARDS} have shape {shape}, and each must be one number"


def against(data: Dataset, env: Any, clips: bool = False, bounded: bool = True) -> Iterator[str]:
    """`clips` allows actions beyond their bounds, and `bounded` refuses far observations."""
    spaces = Spaces.of(env)
    logged = (p for p in spaces.parts if p.key != "desired_goal" or has_real_goals(data))
    parts = {column_of(part, data, spaces): part for part in logged}
    shapes = {name: part.shape for name, part in parts.items()} | {ACTIONS: spaces.action_shape}
    yield from (misfits := list(_in_shapes(data, shapes)))
    if misfits:
        return
    for name in (one for one in data.shapes if one in parts and parts[one] not in spaces.images):
        yield (
            f"{name} is scaled down as a camera's frames are, but serves as a goal or as plain "
            "numbers; leave it out of observation_keys, or set image_size to 0"
        )
        return
    if not spaces.has_real_actions:
        yield from _wrong(data, ACTIONS, "is no whole number", lambda v: v % 1 != 0)
    if spaces.discrete_actions or not clips:
        fault = f"is outside the action space, {_bounds(spaces)}"
        fault += "" if spaces.discrete_actions else "; --clip-demo-actions clips such actions"
        yield from _wrong(data, ACTIONS, fault, is_outside, spaces)
    for name, part in parts.items():
        space = functools.reduce(operator.getitem, part.path, single_spaces(env)[0])
        if part in spaces.images and data.columns[name].dtype == np.uint8:
            continue
        if part.classes or part in spaces.images:
            yield from _wrong(data, name, "is outside the observation space", _is_no_class, part)
        elif bounded and hasattr(space, "low"):
            fault = "is far outside the observation space; see check_demo_bounds"
            yield from _wrong(data, name, fault, _is_far_outside, space)


def is_outside(actions: Array, spaces: Spaces) -> Array:
    """Like the next two, for each number of flat rows."""
    least, most = spaces.action_bounds
    slack = _ROUNDING * np.subtract(spaces.action_high, spaces.action_low) / 2
    return np.asarray((actions < least - slack) | (actions > most + slack))


def _is_no_class(values: Array, part: Part) -> Array:
    first = np.asarray(part.start, np.int64)
    is_beyond = (values < first) | (values >= first + (part.classes or 256))
    return np.asarray((values % 1 != 0) | is_beyond)


def _is_far_outside(values: Array, space: Any) -> Array:
    """Many envs pass their own bounds a little."""
    low, high = space.low.astype(float).ravel(), space.high.astype(float).ravel()
    with np.errstate(all="ignore"):
        return np.asarray(((values < 2 * low - high) | (values > 2 * high - low)) & (low < high))


def _in_shapes(data: Dataset, shapes: dict[str, tuple[int, ...]]) -> Iterator[str]:
    """A lone number may come with or without an axis of its own."""
    for name, shape in shapes.items():
        if name not in data.columns:
            yield f"{name} is missing; there are {', '.join(data.observations)}"
        elif (own := data.shape_of(name)) != shape and {*own, *shape} - {1}:
            yield f"the rows of {name} have shape {own}, not {shape}"


def _wrong(
    data: Dataset, name: str, fault: str, is_wrong: Callable[..., Array], *arguments: Any
) -> Iterator[str]:
    """Names the first such number, and counts the other rows. `is_wrong` takes flat rows."""
    values, first, count = data.columns[name], "", 0
    for part in chunks(values):
        flat = values[part].reshape(part.stop - part.start, values[:1].size)
        if (wrong := is_wrong(flat, *arguments)).any():
            row, number = np.argwhere(wrong)[0]
            first = first or f"{data.place(name, part.start + row)}: {flat[row, number]:g} {fault}"
            count += int(wrong.any(axis=1).sum())
    if first:
        yield first + (f" (about {count:,} rows are so)" if count > 2 else "")


def _bounds(spaces: Spaces) -> str:
    low, high = (
        ", ".join(f"{one:g}" for one in (bound[:1] if len(set(bound)) == 1 else bound))
        for bound in spaces.action_bounds
    )
    return f"from {low} to {high}"
