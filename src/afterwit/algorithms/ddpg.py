"""DDPG (Lillicrap et al., arXiv 1509.02971), as Andrychowicz et al. use it for HER (1707.01495).

With two critics, a smoothed target and a delayed actor it is TD3 (Fujimoto et al., 1802.09477).
"""

import dataclasses
from typing import Any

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
from afterwit.core import code
from afterwit.core.errors import InputError
from afterwit.core.settings import setting
from afterwit.core.steps import Batch, ValueScale
from afterwit.maths.moments import Moments, Tensor

_LEAST = 0.01  # Deviation of returns.


@dataclasses.dataclass(frozen=True)
class DDPGSettings:
    clip_targets: bool = setting(True, "Keep Q targets within the returns that rewards allow.")
    logistic_critic: bool = setting(
        True, "Learn Q's place between its bounds by cross-entropy. Needs a sparse reward."
    )
    action_penalty: float = setting(0.2, "Weight of the actor's mean squared action.", least=0)
    target_noise: float = setting(0.0, "Deviation of the noise on the target's action.", least=0)
    target_noise_clip: float = setting(0.5, "Bound on that noise.", above=0)

    critic_l2: float = setting(
        0.0, "Weight of half the squares of the critic's hidden weights, in its loss.", least=0
    )
    normalise_returns: bool = setting(False, "The critic learns targets standardised.")
    pop_art: bool = setting(True, "Rescale its last layer so that new moments change no Q.")
    diagnostics: bool = setting(False, "Also log statistics of actions and Q; it costs time.")

    def __post_init__(self) -> None:
        if self.normalise_returns and self.logistic_critic:
            raise InputError("normalise_returns and logistic_critic both scale Q; choose one.")

    def idle(self) -> dict[str, str]:
        idle = {} if self.target_noise else {"target_noise_clip": "target_noise is 0"}
        return idle | ({} if self.normalise_returns else {"pop_art": "normalise_returns is off"})


@dataclasses.dataclass(frozen=True)
class DDPG(ActorCritic):
    settings: DDPGSettings

    def __post_init__(self) -> None:
        own = self.settings
        opens_layers = own.critic_l2 or (own.normalise_returns and own.pop_art)
        if opens_layers and code.is_function(self.networks.network):
            raise InputError(
                "critic_l2 and pop_art must see the layers, so not in your own network."
            )

    def initial_weights(self, rng: np.random.Generator, inputs: int) -> Weights:
        actor = self.networks.build(rng, inputs, self.spaces.action_width, critic=False)
        return Weights(actor, self.new_critics(rng, inputs, 1))

    def initial_state(self, rng: np.random.Generator) -> State:
        moments = Moments.initial(1) if self.settings.normalise_returns else None
        return super().initial_state(rng)._replace(return_moments=moments)

    def update(
        self, state: State, batch: Batch, scale: ValueScale, rate: Tensor, key: Tensor
    ) -> tuple[State, Report]:
        if state.return_moments is not None:
            state = self.renormalised(state, self.targets(state, batch, scale, key))
        return super().update(state, batch, scale, rate, key)

    def loss(
        self, online: Weights, state: State, batch: Batch, scale: ValueScale, key: Tensor
    ) -> tuple[Tensor, Report]:
        inputs = self.encoder(batch.observation, state.input_moments)
        outputs = criticise(online.critics, inputs, batch.action)
        targets, values = self.targets(state, batch, scale, key), self.q(outputs, state, scale)
        critic_loss = self._value_loss(outputs[..., 0], targets, state, batch, scale)
        critic_loss += self.prediction_loss(outputs[..., 1:], state, batch)
        if self.settings.critic_l2:
            hidden = [layer[:, :-1] for critic in online.critics for layer in critic.layers[:-1]]
            critic_loss += self.settings.critic_l2 * sum((w**2).sum() for w in hidden) / 2
        errors = jnp.abs(values - targets).mean(0) / scale.step_cost

        inputs = self.for_actor(inputs)
        action = jnp.tanh(online.actor(inputs))
        first_critic = jax.lax.stop_gradient(online.critics[:1])
        q = self.q(criticise(first_critic, inputs, action), state, scale)[0]
        actor_loss = -q.mean() / scale.step_cost + self.settings.action_penalty * (action**2).mean()
        cloning = self.cloning_loss(action, q / scale.step_cost, values[0] / scale.step_cost, batch)
        actor_loss += self.imitation.cloning_weight * sum(cloning.values())
        metrics = {"critic_loss": critic_loss, "actor_loss": actor_loss, "mean_Q": q.mean()}
        return critic_loss + actor_loss, Report(metrics | cloning, errors)

    def targets(self, state: State, batch: Batch, scale: ValueScale, key: Tensor) -> Tensor:
        """The Bellman backup, r + discount * min Q'(s', actor'(s') + noise)."""
        settings = self.settings
        inputs = self.encoder(batch.next_observation, state.input_moments)
        action = jnp.tanh(state.target.actor(inputs))
        if settings.target_noise:
            noise = settings.target_noise * jax.random.normal(key, action.shape)
            noise = noise.clip(-settings.target_noise_clip, settings.target_noise_clip)
            action = (action + noise).clip(-1, 1)
        next_q = self.q(criticise(state.target.critics, inputs, action), state, scale).min(0)
        targets = batch.reward + batch.discount * next_q
        return targets.clip(scale.lowest, scale.highest) if settings.clip_targets else targets

    def q(self, outputs: Tensor, state: State, scale: ValueScale) -> Tensor:
        """From the critics' outputs to Q in the env's own units."""
        if self.settings.logistic_critic:
            return scale.lowest + (scale.highest - scale.lowest) * jax.nn.sigmoid(outputs[..., 0])
        if (moments := state.return_moments) is not None:
            return moments.mean + _deviation(moments) * outputs[..., 0]
        return outputs[..., 0] * scale.step_cost

    def renormalised(self, state: State, targets: Tensor) -> State:
        """Takes in the targets' moments, by Pop-Art (van Hasselt et al., arXiv 1602.07714)."""
        old = state.return_moments
        assert old is not None
        new = self.pool.updated(old, targets[:, None])

        def preserved(critic: Any) -> Any:
            row = critic.layers[-1][0] * _deviation(old)
            row = row.at[-1].add((old.mean - new.mean)[0]) / _deviation(new)
            last = critic.layers[-1].at[0].set(row)
            return dataclasses.replace(critic, layers=[*critic.layers[:-1], last])

        if self.settings.pop_art:
            online, target = (
                weights._replace(critics=tuple(map(preserved, weights.critics)))
                for weights in (state.online, state.target)
            )
            state = state._replace(online=online, target=target)
        return state._replace(return_moments=new)

    def _value_loss(
        self, output: Tensor, targets: Tensor, state: State, batch: Batch, scale: ValueScale
    ) -> Tensor:
        if (moments := state.return_moments) is not None:
            return weighted_mean((output - moments.standardise(targets, _LEAST)) ** 2, batch)
        if not self.settings.logistic_critic:
            return weighted_mean((output - targets / scale.step_cost) ** 2, batch)
        span = scale.highest - scale.lowest
        entropy = optax.sigmoid_binary_cross_entropy(output, (targets - scale.lowest) / span)
        # Near mid-range, this factor makes it the squared error, counted in wasted steps.
        return weighted_mean(entropy, batch) * (span / scale.step_cost) ** 2 / 2


def _deviation(moments: Moments) -> Tensor:
    return jnp.maximum(moments.variance**0.5, _LEAST)
