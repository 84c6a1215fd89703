"""A side task for the critic: predicting how the state changes.

A sparse reward says little about contact; every number of the state says more.
"""

import dataclasses
from typing import Any

from afterwit.algorithms.learner import ExtraLoss
from afterwit.core.rules import SPARSE
from afterwit.core.settings import setting
from afterwit.core.steps import Batch
from afterwit.core.tracing import traced
from afterwit.maths.arrays import Random
from afterwit.maths.lazy import optax
from afterwit.maths.moments import Moments, Tensor
from afterwit.networks.layers import Weights
from afterwit.replay.sampler import Drawn


@dataclasses.dataclass(frozen=True)
class PredictionSettings:
    """Additions: critic"""

    prediction_weight: float = setting(
        10.0,
        "Weight of the critic's side task: predicting how the state changes.",
        least=0,
        needs=[SPARSE],
    )


def with_state_changes(batch: Batch, first: Drawn, last: Drawn, rng: Random) -> Batch:
    return batch._replace(state_change=first.after("state") - first.before("state"))


@dataclasses.dataclass(frozen=True)
class StatePrediction(ExtraLoss):
    own: PredictionSettings
    critic_outputs: int  # The state's width.

    def init(self) -> dict[str, Any]:
        return {"change_moments": Moments.initial(self.critic_outputs)}

    def observe(self, learner: Any, extras: dict[str, Any], batches: Batch) -> dict[str, Any]:
        old = extras["change_moments"]
        return {"change_moments": learner.allreduce.updated(old, batches.state_change)}

    def of_critics(
        self, critics: list[Weights], outputs: Tensor, batch: Batch, state: Any
    ) -> Tensor:
        change = state.extras["change_moments"].standardise(batch.state_change, 1e-3)
        losses = optax.huber_loss(outputs[..., -self.critic_outputs :] - change)
        return traced(self.own).prediction_weight * losses.mean()
