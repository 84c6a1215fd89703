"""Soft actor-critic with a learned temperature (Haarnoja et al., arXiv 1812.05905).

It is DDPG with a stochastic actor that is also paid for entropy. With critics that learn quantiles
of the return it is TQC (Kuznetsov et al., 2005.04269).
"""

import dataclasses
import math
from typing import Any, ClassVar

import numpy as np

from afterwit.algorithms.ddpg import DDPG, ActorCriticSettings, State
from afterwit.algorithms.learner import Context, Metrics, weighted_mean
from afterwit.core.errors import InputError
from afterwit.core.rules import on
from afterwit.core.settings import setting
from afterwit.core.steps import Batch, Inputs
from afterwit.maths.lazy import jax, jnp, optax
from afterwit.maths.moments import Tensor
from afterwit.networks.heads import Head
from afterwit.networks.layers import Weights


@dataclasses.dataclass(frozen=True)
class SACSettings:
    """SAC's entropy"""

    temperature: float = setting(
        0.2, "Weight of the policy's entropy at the start.", above=0, fixed=True, main=True
    )
    learn_temperature: bool = setting(True, "Adjust the temperature to meet target_entropy.")
    target_entropy: float = setting(
        -1.0,
        "Entropy to aim at, for each dimension of an action.",
        needs=[on("learn_temperature")],
        has_off=False,
    )


@dataclasses.dataclass(frozen=True)
class TQCSettings:
    """Actor and critics"""

    quantiles: int = setting(
        25,
        "Quantiles of the return that each critic learns.",
        least=1,
        most=200,
        fixed=True,
        main=True,
    )
    dropped_quantiles: int = setting(
        2, "Top quantiles of each critic left out of the target.", least=0
    )

    def __post_init__(self) -> None:
        if self.dropped_quantiles >= self.quantiles:
            raise InputError(f"dropped_quantiles must be below quantiles, {self.quantiles}.")


class SAC(DDPG):
    head: ClassVar[Head] = "squashed_gaussian"
    records: ClassVar[tuple[type, ...]] = (ActorCriticSettings, SACSettings)

    def init(self, weights: Weights, rng: np.random.Generator) -> State:
        log_alpha = np.array(math.log(self.traced(SACSettings).temperature), "f4")
        extras = {
            "log_temperature": log_alpha,
            "temperature_optimiser": self.optimiser.init(log_alpha),
        }
        state = super().init(weights, rng)
        return state._replace(extras=state.extras | extras)

    def update(self, state: State, batch: Batch, context: Context) -> tuple[State, Metrics]:
        state, metrics = super().update(state, batch, context)
        if not (own := self.traced(SACSettings)).learn_temperature:
            return state, metrics
        # Equation 18: the gradient by log alpha is the entropy's surplus over its target.
        surplus = metrics["entropy"] - own.target_entropy * self.network.spaces.action_width
        old = state.extras["log_temperature"], state.extras["temperature_optimiser"]
        optimiser = dataclasses.replace(self.optimiser, weight_decay=None)
        new = optimiser.step(old[0], surplus, old[1], context.learning_rate)
        log_alpha, moments = self.when_actor_is_due(context, new, old)
        extras = {"log_temperature": log_alpha, "temperature_optimiser": moments}
        return state._replace(extras=state.extras | extras), metrics

    def targets(self, state: State, batch: Batch, context: Context) -> Tensor:
        """y = r + discount * (Q'(s', a') - alpha * log pi(a' | s')), as [row, value]."""
        key, alpha = jax.random.split(context.key)[0], jnp.exp(state.extras["log_temperature"])
        action, log_density = self.sample(state.weights, batch.next_observation, key)
        outputs = self.target_outputs(state, batch, action)
        soft_value = self.pessimistic(outputs, state, context) - alpha * log_density[:, None]
        return batch.reward[:, None] + batch.discount[:, None] * soft_value

    def regression_loss(
        self, outputs: Tensor, targets: Tensor, state: State, batch: Batch, context: Context
    ) -> Tensor:
        return super().regression_loss(outputs, targets[:, 0], state, batch, context)

    def actor_loss(
        self, weights: Weights, state: State, batch: Batch, context: Context
    ) -> tuple[Tensor, Metrics]:
        """alpha * log pi(a | s) - Q(s, a), with a drawn from the policy."""
        key, alpha = jax.random.split(context.key)[1], jnp.exp(state.extras["log_temperature"])
        action, log_density = self.sample(weights, batch.observation, key)
        q = self.value_for_actor(state, batch.observation, action, context).mean()
        entropy = -log_density.mean()
        metrics = {"mean_Q": q * context.scale.unit, "entropy": entropy, "temperature": alpha}
        return -q - alpha * entropy, metrics

    def sample(self, weights: Weights, inputs: Inputs, key: Tensor) -> tuple[Tensor, Tensor]:
        """Actions, and their log densities."""
        noise = jax.random.normal(key, (len(inputs.vector), self.network.spaces.action_width))
        outputs = self.network(weights, inputs)
        action, log_density = self.network.distribution.sample_with_log_density(outputs, noise)
        return action, log_density

    def action(self, weights: Weights, inputs: Inputs, context: Context) -> Tensor:
        return self.sample(weights, inputs, jax.random.split(context.key)[1])[0]

    def pessimistic(self, outputs: Tensor, state: State, context: Context) -> Tensor:
        """Joins the critics so as to undo their overestimation."""
        return self.q(outputs, state, context).min(0)[:, None]

    def value_for_actor(
        self, state: State, inputs: Inputs, action: Tensor, context: Context
    ) -> Tensor:
        return self.q(self.critic_outputs(state.critics, inputs, action), state, context).min(0)

    def model_extras(self, state: State) -> dict[str, Any]:
        return super().model_extras(state) | {"log_temperature": state.extras["log_temperature"]}


class TQC(SAC):
    records = (ActorCriticSettings, SACSettings, TQCSettings)

    def critic_width(self) -> int:
        return self.settings[TQCSettings].quantiles

    def quantiles(self, outputs: Tensor) -> Tensor:
        return outputs[..., : self.settings[TQCSettings].quantiles]

    def q(self, outputs: Tensor, state: State, context: Context) -> Tensor:
        return self.quantiles(outputs).mean(-1)

    def pessimistic(self, outputs: Tensor, state: State, context: Context) -> Tensor:
        """The quantiles of all critics, without the highest."""
        own, mixture = self.traced(TQCSettings), jnp.hstack(list(self.quantiles(outputs)))
        return jnp.sort(mixture)[:, : len(outputs) * (own.quantiles - own.dropped_quantiles)]

    def value_for_actor(
        self, state: State, inputs: Inputs, action: Tensor, context: Context
    ) -> Tensor:
        return self.q(self.critic_outputs(state.critics, inputs, action), state, context).mean(0)

    def regression_loss(
        self, outputs: Tensor, targets: Tensor, state: State, batch: Batch, context: Context
    ) -> Tensor:
        """The quantile Huber loss, over every pair of a quantile and a target."""
        count = self.settings[TQCSettings].quantiles
        levels = (jnp.arange(count) + 0.5) / count
        errors = targets[:, None, :] - self.quantiles(outputs)[..., None]
        losses = jnp.abs(levels[:, None] - (errors < 0)) * optax.huber_loss(errors)
        return weighted_mean(losses.mean((2, 3)), batch)
