"""Replay on the device: a ring of the steps of all envs, in the order of time.

A step's row is `time * envs + env`, so the next step of its episode is `envs` rows later. A row
never changes once it is written. The host keeps a copy of the rows for checkpoints, and all else
here follows from them.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from afterwit.maths.moments import Tensor
from afterwit.replay.episodes import LONGEST_PIECE

MOST_STEPS = 2_000_000_000  # Rows are numbered in 32 bits.
_SETS = ("is_step", "moved")  # The flags whose rows can be drawn.


class RowSet(NamedTuple):
    """Some of the rows, in rising order, to draw from in constant time."""

    rows: Tensor  # A ring.
    before: Tensor  # For each time in the storage, how many rows joined before it.
    end: Tensor  # How many have ever joined.


class Storage(NamedTuple):
    columns: dict[str, Tensor]  # Each is [time, env, ...], and a ring in time.
    time: Tensor  # Of the next step.
    last_rows: Tensor  # Each episode's latest row, at the place of its first.
    sets: dict[str, RowSet]

    @staticmethod
    def blank(like: dict[str, Any], length: int, time: int = 0) -> "Storage":
        """For `length` steps of each env. `like` has the shapes of a cycle's columns."""
        envs, zero = like["is_step"].shape[1], np.int32(0)
        columns = {name: np.zeros((length, *v.shape[1:]), v.dtype) for name, v in like.items()}
        sets = {
            name: RowSet(np.zeros(length * envs, "i4"), np.zeros(length, "i4"), zero)
            for name in _SETS
            if name in like
        }
        last_rows = np.zeros((length + LONGEST_PIECE) * envs, "i4")
        return Storage(columns, np.int32(time), last_rows, sets)

    @property
    def envs(self) -> int:
        return int(self.columns["is_step"].shape[1])

    @property
    def length(self) -> int:
        return len(self.columns["is_step"])

    @property
    def oldest(self) -> Tensor:
        """The time of the oldest living rows."""
        return jnp.maximum(0, self.time - self.length)

    def with_steps(self, new: dict[str, Tensor], count: Tensor) -> "Storage":
        """Adds the first `count` of these [time, env, ...]. The others hold no step."""
        offsets = jnp.arange(len(new["is_step"]))
        places = jnp.where(offsets < count, (self.time + offsets) % self.length, self.length)
        rows = (self.time + offsets)[:, None] * self.envs + jnp.arange(self.envs)

        def extended(old: RowSet, joins: Tensor) -> RowSet:
            before = old.end + joins.cumsum().reshape(joins.shape) - joins
            at = jnp.where(joins, before % len(old.rows), len(old.rows))
            return RowSet(
                old.rows.at[at].set(rows, mode="drop"),
                old.before.at[places].set(before[:, 0], mode="drop"),
                old.end + joins.sum(),
            )

        first_rows = (rows - new["steps_before"] * self.envs) % len(self.last_rows)
        return Storage(
            {name: v.at[places].set(new[name], mode="drop") for name, v in self.columns.items()},
            self.time + count,
            self.last_rows.at[first_rows].max(rows * new["is_step"]),
            {name: extended(old, new[name]) for name, old in self.sets.items()},
        )

    def take(self, name: str, rows: Tensor) -> Tensor:
        column, size = self.columns[name], self.length * self.envs
        return column.reshape(size, *column.shape[2:]).at[rows % size].get(mode="promise_in_bounds")

    def steps_left(self, rows: Tensor) -> Tensor:
        """The row's own and the later ones of its episode, which may still be under way."""
        first_rows = rows - self.take("steps_before", rows) * self.envs
        return (self.last_rows[first_rows % len(self.last_rows)] - rows) // self.envs + 1

    def steps_before(self, rows: Tensor) -> Tensor:
        """Those of the row's episode that are still stored."""
        return jnp.minimum(self.take("steps_before", rows), rows // self.envs - self.oldest)

    def size(self, name: str) -> Tensor:
        """How many living rows have this flag."""
        return self.sets[name].end - self.sets[name].before[self.oldest % self.length]

    def draw(self, name: str, bits: Tensor) -> Tensor:
        """A living row that has this flag for each of these random numbers."""
        rows, _, end = self.sets[name]
        return rows[(end - 1 - below(bits, self.size(name))) % len(rows)]


def below(bits: Tensor, limits: Tensor) -> Tensor:
    """From random 32-bit numbers to whole ones from 0."""
    return (bits % jnp.maximum(limits, 1).astype("u4")).astype("i4")
