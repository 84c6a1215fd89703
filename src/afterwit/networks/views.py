"""What one network reads of the inputs. A privileged critic reads more than its actor."""

import functools
from collections.abc import Collection

import numpy as np

from afterwit.core import tracing
from afterwit.core.spaces.parts import Part, places
from afterwit.core.steps import Array, Inputs, Observation
from afterwit.maths.moments import Tensor
from afterwit.networks.inputs import Preprocessor


class View:
    """Its methods take normalised inputs as [row, frame, ...]."""

    def __init__(self, preprocessor: Preprocessor, *, of_critic: bool) -> None:
        self.preprocessor, own, spaces = preprocessor, preprocessor.settings, preprocessor.spaces
        goals = [] if own.goal_images else spaces.goal_parts
        self._in_pixels = places(preprocessor.images)
        self._units = dict.fromkeys(self._in_pixels, 255)
        self._units.update(zip(self._in_pixels, own.image_units or (), strict=False))
        self._in_vector = places(spaces.state) | places(goals, spaces.zeros().state.size)
        parts = [*self._in_vector, *self._in_pixels]
        self._hidden = [part for part in parts if part.key in own.critic_only]
        if of_critic:
            cameras = [
                p
                for p in preprocessor.pictures or preprocessor.images
                if p not in (*self._hidden, *spaces.goal_parts)
            ]
            self._hidden = [] if own.critic_images is not False else cameras
        self.parts = [part for part in parts if part not in self._hidden]
        self.pictures = [part for part in preprocessor.pictures if part in self.parts]

    def part(self, part: Part, inputs: Inputs) -> Tensor:
        """As [row, frame, *shape]. Images run from 0 to 1, and classes are one-hot."""
        values, unit = self.unscaled(part, inputs)
        return values.astype("f4") / unit if part in self._in_pixels else values

    def unscaled(self, part: Part, inputs: Inputs) -> tuple[Tensor, int]:
        """The same with images as bytes, and the value that stands for 1."""
        if part in self._in_pixels:
            values = inputs.pixels[..., self._in_pixels[part]]
        else:
            values = inputs.vector[..., self._in_vector[part]]
        shape = (part.width,) if part.classes else part.shape
        return values.reshape(*values.shape[:2], *shape), self._units.get(part, 1)

    def numbers(self, inputs: Inputs) -> Tensor:
        """All that it reads but its pictures, as [row, number]."""
        pairs = zip(inputs, self._kept, strict=True)
        chosen = (v if kept.all() else v[..., np.flatnonzero(kept)] for v, kept in pairs)
        vector, pixels = (v.reshape(len(v), v.shape[1] * v.shape[2]) for v in chosen)
        if not pixels.size:
            return vector
        units = np.repeat(np.array([*self._units.values()], "f4"), [p.width for p in self._units])
        units = np.tile(units[self._kept[1]], inputs.pixels.shape[1]) if np.ptp(units) else units[0]
        return vector.__array_namespace__().concatenate(
            [vector, pixels.astype("f4") / units], axis=-1
        )

    @functools.cached_property
    def _kept(self) -> list[Array]:
        """NaN in the other parts shows which inputs derive from them, added features too."""
        preprocessor, spaces = self.preprocessor, self.preprocessor.spaces
        others = [*self._hidden, *self.pictures]
        stored = preprocessor.images[: len(spaces.images)]
        groups = spaces.state, *spaces.goal_groups, stored
        state, *rest = (_marked(group, others) for group in groups)
        marked = Observation(np.r_[state, np.full(spaces.mask_width, np.nan)], *rest)
        with tracing.standing_in({}):  # It may first be asked for while an update is traced.
            vector, pixels = preprocessor.features(marked)
            scales = preprocessor.scales(preprocessor.initial_moments())
            return [~np.isnan(preprocessor.normalise_frames(vector, scales)), ~np.isnan(pixels)]


def _marked(parts: Collection[Part], marked: Collection[Part]) -> Array:
    return np.repeat([np.nan if p in marked else 0.0 for p in parts], [p.width for p in parts] or 0)
