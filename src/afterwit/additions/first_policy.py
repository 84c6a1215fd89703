"""Keeping a policy that came without a critic, until the new critic knows better.

A new critic's gradients are noise, which would undo the policy within a few hundred updates.
"""

import dataclasses
from typing import Any

from afterwit.additions.demonstrations import shortfall
from afterwit.algorithms.learner import ExtraLoss, Metrics
from afterwit.core.steps import Batch
from afterwit.maths.moments import Tensor
from afterwit.networks import heads
from afterwit.networks.layers import Weights

_FIRST_WEIGHT, _HALF_LIFE = 300.0, 1500  # In updates.


@dataclasses.dataclass(frozen=True)
class FirstPolicy(ExtraLoss):
    """Clones it on every replayed step, with a weight that fades."""

    weights: Weights
    updates: Tensor

    def of_policy(
        self, learner: Any, weights: Weights, batch: Batch, state: Any = None, context: Any = None
    ) -> tuple[Tensor, Metrics]:
        network = learner.network
        now, first = (network(own, batch.observation) for own in (weights, self.weights))
        if network.head in heads.BOUNDED:
            loss = ((network.distribution.mode(now) - network.distribution.mode(first)) ** 2).sum(
                -1
            )
        else:
            loss = shortfall(now, first.argmax(-1))
        weight = _FIRST_WEIGHT * 0.5 ** (self.updates / _HALF_LIFE)
        return weight * loss.mean(), {"drift_from_init": loss.mean()}
