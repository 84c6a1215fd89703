"""Gradient clipping."""

from typing import TypeVar

import jax.numpy as jnp
import optax

T = TypeVar("T")


def shortened(gradients: T, most: float | None) -> T:
    """Scales the whole tree down to a norm of `most`, if it is longer."""
    if most is None or gradients is None:
        return gradients
    clipped: T = optax.tree.scale(most / jnp.maximum(optax.tree.norm(gradients), most), gradients)
    return clipped
