"""All that `resume` needs. Replacing state.safetensors is what makes a save count.

Rank 0 alone touches the files, so the machines of a run need share no disk.
"""

import contextlib
import os
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from afterwit.core import files
from afterwit.core.errors import Error, InputError, describe
from afterwit.core.steps import Array
from afterwit.formats import version_1, version_2
from afterwit.ranks.group import ALONE, Group
from afterwit.replay.ring import Ring

STATE, PREVIOUS = "state.safetensors", "previous.safetensors"
_BYTES_PER_FILE = 64_000_000  # Bounds the memory that a save or a load borrows.
_SAME_ON_ALL_RANKS = "learner/"

Pieces = list[list[int]]  # The first row and the end of each replay file.


class Checkpoint:
    def __init__(self, folder: Path, group: Group = ALONE, *, rewind: bool = False) -> None:
        """With `rewind`, it reads the save before the last."""
        self._folder, self._group, self._rewinds = folder, group, rewind
        self._own: Pieces = []
        self._in_use: set[Path] = set()  # By the last save.

    def save(
        self, state: Mapping[str, Array], buffer: Ring | None, rows: range, header: Any
    ) -> None:
        """Writes those of the replay's `rows` that are new since the last save, then the state."""
        pieces = self._save_replay(buffer, rows) if buffer else []
        if not self._group.leads:
            state = {n: v for n, v in state.items() if not n.startswith(_SAME_ON_ALL_RANKS)}
        everyone, self._own = self._group.to_leader((state, pieces)), pieces
        if not everyone:
            return
        arrays, listed = dict(state), [theirs for _, theirs in everyone]
        for rank, (theirs, _) in enumerate(everyone[1:], start=1):
            arrays |= files.prefixed(f"rank{rank}", theirs)
        if not self._rewinds:
            self._keep_as_previous()
        header = {**header, "replay": pieces, "replay_of_other_ranks": listed[1:]}
        files.save_arrays(self._folder / STATE, "checkpoint", arrays, header)
        earlier, self._in_use, self._rewinds = self._in_use, self._paths(listed), False
        for stale in set(self._folder.glob("replay-*")) - earlier - self._in_use:
            stale.unlink()

    def unsaved(self, rows: range) -> range:
        return range(max(rows.start, self._own[-1][1] if self._own else 0), rows.stop)

    def header(self) -> dict[str, Any]:
        header: dict[str, Any] = self._read(self._state_path, "checkpoint")[1]
        return header

    def restore(self, buffer: Ring | None) -> dict[str, Array]:
        """Fills the buffer, and returns this rank's state."""
        states, listed = [], []
        if self._group.leads:
            arrays, header = self._read(self._state_path, "checkpoint")
            listed = [header["replay"], *header.get("replay_of_other_ranks", [])]
            common = {n: v for n, v in arrays.items() if n.startswith(_SAME_ON_ALL_RANKS)}
            states = [{n: v for n, v in arrays.items() if not n.startswith("rank")}]
            states += [common | files.group(arrays, f"rank{r}") for r in range(1, len(listed))]
            if header["version"] == 1:
                states = [version_1.checkpoint(state, header) for state in states]
            if header["version"] <= 2:
                states = list(map(version_2.checkpoint, states))
        state, self._own = self._group.from_leader(list(zip(states, listed, strict=True)))
        self._in_use = self._paths(listed)
        for index in range(max(self._group.gather(len(self._own)))):
            rows = self._group.from_leader(
                [
                    self._read(self._path(rank, own[index]), "replay")[0] if own[index:] else {}
                    for rank, own in enumerate(listed)
                ]
            )
            if rows and buffer:
                buffer.restore(np.arange(*self._own[index]), rows)
        return state

    def _save_replay(self, buffer: Ring, rows: range) -> Pieces:
        kept = [piece for piece in self._own if piece[1] > rows.start]
        size = max(1, _BYTES_PER_FILE // buffer.row_bytes)
        new = [[start, min(start + size, rows.stop)] for start in self.unsaved(rows)[::size]]
        for index in range(max(self._group.gather(len(new)))):
            own = (new[index], buffer.export(np.arange(*new[index]))) if new[index:] else None
            for rank, sent in enumerate(self._group.to_leader(own)):
                if sent:
                    files.save_arrays(self._path(rank, sent[0]), "replay", sent[1], {})
        return kept + new

    def _keep_as_previous(self) -> None:
        state, partial = self._folder / STATE, self._folder / f"{PREVIOUS}.partial"
        try:
            if state.exists():
                partial.unlink(missing_ok=True)
                with contextlib.suppress(OSError):  # Some file systems have no links.
                    os.link(state, partial)
                if not partial.exists():
                    shutil.copyfile(state, partial)
                partial.replace(self._folder / PREVIOUS)
        except OSError as error:
            raise Error(f"Could not write {partial} ({describe(error)}).") from error

    @property
    def _state_path(self) -> Path:
        path = self._folder / (PREVIOUS if self._rewinds else STATE)
        if not path.is_file() and not (path.name == STATE and (self._folder / PREVIOUS).is_file()):
            what = "earlier checkpoint" if self._rewinds else "run to resume"
            raise InputError(f"{self._folder.parent} holds no {what}.")
        return path

    def _read(self, path: Path, kind: str) -> tuple[dict[str, Array], Any]:
        try:
            return files.load_arrays(path, kind)
        except InputError as error:
            can_rewind = not self._rewinds and (self._folder / PREVIOUS).is_file()
            advice = " With --rewind, resume goes back to the save before." if can_rewind else ""
            raise InputError(f"{error}{advice}") from None

    def _paths(self, listed: Iterable[Pieces]) -> set[Path]:
        return {self._path(rank, piece) for rank, pieces in enumerate(listed) for piece in pieces}

    def _path(self, rank: int, piece: list[int]) -> Path:
        owner = f"-rank{rank}" if rank else ""
        return self._folder / f"replay-{piece[0]}-{piece[1]}{owner}.safetensors"
