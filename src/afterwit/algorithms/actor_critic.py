"""What the off-policy actor-critics share: their state, their optimiser and many updates in one."""

import abc
import dataclasses
import math
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from afterwit.algorithms.replay_learner import ImitationSettings, Report, over_batches
from afterwit.core.settings import setting
from afterwit.core.spaces import Spaces
from afterwit.core.steps import Batch, ValueScale
from afterwit.maths.clipping import shortened
from afterwit.maths.moments import Moments, Tensor
from afterwit.maths.pooling import Pool
from afterwit.networks.build import Network, NetworkSettings
from afterwit.networks.inputs import Encoder

_ADAM = optax.scale_by_adam()
Metrics = dict[str, Tensor]


@dataclasses.dataclass(frozen=True)
class LearnerSettings:
    critics: int = setting(1, "Critics that learn side by side.", least=1, most=20)
    learning_rate: float = setting(3e-3, "Adam's, for all networks, at the start.", above=0)
    actor_learning_rate: float | None = setting(None, "The actor's, if it differs.", above=0)
    max_gradient_norm: float | None = setting(None, "Longer gradients are shortened.", above=0)
    learning_rate_end: float = setting(
        0.2, "Share of the learning rate left at the end of the budget; it falls linearly.", least=0
    )
    weight_decay: float = setting(0.2, "Decoupled weight decay.", least=0)
    target_rate: float = setting(0.1, "How far the target networks move.", above=0, most=1)
    target_interval: int = setting(1, "Updates between moves of the target networks.", least=1)
    actor_interval: int = setting(1, "Updates of the critics for each of the actor.", least=1)
    test_network: Literal["averaged", "online"] = setting(
        "averaged", "Which actor is tested and saved."
    )
    average_rate: float = setting(
        0.01, "How far the averaged actor moves when the targets do.", above=0, most=1
    )
    scale_values: bool = setting(True, "Count Q in wasted steps, whatever the rewards' size.")
    prediction_weight: float = setting(
        10.0, "Weight of the critic's side task: predicting how the state changes.", least=0
    )
    actor_share: float = setting(
        0.5, "Share of each batch that the actor learns from; less is cheaper.", above=0, most=1
    )

    def idle(self) -> dict[str, str]:
        online = self.test_network == "online"
        return {"average_rate": "test_network is online"} if online else {}


class Weights(NamedTuple):
    actor: Network
    critics: tuple[Network, ...]
    log_temperature: Tensor = None  # Only where entropy is rewarded.


class State(NamedTuple):
    online: Weights
    target: Weights
    averaged_actor: Network
    critic_optimiser: Any
    actor_optimiser: Any
    input_moments: Moments
    change_moments: Moments  # Of the state's change, which the critics predict.
    updates: Tensor
    return_moments: Moments | None = None  # Of the targets, if the critics learn them normalised.


