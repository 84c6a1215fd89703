"""From an actor's outputs to exploring actions."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Literal

import numpy as np

from afterwit.core.errors import InputError
from afterwit.core.settings import setting
from afterwit.core.steps import Array
from afterwit.maths.gaussian import sample_squashed


@dataclasses.dataclass(frozen=True)
class ExplorationSettings:
    action_noise: float = setting(
        0.2, "The noise's deviation, or an OU process's sigma, in half action ranges.", least=0
    )
    noise_correlation: float = setting(
        0.7, "Correlation of Gaussian noise from one step to the next.", least=0, below=1
    )
    random_actions: float = setting(0.1, "Chance of a uniformly drawn action.", least=0, most=1)
    warm_up_noise: float = setting(
        0.7, "Deviation of the noise that acts alone until learning starts.", least=0
    )
    noise: Literal["gaussian", "ou"] = setting(
        "gaussian", "The noise on actions: Gaussian, or an Ornstein-Uhlenbeck process from 0."
    )
    ou_theta: float = setting(0.15, "The process's pull towards 0.", above=0)
    ou_time_step: float = setting(1.0, "Its time for each step of the env.", above=0)
    parameter_noise: float = setting(
        0.0, "Explore by noise on the actor's weights, which moves actions this far (RMS).", least=0
    )
    adaptation: float = setting(1.01, "Factor by which that noise changes each cycle.", above=1)

    def __post_init__(self) -> None:
        if self.ou_theta * self.ou_time_step > 1:
            raise InputError("ou_theta times ou_time_step must be at most 1.")

    def idle(self) -> dict[str, str]:
        names = ("noise_correlation",) if self.noise == "ou" else ("ou_theta", "ou_time_step")
        idle = dict.fromkeys(names, f"noise is {self.noise}")
        return idle | ({} if self.parameter_noise else {"adaptation": "parameter_noise is 0"})


class Exploration:
    def __init__(self, settings: ExplorationSettings, num_envs: int, action_width: int) -> None:
        self._settings = settings
        self._noise: Array = np.zeros((num_envs, action_width))  # For an action_noise of 1.

    def act(self, rng: np.random.Generator, outputs: Array, fresh: Array) -> Array:
        noise = self._advance(rng, fresh)
        is_stochastic = outputs.shape != noise.shape  # Then deviations follow the means.
        action = sample_squashed(outputs, noise)[0] if is_stochastic else np.tanh(outputs)
        noisy = action + self._settings.action_noise * noise
        uniform = rng.random((len(action), 1)) < self._settings.random_actions
        chosen: Array = np.where(uniform, rng.uniform(-1, 1, action.shape), noisy)
        return chosen.clip(-1, 1)

    def wander(self, rng: np.random.Generator, fresh: Array) -> Array:
        action: Array = self._settings.warm_up_noise * self._advance(rng, fresh)
        return action.clip(-1, 1)

    def state(self) -> dict[str, Array]:
        return {"noise": self._noise}

    def restore(self, state: Mapping[str, Array]) -> None:
        self._noise = state.get("noise", self._noise)

    def _advance(self, rng: np.random.Generator, fresh: Array) -> Array:
        own, draw = self._settings, rng.normal(size=self._noise.shape)
        if own.noise == "ou":
            kept = np.where(fresh, 0.0, 1 - own.ou_theta * own.ou_time_step)[:, None]
            self._noise = kept * self._noise + math.sqrt(own.ou_time_step) * draw
        else:
            kept = np.where(fresh, 0.0, own.noise_correlation)[:, None]
            self._noise = kept * self._noise + np.sqrt(1 - kept**2) * draw
        return np.asarray(self._noise)
