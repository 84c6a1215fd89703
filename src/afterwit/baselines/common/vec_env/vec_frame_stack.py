"""The latest observations, joined on their last axis."""

import gymnasium as gym
import numpy as np

from afterwit.baselines.common.vec_env.vec_env import (
    LAST_OBSERVATION,
    VecEnv,
    VecEnvWrapper,
    VecStep,
)
from afterwit.core.errors import InputError
from afterwit.core.settings import whole_number
from afterwit.core.steps import Array


class VecFrameStack(VecEnvWrapper):
    """The newest is last, and zeros stand for those before an episode's start."""

    def __init__(self, venv: VecEnv, nstack: int) -> None:
        super().__init__(venv)
        space, self.nstack = venv.observation_space, whole_number("nstack", nstack, least=1)
        if not isinstance(space, gym.spaces.Box) or not space.shape:
            raise InputError(f"VecFrameStack needs a Box of observations, not {space}.")
        low, high = np.minimum(space.low, 0), np.maximum(space.high, 0)
        low, high = np.tile(low, self.nstack), np.tile(high, self.nstack)
        self.observation_space = gym.spaces.Box(low, high, dtype=low.dtype.type)
        self._stack = np.zeros((self.num_envs, *low.shape), low.dtype)

    def reset(self) -> Array:
        self._stack = _pushed(np.zeros_like(self._stack), self.venv.reset())
        return self._stack.copy()

    def step_wait(self) -> VecStep:
        seen, rewards, dones, infos = self.venv.step_wait()
        for stack, info in zip(self._stack, infos, strict=True):
            if LAST_OBSERVATION in info:
                info[LAST_OBSERVATION] = _pushed(stack, info[LAST_OBSERVATION])
        self._stack[dones] = 0
        self._stack = _pushed(self._stack, seen)
        return self._stack.copy(), rewards, dones, infos


def _pushed(stack: Array, newest: Array) -> Array:
    return np.concatenate([stack[..., newest.shape[-1] :], newest], axis=-1, dtype=stack.dtype)
