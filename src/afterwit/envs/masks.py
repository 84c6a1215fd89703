"""Action masks: where an env says which of its discrete actions are allowed."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import gymnasium as gym
import numpy as np

from afterwit.core.errors import InputError, describe
from afterwit.core.rules import DISCRETE
from afterwit.core.settings import Settings, setting
from afterwit.core.spaces import MASK_KEY, Spaces
from afterwit.core.steps import Episode
from afterwit.envs.adapters import NumPyVector, to_numpy
from afterwit.envs.make import AnyEnv, method

_NAMES = ("action_masks", MASK_KEY)  # The first is sb3-contrib's.


@dataclasses.dataclass(frozen=True)
class MaskSettings:
    """Network inputs"""

    action_mask: Literal["observation", "method", "info", "none"] | None = setting(
        None,
        "Where the env says which discrete actions are allowed: the action_mask key of its "
        "observation or info, or its action_masks method or attribute. Auto looks in all three.",
        needs=[DISCRETE],
        fixed=True,
        before="none",
    )


def find(env: AnyEnv, asked: str | None, *, may_step: bool = False) -> str:
    """Where the env gives a mask. Without `may_step` it is reset but not moved."""
    spaces = Spaces.of(env)
    if not spaces.discrete_actions or asked == "none":
        return "none"
    if asked in (None, "observation") and spaces.observes_mask:
        return "observation"
    if asked == "info":
        return asked
    in_info = _is_in_info(env.reset(seed=0))  # An attribute, too, may come only with the reset.
    if asked != "observation" and _name_in(env, 1 if in_info and not asked else 2):
        return "method"
    if asked:
        raise InputError(f"action_mask is {asked}, but the env has no such key or method.")
    if may_step and not in_info:
        rows = (env.num_envs,) if isinstance(env, NumPyVector) else ()
        first = spaces.to_env_action(np.zeros((*rows, spaces.action_width)))
        in_info = _is_in_info(env.step(first[()]))
    return "info" if in_info else "none"


def source(settings: Settings) -> str:
    return str(settings.values().get("action_mask") or "none")


def given(source: str, env: AnyEnv, info: Mapping[str, Any]) -> Any:
    """The mask that comes beside one env's observation, if any."""
    if source == "method" and (name := _name_in(env)):
        return _value(name, method(env, name))
    if source == "method":
        raise InputError("action_mask is method, but the env has no action_masks.")
    return info.get(MASK_KEY) if source == "info" else None


def of_vector(source: str, env: NumPyVector, infos: Sequence[Mapping[str, Any]]) -> Any:
    """The same for each env of a vector."""
    if source == "method" and (name := _name_in(env)):
        owner = env.owner(name)
        return _value(name, getattr(owner, name)) if owner else env.call(name)
    return [given(source, env, info) for info in infos] if source != "none" else None


def notices(spaces: Spaces, episodes: Sequence[Episode]) -> list[str]:
    """For a mask that `find` could not see."""
    is_given = any(MASK_KEY in (episode.info or ()) for episode in episodes)
    if not (is_given and spaces.discrete_actions and spaces.action_mask == "none"):
        return []
    return ["step() gives an action_mask, which this run ignores; --action-mask info obeys it."]


def _name_in(env: AnyEnv, count: int = len(_NAMES)) -> str | None:
    """The first of `count` names under which the env has a method, property or attribute."""
    for name in _NAMES[:count]:
        if isinstance(env, NumPyVector):
            if env.owner(name) or env.members_have(name):
                return name
        elif isinstance(env, gym.Env) and env.has_wrapper_attr(name):
            return name
    return None


def _value(name: str, found: Any) -> Any:
    try:
        return to_numpy(found() if callable(found) else found)
    except TypeError as error:
        raise InputError(
            f"{name}() must give a mask from no arguments ({describe(error)}); "
            "action_mask=none ignores it."
        ) from error


def _is_in_info(result: Any) -> bool:
    """If the result is malformed, what reads the rest of it will say so."""
    info = result[-1] if isinstance(result, tuple) else None
    rows = info if isinstance(info, list) else [info]
    return any(isinstance(row, Mapping) and MASK_KEY in row for row in rows)
