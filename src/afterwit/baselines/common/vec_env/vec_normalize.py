"""Observations and rewards, scaled by their running moments."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.wrappers.utils import RunningMeanStd

from afterwit.baselines.common.vec_env.vec_env import (
    LAST_OBSERVATION,
    VecEnv,
    VecEnvWrapper,
    VecStep,
)
from afterwit.core.errors import InputError
from afterwit.core.steps import Array

_Moments: Any = RunningMeanStd
_FIELDS = ("mean", "var", "count")


class VecNormalize(VecEnvWrapper):
    """Set `training` to False to freeze it. A model always saves it, as `use_tf` once did."""

    def __init__(
        self,
        venv: VecEnv,
        ob: bool = True,
        ret: bool = True,
        clipob: float = 10.0,
        cliprew: float = 10.0,
        gamma: float = 0.99,
        epsilon: float = 1e-8,
        use_tf: bool = False,
    ) -> None:
        super().__init__(venv)
        space = venv.observation_space
        if ob:
            if not isinstance(space, gym.spaces.Box):
                raise InputError(f"VecNormalize needs a Box of observations, not {space}.")
            self.observation_space = gym.spaces.Box(-clipob, clipob, space.shape, np.float32)
        self.ob_rms = _Moments(shape=space.shape) if ob else None
        self.ret_rms = _Moments() if ret else None
        self.clipob, self.cliprew, self.gamma, self.epsilon = clipob, cliprew, gamma, epsilon
        self.ret, self.training = np.zeros(self.num_envs), True

    def reset(self) -> Any:
        self.ret = np.zeros(self.num_envs)
        return self._observed(self.venv.reset())

    def step_wait(self) -> VecStep:
        seen, rewards, dones, infos = self.venv.step_wait()
        seen, self.ret = self._observed(seen), self.gamma * self.ret + rewards
        for info in infos:
            if LAST_OBSERVATION in info:
                info[LAST_OBSERVATION] = self._scaled(info[LAST_OBSERVATION])
        if self.ret_rms:
            if self.training:
                self.ret_rms.update(self.ret)
            rewards = rewards / np.sqrt(self.ret_rms.var + self.epsilon)
            rewards = rewards.clip(-self.cliprew, self.cliprew)
        self.ret[dones] = 0
        return seen, rewards, dones, infos

    def state(self) -> dict[str, Array]:
        return {
            f"{name}/{field}": np.array(getattr(moments, field))
            for name in ("ob_rms", "ret_rms")
            if (moments := getattr(self, name))
            for field in _FIELDS
        }

    def restore(self, state: Mapping[str, Array]) -> None:
        shapes = [{key: value.shape for key, value in one.items()} for one in (state, self.state())]
        if shapes[0] != shapes[1]:
            raise InputError("The model was trained through another kind of VecNormalize.")
        for key, value in state.items():
            name, field = key.split("/")
            setattr(getattr(self, name), field, value.copy())

    def _observed(self, seen: Any) -> Any:
        if self.ob_rms and self.training:
            self.ob_rms.update(seen)
        return self._scaled(seen)

    def _scaled(self, seen: Any) -> Any:
        if not self.ob_rms:
            return seen
        scaled = (seen - self.ob_rms.mean) / np.sqrt(self.ob_rms.var + self.epsilon)
        return scaled.clip(-self.clipob, self.clipob).astype(np.float32)
