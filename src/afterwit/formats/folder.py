"""The run folder: its file names, and the guards against overwriting and against two writers."""

import contextlib
import itertools
import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock

from afterwit.core.errors import Error, InputError, describe
from afterwit.core.files import write_whole

PARAMS = "params.json"
MODEL = "model.safetensors"
BEST = "best.safetensors"
POLICIES = "policies"
VIDEOS = "videos"
CHECKPOINT = "checkpoint"
MONITOR = "0.monitor.csv"
CURVE = "curve.png"
DEMOS = "checkpoint/demos.npz"
DATA = "checkpoint/data.npz"
_SIGNS_OF_A_RUN = (
    PARAMS,
    MODEL,
    BEST,
    POLICIES,
    CHECKPOINT,
    CURVE,
    "*monitor.csv",
    "progress.*",
    "log.txt",
    "tb",
)


def has_no_checkpoint(folder: Path) -> bool:
    """Whether a run was ended here before its first checkpoint, and so has nothing to lose."""
    signs = {found.name for pattern in _SIGNS_OF_A_RUN for found in folder.glob(pattern)}
    saved = {path for path in (folder / CHECKPOINT).glob("*") if path.suffix != ".partial"}
    return signs - {PARAMS} == {CHECKPOINT} and saved <= {folder / DEMOS, folder / DATA}


def require_free(folder: Path) -> None:
    for pattern in () if has_no_checkpoint(folder) else _SIGNS_OF_A_RUN:
        for found in folder.glob(pattern):
            raise InputError(
                f"{folder} already holds a run (it has {found.name}); choose another out folder, "
                "or continue it with afterwit resume."
            )


def create(out: Path | None, algorithm: str, env_id: str | None) -> Path:
    """Makes `out`, or else the first free one of runs/ALGORITHM-ENV-0, -1 and so on."""
    try:
        if out is not None:
            out.mkdir(parents=True, exist_ok=True)
            return out
        Path("runs").mkdir(exist_ok=True)
        name = re.sub(r"[^\w.-]", "_", f"{algorithm}-{env_id or 'env'}")
        for number in itertools.count():
            with contextlib.suppress(FileExistsError):
                (folder := Path("runs") / f"{name}-{number}").mkdir()
                break
        return folder
    except OSError as error:
        raise InputError(f"Could not create {out or 'runs'} ({describe(error)}).") from None


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    lock = filelock.FileLock(folder / ".lock")
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(f"Another process is training in {folder}.") from None
    except OSError as error:
        raise InputError(f"Could not write to {folder} ({describe(error)}).") from None
    try:
        yield
    finally:
        lock.release()


def make(folder: Path) -> None:
    try:
        folder.mkdir(exist_ok=True)
    except OSError as error:
        raise Error(f"Could not create {folder} ({describe(error)}).") from error


def begin(folder: Path, params: Mapping[str, Any]) -> None:
    make(folder / CHECKPOINT)
    write_whole(folder / PARAMS, (json.dumps(params, indent=2) + "\n").encode())
