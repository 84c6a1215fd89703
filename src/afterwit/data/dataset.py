"""Logged episodes as flat arrays, which are never copied whole. See docs/logged-data.md."""

import dataclasses
import functools
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from afterwit.core import files, infos
from afterwit.core.errors import InputError
from afterwit.core.steps import Array
from afterwit.data.recording import OBSERVATIONS

FORMAT = "afterwit logged data"
ACTIONS, REWARDS, INFOS = "actions", "rewards", "infos"
_NUMBERS_IN_A_CHUNK = 200_000


@dataclasses.dataclass(frozen=True)
class Origin:
    """A file, or an entry of a list, and where its episodes start in a `Dataset`."""

    name: str
    episode: int = 0
    # For each column, the rows that its own array lacks. None if each episode has its own arrays.
    added: Mapping[str, Array] | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class Dataset:
    """An episode of T steps takes T + 1 rows of every column. Only its observation fills the last.

    Attributes:
        columns: The actions, each part of the observation by `name_of`, and any rewards and infos.
        lengths: The steps of each episode.
        terminated: For each episode, whether the env ended it, and not a time limit.
        notes: What was assumed or left unused in reading it.
    """

    columns: Mapping[str, Array]
    lengths: Array
    terminated: Array
    origins: tuple[Origin, ...] = (Origin(""),)
    notes: tuple[str, ...] = ()

    @functools.cached_property
    def firsts(self) -> Array:
        """Each episode's first row."""
        return np.asarray(np.cumsum(self.lengths + 1) - self.lengths - 1)

    @property
    def lasts(self) -> Array:
        return np.asarray(self.firsts + self.lengths)

    @property
    def observations(self) -> dict[str, Array]:
        return {n: v for n, v in self.columns.items() if n.partition("/")[0] == OBSERVATIONS}

    @property
    def nbytes(self) -> int:
        return sum(values.nbytes for values in self.columns.values())

    def first_episodes(self, count: int) -> "Dataset":
        rows = int((self.lengths[:count] + 1).sum())
        columns = {name: values[:rows] for name, values in self.columns.items()}
        ends = {"lengths": self.lengths[:count], "terminated": self.terminated[:count]}
        return Dataset(columns, **ends, origins=self.origins, notes=self.notes)

    def place(self, name: str, row: int) -> str:
        """A row of a column, as its own file counts it."""
        episode = int(np.searchsorted(self.firsts, row, "right")) - 1
        origin = [one for one in self.origins if one.episode <= episode][-1]
        step, own = row - self.firsts[episode], episode - origin.episode
        where = f"{name}, row {step} of episode {own}"
        if origin.added is not None:
            row -= self.firsts[origin.episode]
            row -= int(np.searchsorted(origin.added.get(name, []), row, "right"))
            where = f"{name}, row {row} (episode {own}, step {step})"
        return f"{origin.name}: {where}" if origin.name else where

    def checksum(self) -> int:
        total = 0
        for _, values in sorted({**self.columns, "": self.lengths, " ": self.terminated}.items()):
            if values.dtype != object:
                total = zlib.crc32(np.ascontiguousarray(values).data, total)
        return total

    def save(self, path: Path) -> None:
        """In the layout of a recording, but for an episode's spare last action."""
        arrays: dict[str, Any] = {"format": FORMAT, **self.columns}
        arrays |= {"lengths": self.lengths, "endings": self.terminated.astype(np.int8)}
        if INFOS in arrays:
            arrays[INFOS] = infos.to_bytes(arrays[INFOS])
        with files.writing_whole(path) as file:
            np.savez(file, **arrays)


def chunks(values: Array) -> Iterator[slice]:
    """Of rows, small enough that working on one takes little memory."""
    size = max(1, _NUMBERS_IN_A_CHUNK // max(1, values[:1].size))
    return (slice(first, min(first + size, len(values))) for first in range(0, len(values), size))


def joined(parts: Iterable[Dataset]) -> Dataset:
    """Takes one part at a time, so that no more than one is held twice."""
    pending = iter(parts)
    if (part := next(pending, None)) is None:
        raise InputError("it holds no episodes")
    columns = {name: _Column(values) for name, values in part.columns.items()}
    lengths, terminated, origins = [part.lengths], [part.terminated], list(part.origins)
    notes, episodes = dict.fromkeys(part.notes), len(part.lengths)
    for part in pending:
        own = part.origins[0]
        try:
            for name in columns.keys() ^ part.columns.keys():
                if name not in (REWARDS, INFOS):
                    raise InputError(f"{name} is in only some of the logs")
                columns.pop(name, None)
                notes[f"Only some of the logs have {name}, so none are used."] = None
            for name, column in columns.items():
                column.extend(name, part.columns[name])
        except InputError as error:
            raise InputError(f"{own.name or f'episode {episodes}'}: {error}") from None
        if own.name:
            origins.append(dataclasses.replace(own, episode=episodes))
        lengths.append(part.lengths)
        terminated.append(part.terminated)
        notes, episodes = notes | dict.fromkeys(part.notes), episodes + len(part.lengths)
    arrays = {name: column.array() for name, column in columns.items()}
    ends = np.concatenate(lengths), np.concatenate(terminated)
    return Dataset(arrays, *ends, tuple(origins), tuple(notes))


class _Column:
    """A bytearray grows in place, where np.concatenate would hold all rows twice."""

    def __init__(self, first: Array) -> None:
        self._like, self._waiting, self._rows = first[:0].copy(), [first], len(first)
        self._bytes = bytearray()

    def extend(self, name: str, values: Array) -> None:
        if values.shape[1:] != self._like.shape[1:]:
            shapes = f"{values.shape[1:]}, and earlier ones {self._like.shape[1:]}"
            raise InputError(f"the rows of {name} have shape {shapes}")
        if (kind := np.result_type(self._like, values)) != self._like.dtype:
            self.__init__(self.array().astype(kind))  # type: ignore[misc]
        self._waiting.append(values)
        self._rows += len(values)
        while self._waiting and kind.kind != "O":
            self._bytes.extend(np.ascontiguousarray(self._waiting.pop(0), kind).data)

    def array(self) -> Array:
        if self._waiting:
            return np.concatenate(self._waiting) if self._waiting[1:] else self._waiting[0]
        shape = self._rows, *self._like.shape[1:]
        return np.frombuffer(self._bytes, self._like.dtype).reshape(shape)
