"""A side task for a camera policy: estimating the achieved goal that only its critic is told.

This is the bottleneck of Pinto et al. (arXiv 1710.06542). It teaches the convolutions where things
are long before the critic can.
"""

from typing import Any

from afterwit.algorithms.learner import ExtraLoss, Metrics
from afterwit.core.steps import Batch
from afterwit.maths.moments import Tensor
from afterwit.networks.encoders import GOAL_ESTIMATE
from afterwit.networks.layers import Weights

_WEIGHT = 10.0


class GoalEstimate(ExtraLoss):
    def of_policy(
        self, learner: Any, weights: Weights, batch: Batch, state: Any = None, context: Any = None
    ) -> tuple[Tensor, Metrics]:
        estimate = learner.network.layer_outputs(weights, batch.observation)[GOAL_ESTIMATE]
        preprocessor = learner.network.preprocessor
        frames = preprocessor.split_frames(batch.observation.vector)
        stack = preprocessor.settings.frame_stack  # An estimate is of its stack's newest frame.
        achieved = frames[:, stack - 1 :: stack, preprocessor.achieved_goal_place]
        error = ((estimate.reshape(achieved.shape) - achieved) ** 2).mean()
        return _WEIGHT * error, {"goal_estimate_loss": error}
