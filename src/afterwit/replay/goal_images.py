"""Storing goals that are images, each frame once."""

from collections.abc import Mapping

import numpy as np

from afterwit.core.spaces.goals import GOAL_KEYS
from afterwit.core.steps import Array
from afterwit.maths.moments import Tensor
from afterwit.replay.ring import Layout
from afterwit.replay.storage import EpisodeStorage


class GoalImages(EpisodeStorage):
    """Frames lie in the column of achieved goals, and the other images say how many rows later.

    A frame that is not its row's achieved goal gets a row after its episode, so it outlives that.
    """

    def layout(self, layout: Layout) -> Layout:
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

    def take(self, name: str, rows: Tensor) -> Tensor:
        if name in self._elsewhere:
            name, rows = "achieved_goal", rows + super().take(f"{name}_offset", rows)
        return super().take(name, rows)

    def before(self, part: str, rows: Tensor) -> Tensor:
        """Goals stay bytes, which are four times as quick to move."""
        return self.take(part, rows) if part in GOAL_KEYS else super().before(part, rows)
