"""DDPG (Lillicrap et al., arXiv 1509.02971), as Andrychowicz et al. use it for HER (1707.01495)."""

import dataclasses
import math
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from afterwit.core.settings import setting
from afterwit.core.spaces import Spaces
from afterwit.core.steps import Batch, ValueScale
from afterwit.maths.moments import Moments, Tensor
from afterwit.networks.inputs import Encoder
from afterwit.networks.mlp import MLP, Activation

_ADAM = optax.scale_by_adam()


@dataclasses.dataclass(frozen=True)
class DDPGSettings:
    network: Literal["mlp"] = setting("mlp", "The kind of network, for actor and critic.")
    layers: int = setting(3, "Hidden layers of each network.", least=1, most=32)
    hidden: int = setting(64, "Units in each hidden layer.", least=1, most=4096)
    activation: Activation = setting("hard_swish", "The hidden layers' activation.")
    critic_norm: bool = setting(True, "RMS-normalise the critic's hidden layers.")
    output_scale: float = setting(0.01, "Factor on the output layers' first weights.", least=0)
    learning_rate: float = setting(3e-3, "Adam's, for both networks, at the start.", above=0)
    learning_rate_end: float = setting(
        0.2, "Share of the learning rate left at the end of the budget; it falls linearly.", least=0
    )
    weight_decay: float = setting(0.2, "Decoupled weight decay.", least=0)
    target_rate: float = setting(0.1, "How far the target networks move.", above=0, most=1)
    target_interval: int = setting(1, "Updates between moves of the target networks.", least=1)
    test_network: Literal["averaged", "online"] = setting(
        "averaged", "Which actor is tested and saved."
    )
    average_rate: float = setting(
        0.01, "How far the averaged actor moves when the targets do.", above=0, most=1
    )
    clip_targets: bool = setting(True, "Keep Q targets within the returns that rewards allow.")
    logistic_critic: bool = setting(
        True, "Learn Q's place between its bounds by cross-entropy. Needs a sparse reward."
    )
    prediction_weight: float = setting(
        10.0, "Weight of the critic's side task: predicting how the state changes.", least=0
    )
    action_penalty: float = setting(0.2, "Weight of the actor's mean squared action.", least=0)
    actor_share: float = setting(
        0.5, "Share of each batch that the actor learns from; less is cheaper.", above=0, most=1
    )

    def idle(self) -> dict[str, str]:
        online = self.test_network == "online"
        return {"average_rate": "test_network is online"} if online else {}


class Networks(NamedTuple):
    actor: MLP
    critic: MLP


class State(NamedTuple):
    online: Networks
    target: Networks
    averaged_actor: MLP
    optimiser: Any
    input_moments: Moments
    change_moments: Moments  # Of the state's change, which the critic predicts.
    updates: Tensor


class Metrics(NamedTuple):
    critic_loss: Tensor
    actor_loss: Tensor
    mean_Q: Tensor


