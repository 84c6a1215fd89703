"""The first experiment of Andrychowicz et al. (arXiv 1707.01495, section 3.1)."""

from typing import Any

import gymnasium as gym
import numpy as np

from afterwit.core.settings import whole_number
from afterwit.core.steps import Array


class BitFlipping(gym.Env[Any, Any]):
    """Flip one of `bits` at a time until they match the goal. Every other step costs 1."""

    def __init__(self, bits: int) -> None:
        bits = whole_number("bits", bits, least=1)
        pattern = gym.spaces.MultiBinary(bits)
        self.observation_space = gym.spaces.Dict(achieved_goal=pattern, desired_goal=pattern)
        self.action_space = gym.spaces.Discrete(bits)
        self._bits = self._goal = np.zeros(bits, np.int8)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Array], dict[str, Any]]:
        super().reset(seed=seed)
        self._bits = self._goal = self.np_random.integers(2, size=len(self._bits), dtype=np.int8)
        while (self._bits == self._goal).all():
            self._goal = self.np_random.integers(2, size=len(self._bits), dtype=np.int8)
        return self._observe(), {}

    def step(self, action: int) -> tuple[dict[str, Array], float, bool, bool, dict[str, Any]]:
        self._bits[action] ^= 1
        met = self._bits.tobytes() == self._goal.tobytes()
        return self._observe(), met - 1.0, met, False, {"is_success": met}

    def compute_reward(self, achieved_goal: Array, desired_goal: Array, info: Any) -> Array:
        return np.asarray((achieved_goal == desired_goal).all(axis=-1) - 1.0)

    def compute_terminated(self, achieved_goal: Array, desired_goal: Array, info: Any) -> Array:
        return np.asarray((achieved_goal == desired_goal).all(axis=-1))

    def _observe(self) -> dict[str, Array]:
        return {"achieved_goal": self._bits.copy(), "desired_goal": self._goal.copy()}


def make(bits: int = 50) -> gym.Env[Any, Any]:
    """An episode has as many steps as there are bits."""
    env = BitFlipping(bits)
    return gym.wrappers.TimeLimit(env, int(bits))
