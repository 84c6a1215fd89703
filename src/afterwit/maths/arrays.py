"""What NumPy and JAX do differently, for code that runs on the host and in a compiled loop."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from afterwit.maths.moments import Tensor


class Random(Protocol):
    """The part of NumPy's generator that a compiled loop also has."""

    def random(self, size: Any, /) -> Tensor: ...

    def integers(self, high: Any, /, *, size: Any = None) -> Tensor: ...


def is_traced(values: Tensor) -> bool:
    return not isinstance(values, np.ndarray | np.generic | int | float)


def may_hold(mask: Tensor) -> bool:
    """Whether work for these rows cannot be skipped. A compiled loop does not know."""
    return is_traced(mask) or bool(np.any(mask))


def surely_holds(mask: Tensor) -> bool:
    return not is_traced(mask) and bool(np.any(mask))


def replace_rows(values: Tensor, mask: Tensor, new: Callable[[Tensor], Tensor]) -> Tensor:
    """With `new(indices)` where `mask` holds. NumPy works out only those rows, and JAX all."""
    if is_traced(mask):
        xp, mask = mask.__array_namespace__(), mask.reshape(-1, *[1] * (values.ndim - 1))
        return xp.where(mask, new(np.arange(len(values))), values)
    if len(indices := np.flatnonzero(mask)):
        values = values.copy()
        values[indices] = new(indices)
    return values


def lengths(vectors: Tensor) -> Tensor:
    """Along the last axis. NumPy's own norm takes ten times as long over short rows."""
    xp = vectors.__array_namespace__()
    return xp.sqrt((vectors * vectors) @ np.ones(vectors.shape[-1], "f4"))


def add_at(values: Tensor, indices: Tensor, amounts: Tensor) -> Tensor:
    if is_traced(values):
        return values.at[indices].add(amounts)
    np.add.at(values := values.copy(), indices, amounts)
    return values


def falling(value: Tensor, start: float, end: float) -> Tensor:
    """From 1 at `start` to 0 at `end`."""
    return ((end - value) / (end - start)).clip(0, 1)
