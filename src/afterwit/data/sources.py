"""Finding the arrays of recorded episodes: in files, folders, datasets and from Python."""

import contextlib
import dataclasses
import functools
import importlib.util
import json
import os
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from afterwit.core.errors import InputError
from afterwit.core.memory import require_memory
from afterwit.data import hdf5, lerobot, recording
from afterwit.data.dataset import ACTIONS, INFOS, REWARDS, SHAPES, is_observed
from afterwit.data.recording import OBSERVATIONS
from afterwit.data.stored import Episode, Unread, scaled_down
from afterwit.envs.names import leaves

Log = Mapping[str, Any]  # Arrays by name.
NEXT = "next_"
_COPIES = ("checkpoint/data.npz", "checkpoint/demos.npz")


@dataclasses.dataclass(frozen=True, eq=False)
class Arrays:
    """Data from Python: a mapping of arrays, or one for each episode or log."""

    logs: Sequence[Log]

    def __str__(self) -> str:
        return "given as arrays"


def absolute(source: str | os.PathLike[str]) -> str:
    """So that a run resumes from any folder. A Minari id stays as it is."""
    path = Path(source).expanduser()
    return str(path.absolute() if source and (path.exists() or hdf5.named(str(path))) else source)


def scales_frames(source: str) -> bool:
    """Whether its images are scaled as they are read."""
    return bool(hdf5.named(source)) or lerobot.is_dataset(Path(source).expanduser())


def listed(
    source: str | Arrays, with_infos: bool, most: int | None
) -> Iterator[tuple[str, Path | Log | Episode]]:
    """Each log, with a name if there may be several. No more than `most` are needed."""
    if isinstance(source, Arrays):
        for number, log in enumerate(source.logs):
            yield f"entry {number}" * (len(source.logs) > 1), log
    elif lerobot.is_dataset(path := Path(source).expanduser()):
        yield from lerobot.logs(path, most, with_infos)
    elif data := _minari_folder(path):
        yield from _from_minari(data, with_infos)
    elif file_and_mask := hdf5.named(source):
        yield from hdf5.logs(*file_and_mask, most)
    elif path.is_file():
        yield "", path
    elif path.is_dir():
        yield from ((str(file), path / file) for file in _files_in(path))
    else:
        raise InputError("it is neither a file, a folder nor a local Minari dataset")


@contextlib.contextmanager
def opened(log: Path | Log | Episode, unpickle: bool) -> Iterator[Log]:
    """With an array for each part of the observation."""
    if not isinstance(log, Path):
        yield log.arrays if isinstance(log, Episode) else _flattened(log)
        return
    if log.suffix in (".json", ".jsonl", ".parquet", ".mp4"):
        raise InputError("it is only one file of a dataset; give the dataset's folder")
    if not zipfile.is_zipfile(log):
        raise InputError("it is empty, cut short or damaged: not a whole .npz file")
    with zipfile.ZipFile(log) as archive:
        require_memory("it", sum(member.file_size for member in archive.infolist()))
    with np.load(log, allow_pickle=unpickle) as arrays:
        if any(name.startswith(SHAPES) for name in arrays):
            yield _with_scaled_frames(dict(arrays))
        else:
            yield _flattened(_from_baselines(arrays)) if "acs" in arrays else arrays


def require(arrays: Log, *names: str) -> None:
    for name in names:
        if name not in arrays:
            raise InputError(f"it has no array named {name}, only {', '.join(arrays) or 'none'}")


def _files_in(folder: Path) -> list[Path]:
    """Leaves out the hidden twins that a Mac makes, and the copies that runs keep of their data."""
    found = (f.relative_to(folder) for f in folder.rglob("*") if f.suffix.lower() == ".npz")
    shown = sorted(f for f in found if not any(part.startswith(".") for part in f.parts))
    copies = {f for f in shown if any(map(f.match, _COPIES))}
    copies = {f for f in copies if (folder / f.parents[1] / "params.json").exists()}
    of_this_run = [file for file in shown if file.as_posix() in _COPIES]
    if not (files := [file for file in shown if file not in copies] or of_this_run):
        but = " but the copies that runs keep" if copies else ""
        datasets = f"no Minari dataset and no {lerobot.INFO} of a LeRobotDataset"
        raise InputError(f"it is a folder with no .npz file{but}, {datasets}")
    return files


