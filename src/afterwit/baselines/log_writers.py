"""The logger's formats. A writer touches no file before it has something to say."""

import json
import math
import os
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from afterwit.core.errors import InputError, describe, unknown
from afterwit.core.files import append, rewrite
from afterwit.logs.progress import csv_line, require_formats, table

PathLike = str | os.PathLike[str]


class KVWriter:
    def writekvs(self, kvs: Mapping[str, Any]) -> None:
        raise NotImplementedError

    def close(self) -> None:
        """Releases whatever is open."""


class SeqWriter:
    def writeseq(self, seq: Iterable[str]) -> None:
        raise NotImplementedError


class HumanOutputFormat(KVWriter, SeqWriter):
    """Tables and messages. None stands for whatever `sys.stdout` is at the time."""

    def __init__(self, filename_or_file: PathLike | TextIO | None) -> None:
        self._target = filename_or_file

    def writekvs(self, kvs: Mapping[str, Any]) -> None:
        if kvs:
            self.writeseq([table(_plain_row(kvs))])

    def writeseq(self, seq: Iterable[str]) -> None:
        if isinstance(self._target, str | os.PathLike):
            made(Path(self._target).parent)
            append(Path(self._target), " ".join(seq) + "\n")
        else:
            print(*seq, file=self._target or sys.stdout, flush=True)


class _TableFile(KVWriter):
    def __init__(self, filename: PathLike) -> None:
        self._path, self._is_claimed = Path(filename), False

    def _claimed(self) -> Path:
        if not self._is_claimed:
            if self._path.is_file() and self._path.stat().st_size:
                raise InputError(f"{self._path} already holds a log; choose another name.")
            made(self._path.parent)
            self._is_claimed = True
        return self._path


class JSONOutputFormat(_TableFile):
    def writekvs(self, kvs: Mapping[str, Any]) -> None:
        row = {
            key: None if isinstance(value, float) and not math.isfinite(value) else value
            for key, value in _plain_row(kvs).items()
        }
        append(self._claimed(), json.dumps(row) + "\n")


class CSVOutputFormat(_TableFile):
    """New keys become new columns at the right, and earlier rows are padded."""

    def __init__(self, filename: PathLike) -> None:
        super().__init__(filename)
        self.keys: list[str] = []
        self._rows: list[dict[str, Any]] = []

    def writekvs(self, kvs: Mapping[str, Any]) -> None:
        path, row = self._claimed(), _plain_row(kvs)
        self._rows.append(row)
        if new := sorted(row.keys() - self.keys):
            self.keys += new
            lines = [csv_line(self.keys, "\n"), *map(self._line, self._rows)]
            rewrite(path, "".join(lines).encode())
        else:
            append(path, self._line(row))

    def _line(self, row: Mapping[str, Any]) -> str:
        return csv_line((row.get(key, "") for key in self.keys), "\n")


class TensorBoardOutputFormat(KVWriter):
    def __init__(self, dir: PathLike) -> None:
        require_formats(["tensorboard"])
        self.dir, self.step = dir, 1
        self._board: Any = None

    def writekvs(self, kvs: Mapping[str, Any]) -> None:
        from tensorboardX import SummaryWriter

        self._board = self._board or SummaryWriter(str(self.dir))
        for key, value in _plain_row(kvs).items():
            if not isinstance(value, str):
                self._board.add_scalar(key, value, self.step)
        self._board.flush()
        self.step += 1

    def close(self) -> None:
        if self._board:
            self._board.close()
            self._board = None


def make_output_format(format: str, ev_dir: PathLike, log_suffix: str = "") -> KVWriter:
    kinds: dict[str, tuple[Any, str]] = {
        "stdout": (lambda _: HumanOutputFormat(None), ""),
        "log": (HumanOutputFormat, f"log{log_suffix}.txt"),
        "csv": (CSVOutputFormat, f"progress{log_suffix}.csv"),
        "json": (JSONOutputFormat, f"progress{log_suffix}.json"),
        "tensorboard": (TensorBoardOutputFormat, f"tb{log_suffix}"),
    }
    if format not in kinds:
        raise unknown("log format", format, kinds)
    kind, name = kinds[format]
    writer: KVWriter = kind(Path(ev_dir, name))
    return writer


class _Text(str):
    """Passes through the core's tables, which expect numbers, on one line."""

    def __format__(self, specification: str) -> str:
        return " ".join(self.split())


def plain(value: Any) -> Any:
    """A Python number, or else text."""
    if hasattr(value, "dtype") and np.size(value) == 1:
        value = np.asarray(value).item()
    return value if isinstance(value, int | float) else _Text(value)


def _plain_row(row: Mapping[str, Any]) -> dict[str, Any]:
    return {str(key): plain(value) for key, value in row.items()}


def made(folder: Path) -> Path:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as failure:
        raise InputError(f"Could not create {folder} ({describe(failure)}).") from None
    return folder
