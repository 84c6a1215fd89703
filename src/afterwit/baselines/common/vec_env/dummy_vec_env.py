"""Envs that step one after another in this process."""

import copy
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from afterwit.baselines.bench.monitor import monitors_in
from afterwit.baselines.common.vec_env.vec_env import (
    CUT_SHORT,
    LAST_OBSERVATION,
    EnvFunctions,
    VecEnv,
    VecStep,
    stacked,
)
from afterwit.core.errors import InputError
from afterwit.envs.step_results import reward_of


class DummyVecEnv(VecEnv):
    """Gymnasium's SyncVectorEnv merges infos into arrays, and these must stay whole."""

    def __init__(self, env_fns: EnvFunctions) -> None:
        self.env_fns, self.envs = env_fns, [build() for build in env_fns]
        if not self.envs or not all(isinstance(env, gym.Env) for env in self.envs):
            raise InputError("env_fns must be one or more functions that return a gymnasium.Env.")
        self.is_monitored = bool(monitors_in(self.envs[0]))
        super().__init__(len(self.envs), self.envs[0].observation_space, self.envs[0].action_space)

    def reset(self) -> Any:
        pairs = zip(self.envs, self._next_seeds(), strict=True)
        return stacked(self.observation_space, [env.reset(seed=seed)[0] for env, seed in pairs])

    def step_async(self, actions: Any) -> None:
        if self.num_envs == 1 and np.shape(actions) == self.action_space.shape:
            actions = [actions]
        if np.shape(actions)[:1] != (self.num_envs,):
            raise InputError(f"step needs an action for each of the {self.num_envs} envs.")
        self._actions = actions

    def step_wait(self) -> VecStep:
        results = []
        for env, action in zip(self.envs, self._actions, strict=True):
            seen, reward, terminated, truncated, info = env.step(action)
            if terminated or truncated:
                info = {**info, LAST_OBSERVATION: copy.deepcopy(seen), CUT_SHORT: not terminated}
                seen, _ = env.reset()
            results.append((seen, reward_of(reward), terminated or truncated, dict(info)))
        all_seen, rewards, dones, infos = zip(*results, strict=True)
        batch = stacked(self.observation_space, all_seen)
        return batch, np.array(rewards, np.float32), np.array(dones, bool), list(infos)

    def get_images(self) -> Sequence[Any]:
        if any(env.render_mode is None for env in self.envs):
            raise InputError("To render envs, build them with a render_mode.")
        return [env.render() for env in self.envs]

    def close_extras(self) -> None:
        for env in self.envs:
            env.close()
