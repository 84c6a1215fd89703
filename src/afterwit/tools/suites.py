"""Benchmark suites: which algorithms to train on which envs, for how long and how often."""

import collections
import contextlib
import dataclasses
import fnmatch
import itertools
import json
import os
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import Any

from afterwit.core import sharing
from afterwit.core.errors import InputError, describe, unknown
from afterwit.core.files import read_text
from afterwit.core.settings import whole_number
from afterwit.formats.trust import check
from afterwit.tools.arguments import MOST_SEEDS, as_json, count

_TASK_KEYS = ("algorithm", "seeds", "steps", "settings", "variants")
_USUAL_SEEDS = 3
_MOST_RUNS = 10_000
_LARGEST_FILE = 1_000_000
_KWARGS = ("env_kwargs", "eval_env_kwargs")
# A suite decides these itself, or needs them as they are to score a run.
_NOT_SETTINGS = {"seed", "steps", "out", "quiet", "until_success", "log_formats", "trust"}
_NOT_SETTINGS |= {"algorithm", "env", "seeds"}


@dataclasses.dataclass(frozen=True)
class Task:
    env: str
    algorithm: str
    steps: int
    seeds: int
    settings: Mapping[str, Any]

    @property
    def name(self) -> str:
        return str(self.settings.get("label") or self.algorithm)

    def folder(self, seed: int) -> Path:
        """Where a run goes, within the benchmark's folder."""
        return Path(*(re.sub(r"[^\w-]", "_", s) for s in (self.env, f"{self.name}-{seed}")))

    def options(self) -> dict[str, Any]:
        """The settings for `train`. An env's arguments may be JSON text, as on the command line."""
        options = dict(self.settings)
        for name in options.keys() & _KWARGS:
            with contextlib.suppress(TypeError, ValueError, RecursionError):
                options[name] = json.loads(options[name])
        return options


def shipped() -> dict[str, dict[str, Any]]:
    file = resources.files("afterwit.tools") / "suites.toml"
    return tomllib.loads(file.read_text(encoding="utf-8"))


def read_suite(
    suite: str | os.PathLike[str] | Mapping[str, Any],
    changes: Mapping[str, Any],
    only: str | Sequence[str] = (),
) -> list[Task]:
    """The tasks of a shipped suite, a TOML file, or a dict of what that would hold.

    `changes` that are not None replace the suite's values; `only` keeps envs that fit a pattern.
    """
    name = "The suite" if isinstance(suite, Mapping) else os.fspath(suite)
    table = as_json("A suite", dict(suite) if isinstance(suite, Mapping) else _table(name))
    _require_known(table, ("description", "envs", *_TASK_KEYS))
    if not isinstance(table.get("envs"), list) or not table["envs"]:
        raise InputError(f'{name} must list its envs, as in envs = ["FetchPush-v4"].')
    changes = {key: value for key, value in changes.items() if value is not None}
    listed = (task for entry in table["envs"] for task in _tasks(table, entry, changes))
    tasks = list(itertools.islice(listed, _MOST_RUNS + 1))
    if sum(task.seeds for task in tasks) > _MOST_RUNS:
        raise InputError(f"{name} has more than {_MOST_RUNS:,} runs, which is the most.")
    tasks = list(_told_apart(tasks))
    folders = collections.Counter(task.folder(0) for task in tasks)
    for task in (task for task in tasks if folders[task.folder(0)] > 1):
        raise InputError(f"{name} has {task.name} on {task.env} twice.")
    only = only.replace(",", " ").split() if isinstance(only, str) else only
    for pattern in only:
        if not any(_fits(task, pattern) for task in tasks):
            raise InputError(f"No env of {name} fits {pattern!r}.")
    return [task for task in tasks if not only or any(_fits(task, pattern) for pattern in only)]


def check_code(suite: Path, tasks: Sequence[Task], *, trust: bool) -> None:
    """A task becomes a call, whose arguments count as the user's, so its file is checked first."""
    for task in tasks:
        check(suite, {**task.options(), "env": task.env, "algorithm": task.algorithm}, trust=trust)


