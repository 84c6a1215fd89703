"""What is wrong with logged data, for the spaces that it is meant for."""

import functools
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from afterwit.core.spaces import Spaces, single_spaces
from afterwit.core.spaces.parts import Part
from afterwit.core.steps import LARGEST_NUMBER, Array
from afterwit.data import demonstrations, recording
from afterwit.data.dataset import ACTIONS, REWARDS, Dataset, chunks
from afterwit.data.demonstrations import DemoSettings


def column_of(part: Part, data: Dataset, spaces: Spaces) -> str:
    """Where nothing but goals is observed, the data's whole observation is the achieved goal."""
    name = recording.name_of(part.path)
    is_whole = part.key == "achieved_goal" and not (spaces.state or spaces.images)
    return recording.name_of(part.path[1:]) if is_whole and name not in data.columns else name


def has_achieved_goals(data: Dataset) -> bool:
    return _has(data, "achieved_goal")


def has_real_goals(data: Dataset) -> bool:
    return _has(data, "desired_goal")


def in_numbers(data: Dataset) -> Iterator[str]:
    for name, values in data.columns.items():
        if values.dtype.kind == "f":
            fault = f"is not a finite number of at most {LARGEST_NUMBER:g}"
            yield from _wrong(
                data, name, lambda v: ~(np.abs(v) <= np.float32(LARGEST_NUMBER)), fault
            )


def in_shapes(data: Dataset, spaces: Spaces) -> Iterator[str]:
    wanted = {column_of(part, data, spaces): part.shape for part in _logged_parts(data, spaces)}
    for name, shape in (wanted | {ACTIONS: spaces.action_shape}).items():
        if name not in data.columns:
            yield f"{name} is missing; there are {', '.join(data.observations)}"
        elif not demonstrations.fits(data.columns[name], shape):
            yield f"the rows of {name} have shape {data.columns[name].shape[1:]}, not {shape}"
    if REWARDS in data.columns and math.prod(shape := data.columns[REWARDS].shape[1:]) != 1:
        yield f"the rows of {REWARDS} have shape {shape}, and each must be one number"


def in_actions(data: Dataset, spaces: Spaces, own: DemoSettings) -> Iterator[str]:
    if not spaces.has_real_actions:
        yield from _wrong(data, ACTIONS, lambda v: v % 1 != 0, "is no whole number")
    if spaces.discrete_actions or not own.clip_demo_actions:
        fault = f"is outside the action space, {_bounds(spaces)}"
        fault += "" if spaces.discrete_actions else "; --clip-demo-actions clips such actions"
        yield from _wrong(data, ACTIONS, lambda v: demonstrations.is_outside(v, spaces), fault)


def in_observations(data: Dataset, env: Any, own: DemoSettings) -> Iterator[str]:
    spaces = Spaces.of(env)
    for part in _logged_parts(data, spaces):
        name = column_of(part, data, spaces)
        space = functools.reduce(operator.getitem, part.path, single_spaces(env)[0])
        if part.classes or part in spaces.images:
            is_wrong = functools.partial(demonstrations.is_no_class, part=part)
            yield from _wrong(data, name, is_wrong, "is outside the observation space")
        elif own.check_demo_bounds and hasattr(space, "low"):
            is_wrong = functools.partial(demonstrations.is_far_outside, space=space)
            fault = "is far outside the observation space; see check_demo_bounds"
            yield from _wrong(data, name, is_wrong, fault)


def against(data: Dataset, env: Any, own: DemoSettings) -> Iterator[str]:
    """Values are looked at only if their shapes are right."""
    spaces = Spaces.of(env)
    yield from (faults := list(in_shapes(data, spaces)))
    if not faults:
        yield from in_actions(data, spaces, own)
        yield from in_observations(data, env, own)


def _has(data: Dataset, key: str) -> bool:
    return any(name.split("/")[1:2] == [key] for name in data.observations)


def _logged_parts(data: Dataset, spaces: Spaces) -> list[Part]:
    return [part for part in spaces.parts if part.key != "desired_goal" or has_real_goals(data)]


def _wrong(
    data: Dataset, name: str, is_wrong: Callable[[Array], Array], fault: str
) -> Iterator[str]:
    """Names the first such number, and counts the other rows. `is_wrong` takes flat rows."""
    values, first, count = data.columns[name], "", 0
    for part in chunks(values):
        flat = values[part].reshape(part.stop - part.start, -1)
        if (wrong := is_wrong(flat)).any():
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
