"""Console games through stable-retro. A process can hold only one of its emulators."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium as gym

from afterwit.core.errors import InputError, describe, unknown
from afterwit.envs import games, wrappers
from afterwit.envs.games import GameSettings


def is_retro(env: Any) -> bool:
    return any(kind.__name__ == "RetroEnv" for kind in type(env.unwrapped).__mro__)


def make(name: str, kwargs: Mapping[str, Any], settings: GameSettings | None) -> gym.Env[Any, Any]:
    retro = games.emulator_package("retro")
    if name not in (known := retro.data.list_games()):
        if f"{name}-v0" not in known:
            raise unknown("retro game", name, known)
        name += "-v0"
    options: dict[str, Any] = {"render_mode": "rgb_array"}  # Its default opens a window.
    if settings:
        states = retro.data.list_states(name)
        for state in settings.start_states:
            if state not in states and not (Path(state).is_absolute() and Path(state).is_file()):
                raise unknown("start state", state, states)
        actions = retro.Actions.FILTERED if settings.buttons else retro.Actions.DISCRETE
        options["use_restricted_actions"] = actions
    try:
        options |= kwargs
        # JSON can hold only their numbers.
        for key, kind in (("use_restricted_actions", "Actions"), ("obs_type", "Observations")):
            if key in options:
                options[key] = getattr(retro, kind)(options[key])
        env: gym.Env[Any, Any] = retro.make(name, **options)
    except FileNotFoundError as error:
        raise InputError(
            f"Could not build {name} ({describe(error)}); "
            "add your copy of its ROM with: python -m stable_retro.import FOLDER"
        ) from None
    except Exception as error:
        raise InputError(f"Could not build {name} ({describe(error)}).") from error
    try:
        return _prepared(env, settings) if settings else env
    except BaseException:
        env.close()
        raise


def _prepared(env: gym.Env[Any, Any], settings: GameSettings) -> gym.Env[Any, Any]:
    if settings.start_states:
        env = wrappers.StartStates(env, settings.start_states)
    if settings.buttons:
        is_sonic = settings.buttons == ("sonic",)
        env = wrappers.Buttons(env, wrappers.SONIC if is_sonic else settings.buttons)
    env = wrappers.StickyFrameSkip(env, settings.frame_skip or 1, settings.sticky_actions or 0)
    if settings.allow_backtracking:
        env = wrappers.AllowBacktracking(env)
    return wrappers.Warp(env, settings.frame_size, settings.frame_size)
