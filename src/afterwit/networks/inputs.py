"""From observations to what a network reads, in NumPy or JAX alike."""

import dataclasses
import functools
from collections.abc import Callable, Iterable

import numpy as np

from afterwit.core.errors import InputError
from afterwit.core.rules import GOALS, IMAGES, Need, off, on
from afterwit.core.settings import setting
from afterwit.core.spaces import Spaces
from afterwit.core.spaces.parts import Part, places
from afterwit.core.steps import Inputs, Observation, Steps, map_arrays
from afterwit.core.tracing import traced
from afterwit.maths.images import averaged_down
from afterwit.maths.moments import Moments, Tensor
from afterwit.networks.settings import NetworkSettings

# From an observation and the parts of its input so far: the state, and then the goals.
Feature = Callable[[Observation, list[Tensor]], list[Tensor]]
Scales = tuple[Tensor, Tensor]  # What standardises an input: its mean, and one over its deviation.

_NUMBERS = Need(
    lambda own, run: run["has_numbers"] or own.image_size is not None, "the env shows only images"
)


@dataclasses.dataclass(frozen=True)
class InputSettings:
    """Network inputs"""

    frame_stack: int = setting(
        1, "Number of latest observations that the network sees.", least=1, most=64, fixed=True
    )
    motion_gain: float = setting(
        1.0,
        "Factor on how each stacked image differs from the stack's mean, so that what moves "
        "stands out to a CNN.",
        above=0,
        needs=[
            on("convolves", "network is {network}"),
            Need(lambda own, _: own.frame_stack > 1, "frame_stack is 1"),
        ],
        fixed=True,
        before=1.0,
    )
    relative_goals: bool = setting(
        False,
        "Give networks the achieved goal and desired minus achieved, not the desired goal.",
        needs=[GOALS],
        fixed=True,
    )
    achieved_goal_input: bool | None = setting(
        True,
        "Give networks the achieved goal; auto does so if the observation lacks it.",
        needs=[GOALS, off("relative_goals")],
        fixed=True,
    )
    normalise_inputs: bool = setting(
        True,
        "Standardise the network's inputs by their running mean and standard deviation.",
        fixed=True,
        needs=[_NUMBERS],
    )
    least_deviation: float | None = setting(
        1e-4,
        "Floor on the standard deviation that divides an input; auto is 0.01 or less.",
        above=0,
        needs=[_NUMBERS, on("normalise_inputs")],
        fixed=True,
    )
    raw_input_clip: float | None = setting(
        None,
        "Clip the network's inputs to this size before they are standardised.",
        above=0,
        fixed=True,
    )
    input_clip: float = setting(
        10.0,
        "Clip the network's inputs to this size after they are standardised.",
        above=0,
        needs=[_NUMBERS, on("normalise_inputs")],
        fixed=True,
    )
    magnify_inputs: bool = setting(
        False,
        "Give networks a saturating copy of the state, three times as steep near its mean.",
        fixed=True,
    )
    image_size: int | None = setting(
        None,
        "Average images down to this many pixels a side; 0 keeps every pixel. A dense network "
        "then reads them as plain numbers.",
        least=0,
        needs=[IMAGES],
        has_off=False,
        fixed=True,
    )
    scale_images: bool | None = setting(
        None,
        "Scale images by their space's bounds; auto does so unless those are 0 and 255.",
        needs=[IMAGES],
        fixed=True,
        before=False,
    )
    image_units: tuple[int, ...] | None = setting(
        None,
        "For each image, the byte that an encoder reads as 1.",
        least=1,
        found=True,
        fixed=True,
        before=(),
    )
    goal_images: bool | None = setting(
        None,
        "Read goals as images; auto does so off-policy if they are large arrays of bytes.",
        fixed=True,
        before=False,
        on_host=True,
    )
    critic_only: tuple[str, ...] = setting(
        (),
        "Keys of the observation that only the critic sees, and the policy does not need.",
        fixed=True,
    )
    critic_images: bool | None = setting(
        None,
        "Let the critic see the policy's cameras; auto does so unless critic_only is set and "
        "the encoder is built in.",
        needs=[on("critic_may_see", "no critic sees a camera")],
        fixed=True,
    )
    goal_estimate: bool | None = setting(
        None,
        "Teach a camera policy to estimate the achieved goal; auto does so if that is critic_only.",
        fixed=True,
    )


