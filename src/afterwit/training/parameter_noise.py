"""Exploring by noise on the weights (Plappert et al., arXiv 1706.01905)."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from afterwit.core.steps import Array, Observation


class ParameterNoise:
    """Each episode has its own noise. Its scale follows how far the noise moves the actions."""

    def __init__(self, scale: float, factor: float, num_envs: int) -> None:
        self.scale, self._factor = scale, factor
        self._seeds = np.zeros(num_envs, np.int64)  # Of each env's noise.

    def for_each_env(
        self, perturb: Callable[[Callable[[Array], Array]], Any], rng: np.random.Generator
    ) -> Callable[[Array], list[Any]]:
        """A function from which episodes begin to each env's noisy actor, for one cycle.

        `perturb` makes an actor by passing the weights that get noise through its argument.
        """
        scale, actors = self.scale, dict[int, Any]()

        def noisy_actors(fresh: Array) -> list[Any]:
            self._seeds[fresh] = rng.integers(2**62, size=fresh.sum())
            for env, seed in enumerate(self._seeds):
                if fresh[env] or env not in actors:
                    actors[env] = perturb(adding_noise(np.random.default_rng(seed), scale))
            return list(actors.values())

        return noisy_actors

    def adapt(self, distance: float, wanted: float) -> None:
        self.scale *= 1 / self._factor if distance > wanted else self._factor

    def state(self) -> dict[str, Array]:
        return {"scale": np.array(self.scale), "seeds": self._seeds}

    def restore(self, state: Mapping[str, Array]) -> None:
        self.scale, self._seeds = float(state["scale"]), state["seeds"].copy()


def adding_noise(rng: np.random.Generator, scale: float) -> Callable[[Array], Array]:
    return lambda weights: weights + scale * rng.standard_normal(weights.shape, np.float32)


def one_by_one(actors: list[Any], observation: Observation, outputs: Callable[..., Array]) -> Array:
    """Each actor's `outputs(actor, its env's observation)`."""
    rows = (outputs(actor, observation.at([env])) for env, actor in enumerate(actors))
    return np.concatenate(list(rows))
