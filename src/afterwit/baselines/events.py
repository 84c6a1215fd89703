"""Reading the scalars in TensorBoard's event files."""

import collections
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from afterwit.core.errors import InputError, describe
from afterwit.logs.progress import require_formats


def read_scalars(path: Path) -> dict[str, dict[int, float]]:
    """Each tag's value at each step, from a file or from all under a folder."""
    require_formats(["tensorboard"])
    if not (found := sorted(path.rglob("events.*")) if path.is_dir() else [path]):
        raise InputError(f"{path} holds no TensorBoard file.")
    scalars: dict[str, dict[int, float]] = collections.defaultdict(dict)
    for event in (event for file in found for event in _events(file)):
        for value in event.summary.value:
            if value.HasField("simple_value"):
                scalars[value.tag][event.step] = value.simple_value
    return scalars


def _events(file: Path) -> Iterator[Any]:
    """A record is its length in 8 bytes and then its event, each followed by a checksum in 4."""
    from tensorboardX.proto.event_pb2 import Event
    from tensorboardX.record_writer import masked_crc32c

    try:
        content, start = file.read_bytes(), 0
    except OSError as error:
        raise InputError(f"Could not read {file} ({describe(error)}).") from None
    while start < len(content):
        end = start + 12 + int.from_bytes(content[start : start + 8], "little")
        record, checksum = content[start + 12 : end], content[end : end + 4]
        if len(checksum) < 4 or masked_crc32c(record) != int.from_bytes(checksum, "little"):
            message = f"{file} has no whole event at byte {start:,}; the rest is dropped."
            warnings.warn(message, stacklevel=2)
            return
        yield Event.FromString(record)
        start = end + 4
