"""Behaviour cloning (Pomerleau, 1991): supervised learning of the demonstrated actions.

Continuous ones are cloned in chunks (Zhao et al., arXiv 2304.13705); see networks/chunks.py.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from afterwit.algorithms.learner import Context, Metrics, compiled
from afterwit.algorithms.on_policy import OnPolicyLearner, State
from afterwit.core.rules import on
from afterwit.core.settings import setting
from afterwit.core.steps import Inputs, Rollout
from afterwit.maths.lazy import jax
from afterwit.maths.moments import Tensor
from afterwit.networks.layers import Layers, Weights

BC_SAMPLES = 1_000_000  # The default budget, which more data raises.


@dataclasses.dataclass(frozen=True)
class BCSettings:
    """Behaviour cloning"""

    batch_size: int = setting(
        128, "Demonstrated steps in an update.", least=1, most=100_000, main=True
    )
    validation_share: float = setting(
        0.1, "Share of the demonstrations held out for validation.", least=0, below=1, main=True
    )
    patience: int = setting(
        20,
        "Stop after this many validations with no gain. With 0, the default for chunks, "
        "it never stops early.",
        least=0,
        needs=[on("validation_share")],
        main=True,
    )


class BC(OnPolicyLearner):
    """Its rollouts are minibatches of demonstrated steps, as [minibatch, row, ...]."""

    records = (BCSettings,)
    loops_in_python, carries_rnn_state = True, False

    def update(self, state: State, batch: Rollout, context: Context) -> tuple[State, Metrics]:
        if chunks := self.network.chunks:
            draws = context.rng.standard_normal((*batch.reward.shape, chunks.draws), "f")
            batch = batch._replace(behaviour=draws)
        indices = np.arange(batch.reward.size, dtype="i4").reshape(batch.reward.shape)
        steps = jax.tree.map(lambda v: v.reshape(1, indices.size, *v.shape[2:]), batch)
        state, reports = self.epoch(state, steps, indices, context.learning_rate)
        return state, {name: np.mean(np.asarray(values)) for name, values in reports.items()}

    @functools.cached_property
    def epoch(self) -> Callable[..., Any]:
        def update(state: State, minibatch: Rollout, rate: Tensor) -> tuple[State, Metrics]:
            gradients, metrics = self.gradients(self.loss, state.weights, minibatch, over=minibatch)
            return self.step(state, gradients, rate), metrics

        return self.over_minibatches(update)

    def loss(self, weights: Weights, batch: Rollout) -> tuple[Tensor, Metrics]:
        policy, distribution = self.outputs(weights, batch).policy, self.network.distribution
        action = batch.action[..., : self.network.spaces.action_width]
        if self.network.spaces.discrete_actions:
            errors = -distribution.log_probability(policy, action)
        else:  # The likelihood would shrink the deviation that later learning explores by.
            errors = ((distribution.mode(policy) - action) ** 2).mean(-1)
        losses = {"cloning_loss": batch.mean(errors)}
        if (chunks := self.network.chunks) and batch.behaviour.size:
            given = self.features(weights, batch), batch.action[0], batch.behaviour[0]
            losses["flow_loss"] = chunks.errors(Layers(weights, {}), *given).mean()
        return sum(losses.values()), losses

    def features(self, weights: Weights, batch: Rollout) -> Tensor:
        return self.network.features(weights, Inputs._make(part[0] for part in batch.inputs))

    @compiled
    def validate(self, weights: Weights, batch: Rollout) -> tuple[Tensor, Tensor]:
        """The loss of single actions, and by how much each number misses its chunk's mean."""
        misses, chunks = batch.action[0], self.network.chunks
        if chunks:
            misses -= chunks.mean(Layers(weights, {}), self.features(weights, batch))
        return self.loss(weights, batch)[0], misses
