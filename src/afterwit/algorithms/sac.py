"""Soft actor-critic with a learned temperature (Haarnoja et al., arXiv 1812.05905).

With critics that learn quantiles of the return it is TQC (Kuznetsov et al., 2005.04269).
"""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np
import optax

from afterwit.algorithms.actor_critic import (
    ActorCritic,
    State,
    Weights,
    criticise,
)
from afterwit.algorithms.replay_learner import Report, weighted_mean
from afterwit.core.errors import InputError
from afterwit.core.settings import setting
from afterwit.core.steps import Batch, ValueScale
from afterwit.maths.gaussian import sample_squashed
from afterwit.maths.moments import Tensor


@dataclasses.dataclass(frozen=True)
class SACSettings:
    temperature: float = setting(0.2, "The weight of entropy, at the start.", above=0)
    learn_temperature: bool = setting(True, "Adjust it so that the entropy meets its target.")
    target_entropy: float = setting(-1.0, "That target, for each number of an action.")

    def idle(self) -> dict[str, str]:
        return {} if self.learn_temperature else {"target_entropy": "learn_temperature is off"}


@dataclasses.dataclass(frozen=True)
class TQCSettings:
    quantiles: int = setting(
        25, "Quantiles of the return that each critic learns.", least=1, most=200
    )
    dropped_quantiles: int = setting(
        2, "How many of the highest are left out of the target, for each critic.", least=0
    )

    def __post_init__(self) -> None:
        if self.dropped_quantiles >= self.quantiles:
            raise InputError(f"dropped_quantiles must be below quantiles, {self.quantiles}.")


@dataclasses.dataclass(frozen=True)
class SAC(ActorCritic):
    """Values are [critic, row, value], and are counted in wasted steps, as is the temperature."""

    settings: SACSettings

    @property
    def values_per_critic(self) -> int:
        return 1

    def initial_weights(self, rng: np.random.Generator, inputs: int) -> Weights:
        actor = self.networks.build(rng, inputs, 2 * self.spaces.action_width, critic=False)
        critics = self.new_critics(rng, inputs, self.values_per_critic)
        return Weights(actor, critics, np.array(math.log(self.settings.temperature), "f4"))

    def loss(
        self, online: Weights, state: State, batch: Batch, scale: ValueScale, key: Tensor
    ) -> tuple[Tensor, Report]:
        (target_key, actor_key), count = jax.random.split(key), self.values_per_critic
        inputs = self.encoder(batch.observation, state.input_moments)
        outputs = criticise(online.critics, inputs, batch.action)
        values, targets = outputs[..., :count], self.targets(state, batch, scale, target_key)
        critic_loss = weighted_mean(self.value_losses(values, targets), batch)
        critic_loss += self.prediction_loss(outputs[..., count:], state, batch)
        errors = jnp.abs(values.mean(-1) - targets.mean(-1)).mean(0)

        inputs, temperature = self.for_actor(inputs), jnp.exp(state.online.log_temperature)
        action, log_density = self._act(online, inputs, actor_key)
        fixed_critics = jax.lax.stop_gradient(online.critics)
        each_q = self.actors_value(criticise(fixed_critics, inputs, action)[..., :count])
        q, entropy = each_q.mean(), -log_density.mean()
        cloning = self.cloning_loss(action, each_q, self.actors_value(values), batch)
        actor_loss = -q - temperature * entropy
        actor_loss += self.imitation.cloning_weight * sum(cloning.values())

        surplus = entropy - self.settings.target_entropy * self.spaces.action_width
        temperature_loss = online.log_temperature * jax.lax.stop_gradient(surplus)
        total = critic_loss + actor_loss + self.settings.learn_temperature * temperature_loss
        metrics = {"critic_loss": critic_loss, "actor_loss": actor_loss, "entropy": entropy}
        metrics |= {"mean_Q": q * scale.step_cost, "temperature": temperature}
        return total, Report(metrics | cloning, errors)

    def targets(self, state: State, batch: Batch, scale: ValueScale, key: Tensor) -> Tensor:
        """r + discount * (Q'(s', a') - temperature * log pi(a' | s')), as [row, value]."""
        inputs = self.encoder(batch.next_observation, state.input_moments)
        action, log_density = self._act(state.online, inputs, key)
        values = criticise(state.target.critics, inputs, action)[..., : self.values_per_critic]
        soft = self.cautious(values) - jnp.exp(state.online.log_temperature) * log_density[:, None]
        return batch.reward[:, None] / scale.step_cost + batch.discount[:, None] * soft

    def cautious(self, values: Tensor) -> Tensor:
        """Pools the critics so as to undo their overestimation."""
        return values.min(0)

    def actors_value(self, values: Tensor) -> Tensor:
        return values.min(0)

    def value_losses(self, values: Tensor, targets: Tensor) -> Tensor:
        """As [critic, row]."""
        return ((values - targets) ** 2)[..., 0]

    def _act(self, weights: Weights, inputs: Tensor, key: Tensor) -> tuple[Tensor, Tensor]:
        noise = jax.random.normal(key, (len(inputs), self.spaces.action_width))
        return sample_squashed(weights.actor(inputs), noise)


@dataclasses.dataclass(frozen=True)
class TQC(SAC):
    truncation: TQCSettings

    @property
    def values_per_critic(self) -> int:
        return self.truncation.quantiles

    def cautious(self, values: Tensor) -> Tensor:
        pooled = jnp.concatenate(list(values), axis=-1)
        kept = len(values) * (self.truncation.quantiles - self.truncation.dropped_quantiles)
        return jnp.sort(pooled, axis=-1)[:, :kept]

    def actors_value(self, values: Tensor) -> Tensor:
        return values.mean((0, 2))

    def value_losses(self, values: Tensor, targets: Tensor) -> Tensor:
        """The quantile Huber loss, over every pair of a quantile and a target."""
        levels = (jnp.arange(self.values_per_critic) + 0.5) / self.values_per_critic
        errors = targets[:, None, :] - values[..., None]
        return (jnp.abs(levels[:, None] - (errors < 0)) * optax.huber_loss(errors)).mean((2, 3))
