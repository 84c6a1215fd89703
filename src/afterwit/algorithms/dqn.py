"""Deep Q-learning (Mnih et al., Nature 518), with double Q (van Hasselt et al., arXiv 1509.06461).

Dueling heads belong to the network; priorities, n-step returns and hindsight to replay.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from afterwit.algorithms.replay_learner import (
    ImitationSettings,
    Report,
    over_batches,
    weighted_mean,
)
from afterwit.core.settings import setting
from afterwit.core.steps import Batch, ValueScale
from afterwit.maths.clipping import shortened
from afterwit.maths.moments import Tensor
from afterwit.maths.pooling import Pool
from afterwit.networks.layers import Weights
from afterwit.networks.q_network import QNetwork

_MARGIN = 0.8  # By which a demonstrated action should lead (Hester et al., arXiv 1704.03732).


@dataclasses.dataclass(frozen=True)
class DQNSettings:
    learning_rate: float = setting(1e-3, "Adam's, at the start.", above=0)
    learning_rate_end: float = setting(
        0.05, "Share of it left at the end of the budget; it falls linearly.", least=0
    )
    weight_decay: float = setting(0.0, "Decoupled weight decay.", least=0)
    adam_epsilon: float = setting(1e-8, "Added to the root of Adam's second moment.", above=0)
    max_gradient_norm: float | None = setting(10.0, "Longer gradients are shortened.", above=0)
    double_q: bool = setting(True, "The online network picks the action that the target values.")
    target_interval: int = setting(100, "Updates between moves of the target network.", least=1)
    target_rate: float = setting(1.0, "How far it then moves; 1 copies.", above=0, most=1)
    clip_targets: bool = setting(True, "Keep Q targets within the returns that rewards allow.")


class State(NamedTuple):
    online: Weights
    target: Weights
    optimiser: Any
    updates: Tensor


@dataclasses.dataclass(frozen=True)
class DQN:
    """Pure functions of a `State`. A batch's observations are the network's `Inputs`."""

    settings: DQNSettings
    network: QNetwork
    imitation: ImitationSettings = dataclasses.field(default_factory=ImitationSettings)
    pool: Pool = dataclasses.field(default_factory=Pool)

    @property
    def adam(self) -> Any:
        return optax.scale_by_adam(eps=self.settings.adam_epsilon)

    def initial_state(self, weights: Weights) -> State:
        return State(weights, weights, self.adam.init(weights), np.zeros((), "i4"))

    def learn(
        self, state: State, batches: Batch, count: Tensor, scale: ValueScale, progress: Tensor
    ) -> tuple[State, Report]:
        rate = self.settings.learning_rate * (1 - progress * (1 - self.settings.learning_rate_end))
        return over_batches(
            functools.partial(self.update, scale=scale, rate=rate), state, batches, count
        )

    def update(
        self, state: State, batch: Batch, scale: ValueScale, rate: Tensor
    ) -> tuple[State, Report]:
        settings, targets = self.settings, self.targets(state, batch, scale)
        gradients, report = jax.grad(self.loss, has_aux=True)(state.online, batch, targets)
        gradients, metrics = self.pool.mean((gradients, report.metrics), len(targets))
        direction, optimiser = self.adam.update(
            shortened(gradients, settings.max_gradient_norm), state.optimiser
        )
        direction = optax.tree.add_scale(direction, settings.weight_decay, state.online)
        online, updates = optax.tree.add_scale(state.online, -rate, direction), state.updates + 1
        due = updates % settings.target_interval == 0
        target = optax.incremental_update(online, state.target, due * settings.target_rate)
        return State(online, target, optimiser, updates), report._replace(metrics=metrics)

    def targets(self, state: State, batch: Batch, scale: ValueScale) -> Tensor:
        """r + discount * Q'(s', argmax Q(s', a))"""
        next_q = chooser = self.network.q(state.target, batch.next_observation)
        if self.settings.double_q:
            chooser = self.network.q(state.online, batch.next_observation)
        targets = batch.reward + batch.discount * _of(next_q, chooser.argmax(-1))
        return targets.clip(scale.lowest, scale.highest) if self.settings.clip_targets else targets

    def loss(self, online: Weights, batch: Batch, targets: Tensor) -> tuple[Tensor, Report]:
        q, action = self.network.q(online, batch.observation), batch.action[:, 0].astype(int)
        errors = _of(q, action) - targets
        loss = weighted_mean(optax.huber_loss(errors), batch)
        metrics = {"critic_loss": loss, "mean_Q": q.max(-1).mean()}
        if batch.demonstrated is not None and self.imitation.cloning_weight:
            others = 1 - jax.nn.one_hot(action, q.shape[-1])
            shortfall = (q + _MARGIN * others).max(-1) - _of(q, action)
            metrics["cloning_loss"] = (shortfall * batch.demonstrated).mean()
            loss += self.imitation.cloning_weight * metrics["cloning_loss"]
        return loss, Report(metrics, jnp.abs(errors))


def _of(q: Tensor, action: Tensor) -> Tensor:
    return (q * jax.nn.one_hot(action, q.shape[-1])).sum(-1)
