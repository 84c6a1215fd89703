"""Deep Q-learning (Mnih et al., Nature 518), with double Q (van Hasselt et al., arXiv 1509.06461).

Dueling heads belong to the network; priorities, n-step returns and hindsight to replay.
"""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from afterwit.algorithms.learner import Context, Learner, Metrics, weighted_mean
from afterwit.core.settings import setting
from afterwit.core.state import saved_as
from afterwit.core.steps import Batch
from afterwit.maths.lazy import jax, jnp, optax
from afterwit.maths.moments import Tensor
from afterwit.networks.layers import Weights


@dataclasses.dataclass(frozen=True)
class DQNSettings:
    """Q-learning"""

    adam_epsilon: float = setting(
        1e-8, "Adam's epsilon, which is added to the root of its second moment.", above=0
    )
    double_q: bool = setting(
        True,
        "Use double Q-learning: the online network picks the action that the target network "
        "values.",
    )
    target_interval: int = setting(
        100, "Gradient updates between updates of the target network.", least=1, main=True
    )
    target_rate: float = setting(
        1.0, "Polyak rate of the target network; 1 copies the online network.", above=0, most=1
    )
    clip_targets: bool = setting(True, "Clip Q targets to the returns that the rewards allow.")


@saved_as(weights="online", target_weights="target", optimiser="optimiser")
class State(NamedTuple):
    weights: Weights
    target_weights: Weights
    optimiser: Any


class DQN(Learner):
    head = "q_values"
    records = (DQNSettings,)

    def init(self, weights: Weights, rng: np.random.Generator) -> State:
        return State(weights, weights, self.optimiser.init(weights))

    def update(self, state: State, batch: Batch, context: Context) -> tuple[State, Metrics]:
        own, targets = self.traced(DQNSettings), self.targets(state, batch, context)

        def loss(weights: Weights) -> tuple[Tensor, Metrics]:
            return self.loss(self.network(weights, batch.observation), targets, batch, context)

        gradients, metrics = self.gradients(loss, state.weights, over=batch)
        weights, optimiser = self.optimiser.step(
            state.weights, gradients, state.optimiser, context.learning_rate
        )
        tau = own.target_rate * ((context.updates + 1) % own.target_interval == 0)
        target = optax.incremental_update(weights, state.target_weights, tau)
        return State(weights, target, optimiser), metrics

    def targets(self, state: State, batch: Batch, context: Context) -> Tensor:
        """y = r + discount * Q'(s', argmax Q(s', a))"""
        own = self.traced(DQNSettings)
        next_q = self.network(state.target_weights, batch.next_observation)
        best = self.network(state.weights, batch.next_observation) if own.double_q else next_q
        targets = batch.reward + batch.discount * q_of(next_q, best.argmax(-1))
        return (
            targets.clip(context.scale.lowest, context.scale.highest)
            if own.clip_targets
            else targets
        )

    def loss(
        self, q: Tensor, targets: Tensor, batch: Batch, context: Context
    ) -> tuple[Tensor, Metrics]:
        errors = q_of(q, batch.action[:, 0]) - targets
        loss, mean_q = weighted_mean(optax.huber_loss(errors), batch), q.max(-1).mean()
        metrics = {"critic_loss": loss, "mean_Q": mean_q * context.scale.unit}
        return loss, metrics | {"td_errors": jnp.abs(errors)}

    def gradient_scaling(self) -> Any:
        return optax.scale_by_adam(eps=self.traced(DQNSettings).adam_epsilon)


def q_of(q: Tensor, action: Tensor) -> Tensor:
    return (q * jax.nn.one_hot(action.astype(int), q.shape[-1])).sum(-1)
