"""Steps on their way into replay, in the one form that both drivers can give."""

from typing import NamedTuple

import numpy as np

from afterwit.core.steps import Steps
from afterwit.maths.moments import Tensor


class NewSteps(NamedTuple):
    """Rows in the order of time: one episode, or a cycle of all envs, which take turns.

    Episodes may span cycles, so what is worked out along them takes values that are `carried`
    over, one for each env. A `broken` row holds no step.
    """

    steps: Steps
    in_episode: Tensor  # Each step's index there.
    was_success: Tensor  # Before the step.

    @staticmethod
    def of_episode(steps: Steps) -> "NewSteps":
        index = np.arange(len(steps.reward))
        steps = steps._replace(truncated=index == index[-1])
        return NewSteps(steps, index, np.r_[False, steps.success[:-1] == 1])

    def previous(self, values: Tensor, carried: Tensor) -> Tensor:
        """Those of the step before, and 0 where an episode starts."""
        earlier = values.__array_namespace__().concatenate([carried, values[: -len(carried)]])
        return earlier * (self.in_episode > 0)

    def running_maximum(self, values: Tensor, carried: Tensor) -> Tensor:
        """Over each episode so far, for values of at least 0. It looks twice as far each time."""
        xp, envs, reach = values.__array_namespace__(), len(carried), 1
        most = xp.concatenate([carried, values])
        index = xp.concatenate([xp.zeros(envs, int), self.in_episode])
        while reach * envs < len(most):
            earlier = xp.concatenate([xp.zeros_like(most[: reach * envs]), most[: -reach * envs]])
            most, reach = xp.maximum(most, earlier * (index >= reach)), 2 * reach
        return most[envs:]


def tells_success(steps: Steps) -> Tensor:
    return (~steps.success.__array_namespace__().isnan(steps.success) & ~steps.broken).any()
