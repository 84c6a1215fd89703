"""Benchmark suites: which algorithms to train on which envs, for how long and how often."""

import contextlib
import dataclasses
import fnmatch
import json
import re
import tomllib
from collections.abc import Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import Any

from afterwit.core.errors import InputError, describe, unknown
from afterwit.core.files import read_text
from afterwit.core.settings import whole_number
from afterwit.formats.trust import check

_TASK_KEYS = ("algorithm", "seeds", "steps", "settings", "variants")
_USUAL_SEEDS = 3
_KWARGS = ("env_kwargs", "eval_env_kwargs")
# A suite decides these itself, or needs them as they are to score a run.
_NOT_SETTINGS = ("seed", "steps", "out", "quiet", "until_success", "log_formats", "trust")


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

    def flags(self) -> dict[str, str]:
        """The settings as they are written on the command line."""
        return {name: _flag_value(value) for name, value in self.settings.items()}


def shipped() -> dict[str, dict[str, Any]]:
    file = resources.files("afterwit.tools") / "suites.toml"
    return tomllib.loads(file.read_text(encoding="utf-8"))


def read_suite(
    suite: str | Mapping[str, Any], changes: Mapping[str, Any], only: Sequence[str] = ()
) -> list[Task]:
    """The tasks of a shipped suite, a TOML file, or a dict of what that would hold.

    `changes` replace the suite's own values, and `only` keeps the envs that fit a pattern.
    """
    table, suite = (_table(suite), suite) if isinstance(suite, str) else (suite, "The suite")
    _require_known(table, ("description", "envs", *_TASK_KEYS))
    if not isinstance(table.get("envs"), list) or not table["envs"]:
        raise InputError(f'{suite} must list its envs, as in envs = ["FetchPush-v4"].')
    tasks = [task for entry in table["envs"] for task in _tasks(table, entry, changes)]
    tasks = [_told_apart(task, tasks) for task in tasks]
    folders = [task.folder(0) for task in tasks]
    for index, task in enumerate(tasks):
        if folders[index] in folders[:index]:
            raise InputError(f"{suite} has {task.name} on {task.env} twice.")
    for pattern in only:
        if not any(_fits(task, pattern) for task in tasks):
            raise InputError(f"No env of {suite} fits {pattern!r}.")
    return [task for task in tasks if not only or any(_fits(task, pattern) for pattern in only)]


def check_code(suite: str, tasks: Sequence[Task], *, trust: bool) -> None:
    """A task becomes a command, whose words count as the user's, so its file is checked first."""
    for task in tasks:
        values: dict[str, Any] = {**task.flags(), "env": task.env}
        with contextlib.suppress(ValueError, RecursionError):  # The command refuses these.
            values["env_kwargs"] = [json.loads(values.get(name, "{}")) for name in _KWARGS]
        check(Path(suite), {"env": values.get("eval_env")}, trust=trust)
        if task.settings.get("unpickle_demos") and not trust:
            raise InputError(
                f"{suite} sets unpickle_demos, which can run any code; to allow it, pass --trust."
            )
        check(Path(suite), values, trust=trust)


def _table(suite: str) -> dict[str, Any]:
    named = shipped()
    for name, table in named.items():
        if name.lower() == suite.lower():
            return table
    if not Path(suite).suffix and not Path(suite).is_file():
        raise unknown("suite", suite, named)
    try:
        return tomllib.loads(read_text(Path(suite)))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{suite} is not TOML ({describe(error)}).") from None


def _tasks(table: Mapping[str, Any], entry: Any, changes: Mapping[str, Any]) -> list[Task]:
    own = entry if isinstance(entry, dict) else {"env": entry}
    _require_known(own, ("env", *_TASK_KEYS))
    values = {"seeds": _USUAL_SEEDS, **table, **own, **changes}
    if variants := values.pop("variants", None):
        if not isinstance(variants, dict) or not all(
            isinstance(v, dict) for v in variants.values()
        ):
            raise InputError("variants must give each label a table of settings.")
        tasks = []
        for label, variant in variants.items():
            keys = {key: variant[key] for key in variant.keys() & {"algorithm", "seeds", "steps"}}
            rest = {name: value for name, value in variant.items() if name not in keys}
            settings = _settings(own) | _settings({"settings": rest}) | {"label": label}
            tasks += _tasks(table, own | keys | {"settings": settings, "variants": {}}, changes)
        return tasks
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
    steps, seeds = (whole_number(name, values[name], least=1) for name in ("steps", "seeds"))
    settings = _settings(table) | _settings(own)
    tasks = [Task(env, algorithm, steps, seeds, settings) for algorithm in algorithms]
    if len(tasks) > 1 and "label" in settings:
        return [_labelled(task, f"{task.algorithm}, {task.name}") for task in tasks]
    return tasks


def _told_apart(task: Task, tasks: Sequence[Task]) -> Task:
    """Variants with no label are named by what differs."""
    twins = [one for one in tasks if (one.env, one.name) == (task.env, task.name)]
    own = task.flags().items()
    differing = [f"{n}={v}" for n, v in own if any(one.flags().get(n) != v for one in twins)]
    is_named = "label" in task.settings or not differing
    return task if is_named else _labelled(task, ", ".join([task.algorithm, *differing]))


def _labelled(task: Task, label: str) -> Task:
    return dataclasses.replace(task, settings={**task.settings, "label": label})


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


def _flag_value(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ",".join(map(str, value)) + "," * (len(value) == 1)  # So that it stays a list.
    return json.dumps(value, default=str) if isinstance(value, dict) else str(value)


def _require_known(table: Mapping[str, Any], keys: Sequence[str]) -> None:
    for key in table.keys() - keys:
        raise unknown("suite key", key, keys)


def _fits(task: Task, pattern: str) -> bool:
    return fnmatch.fnmatchcase(task.env.lower(), f"*{pattern.lower()}*")
