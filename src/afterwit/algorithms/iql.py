"""Implicit Q-learning (Kostrikov et al., arXiv 2110.06169).

With hindsight goals it is OGBench's GCIQL (Park et al., arXiv 2410.20092). No backup asks Q about
an action that the data lacks: V is an upper expectile of Q over the logged actions.

Q and V are logits of a return's place between its bounds. Under a sparse reward that place is
gamma ** (steps to the goal), so its logarithm is a distance, as steep far from a goal as near it.

Where the logged actions are smooth, Q values a chunk of them, and the actor is a flow that gives
one (Li et al., arXiv 2507.07969). A chunk makes a difference that Q can tell; one step may not.
"""

import dataclasses
import functools
from typing import Any, ClassVar, NamedTuple

import numpy as np

from afterwit.algorithms.learner import Context, Learner, Metrics
from afterwit.core.rules import CONTINUOUS, equal
from afterwit.core.settings import setting
from afterwit.core.spaces.parts import Part
from afterwit.core.state import saved_as
from afterwit.core.steps import Batch, Inputs
from afterwit.maths.lazy import jax, jnp, optax
from afterwit.maths.moments import Tensor
from afterwit.networks.heads import Head
from afterwit.networks.layers import Layers, Weights
from afterwit.networks.network import Critic

_HEAVIEST = 100.0  # Weight of one cloned action.


@dataclasses.dataclass(frozen=True)
class IQLSettings:
    """Implicit Q-learning"""

    expectile: float = setting(
        0.9,
        "Expectile of Q that V learns; 0.5 values the logged policy itself.",
        above=0,
        below=1,
        main=True,
    )
    advantage_weight: float = setting(
        1.0,
        "How strongly cloning prefers better actions: the paper's beta, per mean absolute "
        "advantage. With 0, all logged actions weigh the same.",
        least=0,
    )
    q_weight: float = setting(
        0.5,
        "Weight of Q in the actor's loss, per unit of cloning loss. The paper has 0.",
        least=0,
        needs=[CONTINUOUS, equal("chunk", 1)],
    )
    critics: int = setting(1, "Number of critics (Q networks).", least=1, most=20, fixed=True)
    target_rate: float = setting(0.02, "Polyak rate of the target critics; tau.", above=0, most=1)
    average_rate: float = setting(
        0.005, "Polyak rate of the averaged actor, which is tested and saved.", above=0, most=1
    )


@saved_as(
    weights="actor",
    critics="critics",
    value="value",
    target_critics="target_critics",
    averaged_weights="averaged_actor",
    optimiser="optimiser",
)
class State(NamedTuple):
    weights: Weights  # The actor's.
    critics: list[Weights]
    value: Weights
    target_critics: list[Weights]
    averaged_weights: Weights
    optimiser: Any


