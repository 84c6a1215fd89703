"""Recorded episodes as flat arrays, which are never copied whole. See docs/demonstrations.md."""

import dataclasses
import functools
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from afterwit.core import files, infos
from afterwit.core.steps import Array
from afterwit.data.recording import OBSERVATIONS

FORMAT = "afterwit logged data"
ACTIONS, REWARDS, INFOS = "actions", "rewards", "infos"
SHAPES = "shapes/"  # In a copy, before the name of a column.
_NUMBERS_IN_A_CHUNK = 200_000


class Origin(NamedTuple):
    """A file, or an entry of a list, and where its episodes start in a `Dataset`."""

    name: str = ""
    episode: int = 0
    has_last_rows: bool = True  # Its observations have one more row for each episode.
    about: str = ""  # Its dataset, if it is one episode of another program's.
    fps: float | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class Dataset:
    """An episode of T steps takes T + 1 rows of every column. Only its observation fills the last.

    Attributes:
        columns: The actions, each part of the observation by `name_of`, and any rewards and infos.
        lengths: The steps of each episode.
        terminated: For each episode, whether the env ended it, and not a time limit.
        notes: What was assumed or left unused in reading it.
        lacks_last: For each episode, whether the observation after its last action is unknown.
            That action is then no step, and lies in the last row; but see `repeats_last`.
        shapes: For each image that was scaled down as it was read, its shape before that.
    """

    columns: Mapping[str, Array]
    lengths: Array
    terminated: Array
    origins: tuple[Origin, ...] = (Origin(),)
    notes: tuple[str, ...] = ()
    lacks_last: Array = dataclasses.field(default_factory=lambda: np.array(False))
    shapes: Mapping[str, tuple[int, ...]] = dataclasses.field(default_factory=dict)

    @functools.cached_property
    def firsts(self) -> Array:
        """Each episode's first row."""
        return np.asarray(np.cumsum(self.lengths + 1) - self.lengths - 1)

    @property
    def lasts(self) -> Array:
        return np.asarray(self.firsts + self.lengths)

    @property
    def repeats_last(self) -> Array:
        """A rewarded termination needs no observation after it, so the one before stands in."""
        return np.asarray(self.lacks_last & self.terminated & (REWARDS in self.columns))

    @functools.cached_property
    def action_counts(self) -> Array:
        """For each episode, with any last action that is no step."""
        return np.asarray(self.lengths + (self.lacks_last & ~self.repeats_last))

    @property
    def observations(self) -> dict[str, Array]:
        return {name: values for name, values in self.columns.items() if is_observed(name)}

    @property
    def nbytes(self) -> int:
        return sum(values.nbytes for values in self.columns.values())

    def shape_of(self, name: str) -> tuple[int, ...]:
        """Of a row, as an env would show it."""
        return self.shapes.get(name, self.columns[name].shape[1:])

    def place(self, name: str, row: int) -> str:
        """A row of a column, as its own file counts it."""
        episode = int(np.searchsorted(self.firsts, row, "right")) - 1
        origin = [one for one in self.origins if one.episode <= episode][-1]
        step, own = row - self.firsts[episode], episode - origin.episode
        if origin.about:
            return f"{origin.name}: {name}, step {step}"
        before = self.action_counts[origin.episode : episode].sum()
        before += own * (origin.has_last_rows and is_observed(name))
        where = f"{name}, row {before + step} (episode {own}, step {step})"
        return f"{origin.name}: {where}" if origin.name else where

    def checksum(self) -> int:
        total = 0
        for _, values in sorted({**self.columns, "": self.lengths, " ": self.terminated}.items()):
            if values.dtype != object:
                total = zlib.crc32(np.ascontiguousarray(values).data, total)
        return total

    def save(self, path: Path, *, compress: bool = False) -> None:
        """A run's own copy, with every row as it is here."""
        arrays: dict[str, Any] = {"format": FORMAT, **self.columns, "lacks_last": self.lacks_last}
        arrays |= {"lengths": self.lengths, "endings": self.terminated.astype(np.int8)}
        arrays |= {SHAPES + name: shape for name, shape in self.shapes.items()}
        if INFOS in arrays:
            arrays[INFOS] = infos.to_bytes(arrays[INFOS])
        with files.writing_whole(path) as file:
            (np.savez_compressed if compress else np.savez)(file, **arrays)


def is_observed(name: str) -> bool:
    return name.partition("/")[0] == OBSERVATIONS


def observes(columns: Mapping[str, Array], key: str) -> bool:
    return any(name.split("/")[:2] == [OBSERVATIONS, key] for name in columns)


def chunks(values: Array) -> Iterator[slice]:
    """Of rows, small enough that working on one takes little memory."""
    size = max(1, _NUMBERS_IN_A_CHUNK // max(1, values[:1].size))
    return (slice(first, min(first + size, len(values))) for first in range(0, len(values), size))
