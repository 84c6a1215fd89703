"""A robot's steps since the last checkpoint, written as they come, so that a kill loses none."""

import json
import struct
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import safetensors.numpy

from afterwit.core import files
from afterwit.core.errors import Error, describe
from afterwit.core.steps import Episode, Steps
from afterwit.replay.episodes import steps_from_arrays, steps_to_arrays

_HEAD = struct.Struct(">QQ")  # A step's number, and the length of the safetensors file after it.


class StepLog:
    """It writes on a thread of its own, which waits for nothing but the disk."""

    def __init__(self, path: Path) -> None:
        self._path, self._writer = path, ThreadPoolExecutor(1, "afterwit-steps")
        self._written: Future[None] | None = None

    def append(self, number: int, step: Steps, episodes: list[Episode]) -> None:
        if self._written and self._written.done():
            self._written.result()
        self._written = self._writer.submit(self._append, number, step, episodes)

    def since(self, first: int) -> Iterator[tuple[Steps, list[Episode]]]:
        for entry in self._entries(first):
            arrays = safetensors.numpy.load(entry[_HEAD.size :])
            ended = json.loads(arrays["episodes"].tobytes())
            yield steps_from_arrays(arrays), [Episode(*one) for one in ended]

    def drop_before(self, first: int) -> None:
        def drop() -> None:
            if kept := b"".join(self._entries(first)):
                files.write_whole(self._path, kept)
            else:
                self._path.unlink(missing_ok=True)

        self._writer.submit(drop).result()

    def _append(self, number: int, step: Steps, episodes: list[Episode]) -> None:
        ended = json.dumps([one._replace(info={}) for one in episodes]).encode()
        arrays = steps_to_arrays(step) | {"episodes": np.frombuffer(ended, np.uint8)}
        entry = safetensors.numpy.save(arrays)
        try:
            with self._path.open("ab") as file:
                file.write(_HEAD.pack(number, len(entry)) + entry)
        except OSError as error:
            raise Error(f"Could not write {self._path} ({describe(error)}).") from error

    def _entries(self, first: int) -> Iterator[bytes]:
        """One that a kill cut short is left out."""
        content, start = self._path.read_bytes() if self._path.is_file() else b"", 0
        while start + _HEAD.size <= len(content):
            number, size = _HEAD.unpack_from(content, start)
            end = start + _HEAD.size + size
            if size and number >= first and end <= len(content):
                yield content[start:end]
            start = end
