"""The settings that a resumed run may change, and the record of that."""

import json
from collections.abc import Mapping
from typing import Any

from afterwit.config import networks, stable_baselines3
from afterwit.config.algorithms import Algorithm
from afterwit.core import code
from afterwit.core.errors import InputError
from afterwit.core.settings import Settings, names
from afterwit.data.demonstrations import DemoSettings
from afterwit.envs.games import GameSettings

# These decide what the saved arrays hold or mean, or only how a run starts.
_FIXED = {
    *(name for record in (*networks.RECORDS, DemoSettings, GameSettings) for name in names(record)),
    "driver",
    *("seed", "ranks", "num_envs", "buffer_size", "store_frames_once", "prioritised_replay"),
    *("critics", "quantiles", "logistic_critic", "normalise_returns", "scale_values", "optimiser"),
    *("sparse_reward", "first_threshold", "temperature", "rmsprop_start", "pretrain_steps"),
    *("sizing", "measured", "plan_routes"),
}
# These may change, but not to or from the value that switches them off.
_OFF = {"hindsight": "none", "curriculum": None, "progress_bonus": 0, "stall_steps": 0}
# What was resolved from a setting is resolved again.
_RESOLVED_FROM = {
    "minibatches": "batch_size",
    "rollout_steps": "rollout_length",
    "horizon_share": "gamma",
}


def applied(
    algorithm: Algorithm, saved: Mapping[str, Any], given: Mapping[str, Any]
) -> tuple[Settings, dict[str, Any]]:
    """The settings with `given`, and each one that this changes, with its old and new value."""
    known = algorithm.names - algorithm.lacks
    for name in given.keys() - known:
        raise stable_baselines3.unknown_setting(name, known)
    again = {_RESOLVED_FROM[name]: None for name in given.keys() & _RESOLVED_FROM.keys()}
    unsaved = {name: code.UNSAVED for name in given if saved.get(name) == code.UNSAVED}
    old = (
        Settings(algorithm.records, {n: saved[n] for n in saved.keys() - unsaved}).savable()
        | unsaved
    )
    settings = Settings(algorithm.records, {**saved, **again, **given}, [*filter(given.get, given)])
    new = settings.savable()
    changed = {name: [old[name], new[name]] for name in given if old[name] != new[name]}
    for name, (before, after) in changed.items():
        is_switched = name in _OFF and _OFF[name] in (before, after)
        if name in _FIXED or is_switched:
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
