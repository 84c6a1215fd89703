"""Noise on what a policy observes in training, so that it bears a real robot's sensors."""

import dataclasses

import numpy as np

from afterwit.core.spaces import Spaces
from afterwit.core.steps import Array, Batch, Observation
from afterwit.replay.sampler import Drawn


@dataclasses.dataclass(frozen=True)
class SensorNoise:
    """Rewards and hindsight goals come from the true numbers, and each replay draws anew."""

    deviation: float
    spaces: Spaces

    def __call__(self, batch: Batch, first: Drawn, last: Drawn, rng: np.random.Generator) -> Batch:
        now, then = (self.on(seen, rng) for seen in (batch.observation, batch.next_observation))
        return batch._replace(observation=now, next_observation=then)

    def on(self, seen: Observation, rng: np.random.Generator) -> Observation:
        """Images, classes, masks and the desired goal are no measurements."""
        parts = self.spaces.state
        is_measured = np.repeat([not p.classes for p in parts], [p.width for p in parts] or 0)
        is_measured = np.r_[is_measured, np.zeros(self.spaces.mask_width)]

        def noisy(values: Array, where: Array) -> Array:
            noise = self.deviation * rng.standard_normal(values.shape, "f")
            return np.asarray(values + noise * np.resize(where, values.shape[-1]).astype("f4"))

        achieved = noisy(seen.achieved_goal, np.ones(1))
        return seen._replace(state=noisy(seen.state, is_measured), achieved_goal=achieved)
