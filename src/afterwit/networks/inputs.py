"""From observations to what a network reads."""

import dataclasses

import numpy as np

from afterwit.core.settings import setting
from afterwit.core.spaces import Spaces
from afterwit.core.steps import Observation, Steps
from afterwit.maths.moments import Moments, Tensor


@dataclasses.dataclass(frozen=True)
class InputSettings:
    relative_goals: bool = setting(
        True, "Give networks the achieved goal and desired minus achieved, not the desired goal."
    )
    achieved_goal_input: bool | None = setting(
        None, "Without relative_goals, also give the achieved goal; auto if the state lacks it."
    )
    goal_direction: bool = setting(
        True, "Also give the direction and log distance to the goal. Needs a sparse reward."
    )
    magnify_inputs: bool = setting(
        True, "Also give a saturating copy of the state, three times as steep near its mean."
    )
    normalise_inputs: bool = setting(True, "Standardise inputs by their running moments.")
    least_deviation: float | None = setting(
        None, "Floor on the deviation that divides an input; auto is 0.01 or less.", above=0
    )
    raw_input_clip: float | None = setting(None, "Bound on inputs before standardising.", above=0)
    input_clip: float = setting(5.0, "Bound on inputs after standardising.", above=0)
    image_size: int = setting(
        16, "Each longer axis of an image is averaged down to this; 0 keeps every pixel.", least=0
    )

    def idle(self) -> dict[str, str]:
        names = () if self.normalise_inputs else ("least_deviation", "input_clip")
        idle = dict.fromkeys(names, "normalise_inputs is off")
        return idle | (
            {"achieved_goal_input": "relative_goals is on"} if self.relative_goals else {}
        )


@dataclasses.dataclass(frozen=True)
class Encoder:
    """The fixed part of input handling; the running moments are passed in."""

    settings: InputSettings
    spaces: Spaces
    goal_precision: tuple[float, ...]  # One over the goal's tolerance; empty if that is unknown.

    def shrink(self, observation: Observation) -> Observation:
        """Makes the images small. Replay holds the result, and the other methods take it."""
        size, leading = self.settings.image_size, observation.pixels.shape[:-1]
        if not size or not self.spaces.images:
            return observation
        small, start, xp = [], 0, observation.pixels.__array_namespace__()
        for part in self.spaces.images:
            image = observation.pixels[..., start : start + part.width].reshape(-1, *part.shape)
            start += part.width
            areas: Tensor = 1  # Dividing only once makes every runtime round alike.
            for axis, length in enumerate(part.shape, start=1):
                if length > size:
                    edges = np.arange(size + 1) * length // size
                    image = _sums_between(image, edges, axis)
                    areas = areas * np.diff(edges).reshape(-1, *[1] * (len(part.shape) - axis))
            small.append((image / areas).round().astype(np.uint8).reshape(*leading, -1))
        return observation._replace(pixels=xp.concatenate(small, axis=-1))

    def shrink_steps(self, steps: Steps) -> Steps:
        seen, then = self.shrink(steps.observation), self.shrink(steps.next_observation)
        return steps._replace(observation=seen, next_observation=then)

    def features(self, observation: Observation) -> Tensor:
        settings, (state, achieved, desired, pixels) = self.settings, observation
        xp = state.__array_namespace__()
        offset = desired - achieved
        if settings.relative_goals:
            parts = [state, achieved, offset]
        else:
            parts = [state, achieved, desired] if settings.achieved_goal_input else [state, desired]
        if settings.goal_direction and self.goal_precision:
            # In tolerances, and rounded off inside the goal, where direction means little.
            offset = offset * np.array(self.goal_precision, np.float32)
            distance = xp.sqrt((offset**2).sum(axis=-1, keepdims=True) + 1)
            parts += [offset / distance, xp.log(distance)]
        x, bound = (
            xp.concatenate([*parts, pixels.astype("f4") / 255], axis=-1),
            settings.raw_input_clip,
        )
        return x if bound is None else x.clip(-bound, bound)

    def __call__(self, observation: Observation, moments: Moments) -> Tensor:
        settings, x = self.settings, self.features(observation)
        if settings.normalise_inputs:
            x = moments.standardise(x, settings.least_deviation or 0)
            x = x.clip(-settings.input_clip, settings.input_clip)
        if settings.magnify_inputs:
            xp = x.__array_namespace__()
            steep = 3 * x[..., : self.spaces.state_width]
            first_pixel = x.shape[-1] - observation.pixels.shape[-1]  # The pixels stay last.
            parts = [x[..., :first_pixel], steep / xp.sqrt(1 + steep**2), x[..., first_pixel:]]
            x = xp.concatenate(parts, axis=-1)
        return x


def _sums_between(image: Tensor, edges: Tensor, axis: int) -> Tensor:
    if isinstance(image, np.ndarray):
        return np.add.reduceat(image, edges[:-1], axis, dtype=np.float32)
    xp = image.__array_namespace__()
    members = np.repeat(np.eye(len(edges) - 1, dtype=np.float32), np.diff(edges), axis=0)
    return xp.moveaxis(xp.moveaxis(image, axis, -1) @ members, -1, axis)
