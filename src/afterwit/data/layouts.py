"""Reading logged data: files, folders of them and arrays, in the layouts that people use."""

import dataclasses
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from afterwit.core import infos
from afterwit.core.errors import InputError
from afterwit.core.steps import Array
from afterwit.data import dataset, recording, sources
from afterwit.data.dataset import ACTIONS, INFOS, REWARDS, Dataset, Origin
from afterwit.data.recording import OBSERVATIONS, Recording

_NEXT = "next_"
# Flags on an episode's last row: Gymnasium's, Minari's, D4RL's and OGBench's.
_TERMINATIONS = ("terminated", "terminations", "terminals")
_TRUNCATIONS = ("truncated", "truncations", "timeouts", "dones")
_ENDS = ("lengths", "endings")
_KNOWN = (ACTIONS, REWARDS, INFOS, *_ENDS, "format", "version", "valids")


@dataclasses.dataclass(frozen=True, eq=False)
class Arrays:
    """Data from Python: a mapping of arrays, or one for each episode or log."""

    logs: Sequence[Mapping[str, Any]]

    def __str__(self) -> str:
        return "given as arrays"


def read(source: str | Arrays, *, unpickle: bool = False, with_infos: bool = False) -> Dataset:
    """Infos take far more memory than all else, so they are read only if they are needed."""
    try:
        logs: dict[str, Path | Mapping[str, Any]]
        if isinstance(source, Arrays):
            logs = {f"entry {i}" * (len(source.logs) > 1): x for i, x in enumerate(source.logs)}
        elif (path := Path(source).expanduser()).is_dir() and not sources.minari_folder(path):
            logs = {str(file.relative_to(path)): file for file in _files_in(path)}
        else:
            logs = {"": path}
        return dataset.joined(_named(n, _parts(x, unpickle, with_infos)) for n, x in logs.items())
    except InputError as error:
        raise InputError(f"Could not use the data {source}: {sources.fault(error)}.") from None


def _files_in(folder: Path) -> list[Path]:
    """An archive made on a Mac has a hidden twin of every file."""
    found = (file for file in folder.rglob("*") if file.suffix.lower() == ".npz")
    shown = [f for f in found if not any(p.startswith(".") for p in f.relative_to(folder).parts)]
    if not shown:
        raise InputError("it is a folder with no .npz file, and no Minari dataset")
    return sorted(shown, key=lambda file: file.parts)


def _named(name: str, parts: Iterator[Dataset]) -> Dataset:
    try:
        whole = dataset.joined(parts)
    except Exception as error:  # Damage can surface as almost anything.
        raise InputError(f"{name}: {sources.fault(error)}".removeprefix(": ")) from None
    return dataclasses.replace(whole, origins=(dataclasses.replace(whole.origins[0], name=name),))


def _parts(path: Path | Mapping[str, Any], unpickle: bool, with_infos: bool) -> Iterator[Dataset]:
    if isinstance(path, Mapping):
        yield _from_arrays(_flattened(path), with_infos)
        return
    if path.is_file() and path.suffix != ".hdf5":
        if not zipfile.is_zipfile(path):
            raise InputError("it is not a whole .npz file; save arrays with numpy.savez")
        with sources.opened(path, unpickle) as arrays:
            if "acs" not in arrays:
                yield _from_arrays(arrays, with_infos)
                return
    for number, episode in enumerate(sources.episodes(path, unpickle, with_infos)):
        try:
            part = _from_arrays(_arrays_of(episode), with_infos)
            yield dataclasses.replace(part, origins=(Origin(""),))
        except InputError as error:
            raise InputError(f"episode {number}: {error}") from None


def _arrays_of(episode: Recording) -> dict[str, Any]:
    optional = {REWARDS: episode.rewards, INFOS: episode.infos}
    arrays = {name: values for name, values in optional.items() if values is not None}
    ends = {"lengths": [len(episode.actions)], "endings": [episode.ending]}
    return {**episode.observations, ACTIONS: episode.actions, **arrays, **ends}


def _flattened(log: Mapping[str, Any]) -> dict[str, Any]:
    """Observations may be dicts of arrays, or a list with a dict for each step."""
    arrays = {str(name): values for name, values in log.items()}
    for prefix in ("", _NEXT):
        if (seen := arrays.pop(prefix + OBSERVATIONS, None)) is not None:
            by_step = isinstance(seen, list) and seen and isinstance(seen[0], Mapping)
            parts = recording.columns(seen) if by_step else recording.leaves(seen)
            arrays |= {prefix + name: values for name, values in parts.items()}
    return arrays


