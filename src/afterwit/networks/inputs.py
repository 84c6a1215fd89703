"""From observations to what a network reads."""

import dataclasses

import numpy as np

from afterwit.core.settings import setting
from afterwit.core.steps import Observation
from afterwit.maths.moments import Moments, Tensor


@dataclasses.dataclass(frozen=True)
class InputSettings:
    relative_goals: bool = setting(
        True, "Give networks the achieved goal and desired minus achieved, not the desired goal."
    )
    goal_direction: bool = setting(
        True, "Also give the direction and log distance to the goal. Needs a sparse reward."
    )
    magnify_inputs: bool = setting(
        True, "Also give a saturating copy of the state, three times as steep near its mean."
    )
    normalise_inputs: bool = setting(True, "Standardise inputs by their running moments.")
    least_deviation: float = setting(0.01, "Floor on the deviation that divides an input.", above=0)
    raw_input_clip: float = setting(200.0, "Bound on inputs before standardising.", above=0)
    input_clip: float = setting(5.0, "Bound on inputs after standardising.", above=0)

    def idle(self) -> dict[str, str]:
        names = () if self.normalise_inputs else ("least_deviation", "input_clip")
        return dict.fromkeys(names, "normalise_inputs is off")


@dataclasses.dataclass(frozen=True)
class Encoder:
    """The fixed part of input handling; the running moments are passed in."""

    settings: InputSettings
    state_width: int
    goal_precision: tuple[float, ...]  # One over the goal's tolerance; empty if that is unknown.

    def features(self, observation: Observation) -> Tensor:
        state, achieved, desired = observation
        xp = state.__array_namespace__()
        offset = desired - achieved
        parts = [state, achieved, offset] if self.settings.relative_goals else [state, desired]
        if self.settings.goal_direction and self.goal_precision:
            # In tolerances, and rounded off inside the goal, where direction means little.
            offset = offset * np.array(self.goal_precision, np.float32)
            distance = xp.sqrt((offset**2).sum(axis=-1, keepdims=True) + 1)
            parts += [offset / distance, xp.log(distance)]
        bound = self.settings.raw_input_clip
        return xp.concatenate(parts, axis=-1).clip(-bound, bound)

    def __call__(self, observation: Observation, moments: Moments) -> Tensor:
        settings, x = self.settings, self.features(observation)
        if settings.normalise_inputs:
            x = moments.standardise(x, settings.least_deviation)
            x = x.clip(-settings.input_clip, settings.input_clip)
        if settings.magnify_inputs:
            xp = x.__array_namespace__()
            steep = 3 * x[..., : self.state_width]
            x = xp.concatenate([x, steep / xp.sqrt(1 + steep**2)], axis=-1)
        return x
