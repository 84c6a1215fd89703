"""Baselines' logger. The files are written by the core's `ProgressLog`."""

import collections
import contextlib
import functools
import os
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import numpy as np

from afterwit.baselines.common.misc_util import mpi_rank
from afterwit.core.errors import InputError, describe, unknown
from afterwit.core.files import append
from afterwit.logs.events import read_scalars
from afterwit.logs.progress import ProgressLog, require_formats, table

P = ParamSpec("P")
T = TypeVar("T")
PathLike = str | os.PathLike[str]

DEBUG, INFO, WARN, ERROR, DISABLED = 10, 20, 30, 40, 50
_FORMATS = ("stdout", "log", "csv", "json", "tensorboard")
# Readers of logs pass over folders with -proc in their name, so a run is counted once.
_RUN_FOLDER = "afterwit-proc"


class _Text(str):
    """Passes through the core's tables and JSON, which expect finite numbers, as it is."""

    def __format__(self, specification: str) -> str:
        return " ".join(self.split())

    def __float__(self) -> float:
        return 0.0


def inert(cell: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    is_formula = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
    return _Text(f"'{cell}") if is_formula else cell


class Logger:
    """Writes to one folder, and touches no file before it has something to say."""

    def __init__(self, dir: Path, formats: Iterable[str], suffix: str = "") -> None:
        self.dir, self.formats, self.level = dir, set(formats), INFO
        for name in self.formats.difference(_FORMATS):
            raise unknown("log format", name, _FORMATS)
        require_formats(["tensorboard"] if "tensorboard" in self.formats else [])
        self.name2val: dict[str, Any] = collections.defaultdict(float)
        self.name2cnt: dict[str, int] = collections.defaultdict(int)
        self.comm: Any = None
        self._folder = dir / f"logs{suffix}-proc" if suffix else dir
        self._tables: dict[str, ProgressLog] | None = None
        self._board: Any = None
        self._dumps = self._runs = 0

    def claim(self) -> dict[str, ProgressLog]:
        """Opens the tables, unless those of an earlier run are there."""
        if self._tables is None:
            patterns = ("progress.csv", "progress.json", "tb", f"{_RUN_FOLDER}*")
            for found in (path for pattern in patterns for path in self._folder.glob(pattern)):
                raise InputError(
                    f"{self._folder} already holds a run (it has {found.name}); "
                    "choose another log folder."
                )
            self._tables = {}
        return self._tables

    def next_run_folder(self) -> Path:
        self.claim()
        self._runs += 1
        return self.dir / f"{_RUN_FOLDER}{self._runs - 1}"

    def dumpkvs(self) -> dict[str, Any]:
        row = dict(self.name2val) if self.comm is None else self._pooled()
        self.name2val.clear()
        self.name2cnt.clear()
        if row and self.level < DISABLED:
            self.write(row)
        return row

    def write(self, row: Mapping[str, Any]) -> None:
        plain: dict[str, Any] = {str(key): _plain(value) for key, value in row.items()}
        tables, self._dumps = self.claim(), self._dumps + 1
        self._say(table(plain))
        if "csv" in self.formats:
            if "csv" not in tables:
                tables["csv"] = ProgressLog(_made(self._folder), ["csv"], [])
            tables["csv"].write({inert(key): inert(value) for key, value in plain.items()})
        if "json" in self.formats:
            if "json" not in tables:
                tables["json"] = ProgressLog(_made(self._folder), ["json"], [])
            tables["json"].write(plain)
        if "tensorboard" in self.formats:
            from tensorboardX import SummaryWriter

            self._board = self._board or SummaryWriter(str(self._folder / "tb"))
            for key, value in plain.items():
                if not isinstance(value, str):
                    self._board.add_scalar(key, value, self._dumps)
            self._board.flush()

    def log(self, *args: object, level: int = INFO) -> None:
        if level >= self.level:
            self._say(" ".join(map(str, args)))

    def close(self) -> None:
        if self._board:
            self._board.close()
            self._board = None

    def _say(self, message: str) -> None:
        if "stdout" in self.formats:
            print(message, flush=True)
        if "log" in self.formats:
            append(_made(self._folder) / "log.txt", message + "\n")

    def _pooled(self) -> dict[str, Any]:
        """The ranks' weighted means, on rank 0."""
        own = {key: (value, self.name2cnt[key] or 1) for key, value in self.name2val.items()}
        by_key = collections.defaultdict(list)
        for theirs in self.comm.gather(own) or ():
            for key, pair in theirs.items():
                by_key[key].append(pair)
        return {
            key: pairs[0][0]
            if isinstance(_plain(pairs[0][0]), str)
            else sum(v * n for v, n in pairs) / sum(n for _, n in pairs)
            for key, pairs in by_key.items()
        }


def _plain(value: Any) -> Any:
    if hasattr(value, "dtype") and np.size(value) == 1:
        value = np.asarray(value).item()
    return value if isinstance(value, int | float) else _Text(value)


def _made(folder: Path) -> Path:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as failure:
        raise InputError(f"Could not create {folder} ({describe(failure)}).") from None
    return folder


_current: Logger | None = None


def get_current() -> Logger:
    if _current is None:
        configure()
    assert _current is not None
    return _current


def configure(
    dir: PathLike | None = None,
    format_strs: Iterable[str] | None = None,
    comm: Any = None,
    log_suffix: str = "",
) -> None:
    """`dir` and `format_strs` default to OPENAI_LOGDIR and OPENAI_LOG_FORMAT."""
    global _current
    rank = mpi_rank()
    if format_strs is None:
        name, usual = ("_MPI", "log") if rank else ("", "stdout,log,csv")
        format_strs = os.environ.get(f"OPENAI_LOG_FORMAT{name}", usual).split(",")
    dir = dir or os.environ.get("OPENAI_LOGDIR")
    dir = dir or tempfile.mkdtemp(prefix=time.strftime("openai-%Y-%m-%d-%H-%M-%S-"))
    formats = filter(None, map(str.strip, format_strs))
    new = Logger(Path(dir).expanduser(), formats, log_suffix + f"-rank{rank:03}" * bool(rank))
    _made(new.dir)
    reset()
    _current, new.comm = new, comm
    if "stdout" in new.formats:
        print(f"Logging to {new.dir}")


def reset() -> None:
    global _current
    if _current is not None:
        _current.close()
    _current = None


@contextlib.contextmanager
def scoped_configure(
    dir: PathLike | None = None, format_strs: Iterable[str] | None = None, comm: Any = None
) -> Iterator[None]:
    global _current
    outer, _current = _current, None
    try:
        configure(dir, format_strs, comm)
        yield
    finally:
        reset()
        _current = outer


def logkv(key: str, val: Any) -> None:
    get_current().name2val[key] = val


def logkv_mean(key: str, val: float) -> None:
    """The next dump holds the mean of all values given for `key`."""
    values, counts = get_current().name2val, get_current().name2cnt
    counts[key] += 1
    values[key] += (val - values[key]) / counts[key]


def logkvs(d: Mapping[str, Any]) -> None:
    get_current().name2val.update(d)


def dumpkvs() -> dict[str, Any]:
    return get_current().dumpkvs()


def getkvs() -> dict[str, Any]:
    return get_current().name2val


def log(*args: object, level: int = INFO) -> None:
    get_current().log(*args, level=level)


debug, info, warn, error = (functools.partial(log, level=n) for n in (DEBUG, INFO, WARN, ERROR))
record_tabular, dump_tabular = logkv, dumpkvs


def set_level(level: int) -> None:
    get_current().level = level


def set_comm(comm: Any) -> None:
    get_current().comm = comm


def get_dir() -> str:
    return str(get_current().dir)


@contextlib.contextmanager
def profile_kv(scopename: str) -> Iterator[None]:
    """Adds the block's seconds to the key wait_<scopename>."""
    start = time.perf_counter()
    try:
        yield
    finally:
        getkvs()[f"wait_{scopename}"] += time.perf_counter() - start


def profile(n: str) -> Callable[[Callable[P, T]], Callable[P, T]]:
    return profile_kv(n)


def read_csv(fname: PathLike) -> Any:
    import pandas as pd

    return pd.read_csv(fname)


def read_json(fname: PathLike) -> Any:
    import pandas as pd

    return pd.read_json(Path(fname), lines=True, convert_dates=False)


def read_tb(path: PathLike) -> Any:
    """A row for each step, with step 1 at index 0."""
    import pandas as pd

    frame = pd.DataFrame(read_scalars(Path(path))).sort_index().sort_index(axis="columns")
    return frame.set_axis(frame.index - 1)
