"""Replay on the device: a ring of the steps of all envs, in the order of time.

A step's row is `time * envs + env`, so the next step of its episode is `envs` rows later. A row
never changes once it is written. The host keeps a copy of the rows for checkpoints, and all else
here follows from them.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from afterwit.core.steps import Array
from afterwit.maths.arrays import Random
from afterwit.maths.moments import Tensor
from afterwit.replay.episodes import LONGEST_PIECE
from afterwit.replay.ring import Ring
from afterwit.replay.storage import MOVES, STEPS, Storage

MOST_STEPS = 2_000_000_000  # Rows are numbered in 32 bits.


class RowSet(NamedTuple):
    """Some of the rows, in rising order, to draw from in constant time."""

    rows: Tensor  # A ring.
    before: Tensor  # For each time in the storage, how many rows joined before it.
    end: Tensor  # How many have ever joined.


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class DeviceStorage(Storage):
    columns: dict[str, Tensor]  # Each is [time, env, ...], and a ring in time.
    time: Tensor  # Of the next step.
    last_rows: Tensor  # Each episode's latest row, at the place of its first.
    sets: dict[str, RowSet]

    @staticmethod
    def blank(like: dict[str, Any], length: int, time: int = 0) -> "DeviceStorage":
        """For `length` steps of each env. `like` has the shapes of a cycle's columns."""
        envs, zero = like["is_step"].shape[1], np.int32(0)
        columns = {name: np.zeros((length, *v.shape[1:]), v.dtype) for name, v in like.items()}
        sets = {
            name: RowSet(np.zeros(length * envs, "i4"), np.zeros(length, "i4"), zero)
            for name in (STEPS, MOVES)
            if name in like
        }
        last_rows = np.zeros((length + LONGEST_PIECE) * envs, "i4")
        return DeviceStorage(columns, np.int32(time), last_rows, sets)

    @property
    def stride(self) -> int:  # type: ignore[override]
        return int(self.columns["is_step"].shape[1])

    @property
    def length(self) -> int:
        return len(self.columns["is_step"])

    @property
    def oldest(self) -> Tensor:
        """The time of the oldest living rows."""
        return jnp.maximum(0, self.time - self.length)

    def with_steps(self, new: dict[str, Tensor], count: Tensor) -> "DeviceStorage":
        """Adds the first `count` of these [time, env, ...]. The others hold no step."""
        offsets = jnp.arange(len(new["is_step"]))
        places = jnp.where(offsets < count, (self.time + offsets) % self.length, self.length)
        rows = (self.time + offsets)[:, None] * self.stride + jnp.arange(self.stride)

        def extended(old: RowSet, joins: Tensor) -> RowSet:
            before = old.end + joins.cumsum().reshape(joins.shape) - joins
            at = jnp.where(joins, before % len(old.rows), len(old.rows))
            return RowSet(
                old.rows.at[at].set(rows, mode="drop"),
                old.before.at[places].set(before[:, 0], mode="drop"),
                old.end + joins.sum(),
            )

        first_rows = (rows - new["steps_before"] * self.stride) % len(self.last_rows)
        return DeviceStorage(
            {name: v.at[places].set(new[name], mode="drop") for name, v in self.columns.items()},
            self.time + count,
            self.last_rows.at[first_rows].max(rows * new["is_step"]),
            {name: extended(old, new[name]) for name, old in self.sets.items()},
        )

    def take(self, name: str, rows: Tensor) -> Tensor:
        column, size = self.columns[name], self.length * self.stride
        return column.reshape(size, *column.shape[2:]).at[rows % size].get(mode="promise_in_bounds")

    def steps_left(self, rows: Tensor) -> Tensor:
        """The row's own and the later ones of its episode, which may still be under way."""
        first_rows = rows - self.take("steps_before", rows) * self.stride
        return (self.last_rows[first_rows % len(self.last_rows)] - rows) // self.stride + 1

    def steps_before(self, rows: Tensor) -> Tensor:
        """Those of the row's episode that are still stored."""
        return jnp.minimum(self.take("steps_before", rows), rows // self.stride - self.oldest)

    def after(self, part: str, rows: Tensor) -> Tensor:
        values = self.take(f"next_{part}", rows)
        return values if part == "pixels" else values.astype("f4")

    def count(self, among: str = STEPS) -> Tensor:
        return self.sets[among].end - self.sets[among].before[self.oldest % self.length]

    def draw(self, rng: Random, count: int, among: str = STEPS) -> Tensor:
        rows, _, end = self.sets[among]
        return rows[(end - 1 - rng.integers(self.count(among), size=count)) % len(rows)]


class HostCopy(Ring):
    """Each of its rows is one step of every env."""

    def paths(self) -> tuple[Array, Array]:
        """As `EpisodeStorage` gives them."""
        rows = np.arange(self.start, self.end)
        is_step = self.take(STEPS, rows)
        ends = [self.take(name, rows)[is_step] for name in ("achieved_goal", "next_achieved_goal")]
        return np.hstack(ends).reshape(2 * len(ends[0]), -1), 2 * np.arange(len(ends[0]))
