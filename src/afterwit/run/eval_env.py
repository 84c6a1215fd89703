"""A test env that differs from the training env."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from afterwit.core import code
from afterwit.core.errors import InputError
from afterwit.envs.make import EnvLike, EnvSource


def source_of(
    training: EnvSource, env: EnvLike | None, kwargs: Mapping[str, Any] | None
) -> EnvSource | None:
    """Under the training env's id, `kwargs` go on top of that env's own."""
    if env is None and not kwargs:
        return None
    if env == code.UNSAVED:
        raise InputError("This run's eval_env has no id, so it must be given again.")
    is_same = env is None or (isinstance(env, str) and env == training.id)
    if kwargs and not isinstance(training.env if env is None else env, str):
        raise InputError("eval_env_kwargs need an env id; pass them where you build the env.")
    if is_same or env is None:
        return dataclasses.replace(training, kwargs={**training.kwargs, **(kwargs or {})})
    return EnvSource(env, kwargs or {}, training.game if isinstance(env, str) else None)


def about(source: EnvSource | None, kwargs: Mapping[str, Any] | None) -> dict[str, Any]:
    """For params.json."""
    return (
        {"eval_env": source.id or code.UNSAVED, "eval_env_kwargs": kwargs or {}} if source else {}
    )


def as_env(params: Mapping[str, Any]) -> dict[str, Any]:
    """A run's test env under the names of a training env, or nothing if it has none with an id."""
    if (env := params.get("eval_env")) in (None, code.UNSAVED):
        return {}
    shared = params.get("env_kwargs", {}) if env == params.get("env") else {}
    return {"env": env, "env_kwargs": {**shared, **(params.get("eval_env_kwargs") or {})}}


def tested_on(params: Mapping[str, Any]) -> dict[str, Any]:
    """The same, or the training env if tests are played on that."""
    own = {name: params[name] for name in ("env", "env_kwargs")}
    return as_env(params) if params.get("eval_env") else own
