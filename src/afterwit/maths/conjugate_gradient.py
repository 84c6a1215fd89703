"""Solving A x = b from products with A alone (Hestenes and Stiefel, 1952)."""

from collections.abc import Callable

import numpy as np

from afterwit.core.steps import Array

_SMALL_ENOUGH = 1e-10  # The squared residual.


def conjugate_gradient(product: Callable[[Array], Array], b: Array, iterations: int) -> Array:
    """A must be symmetric and positive definite."""
    x, residual, direction = np.zeros_like(b), b, b
    size = residual @ residual
    for _ in range(iterations):
        if size < _SMALL_ENOUGH:
            break
        image = product(direction)
        length = size / (direction @ image)
        x, residual = x + length * direction, residual - length * image
        size, earlier = residual @ residual, size
        direction = residual + size / earlier * direction
    return x
