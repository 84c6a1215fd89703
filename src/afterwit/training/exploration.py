"""From an actor's outputs to exploring actions."""

import dataclasses

import numpy as np

from afterwit.core.settings import setting
from afterwit.core.steps import Array
from afterwit.maths.gaussian import sample_squashed


@dataclasses.dataclass(frozen=True)
class ExplorationSettings:
    action_noise: float = setting(
        0.2, "Deviation of the Gaussian noise, as a share of half the action range.", least=0
    )
    noise_correlation: float = setting(
        0.7, "Correlation of that noise from one step to the next.", least=0, below=1
    )
    random_actions: float = setting(0.1, "Chance of a uniformly drawn action.", least=0, most=1)
    warm_up_noise: float = setting(
        0.7, "Deviation of the noise that acts alone until learning starts.", least=0
    )


class Exploration:
    def __init__(self, settings: ExplorationSettings, num_envs: int, action_width: int) -> None:
        self._settings = settings
        self._noise: Array = np.zeros((num_envs, action_width))  # Of deviation 1.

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

    def _advance(self, rng: np.random.Generator, fresh: Array) -> Array:
        kept = np.where(fresh, 0.0, self._settings.noise_correlation)[:, None]
        draw = rng.normal(size=self._noise.shape)
        noise: Array = kept * self._noise + np.sqrt(1 - kept**2) * draw
        self._noise = noise
        return noise
