"""Replaying images: random shifts, and goal images that are stored once."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from afterwit.algorithms.her import HindsightBuffer
from afterwit.core.settings import setting
from afterwit.core.spaces.goals import GOAL_KEYS
from afterwit.core.spaces.parts import Part, places
from afterwit.core.steps import Array, Batch
from afterwit.networks.encoders import image_axis
from afterwit.networks.inputs import Preprocessor
from afterwit.replay.buffer import ReplayBuffer
from afterwit.replay.ring import Layout


@dataclasses.dataclass(frozen=True)
class CameraSettings:
    """Replay buffer"""

    image_shift: int | None = setting(
        None,
        "Most pixels by which a replayed image is shifted; auto is 1/32 of its side, or 1/64 "
        "for keypoints.",
        least=0,
        most=64,
    )


class RandomShifts(ReplayBuffer):
    """As in DrQ (Kostrikov et al., arXiv 2004.13649). An observation's images all shift alike."""

    def __init__(self, preprocessor: Preprocessor, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._most, images = self.settings[CameraSettings].image_shift or 0, preprocessor.images
        cameras = images[: len(preprocessor.spaces.images)]
        # The part of an `Observation` that holds each image, and its place in one frame of that.
        self._images = [("pixels", part, place) for part, place in places(cameras).items()]
        self._images += [(str(goal.key), goal, slice(None)) for goal in images[len(cameras) :]]

    def sample(
        self, rng: np.random.Generator, updates: int, batch_size: int, progress: float
    ) -> tuple[Batch, Array]:
        (batch, rows) = super().sample(rng, updates, batch_size, progress)
        count = updates * batch_size
        for seen in (batch.observation, batch.next_observation):
            offsets = rng.integers(-self._most, self._most + 1, (count, 2))
            for name, image, place in self._images:
                stacks = getattr(seen, name).reshape(count, self._frames, -1)
                stacks[..., place] = shifted(stacks[..., place], image, offsets)
        return batch, rows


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


class GoalImages(HindsightBuffer):
    """Frames lie in the column of achieved goals, and the other images say how many rows later.

    A frame that is not its row's achieved goal gets a row after its episode, so it outlives that.
    """

    def layout(self) -> Layout:
        layout = super().layout()
        alike = layout["pixels"][0] == layout["achieved_goal"][0]
        self._elsewhere = ("desired_goal", "pixels") if alike else ("desired_goal",)
        for name in self._elsewhere:
            del layout[name]
            layout[f"{name}_offset"] = ((), np.int16)
        return layout

    def append(self, columns: Mapping[str, Array]) -> None:
        frames = [columns["achieved_goal"].astype(np.uint8)]
        rows, changed = np.arange(len(frames[0])), dict(columns)
        for name in self._elsewhere:
            images = changed.pop(name)
            is_own = (images == frames[0]).all(axis=1)
            others = images[~is_own]
            is_new = np.r_[True, (others[1:] != others[:-1]).any(axis=1)][: len(others)]
            changed[f"{name}_offset"] = offsets = np.zeros(len(rows), np.int16)
            offsets[~is_own] = sum(map(len, frames)) + is_new.cumsum() - 1 - rows[~is_own]
            frames.append(others[is_new].astype(np.uint8))
        extra = sum(map(len, frames[1:]))
        changed = {
            name: np.concatenate([values, np.zeros_like(values, shape=(extra, *values.shape[1:]))])
            for name, values in changed.items()
        }
        super().append(changed | {"achieved_goal": np.concatenate(frames)})

    def take(self, name: str, rows: Array) -> Array:
        if name in self._elsewhere:
            name, rows = "achieved_goal", rows + super().take(f"{name}_offset", rows)
        return super().take(name, rows)

    def floats(self, name: str, rows: Array) -> Array:
        """Goals stay bytes, which are four times as quick to move."""
        return self.take(name, rows) if name in GOAL_KEYS else super().floats(name, rows)

    def transitions(self, rows: Array, goals: Array, relabelled: Array) -> Batch:
        return super().transitions(rows, goals.astype(np.uint8, copy=False), relabelled)
