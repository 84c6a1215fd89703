"""Behaviour cloning (Pomerleau, 1991): supervised learning of the demonstrated actions."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from afterwit.algorithms.learner import Context, Metrics, compiled
from afterwit.algorithms.on_policy import OnPolicyLearner, State
from afterwit.core.rules import on
from afterwit.core.settings import setting
from afterwit.core.steps import Rollout
from afterwit.maths.lazy import jax
from afterwit.maths.moments import Tensor
from afterwit.networks.layers import Weights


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
        "Stop after this many validations with no gain. With 0 it never stops early.",
        least=0,
        needs=[on("validation_share")],
        main=True,
    )


class BC(OnPolicyLearner):
    """Its rollouts are minibatches of demonstrated steps, as [minibatch, row, ...]."""

    records = (BCSettings,)
    loops_in_python, carries_rnn_state = True, False

    def update(self, state: State, batch: Rollout, context: Context) -> tuple[State, Metrics]:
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
        if self.network.spaces.discrete_actions:
            errors = -distribution.log_probability(policy, batch.action)
        else:  # The likelihood would shrink the deviation that later learning explores by.
            errors = ((distribution.mode(policy) - batch.action) ** 2).mean(-1)
        return batch.mean(errors), {"cloning_loss": batch.mean(errors)}

    @compiled
    def validate(self, weights: Weights, batch: Rollout) -> Tensor:
        return self.loss(weights, batch)[0]
