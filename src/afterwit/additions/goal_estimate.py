"""A side task for a camera policy: estimating the achieved goal that only its critic is told.

This is the bottleneck of Pinto et al. (arXiv 1710.06542). It teaches the convolutions where things
are long before the critic can.
"""

from afterwit.algorithms.ddpg import DDPG, State
from afterwit.algorithms.learner import Context, Metrics
from afterwit.core.steps import Batch
from afterwit.maths.moments import Tensor
from afterwit.networks.encoders import GOAL_ESTIMATE
from afterwit.networks.layers import Weights

_WEIGHT = 10.0


class GoalEstimate(DDPG):
    def actor_loss(
        self, weights: Weights, state: State, batch: Batch, context: Context
    ) -> tuple[Tensor, Metrics]:
        loss, metrics = super().actor_loss(weights, state, batch, context)
        estimate = self.network.layer_outputs(weights, batch.observation)[GOAL_ESTIMATE]
        preprocessor = self.network.preprocessor
        frames = preprocessor.split_frames(batch.observation.vector)
        stack = preprocessor.settings.frame_stack  # An estimate is of its stack's newest frame.
        achieved = frames[:, stack - 1 :: stack, preprocessor.achieved_goal_place]
        error = ((estimate.reshape(achieved.shape) - achieved) ** 2).mean()
        return loss + _WEIGHT * error, metrics | {"goal_estimate_loss": error}