@dataclasses.dataclass(frozen=True)
class Preprocessor:
    """An observation passes through `compress`, `features`, frame stacking and `normalise`."""

    spaces: Spaces
    settings: InputSettings
    network: NetworkSettings
    additions: Iterable[Feature] = ()

    def __post_init__(self) -> None:
        if self.network.convolutions and not self.pictures:
            raise InputError(
                f"network {self.network.network} needs an image, and the env's observations "
                "have no array of two or more axes."
            )

    def compress(self, observation: Observation) -> Observation:
        """Scales images to bytes and shrinks them, as the settings ask. Replay holds the result."""
        if not self.spaces.images or not (self.settings.image_size or self.settings.scale_images):
            return observation
        small, start, pixels = [], 0, observation.pixels
        cameras = self.images[: len(self.spaces.images)]
        # A dataset's frames were shrunk as they were read.
        is_small = pixels.shape[-1] == sum(part.width for part in cameras)
        for part, kept in zip(cameras if is_small else self.spaces.images, cameras, strict=True):
            image = pixels[..., start : start + part.width].reshape(-1, *part.shape)
            start += part.width
            if self.settings.scale_images:
                low, high = part.byte_range
                image = (image.clip(low, high) - low) * np.float32(255 / max(1, high - low))
            image = averaged_down(image, kept.shape)
            width = np.prod(image.shape[1:])
            small.append(image.round().astype(np.uint8).reshape(*pixels.shape[:-1], width))
        return observation._replace(pixels=pixels.__array_namespace__().concatenate(small, axis=-1))

    def compress_steps(self, steps: Steps) -> Steps:
        now, then = self.compress(steps.observation), self.compress(steps.next_observation)
        return steps._replace(observation=now, next_observation=then)

    def features(self, observation: Observation) -> Inputs:
        """One compressed observation's part of the inputs."""
        _, achieved, desired, pixels = observation
        own, xp = self.settings, pixels.__array_namespace__()
        if own.goal_images:
            goals = [achieved, desired] if own.achieved_goal_input else [desired]
            pixels = xp.concatenate([pixels, *(g.astype(pixels.dtype) for g in goals)], axis=-1)
            observation = Observation(
                observation.state, achieved[..., :0], desired[..., :0], pixels
            )
        parts = self.vector_parts(observation)
        if own.relative_goals and "achieved_goal" in own.critic_only:
            parts = [*parts, observation.desired_goal]  # The actor sees no offset to it.
        if self.has_images_as_numbers:
            parts, pixels = [*parts, pixels.astype("f4") / 255], pixels[..., :0]
        vector = observation.state.__array_namespace__().concatenate(parts, axis=-1, dtype="f4")
        bound = traced(self.settings).raw_input_clip
        return Inputs(vector if bound is None else vector.clip(-bound, bound), pixels)

    def vector_parts(self, observation: Observation) -> list[Tensor]:
        state, achieved, desired, _ = observation
        parts = [state, achieved, desired - achieved if self.settings.relative_goals else desired]
        if not (self.settings.relative_goals or self.settings.achieved_goal_input):
            del parts[1]
        for feature in self.additions:
            parts = feature(observation, parts)
        return parts

    def stacked_features(self, observation: Observation) -> Inputs:
        """`features`, where each part of the observation joins its frames."""
        return map_arrays(_join_frames, self.features(map_arrays(self.split_frames, observation)))

    def normalise(self, inputs: Inputs, scales: Scales) -> Inputs:
        frames = self.normalise_frames(self.split_frames(inputs.vector), scales)
        return Inputs(_join_frames(frames), inputs.pixels)

    def normalise_frames(self, vector: Tensor, scales: Scales) -> Tensor:
        x, xp = vector, vector.__array_namespace__()
        if self.settings.normalise_inputs:
            (mean, factor), bound = scales, traced(self.settings).input_clip
            x = xp.minimum(xp.maximum((x - mean) * factor, -bound), bound)
        if not self.settings.magnify_inputs:
            return x
        steep, end = 3 * x[..., : self.spaces.state_width], self._numbers
        return xp.concatenate([x[..., :end], steep / xp.sqrt(1 + steep**2), x[..., end:]], axis=-1)

    def scales(self, moments: Moments) -> Scales:
        _, mean, variance = moments
        xp = mean.__array_namespace__()
        for part, place in places(self.spaces.state).items():
            if part in self.pictures:  # A convolution needs one scale for all its pixels.
                own = np.r_[place]
                is_own = np.isin(np.arange(len(mean)), own)
                variance = xp.where(is_own, variance[own].mean() + mean[own].var(), variance)
                mean = xp.where(is_own, mean[own].mean(), mean)
        least = traced(self.settings).least_deviation
        deviation = xp.maximum(xp.sqrt(variance), 1e-8 if least is None else least)
        if self.spaces.mask_width:  # It stays as it is.
            is_mask = np.isin(np.arange(len(mean)), np.r_[self.mask_place])
            mean, deviation = xp.where(is_mask, 0, mean), xp.where(is_mask, 1, deviation)
        return mean.astype("f4"), (1 / deviation).astype("f4")

    def split_frames(self, values: Tensor) -> Tensor:
        return values.reshape(*values.shape[:-1], self.frames, values.shape[-1] // self.frames)

    def initial_moments(self) -> Moments:
        return Moments.initial(self.blank_inputs().vector.size // self.frames, "f8")

    def blank_inputs(self, *leading: int) -> Inputs:
        """Stacked, and not normalised."""
        one = self.features(self.compress(self.spaces.zeros(*leading)))
        return map_arrays(lambda part: np.tile(part, self.frames), one)

    def blank_network_inputs(self, *leading: int) -> Inputs:
        return self.normalise(self.blank_inputs(*leading), self.scales(self.initial_moments()))

    @functools.cached_property
    def frames(self) -> int:
        """Observations in one input."""
        return self.settings.frame_stack * (self.network.window or 1)

    @functools.cached_property
    def _numbers(self) -> int:
        """The inputs before any pixels, which stay last."""
        return sum(part.size for part in self.vector_parts(self.spaces.zeros()))

    @property
    def mask_place(self) -> slice:
        """Of the action mask in one observation's vector."""
        return slice(self.spaces.state_width, self.spaces.state_width + self.spaces.mask_width)

    @property
    def achieved_goal_place(self) -> slice:
        """In one observation's vector, if the networks are given it."""
        start = self.spaces.state_width + self.spaces.mask_width
        return slice(start, start + self.spaces.goal_width)

    @functools.cached_property
    def images(self) -> list[Part]:
        """What one observation's pixels hold, in the shapes that they have there."""
        own, size = self.settings, self.settings.image_size or np.inf
        shapes = [tuple(int(min(n, size)) for n in part.shape) for part in self.spaces.images]
        cameras = [
            dataclasses.replace(p, shape=s) for p, s in zip(self.spaces.images, shapes, strict=True)
        ]
        goals = self.spaces.goal_parts[not own.achieved_goal_input :] if own.goal_images else []
        return cameras + goals

    @functools.cached_property
    def pictures(self) -> list[Part]:
        """What convolutions read."""
        return (self.images or pictures_in(self.spaces)) if self.network.convolutions else []

    @property
    def has_images_as_numbers(self) -> bool:
        keeps_shapes = self.network.convolutions or self.network.is_own_encoder
        return self.settings.image_size is not None and not keeps_shapes

    @property
    def may_convolve(self) -> bool:
        has_grid = any(len(part.shape) > 1 for part in (*self.spaces.state, *self.spaces.images))
        is_raw = self.network.is_own and not self.has_images_as_numbers
        return bool(self.pictures) or (is_raw and (has_grid or bool(self.images)))


def pictures_in(spaces: Spaces) -> list[Part]:
    """What convolutions read: the arrays of bytes, or if there are none, those of numbers."""
    grids = (part for part in spaces.state if len(part.shape) > 1 and not part.classes)
    return list(spaces.images or grids)


def _join_frames(values: Tensor) -> Tensor:
    return values.reshape(*values.shape[:-2], values.shape[-2] * values.shape[-1])
