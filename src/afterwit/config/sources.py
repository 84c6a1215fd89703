"""Where a run's settings come from. Later sources win: defaults, a preset, a file, the call."""

import fnmatch
import json
import tomllib
from collections.abc import Mapping
from dataclasses import MISSING, replace
from importlib import resources
from pathlib import Path
from typing import Any

import gymnasium as gym

from afterwit.config import stable_baselines3
from afterwit.config.algorithms import Algorithm
from afterwit.config.implied import implied
from afterwit.core.errors import InputError, describe, unknown
from afterwit.core.files import decode
from afterwit.core.settings import Settings, rules_of
from afterwit.core.spaces import Spaces
from afterwit.envs import games
from afterwit.envs.make import EnvSource

_LARGEST_FILE = 1_000_000
# Only the presets that stand for Baselines name a package of envs, because it chose by that.
_GROUPS = {"mujoco": ["gymnasium.envs.mujoco.*"], "any": ["atari", "retro"]}
_LEAST_FOR_CONTROL = 4  # Numbers in a state: the positions and speeds of two joints.
# What params.json holds besides settings.
ABOUT_THE_RUN = ("algorithm", "env", "env_kwargs", "preset", "init", "versions")
LEARNED = ("learned_tolerance",)  # And what the run has found out since it began.
IF_ANY = (  # And, if the run has them, these.
    *("env_function", "eval_env", "eval_env_function", "eval_env_kwargs", "action_bounds"),
    *("learner", "learner_fields", "changes", "own_label"),
    *("data_checksum", "demos_checksum", "goal_in_info", "without_env", "one_hot", "goal_places"),
    *("data_parts", "data_image_size"),
)


class _Merged(Settings):
    for_control: Mapping[str, Any] = {}  # What differs if the env proves to be such a task.


def for_spaces(settings: Settings, env: Any) -> Settings:
    """With the preset's changes for continuous control from states, if the env is a case of it."""
    if not (isinstance(settings, _Merged) and settings.for_control):
        return settings
    spaces = Spaces.of(env)
    is_other = spaces.discrete_actions or spaces.images or spaces.goal_shape is not None
    if is_other or spaces.state_width < _LEAST_FOR_CONTROL:
        return settings
    return settings.replace(**settings.for_control)


def resolve(
    called: str,
    algorithm: Algorithm,
    source: EnvSource,
    preset: str | None,
    from_file: Mapping[str, Any],
    given: Mapping[str, Any],
    of_init: Mapping[str, Any] | None = None,
) -> Settings:
    """Merges the sources. `of_init` is the network of the model that the run starts from."""
    is_params = "versions" in from_file
    if is_params:
        for name, value in {"algorithm": called, "preset": preset}.items():
            if value not in (None, from_file.get(name)):
                raise InputError(
                    f"The config file is that of a run with another {name} than {value}."
                )
        saved = {n: v for n, v in from_file.items() if n not in (*ABOUT_THE_RUN, *IF_ANY)}
        from_file = with_later_settings(algorithm, saved)
    chosen, records = {**from_file, **given}, algorithm.records
    starts = [
        preset_values(called, replace(algorithm, defaults={}), preset, source, chosen, spaces)
        for spaces in ("", "control")
    ]
    # A params.json lists the unused settings too.
    own, known = given if is_params else chosen, algorithm.names - algorithm.excluded
    for name in own.keys() - known:
        raise stable_baselines3.unknown_setting(name, known)

    def merged(start: dict[str, Any]) -> _Merged:
        start |= {**implied(algorithm.learner, chosen, source), **(of_init or {})}
        # What resolves an automatic setting outranks a preset's value of that.
        start |= {
            own["resolves"]: None
            for name, own in rules_of(records).items()
            if name in chosen and own["resolves"] in start
        }
        defaulted = known - start.keys() - chosen.keys()
        start = {name: v for name, v in {**algorithm.defaults, **start}.items() if name in known}
        return _Merged(records, start | chosen, [*own], defaulted)

    settings, control = map(merged, starts)
    plain, other = settings.values(), control.values()
    settings.for_control = {n: other[n] for n in known - chosen.keys() if other[n] != plain[n]}
    return settings


