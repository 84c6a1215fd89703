"""Finding run folders, whether afterwit's, Baselines' or Stable-Baselines3's, and reading them."""

import dataclasses
import json
import os
import re
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from afterwit.core.errors import InputError, describe
from afterwit.core.files import read_text
from afterwit.logs.tables import read_table

Folders = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

_MONITORS = ("monitor.csv", "monitor.json")
_PROGRESS = ("progress.json", "progress.csv")
_ZOO_FOLDER = re.compile(r"[a-z]\w*-([A-Z].*-v\d+)(_\d+)?")  # ALGORITHM-ENV, and perhaps a number.


@dataclasses.dataclass(frozen=True, eq=False)
class Result:
    """The logs of one run. What its folder does not have is empty.

    Attributes:
        dirname: The run folder.
        monitor: A row for each training episode, in order of time.
        progress: The rows of progress.csv.
        metadata: The contents of metadata.json.
        params: The contents of params.json.
        env: The env's id.
        ranks: How many processes wrote monitor files.
    """

    dirname: str
    monitor: pd.DataFrame
    progress: pd.DataFrame
    metadata: dict[str, Any]
    params: dict[str, Any]
    env: str | None
    ranks: int


def load_results(dirs: Folders) -> list[Result]:
    """Reads every run in or under one folder or several, and warns about any line that it drops.

    Args:
        dirs: A folder, or several. Each is a run, or has runs under it.
    """
    return [read_run(folder) for folder in find_runs(dirs)]


def find_runs(dirs: Folders) -> Iterator[Path]:
    seen = set()
    for root in [dirs] if isinstance(dirs, str | os.PathLike) else dirs:
        root = Path(root).expanduser()
        if not root.is_dir():
            what = "is a file; give its folder" if root.exists() else "does not exist"
            raise InputError(f"{root} {what}.")
        for folder, subfolders, files in os.walk(root, onerror=_skip, followlinks=True):
            if (real := Path(folder).resolve()) in seen:
                subfolders.clear()
                continue
            seen.add(real)
            is_run = any(name in _PROGRESS or _is_monitor(name) for name in files)
            subfolders[:] = sorted(n for n in subfolders if not _is_copy(Path(folder, n), is_run))
            if is_run:
                yield Path(folder)


def _is_copy(folder: Path, is_in_a_run: bool) -> bool:
    """Whether it repeats the logs of a run, as Baselines' logger and its other ranks do."""
    if re.fullmatch(r"afterwit-proc\d+" + "|logs.*-proc" * is_in_a_run, folder.name):
        return True
    original = re.fullmatch(r"(.+)-proc\d+", folder.name)
    is_beside = original is not None and (folder.parent / original[1]).is_dir()
    return is_beside and not (folder / "params.json").exists()


def read_run(folder: Path, *, monitor: bool = True, progress: bool = True) -> Result:
    paths = sorted(path for path in folder.iterdir() if monitor and _is_monitor(path.name))
    episodes, env = _merge_monitors(paths)
    params = read_object(folder / "params.json")
    reports = _reports(folder, params.get("log_formats")) if progress else pd.DataFrame()
    in_name = _ZOO_FOLDER.fullmatch(folder.resolve().name) if not params else None
    env = params.get("env") or params.get("env_name") or env or (in_name and in_name[1])
    ranks = {path.name.split(".")[0] for path in paths}
    metadata = read_object(folder / "metadata.json")
    return Result(
        str(folder), episodes, reports, metadata, params, str(env) if env else None, len(ranks)
    )


def _reports(folder: Path, formats: Any) -> pd.DataFrame:
    """A file is stale if the run has stopped writing it, or if the other has more rows."""
    names = [f"progress.{one}" for one in formats] if isinstance(formats, list) else _PROGRESS
    paths = (folder / name for name in _PROGRESS if name in names and (folder / name).exists())
    return max((_read_if_possible(path)[0] for path in paths), key=len, default=pd.DataFrame())


def _is_monitor(name: str) -> bool:
    # An archive made on a Mac has a hidden twin of every file.
    return name.endswith(_MONITORS) and not name.startswith("._")


def _merge_monitors(paths: list[Path]) -> tuple[pd.DataFrame, Any]:
    """Pools the episodes by the clock, with t counted from the earliest start."""
    if not paths:
        return pd.DataFrame(), None
    frames, headers = zip(*(_read_if_possible(path, "r", "l", "t") for path in paths), strict=True)
    starts = [_start(path, header) for path, header in zip(paths, headers, strict=True)]
    first = min((start for start in starts if start is not None), default=0)
    shifted = [
        frame if start is None else frame.assign(t=frame["t"] + (start - first))
        for frame, start in zip(frames, starts, strict=True)
        if len(frame)
    ]
    episodes = pd.concat(shifted or frames[:1])
    if len(shifted) > 1:
        episodes = episodes.sort_values("t", kind="stable")
    # Stable-Baselines3 writes "None" for an env with no id.
    env = next((h["env_id"] for h in headers if h.get("env_id") not in (None, "", "None")), None)
    return episodes.reset_index(drop=True), env


def _start(path: Path, header: dict[str, Any]) -> float | None:
    start = header.get("t_start")
    if start is None or (isinstance(start, int | float) and abs(start) < 1e18):
        return start
    warnings.warn(f"Ignored the t_start of {path}, which is no time: {start!r:.50}.", stacklevel=2)
    return None


def _read_if_possible(path: Path, *required: str) -> tuple[pd.DataFrame, dict[str, Any]]:
    try:
        return read_table(path, required)
    except InputError as error:
        if not isinstance(error.__cause__, OSError):
            raise
        warnings.warn(str(error), stacklevel=2)
        return pd.DataFrame(columns=list(required)), {}


def read_object(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(read_text(path)) if path.exists() else {}
        if isinstance(content, dict):
            return content
        raise ValueError("it holds no names with values")
    except (ValueError, RecursionError) as error:
        warnings.warn(f"Ignored {path} ({describe(error)}).", stacklevel=2)
        return {}


def _skip(error: OSError) -> None:
    warnings.warn(f"Skipped a folder ({describe(error)}).", stacklevel=2)
