"""Random shifts of replayed images."""

import dataclasses
import math

import numpy as np

from afterwit.core.rules import on
from afterwit.core.settings import setting
from afterwit.core.spaces.parts import Part, places
from afterwit.core.steps import Array, Batch
from afterwit.networks.encoders import image_axis
from afterwit.networks.inputs import Preprocessor
from afterwit.replay.sampler import Drawn


@dataclasses.dataclass(frozen=True)
class CameraSettings:
    """Replay buffer"""

    image_shift: int | None = setting(
        None,
        "Most pixels by which a replayed image is shifted; auto is 1/32 of its side, or 1/64 "
        "for keypoints.",
        least=0,
        most=64,
        needs=[on("encodes_images", "no encoder reads images")],
        has_off=False,
        before=0,
        on_host=True,
    )


class RandomShifts:
    """As in DrQ (Kostrikov et al., arXiv 2004.13649). An observation's images all shift alike."""

    def __init__(self, most: int, preprocessor: Preprocessor) -> None:
        self._most, self._frames, images = most, preprocessor.frames, preprocessor.images
        cameras = images[: len(preprocessor.spaces.images)]
        # The part of an `Observation` that holds each image, and its place in one frame of that.
        self._images = [("pixels", part, place) for part, place in places(cameras).items()]
        self._images += [(str(goal.key), goal, slice(None)) for goal in images[len(cameras) :]]

    def __call__(self, batch: Batch, first: Drawn, last: Drawn, rng: np.random.Generator) -> Batch:
        for seen in (batch.observation, batch.next_observation):
            offsets = rng.integers(-self._most, self._most + 1, (len(first), 2))
            for name, image, place in self._images:
                stacks = getattr(seen, name).reshape(len(first), self._frames, -1)
                stacks[..., place] = shifted(stacks[..., place], image, offsets)
        return batch


def shifted(stacks: Array, image: Part, offsets: Array) -> Array:
    """Moves each row of [row, frame, pixel] by its offset, and repeats the edge into the gap."""
    axis = image_axis(image.shape)
    shape = *image.shape[axis : axis + 2], math.prod(image.shape[axis + 2 :])
    moved = stacks.copy().reshape(len(stacks), -1, *shape)
    for row, (down, right) in zip(moved, offsets.tolist(), strict=True):
        for lines, offset in ((row.swapaxes(0, 1), down), (row.swapaxes(0, 2), right)):
            by = min(abs(offset), len(lines) - 1)
            if offset > 0:
                lines[by:] = lines[:-by]
                lines[:by] = lines[by]
            elif offset < 0:
                lines[:-by] = lines[by:]
                lines[-by:] = lines[-by - 1]
    return moved.reshape(stacks.shape)
