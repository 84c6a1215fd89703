"""The one reader: from logs, in the layouts that people use, to a `Dataset`."""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from afterwit.core import infos
from afterwit.core.errors import InputError
from afterwit.core.memory import require_memory
from afterwit.core.steps import Array
from afterwit.data import dataset, ends, recording, sources
from afterwit.data.dataset import ACTIONS, INFOS, REWARDS, Dataset, Origin, is_observed, observes
from afterwit.data.recording import OBSERVATIONS
from afterwit.data.sources import NEXT, Log
from afterwit.data.sources import Arrays as Arrays
from afterwit.data.stored import Episode, blamed_on, numbers
from afterwit.data.wanted import Wanted
from afterwit.envs.names import Shape


class _Episodes(NamedTuple):
    """Those of one log. Each has a row for every observation that is known."""

    columns: dict[str, Array]
    sizes: Array  # The actions of each.
    endings: Array
    lacks_last: Array
    origin: Origin
    unused: list[str]
    shapes: dict[str, Shape]


def read(
    source: str | Arrays,
    *,
    unpickle: bool = False,
    with_infos: bool = False,
    wanted: Wanted | None = None,
    most: int | None = None,
    limit: int | None = None,
) -> Dataset:
    """Refuses what is not laid out as episodes. `faults` judges the numbers.

    Args:
        source: A file, a folder, a dataset or arrays.
        unpickle: Whether files may hold pickles.
        with_infos: Infos take far more memory than all else, so they are read only on request.
        wanted: The parts of the observation to read, if not all as they are.
        most: How many of the first episodes to keep.
        limit: The env's time limit, which tells how an episode ended if its log does not.
    """

    def logs() -> Iterator[_Episodes]:
        for name, given in itertools.islice(sources.listed(source, with_infos, most), most):
            with blamed_on(name), sources.opened(given, unpickle) as log:
                origin, rows_in_all = Origin(name), 0
                if isinstance(given, Episode):
                    origin = Origin(name, about=given.about, fps=given.fps)
                    rows_in_all = given.rows_in_all
                yield _episodes(log, origin, rows_in_all, with_infos, wanted or Wanted(), limit)

    with blamed_on(f"Could not use the data {source}", "."):
        return _joined(logs(), most, limit)


def _joined(logs: Iterator[_Episodes], most: int | None, limit: int | None) -> Dataset:
    """Takes one log at a time, so that no more than one is held twice."""
    columns, shapes = dict[str, Array](), dict[str, Shape]()
    each: list[tuple[Array, Array, Array]] = []
    origins, unused, rows, episodes = [], dict[str, None](), 0, 0
    for log in logs:
        with blamed_on(log.origin.name):
            for name in sorted(columns.keys() ^ log.columns.keys()) if each else ():
                # Goals decide the rewards, so with those no log needs any.
                if name != INFOS and not (name == REWARDS and observes(columns, "achieved_goal")):
                    raise InputError(f"{name} is in only some of the logs")
                columns.pop(name, None)
                unused[f"{name} (which only some logs have)"] = None
            if each and log.shapes != shapes:
                raise InputError("its frames differ in shape from the earlier ones")
            for name, values in columns.items():
                owned = values.copy() if len(each) == 1 else values
                columns[name] = _extended(name, owned, rows, log.columns[name])
        columns, shapes = columns or log.columns, log.shapes
        each.append((log.sizes, log.endings, log.lacks_last))
        origins.append(log.origin._replace(episode=episodes))
        unused |= dict.fromkeys(log.unused)
        rows, episodes = rows + len(log.columns[ACTIONS]), episodes + len(log.sizes)
    if episodes < (most or 1):
        wanted = f", and demo_episodes is {most}" if episodes else ""
        raise InputError(f"it holds {episodes} episodes{wanted}")

    sizes, endings, lacks_last = map(np.concatenate, zip(*each, strict=True))
    terminated = ends.terminated(endings, sizes, limit)[:most]
    notes = [f"These arrays are not used: {', '.join(unused)}."] if unused else []
    if guessed := (is_guessed := endings[:most] == recording.UNKNOWN).sum():
        notes.append(
            f"The logs do not say how {guessed:,} episodes ended. By their lengths, "
            f"{terminated[is_guessed].sum():,} terminated; flag them in terminations to be sure."
        )
    lengths = (sizes - lacks_last)[:most]
    data = Dataset(columns, lengths, terminated, tuple(origins), tuple(notes), lacks_last[:most])
    repeated, rows = data.lasts[data.repeats_last], data.lasts[-1] + 1
    for name, values in columns.items():
        columns[name] = values = values[:rows]
        if len(repeated):
            columns[name] = np.insert(values, repeated + 1, values[repeated], 0)
    return dataclasses.replace(data, lengths=lengths + data.repeats_last, shapes=shapes)