def _table(suite: str) -> dict[str, Any]:
    named = shipped()
    for name, table in named.items():
        if name.lower() == suite.lower():
            return table
    if not Path(suite).suffix and not Path(suite).is_file():
        raise unknown("suite", suite, named)
    try:
        return tomllib.loads(read_text(Path(suite), _LARGEST_FILE))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{suite} is not TOML ({describe(error)}).") from None


def _tasks(table: Mapping[str, Any], entry: Any, changes: Mapping[str, Any]) -> Iterator[Task]:
    own = entry if isinstance(entry, dict) else {"env": entry}
    _require_known(own, ("env", *_TASK_KEYS))
    values = {"seeds": _USUAL_SEEDS, **table, **own, **changes}
    if variants := values.pop("variants", None):
        if not isinstance(variants, dict) or not all(
            isinstance(v, dict) for v in variants.values()
        ):
            raise InputError("variants must give each label a table of settings.")
        for label, variant in variants.items():
            keys = {key: variant[key] for key in variant.keys() & {"algorithm", "seeds", "steps"}}
            rest = {name: value for name, value in variant.items() if name not in keys}
            settings = _settings(own) | _settings({"settings": rest}) | {"label": label}
            yield from _tasks(table, own | keys | {"settings": settings, "variants": {}}, changes)
        return
    if not isinstance(env := own.get("env"), str) or not env:
        raise InputError(f"Each of envs must be an id, or a table with env = ID, not {entry!r}.")
    for name in ("algorithm", "steps"):
        if name not in values:
            raise InputError(f"{env} has no {name}; set it in the suite, or pass --{name}.")
    algorithms = values["algorithm"]
    if isinstance(algorithms, str):
        algorithms = algorithms.replace(",", " ").split()
    if not (algorithms and isinstance(algorithms, list) and set(map(type, algorithms)) == {str}):
        raise InputError(f"algorithm must be a name or a list of them, not {algorithms!r}.")
    steps = whole_number("steps", values["steps"], least=1)
    seeds, settings = count("seeds", values["seeds"], MOST_SEEDS), _settings(table) | _settings(own)
    for algorithm in algorithms:
        is_shared = len(algorithms) > 1 and "label" in settings
        label = {"label": f"{algorithm}, {settings['label']}"} if is_shared else {}
        yield Task(env, algorithm, steps, seeds, settings | label)


def _told_apart(tasks: Sequence[Task]) -> Iterator[Task]:
    """Variants with no label are named by what differs."""
    shown = [{n: _text(v) for n, v in sharing.shareable(task.options()).items()} for task in tasks]
    common: dict[tuple[str, str], set[tuple[str, str]]] = {}
    for task, own in zip(tasks, shown, strict=True):
        common.setdefault((task.env, task.name), set(own.items())).intersection_update(own.items())
    for task, own in zip(tasks, shown, strict=True):
        differing = [
            f"{n}={v}" for n, v in own.items() if (n, v) not in common[task.env, task.name]
        ]
        if differing and "label" not in task.settings:
            label = ", ".join([task.algorithm, *differing])
            task = dataclasses.replace(task, settings={**task.settings, "label": label})
        yield task


def _settings(table: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(given := table.get("settings", {}), dict):
        raise InputError(f"settings must be a table of names with values, not {given!r}.")
    settings = {name.replace("-", "_"): value for name, value in given.items()}
    for name in settings.keys() & _NOT_SETTINGS:
        raise InputError(f"A suite's settings cannot include {name}, which bench decides.")
    for name in settings:
        if not name.isidentifier():
            raise InputError(f"Unknown setting {name!r}.")
    return settings


def _text(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(map(str, value)) + "," * (len(value) == 1)  # So that it stays a list.
    return json.dumps(value) if isinstance(value, dict) else str(value)


def _require_known(table: Mapping[str, Any], keys: Sequence[str]) -> None:
    for key in table.keys() - keys:
        raise unknown("suite key", key, keys)


def _fits(task: Task, pattern: str) -> bool:
    return fnmatch.fnmatchcase(task.env.lower(), f"*{pattern.lower()}*")
