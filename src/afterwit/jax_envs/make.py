"""From a JAX env, or the id of one, to the Gymnasium env that stands for it on the host."""

import contextlib
import functools
import importlib
import io
import json
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
from gymnasium.experimental.functional import FuncEnv

from afterwit.core import code, cores
from afterwit.core.errors import InputError, describe, unknown
from afterwit.envs import jax_names
from afterwit.envs.make import located
from afterwit.jax_envs import adapters
from afterwit.jax_envs.functional import JaxEnv
from afterwit.jax_envs.host import HostEnv
from afterwit.networks import runtime

SHIPPED = {
    "jax/PlanarPusher-v0": "afterwit.jax_envs.planar_pusher:PlanarPusher",
    "jax/BitFlipping-v0": "afterwit.jax_envs.bit_flipping:BitFlipping",
    "jax/ArmPush-v0": "afterwit.jax_envs.arm_push:ArmPush",
}
_PACKAGES = {"gymnax": "gymnax", "brax": "brax.envs", "playground": "mujoco_playground"}


def from_object(env: Any) -> gym.Env[Any, Any]:
    runtime.start_jax(cores.for_learning())
    return _on_the_host(JaxEnv(_as_func_env(env)))


def from_id(name: str, kwargs: Mapping[str, Any]) -> gym.Env[Any, Any]:
    """For an id of ours or of a library, or for module:name."""
    runtime.start_jax(cores.for_learning())
    kwargs = dict(kwargs)
    render_mode, limit = kwargs.pop("render_mode", None), kwargs.pop("max_episode_steps", None)
    # A user's own env may change between runs, so it is traced anew.
    build = _built.__wrapped__ if ":" in name else _built
    env = build(name, json.dumps(kwargs), json.dumps(limit), runtime.devices()[0])
    return _on_the_host(env, render_mode)


@functools.lru_cache(maxsize=8)
def _built(name: str, kwargs: str, limit: str, device: Any) -> JaxEnv:
    """An env may hold arrays on the `device` for which it was built."""
    try:
        return JaxEnv(_as_func_env(_make(name, json.loads(kwargs))), json.loads(limit))
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"Could not build {name} ({located(error)}).") from error


def _make(name: str, kwargs: dict[str, Any]) -> Any:
    library, _, task = name.partition("/")
    if ":" in name or library == "jax":
        if library == "jax" and name not in SHIPPED:
            raise unknown("env", name, SHIPPED)
        found = code.lookup(SHIPPED.get(name, name))
        if jax_names.is_jax_env(found) and kwargs:
            raise InputError(f"{name} is already built, so it takes no env_kwargs.")
        return found if jax_names.is_jax_env(found) else found(**kwargs)
    package = needing_extra(_PACKAGES[library], library)
    if library == "gymnax":
        fields = vars(package.make(task)[1])  # Any other argument is the constructor's.
        env, params = package.make(task, **{n: v for n, v in kwargs.items() if n not in fields})
        return env, params.replace(**{n: v for n, v in kwargs.items() if n in fields})
    if library == "brax":
        return package.get_environment(task, **kwargs)
    # Warp's data has parts that all copies share, so one copy cannot be reset alone.
    return package.registry.load(task, config_overrides={"impl": "jax"} | kwargs)


def needing_extra(module: str, wanted: str) -> Any:
    try:
        with contextlib.redirect_stdout(io.StringIO()):  # MJX prints that it has no Warp.
            return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"Could not import {module} ({describe(error)}); run: pip install {wanted}"
        ) from None


def _as_func_env(env: Any) -> Any:
    if isinstance(env, FuncEnv):
        return env
    if isinstance(env, tuple):
        return adapters.Gymnax(*env)
    return adapters.Gymnax(env) if hasattr(env, "step_env") else adapters.Brax(env)


def _on_the_host(env: JaxEnv, render_mode: str | None = None) -> gym.Env[Any, Any]:
    host = HostEnv(env, render_mode)
    return gym.wrappers.TimeLimit(host, env.time_limit) if env.time_limit else host
