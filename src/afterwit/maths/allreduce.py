"""Sums and means over all ranks, for arrays on the host or inside compiled code."""

import dataclasses
from collections.abc import Callable
from fractions import Fraction
from typing import TypeVar

import numpy as np

from afterwit.core.steps import Array
from afterwit.maths.lazy import experimental, flatten_util, jax, jnp
from afterwit.maths.moments import Moments, Tensor

T = TypeVar("T")

# JAX copies a callback's argument of over 100 kB on one of its threads. On a rank with one core,
# the callback is holding the only one, and would wait for ever.
_LARGEST_PART = 12_000


@dataclasses.dataclass(frozen=True)
class AllReduce:
    """With it, an update on each rank's rows is the update on all their rows together."""

    total: Callable[[Array], Array] | None = None  # Sums a vector over ranks. None if alone.
    share: Fraction = Fraction(1)  # This rank's part of the envs.

    def mean(self, tree: T, weight: Tensor = 1.0) -> T:
        """From each rank's means over `weight` rows to the means over all rows."""
        if self.total is None:
            return tree
        flat, unflatten = flatten_util.ravel_pytree(tree)
        summed = self._sum(jnp.append(flat * weight, weight))
        means: T = unflatten(summed[:-1] / jnp.maximum(summed[-1], 1e-30))
        return means

    def updated(self, moments: Moments, values: Tensor) -> Moments:
        """`moments.updated`, with the rows of all ranks."""
        if self.total is None:
            return moments.updated(values)
        xp = values.__array_namespace__()
        values = values.reshape(np.prod(values.shape[:-1]), values.shape[-1])
        sums = self._sum(xp.append(values.sum(axis=0), len(values)))
        rows = sums[-1]
        mean = sums[:-1] / xp.maximum(rows, 1)
        variance = self._sum(((values - mean) ** 2).sum(axis=0)) / xp.maximum(rows, 1)
        return moments.merged(Moments(rows, mean, variance))

    def _sum(self, vector: Tensor) -> Tensor:
        total = self.total
        assert total is not None
        if isinstance(vector, np.ndarray) or not vector.size:
            return total(vector) if vector.size else vector
        like = jax.ShapeDtypeStruct(vector.shape, vector.dtype)  # type: ignore[no-untyped-call]
        parts = jnp.split(vector, np.arange(_LARGEST_PART, len(vector), _LARGEST_PART))
        # Ordered, because every rank must make its calls in the same order.
        return experimental.io_callback(
            lambda *own: total(np.concatenate(own)), like, *parts, ordered=True
        )