def _from_arrays(arrays: Mapping[str, Any], with_infos: bool) -> Dataset:
    parts = [name for name in arrays if name.partition("/")[0] == OBSERVATIONS]
    sources.require(arrays, *(parts or [OBSERVATIONS]), ACTIONS)
    if str(arrays.get("format")) == dataset.FORMAT:
        return _from_a_copy(arrays, with_infos)
    if "version" in arrays and str(arrays.get("format")) == recording.FORMAT:
        recording.require_version(arrays)
    columns = {n: recording.numbers(n, arrays[n]) for n in (ACTIONS, REWARDS) if n in arrays}
    if with_infos and INFOS in arrays:
        given = np.asarray(arrays[INFOS])
        columns[INFOS] = given if given.dtype == object else infos.from_bytes(given)
    columns |= {name: recording.numbers(name, arrays[name]) for name in parts}
    count, seen = len(columns[ACTIONS]), len(columns[parts[0]])
    for name, values in columns.items():
        like = parts[0] if name in parts else ACTIONS
        if len(values) != len(columns[like]):
            raise InputError(f"{name} has {len(values):,} rows, and {like} {len(columns[like]):,}")
    if not count:
        raise InputError("it holds no steps")

    notes: list[str] = []
    lengths, terminated = _episodes(arrays, count, notes)
    ends, follows = lengths.cumsum(), all(_NEXT + name in arrays for name in parts)
    steps = [name for name in columns if name not in parts]
    if seen not in (count, count + len(lengths)):
        raise InputError(
            f"{parts[0]} has {seen:,} rows. For {count:,} actions in {len(lengths):,} episodes it "
            f"needs {count:,}, or {count + len(lengths):,} with each episode's last observation"
        )
    last: dict[str, Array] = {}
    if seen > count:
        repeated = dict.fromkeys(steps, ends)
    elif follows:
        repeated = dict.fromkeys(columns, ends)
        last = {name: _last(name, columns[name], arrays[_NEXT + name], ends) for name in parts}
    else:  # A last action has no outcome, but one that terminates needs none.
        has_outcome = terminated & (REWARDS in columns)
        repeated, lengths = dict.fromkeys(columns, ends[has_outcome]), lengths - ~has_outcome
    for name, places in repeated.items():
        if len(places):
            rows = last.get(name, columns[name][places - 1])
            columns[name] = _inserted(columns[name], places, rows)

    used = {*_KNOWN, *_TERMINATIONS, *_TRUNCATIONS, *parts, *(_NEXT + n for n in parts if follows)}
    if unused := [name for name in arrays if name not in used]:
        notes.append(f"These arrays are not used: {', '.join(unused)}.")
    added = {name: places + np.arange(len(places)) for name, places in repeated.items()}
    return Dataset(columns, lengths, terminated, (Origin("", 0, added),), tuple(notes))


def _from_a_copy(arrays: Mapping[str, Any], with_infos: bool) -> Dataset:
    columns = {name: arrays[name] for name in arrays if name not in ("format", *_ENDS, INFOS)}
    if with_infos and INFOS in arrays:
        columns[INFOS] = infos.from_bytes(arrays[INFOS])
    return Dataset(columns, arrays["lengths"], arrays["endings"] > 0)


def _episodes(arrays: Mapping[str, Any], count: int, notes: list[str]) -> tuple[Array, Array]:
    """The actions in each episode, and whether it terminated."""
    if "lengths" in arrays:
        lengths = recording.checked_lengths(np.asarray(arrays["lengths"])).astype(np.int64)
        endings = np.asarray(arrays.get("endings", np.zeros_like(lengths)))
        if lengths.sum() != count or not lengths.all():
            fault = f"add up to {lengths.sum():,}" if lengths.all() else "include 0"
            raise InputError(f"lengths {fault}, and there are {count:,} actions")
        if endings.shape != lengths.shape or not np.isin(endings, (-1, 0, 1)).all():
            raise InputError(f"endings must be -1, 0 or 1 for each of {len(lengths):,} episodes")
        return lengths, endings == recording.TERMINATED

    names = [name for name in (*_TERMINATIONS, *_TRUNCATIONS) if name in arrays]
    marked = {name: _rows_where(name, arrays[name], count, 1) for name in names}
    if "valids" in arrays:  # OGBench's compact form marks two rows of each episode in terminals.
        marked = {"valids": _rows_where("valids", arrays["valids"], count, 0)}
    real = [rows for name, rows in marked.items() if name in _TERMINATIONS]
    if names == ["terminals"] or "valids" in marked:
        real = []
    if REWARDS in arrays and marked and not real:
        notes.append(
            f"Every end in {names[0]} is read as a time limit. Name the array terminations if "
            "nothing can follow those steps."
        )
    lasts = np.unique(np.concatenate([*marked.values(), [count - 1]]))
    if marked and not any(count - 1 in rows[-1:] for rows in marked.values()):
        notes.append("The last row ends no episode, so that episode is read as cut short.")
    return np.diff(lasts, prepend=-1), np.isin(lasts, np.concatenate([*real, []]))


def _rows_where(name: str, given: Any, count: int, value: int) -> Array:
    flags = recording.numbers(name, given)
    if flags.size != count or len(flags) != count:
        raise InputError(f"{name} has shape {flags.shape}, and there are {count:,} actions")
    for row in np.flatnonzero((flags != 0) & (flags != 1))[:1]:
        raise InputError(f"{name}, row {row}: {flags.flat[row]:g} is neither 0 nor 1")
    return np.flatnonzero(flags == value)


def _inserted(values: Array, places: Array, rows: Array) -> Array:
    """np.insert, without its index of every row."""
    result = np.empty_like(values, shape=(len(values) + len(rows), *values.shape[1:]), order="C")
    result[places + np.arange(len(places))] = rows
    for part in dataset.chunks(values):
        old = np.arange(part.start, part.stop)
        result[old + np.searchsorted(places, old, "right")] = values[part]
    return result


def _last(name: str, seen: Array, given: Any, ends: Array) -> Array:
    """Each episode's last observation comes from those after each step, which must agree."""
    then = recording.numbers(_NEXT + name, given)
    if then.shape != seen.shape:
        raise InputError(f"{_NEXT}{name} has shape {then.shape}, and {name} {seen.shape}")
    for part in dataset.chunks(seen[1:]):
        is_same = np.isclose(then[:-1][part], seen[1:][part], 1e-4, 1e-6, equal_nan=True)
        rows = part.start + np.flatnonzero(~is_same.reshape(len(is_same), -1).all(axis=1))
        for row in np.setdiff1d(rows, ends - 1)[:1]:
            raise InputError(
                f"{_NEXT}{name}, row {row}: it differs from the next row of {name}, and no episode "
                "ends there; mark the end, or put the rows in order"
            )
    return np.asarray(then[ends - 1])
