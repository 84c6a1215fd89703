"""Training into a folder in which the same request may have begun."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from afterwit.config import algorithms, learner_fields
from afterwit.config.sources import read_config, resolve
from afterwit.core import code, sharing
from afterwit.envs.make import EnvSource
from afterwit.formats import folder
from afterwit.goals.task import as_settings
from afterwit.training import logged_data, runs, schedules

_NEVER_SAVED = ("callback", "quiet", "trust", "eval_env")
_NOT_SETTINGS = {*_NEVER_SAVED, "preset", "config", "init", "env_kwargs", "eval_env_kwargs"}


def check(algorithm: Any, env: Any, options: Mapping[str, Any]) -> None:
    """Refuses bad settings at once, where a job would do so only when its turn came."""
    given = {name: value for name, value in options.items() if name not in _NOT_SETTINGS}
    given = as_settings(schedules.moved_to_schedule(given))
    from_file = read_config(Path(options["config"])) if options.get("config") else {}
    chosen, given = learner_fields.applied(algorithms.find(algorithm, from_file | given), given)
    called = algorithm if isinstance(algorithm, str) else type(algorithm).__name__
    source = EnvSource(logged_data.no_env if env is None else env, options.get("env_kwargs") or {})
    resolve(called, chosen, source, options.get("preset"), {}, given)


def has_begun(out: Path) -> bool:
    return (out / folder.PARAMS).exists() and not folder.has_no_checkpoint(out)


def train(
    algorithm: Any, env: Any, out: Path, options: Mapping[str, Any], steps: int | None = None
) -> runs.Run:
    """Starts the run, or resumes it with what it has not saved. `steps` may raise its budget."""
    budget: dict[str, Any] = {} if steps is None else {"steps": steps}
    if not has_begun(out):
        return runs.train(algorithm, env, out=out, **options, **budget)
    saved = read_config(out / folder.PARAMS)
    from_file = read_config(Path(options["config"])) if options.get("config") else {}
    withheld = _withheld(saved) | _withheld(saved.get("learner_fields"))
    again = {
        name: value
        for name, value in options.items()
        if name in (*_NEVER_SAVED, *withheld) or (code.is_object(value) and name != "data")
    }
    for name in ("env_kwargs", "eval_env_kwargs"):
        given = {**from_file.get(name, {}), **(options.get(name) or {})}
        again[name] = {key: given[key] for key in given.keys() & _withheld(saved.get(name))}
    learner = None if isinstance(algorithm, str) else algorithm
    return runs.resume(out, env=env, learner=learner, **again, **budget)


def _withheld(values: Mapping[str, Any] | None) -> set[str]:
    return {name for name, v in (values or {}).items() if sharing.WITHHELD in json.dumps(v)}