@dataclasses.dataclass(frozen=True)
class DDPG:
    """Pure functions of a `State`."""

    settings: DDPGSettings
    spaces: Spaces
    encoder: Encoder

    def initial_state(self, rng: np.random.Generator) -> State:
        settings, spaces = self.settings, self.spaces
        moments = Moments.initial(self.encoder.features(spaces.zeros()).size)
        inputs = self.encoder(spaces.zeros(), moments).size
        predicted = spaces.state_width if settings.prediction_weight else 0

        def network(inputs: int, outputs: int, rms_norm: bool) -> MLP:
            widths = [inputs, *[settings.hidden] * settings.layers, outputs]
            scale = settings.output_scale
            return MLP.initial(
                rng, widths, settings.activation, rms_norm=rms_norm, output_scale=scale
            )

        online = Networks(
            actor=network(inputs, spaces.action_width, False),
            critic=network(inputs + spaces.action_width, 1 + predicted, settings.critic_norm),
        )
        optimiser = _ADAM.init(online)
        changes = Moments.initial(spaces.state_width)
        return State(online, online, online.actor, optimiser, moments, changes, np.zeros((), "i4"))

    def learn(
        self, state: State, batches: Batch, count: Tensor, scale: ValueScale, progress: Tensor
    ) -> tuple[State, Metrics]:
        """Makes an update from each of the first `count` batches. Returns the metrics' sums."""
        state = state._replace(
            input_moments=state.input_moments.updated(self.encoder.features(batches.observation)),
            change_moments=state.change_moments.updated(batches.state_change),
        )
        rate = self.settings.learning_rate * (1 - progress * (1 - self.settings.learning_rate_end))

        def body(index: Tensor, carry: tuple[State, Metrics]) -> tuple[State, Metrics]:
            batch = jax.tree.map(lambda values: values[index], batches)
            state, metrics = self.update(carry[0], batch, scale, rate)
            return state, jax.tree.map(jnp.add, carry[1], metrics)

        state, totals = jax.lax.fori_loop(0, count, body, (state, Metrics(0.0, 0.0, 0.0)))
        return state, totals

    def update(
        self, state: State, batch: Batch, scale: ValueScale, rate: Tensor
    ) -> tuple[State, Metrics]:
        """One gradient step for both networks, and then the slow copies follow."""
        settings = self.settings
        gradients, metrics = jax.grad(self.loss, has_aux=True)(state.online, state, batch, scale)
        direction, optimiser = _ADAM.update(gradients, state.optimiser)
        online = jax.tree.map(
            lambda weight, step: weight - rate * (step + settings.weight_decay * weight),
            state.online,
            direction,
        )
        updates = state.updates + 1
        due = updates % settings.target_interval == 0
        return state._replace(
            online=online,
            target=optax.incremental_update(online, state.target, due * settings.target_rate),
            averaged_actor=optax.incremental_update(
                online.actor, state.averaged_actor, due * settings.average_rate
            ),
            optimiser=optimiser,
            updates=updates,
        ), metrics

    def loss(
        self, online: Networks, state: State, batch: Batch, scale: ValueScale
    ) -> tuple[Tensor, Metrics]:
        """The sum of the critic's and the actor's losses; each reaches only its own network."""
        inputs = self.encoder(batch.observation, state.input_moments)
        outputs = _critic(online.critic, inputs, batch.action)
        critic_loss = self._value_loss(outputs[:, 0], self.targets(state, batch, scale), scale)
        if outputs.shape[1] > 1:
            # A sparse reward says little about contact; every number of the state says more.
            change = state.change_moments.standardise(batch.state_change, 1e-3)
            prediction_loss = optax.huber_loss(outputs[:, 1:], change).mean()
            critic_loss += self.settings.prediction_weight * prediction_loss

        inputs = inputs[: math.ceil(self.settings.actor_share * len(inputs))]
        action = jnp.tanh(online.actor(inputs))
        fixed_critic = jax.lax.stop_gradient(online.critic)
        q = self._value(_critic(fixed_critic, inputs, action)[:, 0], scale).mean()
        actor_loss = -q / scale.step_cost + self.settings.action_penalty * (action**2).mean()
        return critic_loss + actor_loss, Metrics(critic_loss, actor_loss, q)

    def targets(self, state: State, batch: Batch, scale: ValueScale) -> Tensor:
        """The Bellman backup, r + discount * Q'(s', actor'(s'))."""
        inputs = self.encoder(batch.next_observation, state.input_moments)
        action = jnp.tanh(state.target.actor(inputs))
        next_q = self._value(_critic(state.target.critic, inputs, action)[:, 0], scale)
        targets = batch.reward + batch.discount * next_q
        return targets.clip(scale.lowest, scale.highest) if self.settings.clip_targets else targets

    def _value(self, output: Tensor, scale: ValueScale) -> Tensor:
        if self.settings.logistic_critic:
            return scale.lowest + (scale.highest - scale.lowest) * jax.nn.sigmoid(output)
        return output

    def _value_loss(self, output: Tensor, targets: Tensor, scale: ValueScale) -> Tensor:
        if not self.settings.logistic_critic:
            return ((output - targets) ** 2).mean()
        span = scale.highest - scale.lowest
        entropy = optax.sigmoid_binary_cross_entropy(output, (targets - scale.lowest) / span)
        # Near mid-range, this factor makes it the squared error, counted in wasted steps.
        return entropy.mean() * (span / scale.step_cost) ** 2 / 2


def _critic(critic: MLP, inputs: Tensor, action: Tensor) -> Tensor:
    return critic(jnp.concatenate([inputs, action], axis=-1))