def with_later_settings(algorithm: Algorithm, saved: Mapping[str, Any]) -> dict[str, Any]:
    """A saved run's settings, with those that it predates set to what it did."""
    known = algorithm.names - algorithm.excluded
    rules = rules_of(algorithm.records)
    later = {name: rules[name]["before"] for name in known if rules[name]["before"] is not MISSING}
    own = {name: value for name, value in saved.items() if name not in LEARNED}
    return {**algorithm.defaults, **later, **own}


def preset_values(
    called: str,
    algorithm: Algorithm,
    preset: str | None,
    source: EnvSource | None,
    chosen: Mapping[str, Any],
    spaces: str = "",
) -> dict[str, Any]:
    """A preset's values for this env, on top of those of the preset that it builds on."""
    env_id, kwargs = (source.id, source.kwargs) if source else (None, {})
    about = {
        "spaces": spaces,
        "envs": str(getattr(gym.registry.get(env_id or ""), "entry_point", "")),
        "games": games.preparation(env_id, kwargs, chosen.get("preprocess")),
        "networks": str(chosen.get("network")),
        "optimisers": str(chosen.get("optimiser")),
        "demos": "given" if chosen.get("demos") else "",
    }
    known, called = algorithm.names, called if algorithm.presets is None else algorithm.presets
    if "preprocess" not in known:
        about["games"] = "none"
    for_games = {n: v for n, v in _read_preset("games", None, about, {}).items() if n in known}
    values = _read_preset(called, preset, about, for_games)
    if base := values.pop("builds_on", None):
        if not isinstance(base, str):
            relabels = (chosen.get("hindsight") or values["hindsight"]) != "none"
            base = base["with_hindsight" if relabels else "without"]
        file, name = base.split(".")
        # A preset that stands for a paper takes none of our changes for demonstrations.
        inherited = _read_preset(
            file,
            name,
            about | ({"demos": ""} if preset not in (None, "default") else {}),
            for_games,
        )
        # The base's own values for games outrank those for all, which `values` holds too.
        own = _read_preset(called, preset, about, {})
        values = inherited | {n: v for n, v in own.items() if n not in for_games}
        values = {name: value for name, value in values.items() if name in known}
    return {**algorithm.defaults, **values}


def _read_preset(
    called: str, preset: str | None, about: Mapping[str, str], for_games: Mapping[str, Any]
) -> dict[str, Any]:
    """A preset may have changes for the spaces, games and networks whose names fit a pattern."""
    file = resources.files("afterwit.config") / "presets" / f"{called}.toml"
    presets = tomllib.loads(file.read_text(encoding="utf-8") if file.is_file() else "[default]")
    if preset is not None and preset not in presets:
        raise unknown(f"{called} preset", str(preset), presets)
    values = {**presets[preset or "default"], **for_games}
    for kind, name in about.items():
        for group, changes in values.pop(kind, {}).items():
            if any(fnmatch.fnmatchcase(name, pattern) for pattern in _GROUPS.get(group, [group])):
                values |= changes
    return values


def read_config(path: Path) -> dict[str, Any]:
    """Reads settings, and perhaps `env_kwargs`, from TOML or from a run's params.json."""
    try:
        with path.open("rb") as file:
            content = file.read(_LARGEST_FILE + 1)
        if len(content) > _LARGEST_FILE:
            raise ValueError("it is larger than 1 MB")
        text = decode(content)
        is_json = text.lstrip().startswith("{") or path.suffix.lower() == ".json"
        values = json.loads(text) if is_json else tomllib.loads(text)
        if not isinstance(values, dict):
            raise ValueError("it holds no names with values")
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"Could not read the config file {path} ({describe(error)}).") from None
    return {name.replace("-", "_"): v for name, v in values.items()}
