"""The Fetch tasks in batches."""

from collections.abc import Sequence
from typing import Any

import mujoco
import numpy as np
from gymnasium_robotics.utils.rotations import mat2euler

from afterwit.core.steps import Array, Observation
from afterwit.envs.make import Env
from afterwit.envs.vectors.stock import StockVector

_UNITS = np.array([0.05, 0.05, 0.05, 1], "f4")  # Metres for each of an action's numbers.
_GRIPPER_TURN = np.array([1.0, 0.0, 1.0, 0.0])  # The stock env adds this quaternion every step.


class FetchVector(StockVector):
    def __init__(self, env: Env, size: int) -> None:
        super().__init__(env, size)
        model = self._model
        self._wrist = model.body("robot0:gripper_link").id
        self._grip = model.site("robot0:grip").id
        self._object = model.site("object0").id if self._task.has_object else self._grip
        finger = model.joint("robot0:r_gripper_finger_joint")  # The left one follows it.
        self._finger_positions = slice(finger.qposadr[0], finger.qposadr[0] + 2)
        self._finger_speeds = slice(finger.dofadr[0], finger.dofadr[0] + 2)
        self._actuated = model.jnt_qposadr[model.actuator_trnid[:, 0]]
        self._jacobians = np.zeros((size, 3, 3, model.nv))  # Grip, object, object's rotation.

    def _controls(self, actions: Array) -> Array:
        return np.asarray(actions * _UNITS)

    def _simulate(self, data: Any, control: Array) -> None:
        model, blocked = self._model, self._task.block_gripper
        data.mocap_pos[0] = data.xpos[self._wrist] + control[:3]
        data.mocap_quat[0] = data.xquat[self._wrist] + _GRIPPER_TURN
        if model.nu:
            data.ctrl[:] = data.qpos[self._actuated] + (0.0 if blocked else control[3])
        mujoco.mj_step(model, data, self._task.n_substeps)
        if blocked:
            # Of the stock env's full forward pass, only the poses are ever read.
            data.qpos[self._finger_positions] = 0.0
            mujoco.mj_kinematics(model, data)
            mujoco.mj_comPos(model, data)

    def _observe(self, envs: Sequence[int]) -> Observation:
        data = [self._data[env] for env in envs]
        for one, jacobians in zip(data, self._jacobians, strict=False):
            mujoco.mj_jacSite(self._model, one, jacobians[0], None, self._grip)
            mujoco.mj_jacSite(self._model, one, jacobians[1], jacobians[2], self._object)
        joint_speeds = np.array([one.qvel for one in data])
        speeds = (self._jacobians[: len(data)] @ joint_speeds[:, None, :, None])[..., 0]
        grip_speed, object_speed, object_spin = np.moveaxis(speeds * self._task.dt, 1, 0)
        sites = np.array([one.site_xpos for one in data])
        grip, achieved = sites[:, self._grip], sites[:, self._object]
        fingers = np.array([one.qpos[self._finger_positions] for one in data])
        finger_speeds = joint_speeds[:, self._finger_speeds] * self._task.dt

        parts = [grip, fingers, grip_speed, finger_speeds]
        if self._task.has_object:
            turn = np.array([one.site_xmat[self._object] for one in data]).reshape(-1, 3, 3)
            motion = [mat2euler(turn), object_speed - grip_speed, object_spin]
            parts = [grip, achieved, achieved - grip, fingers, *motion, grip_speed, finger_speeds]
        pixels = np.zeros((len(data), 0), np.uint8)
        return Observation(np.concatenate(parts, axis=1), achieved, self._goals[envs], pixels)
