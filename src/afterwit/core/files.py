"""Files of arrays with a JSON header. A save is whole or absent, and loading runs no code."""

import contextlib
import json
import os
import time
import warnings
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import safetensors
import safetensors.numpy

from afterwit.core.errors import Error, InputError, describe
from afterwit.core.steps import Array

FORMAT_VERSION = 3
_PAUSES = (0.1, 0.4, 1.5)  # Seconds.
_locked: set[Path] = set()  # The logs that the user has been warned of.


def decode(content: bytes) -> str:
    """A text file's content, with every kind of line end as a line feed."""
    try:
        # A log that was emptied under its writer starts with NUL bytes, which are no UTF-32.
        text = content.decode(json.detect_encoding(content[:4].removeprefix(b"\0" * 4)))
    except UnicodeDecodeError as error:
        raise ValueError(
            f"byte {error.start:,} is not {error.encoding}; save it as UTF-8"
        ) from None
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: Path, most_bytes: int | None = None) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(most_bytes and most_bytes + 1)
        if most_bytes and len(content) > most_bytes:
            raise ValueError(f"it is larger than {most_bytes:,} bytes")
        return decode(content)
    except (OSError, ValueError) as error:
        raise InputError(f"Could not read {path} ({describe(error)}).") from error


def write_whole(path: Path, content: bytes) -> None:
    with writing_whole(path) as file:
        file.write(content)


@contextlib.contextmanager
def writing_whole(path: Path) -> Iterator[BinaryIO]:
    """Replaces `path` in one step, so that a crash leaves the old file or the new."""
    partial = path.with_name(path.name + ".partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        for pause in _PAUSES:  # Windows refuses while the file is being read, as eval may do.
            with contextlib.suppress(PermissionError):
                partial.replace(path)
                return
            time.sleep(pause)
        partial.replace(path)
    except OSError as error:
        raise Error(f"Could not write {path} ({describe(error)}).") from error
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def append(path: Path, text: str) -> None:
    """Adds to a log. Windows refuses that while Excel has it open, and then a copy grows."""
    try:
        if not _pending(path).exists():
            try:
                return _append(path, text)
            except PermissionError:
                if not path.is_file():
                    raise
                write_whole(_pending(path), path.read_bytes())
        _append(_pending(path), text)
        _catch_up(path)
    except OSError as error:
        raise Error(f"Could not write {path} ({describe(error)}).") from error


def rewrite(path: Path, content: bytes) -> None:
    """As `write_whole`, for a log, which may be open in another program."""
    write_whole(_pending(path), content)
    try:
        _catch_up(path)
    except OSError as error:
        raise Error(f"Could not write {path} ({describe(error)}).") from error


def latest(path: Path) -> Path:
    """Where the whole of a log is."""
    return _pending(path) if _pending(path).exists() else path


def _pending(path: Path) -> Path:
    return path.with_name(path.name + ".new")


def _append(path: Path, text: str) -> None:
    with path.open("a", encoding="utf-8", newline="") as file:
        file.write(text)


def _catch_up(path: Path) -> None:
    try:
        _pending(path).replace(path)
    except PermissionError:
        if path not in _locked:
            _locked.add(path)
            warnings.warn(
                f"{path} is locked, perhaps by a program that has it open. Until it is free, "
                f"the whole of it is kept in {_pending(path).name}.",
                stacklevel=3,
            )
    else:
        _locked.discard(path)


def save_arrays(path: Path, kind: str, arrays: Mapping[str, Any], header: Any) -> None:
    packed = {name: np.asarray(values, order="C") for name, values in arrays.items()}
    text = json.dumps(header)
    metadata = {
        "format": f"afterwit {kind}",
        "version": str(FORMAT_VERSION),
        "header": text,
        "crc32": checksum(packed, text),
    }
    write_whole(path, safetensors.numpy.save(packed, metadata))


def load_arrays(path: Path, kind: str) -> tuple[dict[str, Array], Any]:
    """The arrays, and the header with its format's "version"; or else what is wrong with it."""
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            metadata = file.metadata() or {}
            if metadata.get("format") != f"afterwit {kind}":
                raise InputError(f"{path} is not an afterwit {kind} file.")
            if metadata.get("version") not in [str(n + 1) for n in range(FORMAT_VERSION)]:
                raise InputError(
                    f"{path} has format version {metadata.get('version')}, and this release "
                    f"reads up to version {FORMAT_VERSION}; upgrade afterwit."
                )
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, OSError) as error:
        raise InputError(f"{path} is damaged or is no {kind} file ({describe(error)}).") from None
    if metadata.get("crc32") != checksum(arrays, metadata.get("header", "")):
        raise InputError(f"{path} is damaged (its checksum does not match).")
    return arrays, {**json.loads(metadata["header"]), "version": int(metadata["version"])}


def group(arrays: Mapping[str, Array], name: str) -> dict[str, Array]:
    """The arrays named "name/...", without that prefix."""
    prefix = f"{name}/"
    return {key.removeprefix(prefix): v for key, v in arrays.items() if key.startswith(prefix)}


def prefixed(name: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
    """The inverse of `group`."""
    return {f"{name}/{key}": values for key, values in arrays.items()}


def checksum(arrays: Mapping[str, Array], header: str = "") -> str:
    total = zlib.crc32(header.encode())
    for name, values in sorted(arrays.items()):
        total = zlib.crc32(f"{name} {values.dtype} {values.shape}".encode(), total)
        total = zlib.crc32(np.ascontiguousarray(values).reshape(-1).view(np.uint8).data, total)
    return f"{total:08x}"