@dataclasses.dataclass(frozen=True)
class ActorCritic(abc.ABC):
    """Pure functions of a `State`. An algorithm adds its networks and its loss."""

    shared: LearnerSettings
    networks: NetworkSettings
    spaces: Spaces
    encoder: Encoder
    _: dataclasses.KW_ONLY
    imitation: ImitationSettings = dataclasses.field(default_factory=ImitationSettings)
    pool: Pool = dataclasses.field(default_factory=Pool)

    @abc.abstractmethod
    def initial_weights(self, rng: np.random.Generator, inputs: int) -> Weights: ...

    @abc.abstractmethod
    def loss(
        self, online: Weights, state: State, batch: Batch, scale: ValueScale, key: Tensor
    ) -> tuple[Tensor, Report]:
        """The sum of the critics' and the actor's losses; each reaches only its own weights."""

    def initial_state(self, rng: np.random.Generator) -> State:
        blank = self.encoder.shrink(self.spaces.zeros())
        moments = Moments.initial(self.encoder.features(blank).size)
        online = self.initial_weights(rng, self.encoder(blank, moments).size)
        optimisers = _ADAM.init(online.critics), _ADAM.init(online._replace(critics=()))
        changes = Moments.initial(self.spaces.state_width)
        return State(
            online, online, online.actor, *optimisers, moments, changes, np.zeros((), "i4")
        )

    def scale_in_use(self, measured: ValueScale) -> ValueScale:
        return measured if self.shared.scale_values else measured._replace(step_cost=1.0)

    def learn(
        self,
        state: State,
        batches: Batch,
        count: Tensor,
        scale: ValueScale,
        progress: Tensor,
        seed: Tensor,
    ) -> tuple[State, Report]:
        """Makes an update from each of the first `count` batches, and reports on each."""
        state = state._replace(
            input_moments=self.pool.updated(
                state.input_moments, self.encoder.features(batches.observation)
            ),
            change_moments=self.pool.updated(state.change_moments, batches.state_change),
        )
        rate = self.shared.learning_rate * (1 - progress * (1 - self.shared.learning_rate_end))
        scale = self.scale_in_use(scale)

        def update(state: State, batch: Batch) -> tuple[State, Report]:
            key = jax.random.fold_in(jax.random.key(seed), state.updates)
            return self.update(state, batch, scale, rate, key)

        return over_batches(update, state, batches, count)

    def update(
        self, state: State, batch: Batch, scale: ValueScale, rate: Tensor, key: Tensor
    ) -> tuple[State, Report]:
        """One gradient step, and then the slow copies follow."""
        shared, updates = self.shared, state.updates + 1
        gradients, report = jax.grad(self.loss, has_aux=True)(
            state.online, state, batch, scale, key
        )
        gradients, metrics = self.pool.mean((gradients, report.metrics), len(batch.reward))
        report = report._replace(metrics=metrics)
        gradients = Weights._make(shortened(part, shared.max_gradient_norm) for part in gradients)
        actors_rate = rate * ((shared.actor_learning_rate or 0) / shared.learning_rate or 1)

        def decayed_step(weights: Any, direction: Any, rate: Tensor) -> Any:
            return jax.tree.map(
                lambda weight, step: weight - rate * (step + shared.weight_decay * weight),
                weights,
                direction,
            )

        direction, critic_optimiser = _ADAM.update(gradients.critics, state.critic_optimiser)
        waiting = state.online._replace(critics=decayed_step(state.online.critics, direction, rate))

        direction, actor_optimiser = _ADAM.update(
            gradients._replace(critics=()), state.actor_optimiser
        )
        online = waiting._replace(actor=decayed_step(waiting.actor, direction.actor, actors_rate))
        if online.log_temperature is not None:
            cooled = online.log_temperature - rate * direction.log_temperature
            online = online._replace(log_temperature=cooled)
        if shared.actor_interval > 1:
            online, actor_optimiser = optax.tree.where(
                updates % shared.actor_interval == 0,
                (online, actor_optimiser),
                (waiting, state.actor_optimiser),
            )

        due = updates % shared.target_interval == 0
        return state._replace(
            online=online,
            target=optax.incremental_update(online, state.target, due * shared.target_rate),
            averaged_actor=optax.incremental_update(
                online.actor, state.averaged_actor, due * shared.average_rate
            ),
            critic_optimiser=critic_optimiser,
            actor_optimiser=actor_optimiser,
            updates=updates,
        ), report

    def new_critics(
        self, rng: np.random.Generator, inputs: int, values: int
    ) -> tuple[Network, ...]:
        """Critics whose first outputs are `values`, and whose others predict the state's change."""
        outputs = values + (self.spaces.state_width if self.shared.prediction_weight else 0)
        inputs += self.spaces.action_width
        return tuple(
            self.networks.build(rng, inputs, outputs, critic=True)
            for _ in range(self.shared.critics)
        )

    def prediction_loss(self, predictions: Tensor, state: State, batch: Batch) -> Tensor:
        """A sparse reward says little about contact; every number of the state says more."""
        if not predictions.size:
            return 0.0
        change = state.change_moments.standardise(batch.state_change, 1e-3)
        losses = optax.huber_loss(predictions - change)
        return self.shared.prediction_weight * losses.mean()

    def cloning_loss(self, action: Tensor, q: Tensor, shown_q: Tensor, batch: Batch) -> Metrics:
        """From the actor's actions, their values, and those of the batch's, in wasted steps."""
        if batch.demonstrated is None or not self.imitation.cloning_weight:
            return {}
        is_shown = self.for_actor(batch.demonstrated)
        # The actor climbs the critic's errors, so with no margin it nearly always wins.
        is_good = self.for_actor(shown_q) + self.imitation.q_margin > q
        counts = is_shown * is_good if self.imitation.q_filter else is_shown
        errors = ((action - self.for_actor(batch.action)) ** 2).sum(-1)
        return {"cloning_loss": (counts * errors).sum() / jnp.maximum(is_shown.sum(), 1)}

    def for_actor(self, inputs: Tensor) -> Tensor:
        return inputs[: math.ceil(self.shared.actor_share * len(inputs))]


def criticise(critics: tuple[Network, ...], inputs: Tensor, action: Tensor) -> Tensor:
    """The outputs as [critic, row, output]."""
    joined = jnp.concatenate([inputs, action], axis=-1)
    return jnp.stack([critic(joined) for critic in critics])