class IQL(Learner):
    head: ClassVar[Head] = "deterministic"
    records: ClassVar[tuple[type, ...]] = (IQLSettings,)

    def init(self, weights: Weights, rng: np.random.Generator) -> State:
        critics = [self.critic.init(rng) for _ in range(self.settings[IQLSettings].critics)]
        learned = weights, critics, self.critic.init(rng)
        return State(*learned, critics, weights, self.optimiser.init(learned))

    def update(self, state: State, batch: Batch, context: Context) -> tuple[State, Metrics]:
        own, learned = self.traced(IQLSettings), (state.weights, state.critics, state.value)
        gradients, metrics = self.gradients(self.loss, learned, state, batch, context, over=batch)
        (actor, critics, value), optimiser = self.optimiser.step(
            learned, gradients, state.optimiser, context.learning_rate
        )
        targets = optax.incremental_update(critics, state.target_critics, own.target_rate)
        averaged = optax.incremental_update(actor, state.averaged_weights, own.average_rate)
        return State(actor, critics, value, targets, averaged, optimiser), metrics

    def loss(
        self, learned: Any, state: State, batch: Batch, context: Context
    ) -> tuple[Tensor, Metrics]:
        """Each part reaches only its own weights, so one gradient serves all three."""
        actor, critics, value = learned
        q = self.q(state.target_critics, batch.observation, batch.action).min(0)
        v = self.v(value, batch.observation)
        advantage = jax.lax.stop_gradient(jax.nn.log_sigmoid(q) - jax.nn.log_sigmoid(v))
        value_loss = expectile_loss(v, jax.nn.sigmoid(q), self.traced(IQLSettings).expectile)
        critic_loss = self.critic_loss(critics, state, batch, context)
        actor_loss, metrics = self.actor_loss(actor, state, batch, advantage, context)
        return value_loss + critic_loss + actor_loss, metrics | {
            "value_loss": value_loss,
            "critic_loss": critic_loss,
            "actor_loss": actor_loss,
            "mean_Q": as_return(q, context).mean() * context.scale.unit,
        }

    def critic_loss(
        self, critics: list[Weights], state: State, batch: Batch, context: Context
    ) -> Tensor:
        """Equation 6: Q(s, a) learns r + discount * V(s')."""
        next_value = as_return(self.v(state.value, batch.next_observation), context)
        targets = as_place(batch.reward + batch.discount * next_value, context)
        return divergence(self.q(critics, batch.observation, batch.action), targets).mean()

    def actor_loss(
        self, weights: Weights, state: State, batch: Batch, advantage: Tensor, context: Context
    ) -> tuple[Tensor, Metrics]:
        """Equation 7: clone with weights exp(beta * (Q - V)). As in GCIQL, also climb Q."""
        own, unit = self.traced(IQLSettings), jnp.abs(advantage).mean() + 1e-8
        network, outputs = self.network, self.network(weights, batch.observation)
        if network.spaces.discrete_actions:
            errors = -network.distribution.log_probability(outputs, batch.action.astype(int))
        else:
            action = jnp.tanh(outputs)
            errors = ((action - batch.action[:, : action.shape[1]]) ** 2).mean(-1)
        metrics = {"cloning_loss": errors.mean()}
        if chunks := network.chunks:
            draws = jax.random.normal(context.key, (batch.size, chunks.draws))
            features = network.features(weights, batch.observation)
            flow = chunks.errors(Layers(weights, {}), features, batch.action, draws).mean(-1)
            errors, metrics["flow_loss"] = errors + flow, flow.mean()
        preference = jnp.minimum(jnp.exp(own.advantage_weight * advantage / unit), _HEAVIEST)
        loss = (preference * errors).sum() / (preference.sum() + 1e-8)
        if self.settings[IQLSettings].q_weight and not (chunks or network.spaces.discrete_actions):
            q = self.q(state.critics[:1], batch.observation, action)
            # Q knows only actions like the logged ones, so narrow data leaves it less say.
            spread = jax.lax.stop_gradient(loss)
            loss -= own.q_weight * spread * jax.nn.log_sigmoid(q).mean() / unit
        return loss, metrics

    def q(self, critics: list[Weights], inputs: Inputs, action: Tensor) -> Tensor:
        """As [critic, row]."""
        if classes := self.network.spaces.action_classes:
            action = Part((), (len(classes),), classes).encode(action)
        return jnp.stack([self.critic(weights, inputs, action)[:, 0] for weights in critics])

    def v(self, weights: Weights, inputs: Inputs) -> Tensor:
        """V is a critic that is shown no action."""
        no_action = jnp.zeros((len(inputs.vector), self.critic.action_width))
        return self.critic(weights, inputs, no_action)[:, 0]

    @functools.cached_property
    def critic(self) -> Critic:
        return self.network.critic()

    def test_weights(self, state: State) -> Weights:
        return state.averaged_weights

    def model_extras(self, state: State) -> dict[str, Any]:
        return {"implicit_critics": state.critics, "value": state.value}

    def with_model_extras(self, state: State, extras: dict[str, Any]) -> State:
        critics = extras["implicit_critics"]
        return state._replace(critics=critics, target_critics=critics, value=extras["value"])


def expectile_loss(logits: Tensor, targets: Tensor, expectile: Tensor) -> Tensor:
    """Equation 5: targets above the estimate weigh `expectile`, and the others 1 - `expectile`."""
    weights = jnp.where(targets > jax.nn.sigmoid(logits), expectile, 1 - expectile)
    return (weights * divergence(logits, targets)).mean()


def divergence(logits: Tensor, targets: Tensor) -> Tensor:
    """In place of the squared error. Its gradient too is the estimate less the target."""
    entropy = jax.scipy.special.entr(targets) + jax.scipy.special.entr(1 - targets)
    return optax.sigmoid_binary_cross_entropy(logits, targets) - entropy


def as_return(logits: Tensor, context: Context) -> Tensor:
    lowest, highest, _ = context.scale
    return lowest + (highest - lowest) * jax.nn.sigmoid(logits)


def as_place(returns: Tensor, context: Context) -> Tensor:
    lowest, highest, _ = context.scale
    return ((returns - lowest) / jnp.maximum(highest - lowest, 1e-8)).clip(0, 1)
