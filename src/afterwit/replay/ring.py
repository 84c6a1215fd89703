"""Rows in a ring, and sets of them to draw from."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from afterwit.core import infos
from afterwit.core.memory import require_memory
from afterwit.core.steps import Array
from afterwit.maths.arrays import Random
from afterwit.maths.moments import Tensor

_INDEX_BYTES = 32  # For each row, in up to two RowSets.
Layout = dict[str, tuple[tuple[int, ...], Any]]  # The shape and type of a row in each column.


class Ring:
    """Named columns that share their rows.

    Rows are numbered from the start of the run and never renumbered. The oldest are overwritten
    first, so the rows after a living row are always there.
    """

    def __init__(self, capacity: int, columns: Layout) -> None:
        row_bytes = sum(math.prod(s) * np.dtype(kind).itemsize for s, kind in columns.values())
        row_bytes += _INDEX_BYTES
        require_memory(f"buffer_size {capacity:,}", capacity * row_bytes, row_bytes)
        self.row_bytes = row_bytes
        self.capacity = capacity
        self.end = 0  # The number of the next row.
        # Zeros take no memory until they are written.
        self._columns: dict[str, Array] = {
            n: np.zeros((capacity, *s), kind) for n, (s, kind) in columns.items()
        }

    @property
    def start(self) -> int:
        """The number of the oldest living row."""
        return max(0, self.end - self.capacity)

    def append(self, columns: Mapping[str, Array]) -> None:
        self._write(self.end + np.arange(len(next(iter(columns.values())))), columns)

    def _write(self, rows: Array, columns: Mapping[str, Array]) -> None:
        self.end = max(self.end, int(rows[-1]) + 1)
        living = rows >= self.start
        for name, column in self._columns.items():
            column[rows[living] % self.capacity] = columns[name][living]
        self.index(rows[living])

    def index(self, rows: Array) -> None:
        """Lets a subclass note the rows that have just been appended or restored."""

    def take(self, name: str, rows: Tensor) -> Tensor:
        # In NumPy, % takes twice as long, and mode="wrap" slows down with every lap of the ring.
        column = rows.__array_namespace__().asarray(self._columns[name])
        return column.take(rows - rows // self.capacity * self.capacity, axis=0)

    def export(self, rows: Array) -> dict[str, Array]:
        """The rows as arrays that a file can hold."""
        taken = {name: self.take(name, rows) for name in self._columns}
        return {n: infos.to_bytes(v) if v.dtype == object else v for n, v in taken.items()}

    def restore(self, rows: Array, exported: Mapping[str, Array]) -> None:
        objects = (name for name, column in self._columns.items() if column.dtype == object)
        self._write(rows, {**exported, **{n: infos.from_bytes(exported[n]) for n in objects}})


class RowSet:
    """Some of a buffer's rows, in rising order, to draw from in constant time."""

    def __init__(self, buffer: Ring) -> None:
        self._buffer = buffer
        self._rows = np.zeros(2 * buffer.capacity, dtype=np.int64)
        self._first = self._last = 0

    def __len__(self) -> int:
        return self._last - self._first

    @property
    def rows(self) -> Array:
        return self._rows[self._first : self._last]

    def add(self, rows: Array) -> None:
        """Adds newer rows, and forgets those that the buffer has overwritten."""
        rows = rows[rows >= self._buffer.start]
        self._first += int(np.searchsorted(self.rows, self._buffer.start))
        if self._last + len(rows) > len(self._rows):
            self._rows[: len(self)] = self.rows
            self._first, self._last = 0, len(self)
        self._rows[self._last : self._last + len(rows)] = rows
        self._last += len(rows)

    def draw(self, rng: Random, count: int) -> Tensor:
        places = rng.integers(len(self), size=count)
        return places.__array_namespace__().asarray(self.rows)[places]
