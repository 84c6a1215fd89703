"""A side task for the critic: predicting how the state changes.

A sparse reward says little about contact; every number of the state says more.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import optax

from afterwit.algorithms.ddpg import DDPG, State
from afterwit.algorithms.learner import Context
from afterwit.core.settings import setting
from afterwit.core.steps import Array, Batch
from afterwit.maths.moments import Moments, Tensor
from afterwit.networks.layers import Weights
from afterwit.replay.buffer import ReplayBuffer


@dataclasses.dataclass(frozen=True)
class PredictionSettings:
    """Additions: critic"""

    prediction_weight: float = setting(
        10.0, "Weight of the critic's side task: predicting how the state changes.", least=0
    )


class WithStateChanges(ReplayBuffer):
    def n_step(self, rows: Array, outcome: Callable[[Array], tuple[Array, Array]]) -> Batch:
        change = self.take("state", rows + 1) - self.take("state", rows)
        return super().n_step(rows, outcome)._replace(state_change=change)


class StatePrediction(DDPG):
    """The predictions are the critic's last outputs."""

    def critic_width(self) -> int:
        return super().critic_width() + self.network.spaces.state_width

    def init(self, weights: Weights, rng: np.random.Generator) -> State:
        state = super().init(weights, rng)
        moments = Moments.initial(self.network.spaces.state_width)
        return state._replace(extras=state.extras | {"change_moments": moments})

    def observe(self, state: State, batches: Batch) -> State:
        moments = self.allreduce.updated(state.extras["change_moments"], batches.state_change)
        return state._replace(extras=state.extras | {"change_moments": moments})

    def regression_loss(
        self, outputs: Tensor, targets: Tensor, state: State, batch: Batch, context: Context
    ) -> Tensor:
        change = state.extras["change_moments"].standardise(batch.state_change, 1e-3)
        losses = optax.huber_loss(outputs[..., -change.shape[-1] :] - change)
        side_loss = self.settings[PredictionSettings].prediction_weight * losses.mean()
        return super().regression_loss(outputs, targets, state, batch, context) + side_loss

    def model_extras(self, state: State) -> dict[str, Any]:
        return super().model_extras(state) | {"change_moments": state.extras["change_moments"]}
