"""Short names for runs. On one env, runs share a name only if they are seeds of one experiment."""

import collections
import dataclasses
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from afterwit.core import code
from afterwit.core.settings import Settings
from afterwit.logs.results import Result

# What differs between the seeds of one experiment, or has no bearing on what is learnt.
_IGNORED = {"seed", "versions", "workers", "log_formats", "save_interval", "checkpoint_seconds"}
_IGNORED |= {"device", "diagnostics", "video_interval", "video_length"}
_IGNORED |= {"first_threshold", "learned_tolerance", "measured"}
_IGNORED |= {"label", "info_keys", "data_checksum"}
_LEADING = ("preset", "hindsight")  # Each changes other settings, which then go without saying.
_MOST_NAMED = 3
_SEED_ENDING = re.compile(r"([-_]|^)(seed[-_]?)?\d+$")


def labels(results: Sequence[Result]) -> list[str]:
    by_algorithm = collections.defaultdict(list)
    for result in results:
        if "algorithm" in result.params and not result.params.get("label"):
            by_algorithm[str(result.params["algorithm"])].append(result)
    named = _by_folder([result for result in results if "algorithm" not in result.params])
    taken = set(by_algorithm)
    named = {r: f"{name} (folder)" if name in taken else name for r, name in named.items()}
    named |= {run: str(label) for run in results if (label := run.params.get("label"))}
    for algorithm, runs in by_algorithm.items():
        is_mixed = len({frozenset(run.params) for run in runs}) > 1
        completed = {run: _with_later_settings(run) if is_mixed else run for run in runs}
        keys = _telling_settings(list(completed.values()))
        for run, full in completed.items():
            shown = [key for key in keys if key != "preset" or full.params.get(key)]
            named[run] = ", ".join([algorithm, *(f"{key}={_text(full, key)}" for key in shown)])
    # Runs that repeat a seed differ in something that was not saved, such as their env function.
    apart = dict(named)
    for keeps_number in (False, True):
        for group in _repeating_a_seed(apart):
            for run, folder in _by_folder(group, keeps_number=keeps_number).items():
                apart[run] = f"{named[run]}, {folder}" if "algorithm" in run.params else folder
    return [apart[result] for result in results]


def env_name(run: Result) -> str:
    """That of its tests, which its scores are from."""
    tested = run.params.get("eval_env", code.UNSAVED)
    return str(run.env or "" if tested == code.UNSAVED else tested).rpartition(":")[2]


def _repeating_a_seed(named: Mapping[Result, str]) -> Iterator[list[Result]]:
    groups = collections.defaultdict(list)
    for run, name in named.items():
        groups[env_name(run), name].append(run)
    for group in groups.values():
        seeds = [_text(run, "seed") for run in group if run.params.get("seed") is not None]
        if len(set(seeds)) < len(seeds):
            yield group


def _with_later_settings(run: Result) -> Result:
    """An earlier release's run lacks the settings that came since, and is no other experiment."""
    # Only here, as these import JAX.
    from afterwit.config.algorithms import ALGORITHMS, find
    from afterwit.config.sources import with_later_settings

    if (
        "versions" not in run.params
        or (algorithm := str(run.params["algorithm"])) not in ALGORITHMS
    ):
        return run
    chosen = find(algorithm, run.params)
    later = Settings(chosen.records, with_later_settings(chosen, {})).values()
    return dataclasses.replace(run, params=later | run.params)


def _telling_settings(runs: Sequence[Result]) -> list[str]:
    """Settings that tell an env's experiments apart: all, if they are few, or else enough."""

    def kinds(keys: Iterable[str]) -> int:
        return len({(run.env, *(_text(run, key) for key in keys)) for run in runs})

    def extended(keys: list[str], candidates: Iterable[str]) -> list[str]:
        for key in candidates:
            if kinds([*keys, key]) > kinds(keys):
                keys = [*keys, key]
        return keys

    leading = extended([], _LEADING)
    names = dict.fromkeys(key for run in runs for key in run.params if key not in _IGNORED)
    others = [key for key in names if kinds([*leading, key]) > kinds(leading)]
    return leading + others if len(others) <= _MOST_NAMED else extended(leading, others)


def _text(run: Result, key: str) -> str:
    value = run.params.get(key)
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return value if isinstance(value, str) else json.dumps(value, sort_keys=True)


def _by_folder(runs: Sequence[Result], *, keeps_number: bool = False) -> dict[Result, str]:
    """The last part of each path without its seed, or as many parts as tell the paths apart."""
    paths = {}
    for run in runs:
        *parents, name = Path(run.dirname).resolve().parts
        parts = [*parents, name if keeps_number else _SEED_ENDING.sub("", name)]
        paths[run] = tuple(part for part in parts if part not in ("", run.env))

    def kinds(depth: int) -> int:
        return len({(env_name(run), path[-depth:]) for run, path in paths.items()})

    deepest = max(map(len, paths.values()), default=1)
    depth = next(depth for depth in range(1, deepest + 1) if kinds(depth) == kinds(deepest))
    return {run: "/".join(path[-depth:]) for run, path in paths.items()}
