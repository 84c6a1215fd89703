"""Baselines' logger: keys with values, gathered into rows, and messages."""

import collections
import contextlib
import functools
import os
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar, ParamSpec, TypeVar

from afterwit.baselines.common.misc_util import mpi_rank
from afterwit.baselines.common.mpi_util import mpi_weighted_mean
from afterwit.baselines.events import read_scalars
from afterwit.baselines.log_writers import CSVOutputFormat as CSVOutputFormat
from afterwit.baselines.log_writers import HumanOutputFormat as HumanOutputFormat
from afterwit.baselines.log_writers import JSONOutputFormat as JSONOutputFormat
from afterwit.baselines.log_writers import KVWriter as KVWriter
from afterwit.baselines.log_writers import PathLike, made, plain
from afterwit.baselines.log_writers import SeqWriter as SeqWriter
from afterwit.baselines.log_writers import TensorBoardOutputFormat as TensorBoardOutputFormat
from afterwit.baselines.log_writers import make_output_format as make_output_format
from afterwit.core.errors import InputError

P = ParamSpec("P")
T = TypeVar("T")

DEBUG, INFO, WARN, ERROR, DISABLED = 10, 20, 30, 40, 50
# Readers of logs pass over folders with -proc in their name, so a run is counted once.
_RUN_FOLDER = "afterwit-proc"


class Logger:
    """Takes names of formats, or writers. Without a `dir`, it makes a temporary one."""

    CURRENT: ClassVar["Logger | None"] = None  # The one that this module's functions use.
    DEFAULT: ClassVar["Logger | None"] = None  # The one that `reset` goes back to.

    def __init__(
        self,
        dir: PathLike | None,
        formats: Iterable[Any] = (),
        suffix: str = "",
        *,
        output_formats: Iterable[Any] = (),
        comm: Any = None,
    ) -> None:
        dir = dir or tempfile.mkdtemp(prefix=time.strftime("openai-%Y-%m-%d-%H-%M-%S-"))
        self.dir, self.level, self.comm = Path(dir).expanduser(), INFO, comm
        self._folder = self.dir / f"logs{suffix}-proc" if suffix else self.dir
        given = [*formats, *output_formats]
        self.formats = {one for one in given if isinstance(one, str)}
        self.output_formats = [make_output_format(n, self._folder) for n in sorted(self.formats)]
        self.output_formats += [one for one in given if not isinstance(one, str)]
        self.name2val: dict[str, Any] = collections.defaultdict(float)
        self.name2cnt: dict[str, int] = collections.defaultdict(int)
        self._is_claimed, self._runs = False, 0

    def claim(self) -> None:
        """Refuses a folder that holds the tables of an earlier run."""
        if not self._is_claimed:
            patterns = ("progress.csv", "progress.json", "tb", f"{_RUN_FOLDER}*")
            for found in (path for pattern in patterns for path in self._folder.glob(pattern)):
                raise InputError(
                    f"{self._folder} already holds a run (it has {found.name}); "
                    "choose another log folder."
                )
            self._is_claimed = True

    def next_run_folder(self) -> Path:
        self.claim()
        self._runs += 1
        return self.dir / f"{_RUN_FOLDER}{self._runs - 1}"

    def logkv(self, key: str, val: Any) -> None:
        self.name2val[key] = val

    def logkv_mean(self, key: str, val: float) -> None:
        self.name2cnt[key] += 1
        self.name2val[key] += (val - self.name2val[key]) / self.name2cnt[key]

    def dumpkvs(self) -> dict[str, Any]:
        """With a `comm`, rank 0 writes the ranks' weighted means."""
        row = dict(self.name2val)
        if self.comm is not None:
            own = {key: (plain(value), self.name2cnt[key] or 1) for key, value in row.items()}
            row = mpi_weighted_mean(self.comm, own)
        self.name2val.clear()
        self.name2cnt.clear()
        if row and self.level < DISABLED:
            self.write(row)
        return row

    def write(self, row: Mapping[str, Any]) -> None:
        self.claim()
        for writer in self.output_formats:
            if hasattr(writer, "writekvs"):
                writer.writekvs(row)

    def log(self, *args: object, level: int = INFO) -> None:
        for writer in self.output_formats:
            if level >= self.level and hasattr(writer, "writeseq"):
                writer.writeseq(map(str, args))

    def set_level(self, level: int) -> None:
        self.level = level

    def set_comm(self, comm: Any) -> None:
        self.comm = comm

    def get_dir(self) -> str:
        return str(self.dir)

    def close(self) -> None:
        for writer in self.output_formats:
            if hasattr(writer, "close"):
                writer.close()


def get_current() -> Logger:
    if Logger.CURRENT is None:
        configure()
    assert Logger.CURRENT is not None
    return Logger.CURRENT


def configure(
    dir: PathLike | None = None,
    format_strs: Iterable[str] | None = None,
    comm: Any = None,
    log_suffix: str = "",
) -> None:
    """`dir` and `format_strs` default to OPENAI_LOGDIR and OPENAI_LOG_FORMAT."""
    rank = mpi_rank()
    if format_strs is None:
        name, usual = ("_MPI", "log") if rank else ("", "stdout,log,csv")
        format_strs = os.environ.get(f"OPENAI_LOG_FORMAT{name}", usual).split(",")
    formats = filter(None, map(str.strip, format_strs))
    suffix = log_suffix + f"-rank{rank:03}" * bool(rank)
    new = Logger(dir or os.environ.get("OPENAI_LOGDIR"), formats, suffix, comm=comm)
    made(new.dir)
    reset()
    Logger.CURRENT = new
    if "stdout" in new.formats:
        print(f"Logging to {new.dir}")


def reset() -> None:
    if Logger.CURRENT is not None and Logger.CURRENT is not Logger.DEFAULT:
        Logger.CURRENT.close()
    Logger.CURRENT = Logger.DEFAULT


@contextlib.contextmanager
def scoped_configure(
    dir: PathLike | None = None, format_strs: Iterable[str] | None = None, comm: Any = None
) -> Iterator[None]:
    outer, Logger.CURRENT = Logger.CURRENT, None
    try:
        configure(dir, format_strs, comm)
        yield
    finally:
        reset()
        Logger.CURRENT = outer


def logkv(key: str, val: Any) -> None:
    get_current().logkv(key, val)


def logkv_mean(key: str, val: float) -> None:
    """The next dump holds the mean of all values given for `key`."""
    get_current().logkv_mean(key, val)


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
    get_current().set_level(level)


def set_comm(comm: Any) -> None:
    get_current().set_comm(comm)


def get_dir() -> str:
    return get_current().get_dir()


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
