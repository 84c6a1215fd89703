"""robosuite's GymWrapper ignores seeds, hides success, and calls its time limit a termination."""

from typing import Any

import gymnasium as gym
import numpy as np

from afterwit.envs.adapters import layers


def mended(env: gym.Env[Any, Any]) -> gym.Env[Any, Any]:
    """Any other env is left as it is."""
    chain = layers(env)
    is_theirs = any(kind.__module__.startswith("robosuite.") for kind in type(chain[-1]).__mro__)
    return _Mended(env) if is_theirs and _Mended not in map(type, chain) else env


class _Mended(gym.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: gym.Env[Any, Any]) -> None:
        super().__init__(env)
        task: Any = env.unwrapped
        self._task: Any = task
        self.metadata = env.metadata or {}
        self._max_episode_steps = None if task.ignore_done else task.horizon

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        if seed is not None and hasattr(self._task, "rng"):  # Its samplers share this generator.
            self._task.rng.bit_generator.state = np.random.default_rng(seed).bit_generator.state
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        seen, reward, done, truncated, info = self.env.step(action)
        is_late = self._task.timestep == self._max_episode_steps
        info = {"is_success": bool(self._task._check_success()), **info}
        return seen, reward, done and not is_late, truncated or is_late, info
