"""Segments of consecutive steps, as an on-policy agent records them and ACER replays them."""

import dataclasses
from typing import NamedTuple

import numpy as np

from afterwit.core.rules import on
from afterwit.core.settings import setting
from afterwit.core.steps import Array
from afterwit.replay.ring import Ring, RowSet


@dataclasses.dataclass(frozen=True)
class SegmentSettings:
    """Replay buffer"""

    buffer_size: int = setting(
        50_000,
        "Observations that the replay buffer holds, over all envs.",
        least=1,
        needs=[on("replay_ratio")],
        fixed=True,
    )
    learning_starts: int = setting(
        5000, "Env steps before replay starts.", least=0, needs=[on("replay_ratio")]
    )
    replay_ratio: float = setting(
        4.0,
        "Mean number of replayed rollouts after each new one.",
        least=0,
        most=1000,
        main=True,
        on_host=True,
    )

    store_frames_once: bool = setting(
        True,
        "Rebuild stacked frames when they are replayed, instead of storing each stack.",
        needs=[on("replay_ratio")],
        fixed=True,
        before=False,
    )


class Seen(NamedTuple):
    """Stacked inputs, not normalised, and the recurrent state before them."""

    vector: Array
    pixels: Array
    rnn_state: Array


class Played(NamedTuple):
    episode_start: Array
    action: Array
    behaviour: Array
    reward: Array  # The env's own.
    goes_on: Array  # The next row holds the episode's next step.
    cut: Array  # The episode would go on, but not in these rows.
    is_step: Array


# The names of their columns in a checkpoint.
_SEEN = ("vector", "pixels", "cells")
_PLAYED = ("fresh", "action", "behaviour", "reward", "goes_on", "cut", "is_step")


class Segments(NamedTuple):
    seen: Seen  # [time, env, ...]
    played: Played  # [time, env, ...]
    after_cuts: Seen  # [cut, ...]: the true next inputs, in the order of `played.cut.nonzero()`.


class SegmentReplay(Ring):
    """A row holds one frame of a stack of `frames`.

    One env's segment takes rows for the frames before its first step, then a row for each step,
    and then one for each of its cuts.
    """

    def __init__(self, capacity: int, like: Segments, frames: int = 1) -> None:
        self._length, envs = like.played.reward.shape
        self._frames = frames
        columns = dict(zip(_SEEN + _PLAYED, (*self._newest(like.seen), *like.played), strict=True))
        shapes = {name: (values.shape[2:], values.dtype) for name, values in columns.items()}
        capacity = max(capacity, envs * (2 * self._length + frames - 1))
        super().__init__(capacity, shapes | {"is_first": ((), np.bool_)})
        self._firsts = RowSet(self)

    def add(self, segments: Segments) -> None:
        seen, played, after_cuts = segments
        owners, before = played.cut.nonzero()[1], self._frames - 1
        for env in range(played.cut.shape[1]):
            extra = np.flatnonzero(owners == env)
            # The rows that are no steps repeat the first, in the columns that are never read.
            times = np.r_[[0] * before, : self._length, [0] * len(extra)].astype(int)
            columns = {name: part[times, env] for name, part in zip(_PLAYED, played, strict=True)}
            pairs = zip(self._newest(seen), self._newest(after_cuts), strict=True)
            for name, stacks, (steps, cuts) in zip(_SEEN, seen, pairs, strict=True):
                first = stacks[0, env]
                earlier = np.resize(first, (before, steps.shape[-1]))
                columns[name] = np.concatenate([earlier, steps[:, env], cuts[extra]])
            columns["is_first"] = np.arange(len(times)) == 0
            self.append(columns)

    def sample(self, rng: np.random.Generator, count: int) -> Segments:
        firsts, take = self._firsts.draw(rng, count), self.take
        rows = firsts + self._frames - 1 + np.arange(self._length)[:, None]
        played = Played._make(take(name, rows) for name in _PLAYED)
        starts = np.maximum.accumulate(np.where(played.episode_start, rows, firsts), axis=0)
        stacks = np.maximum(rows[..., None] + np.arange(1 - self._frames, 1), starts[..., None])
        after = (rows[-1] + played.cut.cumsum(axis=0))[played.cut]
        return Segments(
            self._seen(stacks), played, self._seen(np.c_[stacks[played.cut][:, 1:], after])
        )

    def _newest(self, seen: Seen) -> Seen:
        vector, pixels = (p[..., p.shape[-1] - p.shape[-1] // self._frames :] for p in seen[:2])
        return Seen(vector, pixels, seen.rnn_state)

    def _seen(self, stacks: Array) -> Seen:
        """From the rows of each stack's frames."""
        frames = (self.take(name, stacks) for name in ("vector", "pixels"))
        vector, pixels = (f.reshape(*f.shape[:-2], self._frames * f.shape[-1]) for f in frames)
        return Seen(vector, pixels, self.take("cells", stacks[..., -1]))

    def index(self, rows: Array) -> None:
        self._firsts.add(rows[self.take("is_first", rows)])
