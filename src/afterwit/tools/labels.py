"""Short names for runs. On one env, runs share a name only if they are seeds of one experiment."""

import collections
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from afterwit.core import code
from afterwit.core.settings import Settings
from afterwit.logs.results import Result

# What differs between the seeds of one experiment, or has no bearing on what is learnt.
_IGNORED = {"seed", "versions", "workers", "log_formats", "save_interval", "checkpoint_seconds"}
_IGNORED |= {"device", "diagnostics", "video_interval", "video_length"}
_IGNORED |= {"first_threshold", "learned_tolerance", "measured", "action_bounds"}
_IGNORED |= {"label", "own_label", "info_keys", "data_checksum", "demos_checksum"}
_IGNORED |= {"data_parts", "data_image_size"}
# What is learnt from and tested on. Runs that differ in these stay apart under any label.
_TASK = {"env", "env_function", "env_kwargs", "data", "demos"}
_TASK |= {"eval_env", "eval_env_function", "eval_env_kwargs", "success_key"}
# A run without one of these is not from an earlier release.
_OPTIONAL = {*_TASK, "changes", "one_hot", "goal_in_info", "without_env"}
_LEADING = ("preset", "hindsight")  # Each changes other settings, which then go without saying.
_MOST_NAMED = 3
_SEED_ENDING = re.compile(r"([-_]|^)(seed[-_]?)?\d+$")

Values = dict[str, Any]


def labels(results: Sequence[Result]) -> list[str]:
    by_name = collections.defaultdict(list)
    for run in results:
        by_name[str(run.params.get("label") or run.params.get("algorithm") or "")].append(run)
    named = _by_folder(by_name.pop("", []))
    named = {run: f"{name} (folder)" if name in by_name else name for run, name in named.items()}
    for name, runs in by_name.items():
        values = _comparable(runs)
        keys = _telling_settings(values)
        for run, own in values.items():
            shown = [key for key in keys if key not in ("preset", *_TASK) or own.get(key)]
            named[run] = ", ".join([name, *(f"{key}={_text(own.get(key))}" for key in shown)])
    # Runs that repeat a seed differ in something that was not saved, such as their callback.
    apart = dict(named)
    for keeps_number in (False, True):
        for group in _repeating_a_seed(apart):
            for run, folder in _by_folder(group, keeps_number=keeps_number).items():
                apart[run] = f"{named[run]}, {folder}" if "algorithm" in run.params else folder
    return [apart[result] for result in results]


def env_name(run: Result) -> str:
    """That of its tests, which its scores are from."""
    tested = run.params.get("eval_env")
    if tested == code.UNSAVED:  # It may wrap the training env, and still be another task.
        return f"{run.params.get('eval_env_function', 'function')} (eval_env)"
    return str(tested or run.env or "").rpartition(":")[2]


def _repeating_a_seed(named: Mapping[Result, str]) -> Iterator[list[Result]]:
    groups = collections.defaultdict(list)
    for run, name in named.items():
        groups[env_name(run), name].append(run)
    for group in groups.values():
        seeds = [_text(run.params["seed"]) for run in group if run.params.get("seed") is not None]
        if len(set(seeds)) < len(seeds):
            yield group


def _comparable(runs: Sequence[Result]) -> dict[Result, Values]:
    """Each run's settings, less those in which the seeds of one experiment may differ."""
    is_mixed = len({frozenset(run.params.keys() - _IGNORED - _OPTIONAL) for run in runs}) > 1
    values = {run: _with_later_settings(run) if is_mixed else dict(run.params) for run in runs}
    for key in ("data", "demos"):  # Their content counts, and not where they lay.
        names: dict[str, str] = {}
        for own in values.values():
            if (checksum := str(own.get(f"{key}_checksum", ""))) and checksum not in names:
                name = str(own.get(key))
                names[checksum] = checksum if name in (code.UNSAVED, *names.values()) else name
            own[key] = names.get(checksum, own.get(key))
    # A label that came through a config was never meant for the settings that were then changed.
    is_one_variant = all(run.params.get("own_label") for run in runs)
    return {
        run: {k: v for k, v in own.items() if (k in _TASK if is_one_variant else k not in _IGNORED)}
        for run, own in values.items()
    }


def _with_later_settings(run: Result) -> Values:
    """An earlier release's run has none of the later settings, and is no other experiment."""
    # Only here, as these import JAX.
    from afterwit.config.algorithms import ALGORITHMS, find
    from afterwit.config.sources import with_later_settings

    algorithm = str(run.params.get("algorithm"))
    if "versions" not in run.params or algorithm not in ALGORITHMS:
        return dict(run.params)
    chosen = find(algorithm, run.params)
    return Settings(chosen.records, with_later_settings(chosen, {})).values() | run.params


def _telling_settings(values: Mapping[Result, Values]) -> list[str]:
    """Settings that tell an env's experiments apart: all, if they are few, or else enough."""

    def kinds(keys: Iterable[str]) -> int:
        return len({(env_name(r), *(_text(v.get(k)) for k in keys)) for r, v in values.items()})

    def extended(keys: list[str], candidates: Iterable[str]) -> list[str]:
        for key in candidates:
            if kinds([*keys, key]) > kinds(keys):
                keys = [*keys, key]
        return keys

    leading = extended([], _LEADING)
    names = dict.fromkeys(key for own in values.values() for key in own)
    others = [key for key in names if kinds([*leading, key]) > kinds(leading)]
    return leading + others if len(others) <= _MOST_NAMED else extended(leading, others)


def _text(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return value if isinstance(value, str) else json.dumps(value, sort_keys=True)


def _by_folder(runs: Sequence[Result], *, keeps_number: bool = False) -> dict[Result, str]:
    """The last part of each path without env and seed, or as many parts as tell them apart."""
    paths = {}
    for run in runs:
        parts = list(Path(run.dirname).resolve().parts)
        if not keeps_number:
            env = re.escape(env_name(run).replace("/", "-"))  # As the RL Zoo spells it.
            in_name = rf"[-_.]{env}(?![^-_.])|^{env}([-_.]|$)"
            parts = [re.sub(in_name, "", part) for part in parts] if env else parts
            parts[-1] = _SEED_ENDING.sub("", parts[-1])
        paths[run] = tuple(filter(None, parts))

    def kinds(depth: int) -> int:
        return len({(env_name(run), path[-depth:]) for run, path in paths.items()})

    deepest = max(map(len, paths.values()), default=1)
    depth = next(depth for depth in range(1, deepest + 1) if kinds(depth) == kinds(deepest))
    return {run: "/".join(path[-depth:]) for run, path in paths.items()}
