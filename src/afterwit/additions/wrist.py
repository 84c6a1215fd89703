"""Keeping a wrist steady, where an action both moves the robot's tip and turns it.

Small errors of the critic add up to a gripper that lies on its side, and it then never grasps.
"""

import dataclasses
from typing import Any

import numpy as np

from afterwit.algorithms.learner import ExtraLoss, Metrics
from afterwit.core.steps import Array, Batch
from afterwit.maths.lazy import jnp
from afterwit.maths.moments import Tensor
from afterwit.networks.layers import Weights

NOISE_SHARE = 0.2  # Of the exploration that the action's other numbers get.
_PENALTY = 2.0  # On the square of each. A turn must gain that much in Q.
_ALIGNED = 0.8  # The cosine between an action's effect and an axis.


def find(actions: list[Array], tips: list[Array]) -> tuple[int, ...]:
    """From random episodes. Where three numbers each move the tip along an axis, and three more
    follow, those are a turn, as in any Cartesian controller. A seventh is a gripper.
    """
    if (width := actions[0].shape[1]) not in (6, 7) or tips[0].shape[1] != 3:
        return ()
    # The action before also counts, as an arm takes time to follow.
    causes = np.concatenate([np.c_[one[1:], one[:-1], np.ones(len(one) - 1)] for one in actions])
    shifts = np.concatenate([np.diff(one, axis=0) for one in tips])
    fit = np.linalg.lstsq(causes, shifts, rcond=None)[0]
    effects = abs(fit[:width] + fit[width:-1])
    for first in range(width - 5):
        block = effects[first : first + 3]
        lengths = np.linalg.norm(block, axis=1)
        is_along = block > _ALIGNED * lengths[:, None]
        if is_along.any(axis=0).all() and lengths.min() > lengths.max() / 2:
            return tuple(range(first + 3, first + 6))
    return ()


@dataclasses.dataclass(frozen=True)
class SteadyWrist(ExtraLoss):
    numbers: tuple[int, ...]

    def of_policy(
        self, learner: Any, weights: Weights, batch: Batch, state: Any = None, context: Any = None
    ) -> tuple[Tensor, Metrics]:
        action = learner.network.distribution.mode(learner.network(weights, batch.observation))
        return _PENALTY * jnp.sum(action[:, self.numbers] ** 2, axis=1).mean(), {}
