"""GAIL's discriminator (Ho and Ermon, arXiv 1606.03476): a source of reward for any optimiser.

Its reward is positive, so on its own it would pay for any long life. As in Kostrikov et al.
(1809.02925), a termination leads to an absorbing state, which is judged like any other.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np

from afterwit.core.rules import on
from afterwit.core.settings import setting
from afterwit.core.state import saved_as
from afterwit.core.steps import Array
from afterwit.core.tracing import traced
from afterwit.maths.allreduce import AllReduce
from afterwit.maths.lazy import jax, jnp, optax
from afterwit.maths.moments import Tensor
from afterwit.maths.optimiser import Optimiser
from afterwit.networks import compiling
from afterwit.networks.layers import Layers, NewLayers, Orthogonal, Weights

_LEAST_SHARE = 0.01


@dataclasses.dataclass(frozen=True)
class GAILSettings:
    """GAIL's discriminator"""

    optimiser: Literal["trpo", "ppo"] = setting(
        "trpo", "Which algorithm improves the policy.", fixed=True, main=True
    )
    discriminator_hidden: int = setting(
        100, "Units in each of the discriminator's two layers.", least=1, most=4096
    )
    discriminator_rate: float = setting(1e-3, "The discriminator's learning rate.", above=0)
    discriminator_updates: int = setting(
        10, "Updates of the discriminator in each round.", least=1, most=10_000
    )
    discriminator_interval: int = setting(
        1, "Rollouts between rounds of training the discriminator.", least=1
    )
    discriminator_batch: int = setting(
        256,
        "Steps of the policy, and as many of the expert, in a discriminator update.",
        least=1,
        most=100_000,
    )
    discriminator_entropy: float = setting(
        1e-3, "Weight of the bonus for the discriminator's entropy.", least=0
    )
    gradient_penalty: float = setting(
        1.0, "Weight of the discriminator's gradient penalty.", least=0
    )
    penalty_fade: float = setting(
        0.0,
        "The gradient penalty is scaled by (2 x the discriminator's accuracy - 1) to this power.",
        least=0,
        needs=[on("gradient_penalty")],
        before=0.0,
    )
    absorbing_state: bool = setting(
        True, "Treat a termination as an absorbing state, which the discriminator also rewards."
    )


@saved_as(weights="weights", optimiser="optimiser")
class State(NamedTuple):
    weights: Weights
    optimiser: Any


@dataclasses.dataclass(frozen=True)
class Discriminator:
    """Its inputs are rows of an observation and an action, and its logit favours the expert."""

    settings: GAILSettings
    allreduce: AllReduce = dataclasses.field(default_factory=AllReduce)

    def init(self, rng: np.random.Generator, width: int) -> State:
        self._run(layers := NewLayers(rng, {}), np.zeros((1, width), "f4"))
        return State(layers.weights, Optimiser().init(layers.weights))

    def logits(self, weights: Weights, rows: Tensor) -> Tensor:
        return self._run(Layers(weights, {}), rows)

    def reward(self, weights: Weights, rows: Array, shift: float = 0.0) -> Array:
        """-log(1 - D). `shift` corrects the logits for what the absorbing state takes."""
        return np.asarray(np.logaddexp(0, self.logits(weights, rows) + shift))

    @functools.cached_property
    def learn(self) -> Callable[[State, Array, Array, Array], tuple[State, dict[str, Tensor]]]:
        """Takes a state, then as [update, row, ...] own rows, the expert's, and mixing shares."""

        def run(state: State, *batches: Tensor) -> tuple[State, dict[str, Tensor]]:
            return jax.lax.scan(lambda state, batch: self.update(state, batch), state, batches)

        return compiling.jit(run, [self.settings], convolves=False)

    def update(self, state: State, batch: tuple[Tensor, ...]) -> tuple[State, dict[str, Tensor]]:
        gradients, metrics = self.allreduce.mean(
            jax.grad(self.loss, has_aux=True)(state.weights, *batch), len(batch[0])
        )
        rate = traced(self.settings).discriminator_rate
        return State(*Optimiser().step(state.weights, gradients, state.optimiser, rate)), metrics

    def loss(
        self, weights: Weights, policy: Tensor, expert: Tensor, mix: Tensor
    ) -> tuple[Tensor, dict[str, Tensor]]:
        own, shown = self.logits(weights, policy), self.logits(weights, expert)
        cross_entropy = jax.nn.softplus(own).mean() + jax.nn.softplus(-shown).mean()
        logits = jnp.concatenate([own, shown])
        entropy = optax.sigmoid_binary_cross_entropy(logits, jax.nn.sigmoid(logits)).mean()
        loss = cross_entropy - traced(self.settings).discriminator_entropy * entropy
        accuracy = ((own < 0).mean() + (shown > 0).mean()) / 2
        if self.settings.gradient_penalty:  # Or a sure discriminator leaves no slope to climb.
            between = policy + mix * (expert - policy)
            slopes = jax.grad(lambda rows: self.logits(weights, rows).sum())(between)
            # An unsure one needs steep slopes to find what still differs.
            sureness = jnp.maximum(2 * self.allreduce.mean(accuracy, len(policy)) - 1, 0)
            share = sureness ** traced(self.settings).penalty_fade
            loss += traced(self.settings).gradient_penalty * share * (slopes**2).sum(-1).mean()
        return loss, {"discriminator_loss": cross_entropy, "discriminator_accuracy": accuracy}

    def _run(self, layers: Layers, x: Tensor) -> Tensor:
        for name in ("first", "second"):
            x = layers.dense(name, x, self.settings.discriminator_hidden, Orthogonal(1))
            x = x.__array_namespace__().tanh(x)
        return layers.dense("logit", x, 1, Orthogonal(0.1))[:, 0]


def absorption(expert: float, policy: float, gamma: float) -> tuple[float, float]:
    """From each side's terminations per step: what one is worth, and the other rows' `shift`.

    The absorbing state is a single point, so the best discriminator there is a ratio of shares.
    """
    shown, own = (rate / (rate + 1 - gamma) for rate in (expert, policy))
    each_step = np.log1p(shown / max(own, _LEAST_SHARE))
    return float(each_step * gamma / (1 - gamma)), float(np.log((1 - shown) / (1 - own)))
