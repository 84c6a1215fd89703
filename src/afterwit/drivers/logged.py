"""Replay from logged episodes, read where they lie, so that they are held in memory once."""

import math

import numpy as np

from afterwit.core.errors import InputError
from afterwit.core.spaces.parts import Part
from afterwit.core.steps import Array, Observation
from afterwit.data import faults
from afterwit.data.dataset import ACTIONS, INFOS, REWARDS, Dataset
from afterwit.maths.arrays import Random
from afterwit.networks.inputs import Preprocessor
from afterwit.replay.episodes import LONGEST_PIECE
from afterwit.replay.storage import STEPS, Storage

_LEAST_EPISODES_TO_SPLIT = 5  # With fewer, the end of each is held out instead.


class Episodes:
    """Some of a dataset's episodes, by the rows of their first and last observations."""

    def __init__(self, firsts: Array, lasts: Array, terminated: Array) -> None:
        has_steps = lasts > firsts
        self.firsts, self.lasts = firsts[has_steps], lasts[has_steps]
        self.terminated = terminated[has_steps]
        self._steps_by = np.cumsum(self.lasts - self.firsts)  # The end of each episode.

    def __len__(self) -> int:
        """The steps."""
        return int(self._steps_by[-1:].sum())

    def of(self, rows: Array) -> Array:
        return np.searchsorted(self.firsts, rows, "right") - 1

    def rows_of(self, steps: Array) -> Array:
        episode = np.searchsorted(self._steps_by, steps, "right")
        return np.asarray(self.lasts[episode] - self._steps_by[episode] + steps)


def split(data: Dataset, share: float, rng: np.random.Generator) -> tuple[Episodes, Episodes]:
    """Episodes to train on, and a `share` that is held out."""
    firsts, lasts, count = data.firsts, data.lasts, len(data.lengths)
    if count >= _LEAST_EPISODES_TO_SPLIT:
        cuts = np.where(rng.permutation(count) < math.ceil(share * count), firsts, lasts)
    else:
        cuts = lasts - np.ceil(share * data.lengths).astype(int)
    training = Episodes(firsts, cuts, data.terminated & (cuts == lasts))
    if not len(training):
        raise InputError(f"validation_share {share:g} leaves no logged step to train on.")
    return training, Episodes(cuts, lasts, data.terminated)


class LoggedStorage(Storage):
    """Works out each column when its rows are asked for."""

    def __init__(
        self, data: Dataset, episodes: Episodes, inputs: Preprocessor, info: Array | None
    ) -> None:
        """`info` stands for every step's, if the data has none."""
        self.episodes, self.frames, self._inputs, self._info = episodes, inputs.frames, inputs, info
        self._columns, spaces = data.columns, inputs.spaces
        achieved, desired = spaces.goal_groups
        groups = {"state": spaces.state, "achieved_goal": achieved, "pixels": spaces.images}
        groups["desired_goal"] = desired if faults.has_real_goals(data) else achieved
        self._parts = {
            name: {part: data.columns[faults.column_of(part, data, spaces)] for part in own}
            for name, own in groups.items()
        }
        self._any_terminates = episodes.terminated.any()

    def count(self, among: str = STEPS) -> int:
        return len(self.episodes)

    def draw(self, rng: Random, count: int, among: str = STEPS) -> Array:
        return self.episodes.rows_of(rng.integers(self.count(), size=count))

    def take(self, name: str, rows: Array) -> Array:
        columns, episodes, spaces = self._columns, self.episodes, self._inputs.spaces
        match name:
            case "pixels":
                pixels = _joined(self._parts[name], rows, np.uint8)
                small: Array = self._inputs.compress(Observation(*[pixels] * 4)).pixels
                return small
            case "action":
                actions = columns[ACTIONS].take(rows, 0).reshape(len(rows), -1)
                actions = actions.clip(*spaces.action_bounds).reshape(-1, *spaces.action_shape)
                return spaces.from_env_action(actions).astype(np.float32)
            case "reward" if REWARDS in columns:
                return columns[REWARDS].take(rows, 0).reshape(-1).astype(np.float32)
            case "reward":
                return np.zeros(len(rows), np.float32)
            case "info" if INFOS in columns:
                return columns[INFOS].take(rows)
            case "info":
                return np.broadcast_to(np.asarray(self._info), len(rows))
            case "terminated" if not self._any_terminates:
                return np.zeros(len(rows), bool)
            case "terminated":
                episode = episodes.of(rows)
                return np.asarray(
                    episodes.terminated[episode] & (episodes.lasts[episode] == rows + 1)
                )
            case "steps_left":
                return np.asarray(
                    np.minimum(episodes.lasts[episodes.of(rows)] - rows, LONGEST_PIECE)
                )
            case "steps_before" | "frames_before":
                return np.asarray(
                    np.minimum(rows - episodes.firsts[episodes.of(rows)], LONGEST_PIECE)
                )
        return _joined(self._parts[name], rows, np.float32)


def _joined(columns: dict[Part, Array], rows: Array, dtype: type) -> Array:
    flat = [
        part.encode(values.reshape(len(values), -1).take(rows, 0).astype(dtype, copy=False))
        for part, values in columns.items()
    ]
    if len(flat) == 1:
        return flat[0]
    return np.concatenate([np.zeros((*rows.shape, 0), dtype), *flat], axis=-1)
