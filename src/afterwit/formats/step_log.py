"""A robot's steps since the last checkpoint, written as they come, so that a kill loses none."""

import dataclasses
import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import safetensors.numpy

from afterwit.core.errors import Error, describe
from afterwit.core.steps import Episode, Steps
from afterwit.replay.episodes import steps_from_arrays, steps_to_arrays

_SIZE = 8  # Bytes that give the length of each entry, which is a safetensors file.


@dataclasses.dataclass(frozen=True)
class StepLog:
    path: Path

    def append(self, cycle: int, steps: Steps, episodes: list[Episode]) -> None:
        ended = json.dumps([one._replace(info={}) for one in episodes]).encode()
        arrays = steps_to_arrays(steps) | {"episodes": np.frombuffer(ended, np.uint8)}
        entry = safetensors.numpy.save(arrays | {"cycle": np.array([cycle])})
        try:
            with self.path.open("ab") as file:
                file.write(len(entry).to_bytes(_SIZE) + entry)
        except OSError as error:
            raise Error(f"Could not write {self.path} ({describe(error)}).") from error

    def since(self, cycle: int) -> Iterator[tuple[Steps, list[Episode]]]:
        """An entry that the kill cut short is left out."""
        content = memoryview(self.path.read_bytes() if self.path.is_file() else b"")
        while 0 < (size := int.from_bytes(content[:_SIZE])) <= len(content) - _SIZE:
            arrays = safetensors.numpy.load(bytes(content[_SIZE : _SIZE + size]))
            content = content[_SIZE + size :]
            if arrays["cycle"][0] >= cycle:
                ended = json.loads(arrays["episodes"].tobytes())
                yield steps_from_arrays(arrays), [Episode(*one) for one in ended]

    def clear(self) -> None:
        self.path.unlink(missing_ok=True)
