"""A compiled loop whose length is an argument, so that a shorter one compiles nothing."""

from collections.abc import Callable
from typing import Any

import numpy as np

from afterwit.maths.lazy import jax, jnp
from afterwit.maths.moments import Tensor


def scan_up_to(
    step: Callable[[Tensor, Any], tuple[Any, Any]], carry: Any, count: Tensor, size: int
) -> tuple[Any, Any]:
    """The carry after `count` steps, from 1 to `size`, and `size` rows of their reports or of 0."""
    step, first = jax.jit(step), np.int32(0)  # So that it is traced once, though called twice.

    def body(index: Tensor, both: tuple[Any, Any]) -> tuple[Any, Any]:
        carry, report = step(index, both[0])
        return carry, jax.tree.map(lambda old, new: old.at[index].set(new), both[1], report)

    like = jax.eval_shape(step, first, carry)[1]
    both = carry, jax.tree.map(lambda one: jnp.zeros((size, *one.shape), one.dtype), like)
    return body(first, both) if size == 1 else jax.lax.fori_loop(first, count, body, both)
