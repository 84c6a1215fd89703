"""DDPG (Lillicrap et al., arXiv 1509.02971), as Andrychowicz et al. use it for HER (1707.01495).

With two critics, a smoothed target and a delayed actor it is TD3 (Fujimoto et al., 1802.09477).
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax

from afterwit.algorithms.actor_critic import (
    ActorCritic,
    Report,
    State,
    Weights,
    criticise,
    weighted_mean,
)
from afterwit.core.settings import setting
from afterwit.core.steps import Batch, ValueScale
from afterwit.maths.moments import Tensor


@dataclasses.dataclass(frozen=True)
class DDPGSettings:
    clip_targets: bool = setting(True, "Keep Q targets within the returns that rewards allow.")
    logistic_critic: bool = setting(
        True, "Learn Q's place between its bounds by cross-entropy. Needs a sparse reward."
    )
    action_penalty: float = setting(0.2, "Weight of the actor's mean squared action.", least=0)
    target_noise: float = setting(0.0, "Deviation of the noise on the target's action.", least=0)
    target_noise_clip: float = setting(0.5, "Bound on that noise.", above=0)

    def idle(self) -> dict[str, str]:
        return {} if self.target_noise else {"target_noise_clip": "target_noise is 0"}


@dataclasses.dataclass(frozen=True)
class DDPG(ActorCritic):
    settings: DDPGSettings

    def initial_weights(self, rng: np.random.Generator, inputs: int) -> Weights:
        actor = self.networks.build(rng, inputs, self.spaces.action_width, critic=False)
        return Weights(actor, self.new_critics(rng, inputs, 1))

    def loss(
        self, online: Weights, state: State, batch: Batch, scale: ValueScale, key: Tensor
    ) -> tuple[Tensor, Report]:
        inputs = self.encoder(batch.observation, state.input_moments)
        outputs = criticise(online.critics, inputs, batch.action)
        targets = self.targets(state, batch, scale, key)
        critic_loss = self._value_loss(outputs[..., 0], targets, batch, scale)
        critic_loss += self.prediction_loss(outputs[..., 1:], state, batch)
        errors = jnp.abs(self._value(outputs[..., 0], scale) - targets).mean(0) / scale.step_cost

        inputs = self.for_actor(inputs)
        action = jnp.tanh(online.actor(inputs))
        first_critic = jax.lax.stop_gradient(online.critics[:1])
        q = self._value(criticise(first_critic, inputs, action)[0, :, 0], scale).mean()
        actor_loss = -q / scale.step_cost + self.settings.action_penalty * (action**2).mean()
        metrics = {"critic_loss": critic_loss, "actor_loss": actor_loss, "mean_Q": q}
        return critic_loss + actor_loss, Report(metrics, errors)

    def targets(self, state: State, batch: Batch, scale: ValueScale, key: Tensor) -> Tensor:
        """The Bellman backup, r + discount * min Q'(s', actor'(s') + noise)."""
        settings = self.settings
        inputs = self.encoder(batch.next_observation, state.input_moments)
        action = jnp.tanh(state.target.actor(inputs))
        if settings.target_noise:
            noise = settings.target_noise * jax.random.normal(key, action.shape)
            noise = noise.clip(-settings.target_noise_clip, settings.target_noise_clip)
            action = (action + noise).clip(-1, 1)
        next_q = self._value(criticise(state.target.critics, inputs, action)[..., 0], scale).min(0)
        targets = batch.reward + batch.discount * next_q
        return targets.clip(scale.lowest, scale.highest) if settings.clip_targets else targets

    def _value(self, output: Tensor, scale: ValueScale) -> Tensor:
        if self.settings.logistic_critic:
            return scale.lowest + (scale.highest - scale.lowest) * jax.nn.sigmoid(output)
        return output * scale.step_cost

    def _value_loss(
        self, output: Tensor, targets: Tensor, batch: Batch, scale: ValueScale
    ) -> Tensor:
        if not self.settings.logistic_critic:
            return weighted_mean((output - targets / scale.step_cost) ** 2, batch)
        span = scale.highest - scale.lowest
        entropy = optax.sigmoid_binary_cross_entropy(output, (targets - scale.lowest) / span)
        # Near mid-range, this factor makes it the squared error, counted in wasted steps.
        return weighted_mean(entropy, batch) * (span / scale.step_cost) ** 2 / 2
