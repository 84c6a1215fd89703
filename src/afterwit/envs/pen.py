"""The reward of the HandManipulatePen tasks for a batch, which the stock env gets wrong."""

from typing import Any

from afterwit.core.steps import Array
from afterwit.envs.goal_functions import Function
from afterwit.envs.make import Env


def stand_ins(env: Env) -> list[Function]:
    """A batched reward for such a task. Like any other, it is checked against single rows."""
    if not getattr(env.unwrapped, "ignore_z_target_rotation", False):
        return []
    from gymnasium_robotics.utils.rotations import euler2quat, quat2euler

    # Not copy.copy(env), which would build another simulation.
    task: Any = object.__new__(type(env.unwrapped))
    vars(task).update(vars(env.unwrapped), ignore_z_target_rotation=False)

    def reward(achieved: Array, desired: Array, info: Any) -> Any:
        angles = quat2euler(achieved[:, 3:])
        angles[:, 2] = quat2euler(desired[:, 3:])[:, 2]
        achieved[:, 3:] = euler2quat(angles)
        return task.compute_reward(achieved, desired, info)

    return [reward]
