"""The settings that a resumed run may change, and the record of that."""

import json
from collections.abc import Mapping
from typing import Any

from afterwit.config import stable_baselines3
from afterwit.config.algorithms import Algorithm
from afterwit.core import code
from afterwit.core.errors import InputError
from afterwit.core.rules import is_off
from afterwit.core.settings import Settings, rules_of


def applied(
    algorithm: Algorithm, saved: Mapping[str, Any], given: Mapping[str, Any]
) -> tuple[Settings, dict[str, Any]]:
    """The settings with `given`, and each one that this changes, with its old and new value."""
    known = algorithm.names - algorithm.excluded
    for name in given.keys() - known:
        raise stable_baselines3.unknown_setting(name, known)
    rules = rules_of(algorithm.records)
    # What was resolved from a setting is resolved again.
    again = {rules[name]["resolves"]: None for name in given if rules[name]["resolves"]}
    unsaved = {name: code.UNSAVED for name in given if saved.get(name) == code.UNSAVED}
    old = (
        Settings(algorithm.records, {n: saved[n] for n in saved.keys() - unsaved}).savable()
        | unsaved
    )
    settings = Settings(algorithm.records, {**saved, **again, **given}, [*given])
    new = settings.savable()
    changed = {name: [old[name], new[name]] for name in given if old[name] != new[name]}
    for name, (before, after) in changed.items():
        fixed = rules[name]["fixed"]
        if is_off(before) or is_off(after) if fixed == "switch" else fixed:
            raise InputError(
                f"This run's {name} is {before}, and cannot be changed, because the checkpoint "
                "depends on it; to carry the policy over, start a new run with this one as init."
            )
    return settings, changed


def in_words(changed: Mapping[str, Any]) -> str:
    return ", ".join(
        f"{name} from {json.dumps(old)} to {json.dumps(new)}"
        for name, (old, new) in changed.items()
    )
