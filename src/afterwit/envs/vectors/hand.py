"""The Shadow Hand's tasks with a block, an egg or a pen, in batches."""

from collections.abc import Sequence
from typing import Any

import mujoco
import numpy as np

from afterwit.core.steps import Array, Observation
from afterwit.envs.make import Env
from afterwit.envs.vectors.stock import StockVector


class HandVector(StockVector):
    def __init__(self, env: Env, size: int) -> None:
        super().__init__(env, size)
        model, held = self._model, self._model.joint("object:joint")
        joints = [j for j in range(model.njnt) if model.joint(j).name.startswith("robot")]
        self._angles, self._pose = model.jnt_qposadr[joints], held.qposadr + np.arange(7)
        self._speeds = np.r_[model.jnt_dofadr[joints], held.dofadr + np.arange(6)]

    def _controls(self, actions: Array) -> Array:
        low, high = self._model.actuator_ctrlrange.T
        return np.asarray(((high + low) / 2 + actions * ((high - low) / 2)).clip(low, high))

    def _simulate(self, data: Any, control: Array) -> None:
        data.ctrl[:] = control
        mujoco.mj_step(self._model, data, self._task.n_substeps)

    def _observe(self, envs: Sequence[int]) -> Observation:
        positions = np.array([self._data[env].qpos for env in envs])
        speeds = np.array([self._data[env].qvel for env in envs])
        pose = positions[:, self._pose]
        state = np.hstack([positions[:, self._angles], speeds[:, self._speeds], pose])
        return Observation(state, pose, self._goals[envs], np.zeros((len(envs), 0), np.uint8))

    def _judge(self, achieved: Array, desired: Array) -> tuple[Array, Array]:
        if not self._task.ignore_z_target_rotation:
            return super()._judge(achieved, desired)
        # For a batch, the pen's stock code takes the third goal for the third angle.
        rewards, successes = zip(*map(super()._judge, achieved, desired), strict=True)
        return np.array(rewards), np.array(successes)
