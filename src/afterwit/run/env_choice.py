"""Which env is built, and with which arguments. Every command follows this one rule.

The env is the one that the user names, or else the saved one. Saved arguments belong to the id
that they were saved with, and the user's go on top of them. Under the training env's id, a test
env's arguments go on top of that env's.
"""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

from afterwit.core import code, sharing
from afterwit.core.errors import InputError, describe
from afterwit.core.settings import Settings, names
from afterwit.core.spaces import limits
from afterwit.envs import games
from afterwit.envs.games import GameSettings
from afterwit.envs.make import EnvLike, EnvSource
from afterwit.envs.view import View
from afterwit.formats import headers
from afterwit.formats.trust import check

Params = Mapping[str, Any]
NAMES = ("env", "env_function", "env_kwargs", "eval_env", "eval_env_function", "eval_env_kwargs")


def of_a_run(
    saved: Params,
    kwargs: Params | None,
    eval_env: EnvLike | None,
    eval_kwargs: Params | None,
) -> dict[str, Any]:
    """The entries `NAMES` of params.json, for a run on the env of `saved`."""
    own = {name: saved[name] for name in NAMES if name in saved}
    own["env_kwargs"] = _on_top(own.get("env_kwargs", {}), kwargs)
    if eval_env is not None:
        name = eval_env if isinstance(eval_env, str) else code.UNSAVED
        if not is_same(name, own.get("eval_env", name)):
            own = {key: value for key, value in own.items() if not key.startswith("eval_")}
        own["eval_env"] = name
        if name == code.UNSAVED:
            own["eval_env_function"] = code.identity(eval_env)
    eval_kwargs = _on_top(own.pop("eval_env_kwargs", {}), eval_kwargs)
    if eval_kwargs and own.setdefault("eval_env", own["env"]) in (None, code.UNSAVED):
        raise InputError("eval_env_kwargs need an env id; pass them where you build the env.")
    if own.get("eval_env") == code.UNSAVED and eval_env is None:
        raise InputError("This run's eval_env has no id, so it must be given again.")
    sharing.require_whole(eval_kwargs, "eval_env_kwargs")
    return own | {"eval_env_kwargs": eval_kwargs} if "eval_env" in own else own


def tested_on(params: Params) -> tuple[str | None, Params]:
    """The id and the arguments of the env of a run's tests."""
    env = params.get("eval_env", params.get("env"))
    shared = params.get("env_kwargs", {}) if is_same(env, params.get("env")) else {}
    return env, {**shared, **params.get("eval_env_kwargs", {})}


def source(
    params: Params,
    env: EnvLike | None = None,
    kwargs: Params | None = None,
    *,
    trust: bool = False,
    for_tests: bool = True,
) -> EnvSource:
    """The env that the user names, or else that of the run's tests, or of its training."""
    trained = params.get("env"), params.get("env_kwargs", {})
    known = [tested_on(params), trained] if for_tests else [trained]
    saved, own = next((one for one in known if env is None or is_same(env, one[0])), (None, {}))
    if env is None and saved in (None, code.UNSAVED):
        where = "data alone" if params.get("without_env") else "an env with no id"
        raise InputError(
            f"This was {'tested' if saved else 'trained'} on {where}, so env must be given."
        )
    merged = _on_top(own := sharing.restored(own), kwargs)
    if isinstance(params, headers.Params):
        used = {name: v for name, v in own.items() if (kwargs or {}).get(name) is not merged[name]}
        check(params.file, {"env": saved, "env_kwargs": used}, trust=trust or params.trust, env=env)
    sharing.require_whole(merged, "env_kwargs")
    is_whole = bool(params.get("goal_in_info"))
    made = EnvSource(str(saved) if env is None else env, merged, goal_in_info=is_whole)
    repeat, keys = params.get("action_repeat") or 1, tuple(params.get("observation_keys") or ())
    parts: Params = {"observation_keys": keys, "data_parts": params.get("data_parts")}
    view = View(repeat, params.get("success_key"), limit=limits.among(params), **parts)
    if rate := params.get("control_rate"):
        is_own = (
            is_same(made.id, trained[0])
            if made.id
            else code.identity(env) == params.get("env_function")
        )
        if made.is_instance or is_own:  # Others are simulations.
            view = dataclasses.replace(view, control_rate=rate)
    made = made.viewed(view)
    if not made.id or params.get("preprocess", "none") == "none":
        return made
    game = {name: params[name] for name in names(GameSettings) if name in params}
    # Another id, or new env_kwargs, have their own say.
    game |= {name: None for name, twin in games.TWINS.items() if twin in merged}
    if not is_same(made.id, trained[0]) and "repeat_action_probability" not in merged:
        game["sticky_actions"] = None
    return made.prepared(Settings([GameSettings], game))[0]


def is_same(env: Any, saved: str | None) -> bool:
    """Whether these are one id. Once its module is imported, an id need not name that."""
    if not (isinstance(env, str) and saved):
        return False
    return env == saved or env.endswith(f":{saved}") or saved.endswith(f":{env}")


def _on_top(saved: Params, given: Params | None) -> dict[str, Any]:
    """Within a nested argument, it is enough to give what was withheld."""
    try:
        if not isinstance(given, Mapping | None):
            raise TypeError(f"they are a {type(given).__name__}")
        json.dumps(merged := {**saved, **(given or {})})  # A model remembers them as JSON.
    except (TypeError, ValueError) as error:
        raise InputError(
            f"env_kwargs must be names with JSON values ({describe(error)}); "
            "for anything else, pass a function that builds the env."
        ) from None
    for name, old in saved.items():
        if isinstance(old, Mapping) and isinstance(merged[name], Mapping) and sharing.withheld(old):
            merged[name] = _on_top(old, merged[name])
    return merged
