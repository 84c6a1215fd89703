"""One entry of dict observations."""

from typing import Any

import gymnasium as gym

from afterwit.baselines.common.vec_env.vec_env import VecEnv, VecEnvObservationWrapper
from afterwit.core.errors import InputError


class VecExtractDictObs(VecEnvObservationWrapper):
    def __init__(self, venv: VecEnv, key: str) -> None:
        space, self.key = venv.observation_space, key
        if not isinstance(space, gym.spaces.Dict) or key not in space.spaces:
            raise InputError(f"The observations, {space}, have no entry {key!r}.")
        super().__init__(venv, space[key])

    def process(self, obs: Any) -> Any:
        return obs[self.key]
