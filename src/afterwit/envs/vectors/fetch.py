"""The Fetch tasks in batches: stock physics and results, without the Python of a stock step.

All copies share one model. Resets, goals and rewards are the stock env's own methods.
"""

import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import gymnasium as gym
import mujoco
import numpy as np
from gymnasium.utils import seeding
from gymnasium_robotics.utils.rotations import mat2euler

from afterwit.core.spaces import Spaces
from afterwit.core.steps import Array, Observation
from afterwit.envs.make import Env, time_limit
from afterwit.envs.step_results import instabilities
from afterwit.envs.vectors.vector import Outcome
from afterwit.machine import cores

_METRES_PER_ACTION = 0.05
_GRIPPER_TURN = np.array([1.0, 0.0, 1.0, 0.0])  # The stock env adds this quaternion every step.
_STOCK_WRAPPERS = [gym.wrappers.TimeLimit, gym.wrappers.OrderEnforcing]


def are_stock(envs: Sequence[Env]) -> bool:
    """Whether these Fetch envs run only stock code, and are so alike that one can stand for all."""
    return all(map(_runs_stock_code, envs)) and len(set(map(_fingerprint, envs))) == 1


def _fingerprint(env: Env) -> tuple[int, str]:
    task: Any = env.unwrapped
    model = np.empty(mujoco.mj_sizeModel(task.model), np.uint8)
    mujoco.mj_saveModel(task.model, None, model)
    options = {n: v for n, v in vars(task).items() if isinstance(v, float | str | np.ndarray)}
    return zlib.crc32(model.data), repr((time_limit(env), options))


def _runs_stock_code(env: Env) -> bool:
    wrappers = []
    while isinstance(env, gym.Wrapper):
        if type(env) is not gym.wrappers.PassiveEnvChecker:
            wrappers.append(type(env))
        env = env.env
    patched = any(callable(getattr(type(env), name, None)) for name in vars(env))
    return wrappers == _STOCK_WRAPPERS and env.render_mode != "human" and not patched


class FetchVector:
    """A `Vector` of one stock Fetch task."""

    borrowed = resets_late = False
    shares_one_env = True

    def __init__(self, env: Env, size: int) -> None:
        self.spaces = Spaces.of(env)
        self.size = size
        self.threads = cores.available()
        task: Any = env.unwrapped
        self._env, self._task = env, task
        self.time_limit = time_limit(env)
        self._pool = ThreadPoolExecutor(cores.available(), "afterwit-fetch")

        model = self._model = self._task.model
        self._data = [mujoco.MjData(model) for _ in range(size)]
        self._wrist = model.body("robot0:gripper_link").id
        self._grip = model.site("robot0:grip").id
        self._object = model.site("object0").id if self._task.has_object else self._grip
        finger = model.joint("robot0:r_gripper_finger_joint")  # The left one follows it.
        self._finger_positions = slice(finger.qposadr[0], finger.qposadr[0] + 2)
        self._finger_speeds = slice(finger.dofadr[0], finger.dofadr[0] + 2)
        self._actuated = model.jnt_qposadr[model.actuator_trnid[:, 0]]

        self._goals = np.zeros((size, 3))
        self._ages = np.zeros(size, dtype=int)
        self._broken = np.zeros(size, dtype=bool)
        self._jacobians = np.zeros((size, 3, 3, model.nv))  # Grip, object, object's rotation.

    def reset(self, envs: Sequence[int], seeds: Sequence[int], ended: bool = False) -> Observation:
        for env, seed in zip(envs, seeds, strict=True):
            self._task.data = self._data[env]
            self._task.np_random, _ = seeding.np_random(seed)
            self._task._reset_sim()
            self._goals[env] = self._task._sample_goal()
        self._ages[envs] = 0
        return self._observe(envs)

    def step(self, envs: Sequence[int], actions: Array) -> Outcome:
        actions = np.clip(actions, -1, 1)
        # Threads draw from one iterator, so none waits while an env is left.
        work = iter(
            list(zip(envs, actions[:, :3] * _METRES_PER_ACTION, actions[:, 3], strict=True))
        )
        helpers = min(self.threads, len(envs)) - 1
        pending = [self._pool.submit(self._simulate, work) for _ in range(helpers)]
        self._simulate(work)
        for helper in pending:
            helper.result()

        self._ages[envs] += 1
        observation = self._observe(envs)
        achieved, desired = observation.achieved_goal, observation.desired_goal
        success = self._task._is_success(achieved, desired)
        truncated, infos = self._ages[envs] >= (self.time_limit or np.inf), np.full(len(envs), None)
        infos[truncated] = [{"is_success": flag} for flag in success[truncated]]
        return Outcome(
            observation,
            reward=self._task.compute_reward(achieved, desired, {}).astype(np.float64),
            terminated=np.zeros(len(envs), dtype=bool),
            truncated=truncated,
            success=success.astype(np.float64),
            broken=self._broken[envs] | ~observation.is_sane(),
            info=infos,
        )

    def apply(self, function: Callable[[Any, int], Any]) -> list[Any]:
        return [function(self._env, index) for index in range(self.size)]

    def close(self) -> None:
        self._pool.shutdown()
        self._task.close()

    def _simulate(self, work: Iterator[tuple[int, Array, float]]) -> None:
        model, blocked = self._model, self._task.block_gripper
        for env, shift, opening in work:
            data = self._data[env]
            data.mocap_pos[0] = data.xpos[self._wrist] + shift
            data.mocap_quat[0] = data.xquat[self._wrist] + _GRIPPER_TURN
            if model.nu:
                data.ctrl[:] = data.qpos[self._actuated] + (0.0 if blocked else opening)
            try:
                mujoco.mj_step(model, data, self._task.n_substeps)  # Releases the GIL.
                if blocked:
                    # Of the stock env's full forward pass, only the poses are ever read.
                    data.qpos[self._finger_positions] = 0.0
                    mujoco.mj_kinematics(model, data)
                    mujoco.mj_comPos(model, data)
                self._broken[env] = instabilities(data, mujoco).any()
            except mujoco.FatalError:
                self._broken[env] = True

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
