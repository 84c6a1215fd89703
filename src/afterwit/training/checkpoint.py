"""All that `resume` needs. Replacing state.safetensors is what makes a save count."""

from pathlib import Path
from typing import Any

import numpy as np

from afterwit.core import files
from afterwit.core.errors import InputError
from afterwit.training.agent import Agent

_STATE = "state.safetensors"
_ROWS_PER_FILE = 100_000  # Bounds the memory that a save or a load borrows.


class Checkpoint:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._pieces: list[list[int]] = []  # The first row and the end of each replay file.

    def save(self, agent: Agent, header: dict[str, Any]) -> None:
        """Writes the replay rows that are new since the last save, then the state."""
        self._folder.mkdir(exist_ok=True)
        pieces = []
        if (buffer := agent.replay) is not None:
            pieces = [piece for piece in self._pieces if piece[1] > buffer.start]
            for start in range(
                pieces[-1][1] if pieces else buffer.start, buffer.end, _ROWS_PER_FILE
            ):
                pieces.append([start, min(start + _ROWS_PER_FILE, buffer.end)])
                rows = buffer.export(np.arange(*pieces[-1]))
                files.save_arrays(self._piece_path(pieces[-1]), "replay", rows, {})
        header = {**header, "replay": pieces}
        files.save_arrays(self._folder / _STATE, "checkpoint", agent.state(), header)
        self._pieces = pieces
        for stale in set(self._folder.glob("replay-*")) - set(map(self._piece_path, pieces)):
            stale.unlink()

    def header(self) -> dict[str, Any]:
        if not (self._folder / _STATE).is_file():
            raise InputError(f"{self._folder.parent} holds no run to resume.")
        header: dict[str, Any] = files.load_arrays(self._folder / _STATE, "checkpoint")[1]
        return header

    def restore(self, agent: Agent) -> None:
        state, header = files.load_arrays(self._folder / _STATE, "checkpoint")
        self._pieces = header["replay"]
        if agent.replay is not None:
            for piece in self._pieces:
                rows, _ = files.load_arrays(self._piece_path(piece), "replay")
                agent.replay.restore(np.arange(*piece), rows)
        agent.restore(state)

    def _piece_path(self, piece: list[int]) -> Path:
        return self._folder / f"replay-{piece[0]}-{piece[1]}.safetensors"
