"""Training into a folder in which the same request may have begun."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from afterwit.config.sources import read_config
from afterwit.core import code, sharing
from afterwit.formats import folder
from afterwit.training import runs

_NEVER_SAVED = ("callback", "quiet", "trust", "eval_env")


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
