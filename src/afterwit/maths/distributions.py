"""Distributions of actions, as functions of a policy's outputs, which are [..., output].

`sample` is a pure function of the outputs and of `noise`, and `mode` is the action without noise.
"""

import dataclasses
import functools
import math

import numpy as np

from afterwit.core.steps import Array
from afterwit.maths.lazy import jax, jnp
from afterwit.maths.moments import Tensor

_IMPOSSIBLE = -1e30  # A logit. Not infinite, so that a probability of 0 times it is 0.
_LOG_DEVIATION_RANGE = (-20.0, 2.0)


@dataclasses.dataclass(frozen=True)
class Gaussian:
    """Independent normals. The outputs are their means, and then their log deviations."""

    width: int

    def mode(self, outputs: Tensor) -> Tensor:
        return outputs[..., : self.width]

    def noise(self, rng: np.random.Generator, rows: int) -> Array:
        return rng.standard_normal((rows, self.width), "f")

    def sample(self, outputs: Tensor, noise: Tensor) -> Tensor:
        mean, log_deviation = self._split(outputs)
        return mean + outputs.__array_namespace__().exp(log_deviation) * noise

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

    def mode(self, outputs: Tensor) -> Tensor:
        return self._table(outputs).argmax(-1)

    def noise(self, rng: np.random.Generator, rows: int) -> Array:
        return rng.gumbel(size=(rows, len(self.classes), max(self.classes)))

    def sample(self, outputs: Tensor, noise: Tensor) -> Tensor:
        return (self._table(outputs) + noise).argmax(-1)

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


@dataclasses.dataclass(frozen=True)
class SquashedGaussian:
    """The tanh of independent normals (Haarnoja et al., arXiv 1812.05905, appendix C)."""

    width: int

    def mode(self, outputs: Tensor) -> Tensor:
        return outputs.__array_namespace__().tanh(outputs[..., : self.width])

    def noise(self, rng: np.random.Generator, rows: int) -> Array:
        return rng.normal(size=(rows, self.width))

    def sample(self, outputs: Tensor, noise: Tensor) -> Tensor:
        return self.sample_with_log_density(outputs, noise)[0]

    def sample_with_log_density(self, outputs: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        xp = outputs.__array_namespace__()
        log_deviation = outputs[..., self.width :].clip(*_LOG_DEVIATION_RANGE)
        raw = outputs[..., : self.width] + xp.exp(log_deviation) * noise
        gaussian = -(noise**2) / 2 - log_deviation - math.log(2 * math.pi) / 2
        # log(1 - tanh(raw)^2), in a form that stays finite where tanh rounds to 1.
        log_slope = 2 * (math.log(2) - xp.logaddexp(raw, -raw))
        return xp.tanh(raw), (gaussian - log_slope).sum(axis=-1)


@dataclasses.dataclass(frozen=True)
class Deterministic:
    """One action for sure: the tanh of the outputs, or if they are Q values, the best."""

    is_greedy: bool = False

    def mode(self, outputs: Tensor) -> Tensor:
        if self.is_greedy:
            return outputs.argmax(-1)[..., None]
        return outputs.__array_namespace__().tanh(outputs)

    def noise(self, rng: np.random.Generator, rows: int) -> Array:
        return np.zeros((rows, 0))

    def sample(self, outputs: Tensor, noise: Tensor) -> Tensor:
        return self.mode(outputs)