def _extended(name: str, values: Array, used: int, more: Array) -> Array:
    """It grows in place, where np.concatenate would hold all rows twice."""
    if more.shape[1:] != values.shape[1:]:
        shapes = f"{more.shape[1:]}, and earlier ones {values.shape[1:]}"
        raise InputError(f"the rows of {name} have shape {shapes}")
    values = values.astype(np.result_type(values, more), copy=False)
    if (rows := used + len(more)) > len(values):
        require_memory("it", rows * values[:1].nbytes)
        values.resize((max(rows, used + used // 16), *values.shape[1:]), refcheck=False)
    values[used:rows] = more
    return values


def _episodes(
    log: Log, origin: Origin, rows_in_all: int, with_infos: bool, wanted: Wanted, limit: int | None
) -> _Episodes:
    kind = str(log.get("format"))
    if kind == recording.FORMAT:
        sources.require(log, "version", "lengths")
        if (version := np.asarray(log["version"]).item()) != recording.VERSION:
            reads = f"this release reads {recording.VERSION}; upgrade afterwit"
            raise InputError(f"it has format version {version}, and {reads}")
    every = list(filter(is_observed, log))
    acted = [name for name in log if name.startswith(f"{ACTIONS}/") and ACTIONS not in log]
    sources.require(log, *(every or [OBSERVATIONS]), *(acted or [ACTIONS]))
    chosen = wanted.read(log, rows_in_all)
    columns, parts = _columns(log, acted, chosen.seen, with_infos), list(chosen.seen)
    chosen.seen.clear()  # Or the arrays would stay when longer ones replace them.
    if kind == dataset.FORMAT:
        return _from_a_copy(log, chosen.renamed(columns), origin, chosen.shapes)

    count, seen = len(columns[ACTIONS]), len(columns[parts[0]])
    follows = seen == count and all(NEXT + part in log for part in parts)
    jumps, after = _following(log, columns, parts) if follows else (None, {})
    sizes, endings = ends.of(log, count, jumps)
    if not (follows or log.keys() & ends.NAMES):
        ends.require_one_episode(log, columns[parts[0]][:count], limit)
    if seen not in (count, count + len(sizes)):
        raise InputError(
            f"{parts[0]} has {seen:,} rows. For {count:,} actions in {len(sizes):,} episodes it "
            f"needs {count:,}, or {count + len(sizes):,} with each episode's last observation"
        )
    lasts, has_last = sizes.cumsum() - 1, follows or seen > count
    for key, values in columns.items():
        if has_last and len(values) == count:
            rows = after.pop(key, values)[lasts]
            # After a termination, D4RL's qlearning_dataset has the next episode's start.
            if jumps is not None and "terminals" in log and "timeouts" not in log:
                is_reset = (endings == recording.TERMINATED) & ~np.isin(lasts, [*jumps, count - 1])
                rows[is_reset] = values[lasts[is_reset]]
            columns[key] = np.insert(values, lasts + 1, rows, 0)
    known = {ACTIONS, REWARDS, INFOS, "format", "version", *every, *acted, *ends.NAMES}
    unused = [key for key in log if (key.removeprefix(NEXT) if follows else key) not in known]
    origin = origin._replace(has_last_rows=seen > count)
    ended = sizes, endings, np.full(len(sizes), not has_last)
    return _Episodes(chosen.renamed(columns), *ended, origin, unused + chosen.unused, chosen.shapes)


def _columns(
    log: Log, acted: list[str], seen: dict[str, Array], with_infos: bool
) -> dict[str, Array]:
    columns = {ACTIONS: _joined_actions(log, acted)} if acted else {}
    columns |= {name: numbers(name, log[name]) for name in (ACTIONS, REWARDS) if name in log} | seen
    parts = list(seen)
    # Rows of no numbers take no room, so a small file could claim any count of them.
    for names in ([ACTIONS], parts):
        if not any(columns[name].size for name in names):
            raise InputError(
                f"{names[0]} has shape {columns[names[0]].shape}, so it holds no steps"
            )
    if with_infos and INFOS in log:
        given = np.asarray(log[INFOS])
        given = infos.from_bytes(given) if given.dtype == np.uint8 else given
        if given.ndim != 1 or not all(isinstance(info, Mapping) for info in given):
            raise InputError("infos must be a dict for each step")
        columns[INFOS] = np.array(list(map(infos.plain_copy, given)))
    for name, values in columns.items():
        like = parts[0] if name in parts else ACTIONS
        if len(values) != len(columns[like]):
            raise InputError(f"{name} has {len(values):,} rows, and {like} {len(columns[like]):,}")
    return columns


def _joined_actions(log: Log, names: list[str]) -> Array:
    """The parts of a Dict or Tuple action, in the order in which a run joins the env's."""
    names = sorted(names, key=lambda n: [k.zfill(9) if k.isdigit() else k for k in n.split("/")])
    first, *_ = parts = [numbers(name, log[name]) for name in names]
    for name, values in zip(names, parts, strict=True):
        if len(values) != len(first):
            raise InputError(f"{name} has {len(values):,} rows, and {names[0]} {len(first):,}")
    return np.concatenate([one.reshape(len(one), one[:1].size) for one in parts], axis=1)


def _following(log: Log, columns: Log, parts: list[str]) -> tuple[Array, dict[str, Array]]:
    """The rows whose next_observations are not the next row, and those observations."""
    after = {name: numbers(NEXT + name, log[NEXT + name]) for name in parts}
    jumps = np.zeros(len(columns[ACTIONS]) - 1, bool)
    for name, then in after.items():
        if then.shape != (seen := columns[name]).shape:
            raise InputError(f"{NEXT}{name} has shape {then.shape}, and {name} {seen.shape}")
        for part in dataset.chunks(seen[1:]):
            is_same = np.isclose(then[:-1][part], seen[1:][part], 1e-4, 1e-6, equal_nan=True)
            jumps[part] |= ~is_same.all(axis=tuple(range(1, seen.ndim)))
    return np.flatnonzero(jumps), after


def _from_a_copy(
    log: Log, columns: dict[str, Array], origin: Origin, shapes: dict[str, Shape]
) -> _Episodes:
    lengths = ends.lengths(log["lengths"], len(columns[ACTIONS]), more=1)
    flags = (log["endings"], log.get("lacks_last", False))
    terminated, lacks_last = (np.broadcast_to(one, lengths.shape) > 0 for one in flags)
    data = Dataset(columns, lengths, terminated, lacks_last=lacks_last)
    if len(set(map(len, columns.values()))) > 1:
        raise InputError("its arrays differ in length")
    if len(repeated := data.lasts[data.repeats_last]):
        columns = {name: np.delete(values, repeated, 0) for name, values in columns.items()}
    endings = terminated.astype(int)
    return _Episodes(columns, data.action_counts, endings, lacks_last, origin, [], shapes)
