"""Running mean and variance."""

from typing import Any, NamedTuple

import numpy as np

Tensor = Any  # A NumPy or a JAX array: the same code acts with the one and learns with the other.


class Moments(NamedTuple):
    rows: Tensor
    mean: Tensor
    variance: Tensor

    @staticmethod
    def initial(width: int) -> "Moments":
        return Moments(np.zeros((), "f4"), np.zeros(width, "f4"), np.ones(width, "f4"))

    def updated(self, values: Tensor) -> "Moments":
        """Takes in more rows."""
        values = values.reshape(np.prod(values.shape[:-1]), values.shape[-1])
        return self.merged(Moments(len(values), values.mean(axis=0), values.var(axis=0)))

    def merged(self, other: "Moments") -> "Moments":
        """The pairwise update of Chan, Golub and LeVeque."""
        rows = self.rows + other.rows
        share, shift = other.rows / rows, other.mean - self.mean
        within = (1 - share) * self.variance + share * other.variance
        return Moments(rows, self.mean + share * shift, within + share * (1 - share) * shift**2)

    def standardise(self, values: Tensor, least_deviation: float) -> Tensor:
        return (values - self.mean) / (self.variance**0.5).clip(least_deviation, None)
