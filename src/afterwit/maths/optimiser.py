"""A gradient step whose learning rate is an argument, so that a new rate compiles nothing."""

import dataclasses
from typing import Any, TypeVar

from afterwit.maths.lazy import jax, jnp, optax
from afterwit.maths.moments import Tensor

T = TypeVar("T")
_FITS_A_CACHE = 2**18  # Numbers. Before XLA sums squares, it writes them all to memory.


@dataclasses.dataclass(frozen=True)
class Optimiser:
    """Clips the gradient, scales it by Adam or its like, and adds decoupled weight decay."""

    scaling: Any = dataclasses.field(default_factory=lambda: optax.scale_by_adam())
    max_gradient_norm: float | None = None
    weight_decay: float | None = None

    def init(self, weights: Any) -> Any:
        """The optimiser's state for these weights."""
        return self.scaling.init(weights)

    def step(self, weights: T, gradients: T, state: Any, learning_rate: Tensor) -> tuple[T, Any]:
        """The weights and the optimiser's state after one step down the gradient."""
        clipped = clip_by_global_norm(gradients, self.max_gradient_norm)
        direction, state = self.scaling.update(clipped, state)
        if self.weight_decay is not None:
            direction = optax.tree.add_scale(direction, self.weight_decay, weights)
        return descend(weights, direction, learning_rate), state


def clip_by_global_norm(gradients: T, most: float | None) -> T:
    if most is None:
        return gradients
    leaves = jax.tree.leaves(gradients)
    squares = sum(jnp.vdot(g, g) if g.size > _FITS_A_CACHE else (g * g).sum() for g in leaves)
    clipped: T = optax.tree.scale(most / jnp.maximum(jnp.sqrt(squares), most), gradients)
    return clipped


def descend(weights: T, direction: T, learning_rate: Tensor) -> T:
    moved: T = optax.tree.add_scale(weights, -learning_rate, direction)
    return moved
