"""Distributions of actions, as functions of a policy's outputs, which are [..., output]."""

import dataclasses
import functools
import math

import jax
import jax.numpy as jnp
import numpy as np

from afterwit.core.steps import Array
from afterwit.maths.moments import Tensor

_IMPOSSIBLE = -1e30  # A logit. Not infinite, so that a probability of 0 times it is 0.


@dataclasses.dataclass(frozen=True)
class Gaussian:
    """Independent normals. The outputs are their means, and then their log deviations."""

    width: int

    def choose(self, outputs: Array, rng: np.random.Generator | None) -> Array:
        """A draw, or without `rng` the most likely action."""
        mean, log_deviation = self._split(outputs)
        noise = 0 if rng is None else np.exp(log_deviation) * rng.standard_normal(mean.shape, "f")
        action: Array = mean + noise
        return action

    def log_probability(self, outputs: Tensor, action: Tensor) -> Tensor:
        mean, log_deviation = self._split(outputs)
        z = (action - mean) * jnp.exp(-log_deviation)
        return (-(z**2) / 2 - log_deviation - math.log(2 * math.pi) / 2).sum(-1)

    def entropy(self, outputs: Tensor) -> Tensor:
        return (self._split(outputs)[1] + math.log(2 * math.pi * math.e) / 2).sum(-1)

    def divergence(self, outputs: Tensor, others: Tensor) -> Tensor:
        """KL(outputs || others)."""
        (mean, log_deviation), (other_mean, other_log) = self._split(outputs), self._split(others)
        spread = jnp.exp(2 * log_deviation) + (mean - other_mean) ** 2
        return (other_log - log_deviation + spread * jnp.exp(-2 * other_log) / 2 - 0.5).sum(-1)

    def _split(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        return outputs[..., : self.width], outputs[..., self.width :]


@dataclasses.dataclass(frozen=True)
class Categorical:
    """Independent choices, each among its number of `classes`. The outputs are all their logits."""

    classes: tuple[int, ...]

    def choose(self, outputs: Array, rng: np.random.Generator | None) -> Array:
        """A draw, or without `rng` the most likely action."""
        logits = self._table(outputs)
        action: Array = (logits if rng is None else logits + rng.gumbel(size=logits.shape)).argmax(
            -1
        )
        return action

    def log_probability(self, outputs: Tensor, action: Tensor) -> Tensor:
        taken = jax.nn.one_hot(action, max(self.classes))
        return (taken * self._logs(outputs)).sum((-2, -1))

    def entropy(self, outputs: Tensor) -> Tensor:
        logs = self._logs(outputs)
        return -(jnp.exp(logs) * logs).sum((-2, -1))

    def divergence(self, outputs: Tensor, others: Tensor) -> Tensor:
        """KL(outputs || others)."""
        logs = self._logs(outputs)
        return (jnp.exp(logs) * (logs - self._logs(others))).sum((-2, -1))

    def _logs(self, outputs: Tensor) -> Tensor:
        return jax.nn.log_softmax(self._table(outputs))

    def _table(self, outputs: Tensor) -> Tensor:
        """The logits as [..., choice, class]."""
        if len(set(self.classes)) == 1:
            return outputs.reshape(*outputs.shape[:-1], len(self.classes), self.classes[0])
        index, exists = self._layout
        return outputs.__array_namespace__().where(exists, outputs[..., index], _IMPOSSIBLE)

    @functools.cached_property
    def _layout(self) -> tuple[Array, Array]:
        classes, place = np.array(self.classes)[:, None], np.arange(max(self.classes))
        firsts = classes.cumsum(axis=0) - classes
        return (firsts + place) * (place < classes), place < classes


Distribution = Gaussian | Categorical
