"""What the readers of all formats share."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from afterwit.core.errors import InputError, describe
from afterwit.core.memory import require_memory
from afterwit.core.steps import Array
from afterwit.data.recording import TERMINATED, TRUNCATED, UNKNOWN
from afterwit.envs.names import Shape
from afterwit.maths.images import averaged_down


@dataclasses.dataclass(frozen=True)
class Unread:
    """A part of the observation. `read` takes a row's shape, which for an image may be smaller."""

    shape: Shape  # Of a row.
    is_image: bool
    read: Callable[[Shape], Array]


@dataclasses.dataclass(frozen=True)
class Episode:
    """Of another program's dataset."""

    arrays: dict[str, Any]
    about: str  # Its dataset, in a sentence.
    fps: float | None
    rows_in_all: int  # Of the episodes that are read.


def numbers(name: str, rows: Any) -> Array:
    try:
        values = np.asarray(rows)
        values = np.array(values.tolist()) if values.dtype == object and values.size else values
    except ValueError:
        raise InputError(f"{name}: its rows differ in shape") from None
    if values.dtype.kind not in "biuf" or not values.ndim:
        raise InputError(f"{name}: it is not an array of numbers")
    if not values.flags.c_contiguous:  # A broadcast array can be of any size.
        require_memory(name, values.nbytes)
    return np.ascontiguousarray(values)


def ending(done: Array, paid: Array) -> int:
    """These formats flag success and time limits as done, also where the env then goes on."""
    if done[:-1].any():
        return TRUNCATED
    if (paid[-1:] > 0).any() and not paid[:-1].any():
        return TERMINATED
    return UNKNOWN if done[-1:].any() else TRUNCATED


def scaled_down(frames: Iterable[Array], shape: Shape) -> Array:
    """One at a time, so that the large ones are never all in memory."""
    small = (f if f.shape == shape else averaged_down(f[None], shape)[0].round() for f in frames)
    return np.fromiter(small, (np.uint8, shape))


@contextlib.contextmanager
def blamed_on(name: str, end: str = "") -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Damage can surface as almost anything.
        fault = str(error).rstrip(".")
        if not isinstance(error, InputError):
            fault = f"it is empty, cut short or damaged ({describe(error)})"
        if isinstance(error, ValueError) and "allow_pickle" in fault:
            fault = (
                "it holds pickled objects, and loading those can run any code; if you trust "
                "the file, pass --unpickle-demos, or --trust where a config or a run asks for that"
            )
        raise InputError(f"{name}: {fault}{end}".removeprefix(": ")) from None