def _flattened(log: Log) -> Log:
    """Observations and actions may be dicts of arrays, or a list with a dict for each step."""
    arrays = {str(name): values for name, values in log.items()}
    for name in (OBSERVATIONS, NEXT + OBSERVATIONS, ACTIONS):
        if (given := arrays.pop(name, None)) is not None:
            by_step = isinstance(given, list) and given and isinstance(given[0], Mapping)
            is_nested = name != ACTIONS or isinstance(given, Mapping)  # zip gives rows as a tuple.
            parts = leaves(given, name) if is_nested else {name: given}
            arrays |= recording.columns(given, name) if by_step else parts
    return arrays


def _with_scaled_frames(copy: Log) -> Log:
    """A run's copy of frames stands for the camera's, unless larger ones are asked for."""

    def read(name: str, shape: tuple[int, ...]) -> Any:
        if np.less(own := copy[name].shape[1:], shape).any():
            raise InputError(f"{name} was scaled down, so image_size must be at most {max(own)}")
        return copy[name] if own == shape else scaled_down(copy[name], shape)

    log = dict(copy)
    for name, values in copy.items():
        if is_observed(name) and values.dtype == np.uint8 and values.ndim > 2:
            shape = tuple(map(int, copy.get(SHAPES + name, values.shape[1:])))
            log[name] = Unread(shape, True, functools.partial(read, name))
    return log


def _from_baselines(arrays: Log) -> Log:
    """GAIL's layout has T arrays for observations, and rews. HER's has T + 1 dicts, and info."""
    require(arrays, "obs")
    names = {"acs": ACTIONS, "obs": OBSERVATIONS, "rews": REWARDS, "info": INFOS}
    fields = {name: arrays[name] for name in names if name in arrays}
    if not fields["acs"].size:
        raise InputError("it holds no steps")
    lengths = np.array(list(map(len, fields["acs"])))
    for name, episodes in fields.items():
        if len(episodes) != len(lengths):
            raise InputError(f"acs has {len(lengths):,} episodes, and {name} {len(episodes):,}")
        has_last = name == "obs" and len(episodes[0]) > lengths[0]
        for n in np.flatnonzero(list(map(len, episodes)) != lengths + has_last)[:1]:
            rows = f"{len(episodes[n]):,} rows for {lengths[n]:,} actions"
            raise InputError(f"episode {n}: {name} has {rows}")
    log = {names[n]: [row for one in episodes for row in one] for n, episodes in fields.items()}
    log |= recording.columns(log.pop(OBSERVATIONS))
    return {**log, "lengths": lengths, "endings": np.full(len(lengths), recording.UNKNOWN)}


def _minari_folder(path: Path) -> Path | None:
    home = Path(os.environ.get("MINARI_DATASETS_PATH") or Path.home() / ".minari" / "datasets")
    places = (
        path / "data",
        path.parent if path.name == "main_data.hdf5" else path,
        home / path / "data",
    )
    found = (place for place in places if (place / "metadata.json").is_file())
    return next((place for place in found if not any(place.glob("*.npz"))), None)


def _from_minari(data: Path, with_infos: bool) -> Iterator[tuple[str, Log]]:
    metadata = json.loads((data / "metadata.json").read_text(encoding="utf-8"))
    kind = "arrow" if metadata.get("data_format") in ("arrow", "parquet") else "hdf5"
    if not all(map(importlib.util.find_spec, ("minari", "h5py" if kind == "hdf5" else "pyarrow"))):
        raise InputError(f"it needs an extra package; run: pip install 'minari[{kind}]'")
    if not {"observation_space", "action_space"} <= metadata.keys():
        raise InputError(
            "it states no spaces, so Minari would import and run the env that it names"
        )
    import minari

    for number, episode in enumerate(minari.MinariDataset(data).iterate_episodes()):
        log: dict[str, Any] = {n: getattr(episode, n) for n in (OBSERVATIONS, ACTIONS, REWARDS)}
        log |= leaves(log.pop(ACTIONS), ACTIONS)
        log["endings"] = [int(episode.terminations[-1:].any())]
        if with_infos:
            log[INFOS] = [_row(episode.infos or {}, row) for row in range(-len(log[REWARDS]), 0)]
        yield f"entry {number}", log


def _row(columns: Log, index: int) -> dict[str, Any]:
    """Counted from the end, since a column may start with the reset's info."""
    return {k: _row(v, index) if isinstance(v, Mapping) else v[index] for k, v in columns.items()}
