"""Which ids are video games, and how those are prepared for learning."""

import dataclasses
import importlib
import re
from collections.abc import Mapping
from types import ModuleType
from typing import Any, Literal

import gymnasium as gym

from afterwit.core import code
from afterwit.core.errors import InputError
from afterwit.core.rules import Need
from afterwit.core.settings import Settings, setting

Kind = Literal["atari", "retro", "none"]

_ATARI = re.compile(r"ALE/\w+(-v\d+)?|\w+NoFrameskip(-v\d+)?")
_CONSOLES = "Genesis|Nes|Snes|Sms|GameGear|GameBoy|GbColor|GbAdvance|Atari2600|PCEngine|32x|SCD"
_RETRO = re.compile(rf"\w+-({_CONSOLES}|Saturn|N64|Arcade)(-v\d+)?")
_PACKAGES = {"atari": ("ale_py", "ale-py"), "retro": ("stable_retro", "stable-retro")}
# With these, the user has asked for other observations or actions than the usual preparation takes.
_UNUSUAL_KWARGS = ("obs_type", "continuous", "sound_obs")
# Settings, and the env_kwargs that say the same. The wrappers carry them out, not the emulator.
TWINS = {
    "frame_skip": "frameskip",
    "sticky_actions": "repeat_action_probability",
    "max_game_steps": "max_episode_steps",
}


def _rules(*kinds: Kind) -> dict[str, Any]:
    """Of a setting that prepares these kinds of games."""
    is_game = Need(lambda own, _: own.preprocess != "none", "the env is not prepared as a game")
    fits = Need(lambda own, _: own.preprocess in (None, *kinds), "the game is {preprocess}'s")
    return {"fixed": True, "needs": [is_game, fits]}


_ON_GAMES, _ON_ATARI, _ON_RETRO = _rules("atari", "retro"), _rules("atari"), _rules("retro")


@dataclasses.dataclass(frozen=True)
class GameSettings:
    """Atari and retro games"""

    preprocess: Kind | None = setting(
        None, "How a game is prepared; auto goes by the env's id.", fixed=True, before="none"
    )
    frame_skip: int | None = setting(
        None, "Frames of a game for each action; auto is 4.", least=1, most=100, **_ON_GAMES
    )
    frame_size: int = setting(
        84,
        "Pixels a side of the grey square that a game's screen is resized to.",
        least=8,
        most=512,
        **_ON_GAMES,
    )
    sticky_actions: float | None = setting(
        None,
        "Chance that a game repeats the previous action for a frame; auto follows the env's id.",
        least=0,
        below=1,
        **_ON_GAMES,
    )
    max_game_steps: int | None = setting(
        None,
        "A game's time limit; auto is 108,000 frames on Atari and 4,500 steps on retro.",
        least=1,
        **_ON_GAMES,
    )
    noop_max: int = setting(
        30, "Most no-op frames at the start of an Atari game.", least=0, **_ON_ATARI
    )
    press_fire: bool = setting(True, "Press FIRE when an Atari game or life starts.", **_ON_ATARI)
    start_states: tuple[str, ...] = setting(
        (), "Saved states of a retro game, of which each episode draws one.", **_ON_RETRO
    )
    buttons: tuple[str, ...] = setting(
        (),
        "Retro's actions, such as LEFT,RIGHT+B,NOOP, or sonic; by default the game's own.",
        **_ON_RETRO,
    )
    allow_backtracking: bool = setting(
        False, "In a retro game, reward only new highs of the score.", **_ON_RETRO
    )


def kind_of(env_id: str | None) -> Kind:
    module, _, name = (env_id or "").rpartition(":")
    if not (_ATARI.fullmatch(name) or _RETRO.fullmatch(name)):
        return "none"
    if module:
        code.import_module(module)
    if spec := gym.registry.get(name):  # A user's own env may have such a name too.
        is_stock = str(spec.entry_point).startswith("ale_py.") and not spec.additional_wrappers
        return "atari" if is_stock else "none"
    return "atari" if _ATARI.fullmatch(name) else "retro"


def preparation(env_id: str | None, kwargs: Mapping[str, Any], chosen: Any = None) -> Kind:
    """The `preprocess` that holds, given the user's choice, if any."""
    if chosen is None or chosen == "auto":
        skips_evenly = isinstance(kwargs.get("frameskip", 1), int)
        is_usual = skips_evenly and not kwargs.keys() & _UNUSUAL_KWARGS
        return kind_of(env_id) if is_usual else "none"
    if chosen in _PACKAGES and chosen != kind_of(env_id):
        raise InputError(
            f"preprocess {chosen} needs the id of such a game; to add wrappers of your own, "
            "pass a function that builds on afterwit.make_env."
        )
    return kind_of(env_id) if chosen in _PACKAGES else "none"


def fit(settings: Settings, env_id: str | None, kwargs: Mapping[str, Any]) -> Settings:
    """Resolves what is automatic, so that a model file holds the whole preparation."""
    own = settings[GameSettings]
    kind = preparation(env_id, kwargs, own.preprocess)
    if kind == "none":
        return settings.replace(preprocess=kind)
    for name, twin in TWINS.items():
        if twin in kwargs:
            if getattr(own, name) not in (None, kwargs[twin]):
                raise InputError(f"{name} and {twin} in env_kwargs differ; give only one.")
            settings = settings.replace(**{name: kwargs[twin]})
    own = settings[GameSettings]
    skip, sticky = own.frame_skip or 4, 0.0 if str(env_id).endswith("NoFrameskip-v4") else 0.25
    return settings.replace(
        preprocess=kind,
        frame_skip=skip,
        sticky_actions=sticky if own.sticky_actions is None else own.sticky_actions,
        max_game_steps=own.max_game_steps or (108_000 // skip if kind == "atari" else 4500),
    )


def emulator_package(kind: Kind) -> ModuleType:
    """Both are extras: ale-py is under the GPL, and each ships games."""
    module, package = _PACKAGES[kind]
    try:
        return importlib.import_module(module)
    except ImportError:
        raise InputError(f"This game needs an extra package; run: pip install {package}") from None
