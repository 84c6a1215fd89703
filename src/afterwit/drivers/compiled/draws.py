"""NumPy's way of drawing random numbers, inside a compiled program."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp

from afterwit.maths.moments import Tensor

T = TypeVar("T")


class Draws:
    """Hands out random bits that were drawn at once. Without any, it only counts."""

    def __init__(self, bits: Tensor = None) -> None:
        self._bits, self.used = bits, 0

    def random(self, size: int, /) -> Tensor:
        return (self._next(size) >> 8).astype("f4") / 2**24

    def integers(self, high: Tensor, /, *, size: Any = None) -> Tensor:
        return (self._next(size or len(high)) % jnp.maximum(high, 1).astype("u4")).astype("i4")

    def _next(self, count: int) -> Tensor:
        self.used += count
        if self._bits is None:
            return jnp.zeros(count, "u4")
        return self._bits[self.used - count : self.used]


def drawing(function: Callable[[Draws], T], key: Tensor) -> T:
    """Each call for random numbers takes long to compile, so there is only one."""
    counting = Draws()
    jax.eval_shape(lambda: function(counting))
    return function(Draws(jax.random.bits(key, (counting.used,), "u4")))
