"""Finding Gymnasium's NormalizeObservation in an env, and reading and setting its moments.

The functions that take an `index` are for `Vector.apply`, and may run in a worker.
"""

import contextlib
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import vector as vector_wrappers
from gymnasium.wrappers.utils import RunningMeanStd

from afterwit.core.steps import Array
from afterwit.envs.make import AnyEnv
from afterwit.maths.moments import Moments

_NORMALISERS = (gym.wrappers.NormalizeObservation, vector_wrappers.NormalizeObservation)
_TRANSFORMS = (gym.wrappers.TransformObservation, vector_wrappers.TransformObservation)
_OBSERVATION_WRAPPERS = (gym.ObservationWrapper, gym.vector.VectorObservationWrapper)
_NO_CLIP = float(np.finfo(np.float32).max)


def read(env: AnyEnv, index: int) -> list[Moments]:
    return [Moments(one.count, np.array(one.mean), np.array(one.var)) for one in _get(env)]


def write(moments: Sequence[Moments], env: AnyEnv, index: int) -> None:
    running = _get(env)
    for copy, one in enumerate(running, start=index):
        one.count, one.mean, one.var = moments[copy % len(moments)]
    _set(env, running)


def hold(moments: Sequence[Moments], env: AnyEnv, index: int) -> None:
    running = enumerate(_get(env), start=index)
    _set(env, [_Frozen(moments[copy % len(moments)], one) for copy, one in running])


def release(env: AnyEnv, index: int) -> None:
    _set(env, [one.replaced for one in _get(env)])


def settings(env: AnyEnv, index: int) -> dict[str, Any] | None:
    """The wrapper's epsilon, and what the wrappers around it clip to."""
    if not _get(env):
        return None
    layers = _layers(env)
    if isinstance(base := layers[-1], gym.vector.SyncVectorEnv):
        layers += _layers(base.envs[0])
    elif isinstance(base, gym.vector.AsyncVectorEnv) and not _normaliser(layers):
        with contextlib.closing(base.env_fns[0]()) as copy:
            layers += _layers(copy)
    wrapper = _normaliser(layers)
    return {"epsilon": float(wrapper.epsilon), "clip": _clip(layers[: layers.index(wrapper)])}


class _Frozen(RunningMeanStd):
    """Stands in for a wrapper's own. `update_running_mean` is also NormalizeReward's switch."""

    def __init__(self, moments: Moments, replaced: Any) -> None:
        (self.count, self.mean, self.var), self.replaced = moments, replaced

    def update(self, x: Array) -> None:
        pass


def _clip(wrappers: Sequence[Any]) -> list[float] | None:
    """The bounds that the wrappers clip observations to, or None if they do anything else."""
    sizes = np.array([-_NO_CLIP, -1000, -7, -0.3, 0, 0.3, 7, 1000, _NO_CLIP], "f4")
    low, high = -_NO_CLIP, _NO_CLIP
    for wrapper in filter(_changes_observations, wrappers):
        if not isinstance(wrapper, _TRANSFORMS):
            return None
        probes = [np.full(wrapper.env.observation_space.shape or (), size) for size in sizes]
        with np.errstate(all="ignore"):
            results = [wrapper.func(probe.copy()) for probe in probes]
        if not all(isinstance(result, np.ndarray) for result in results):
            return None
        least, most = float(results[0].min()), float(results[-1].max())
        if not all(map(np.array_equal, results, np.clip(probes, least, most))):
            return None
        low, high = max(low, least), min(high, most)
    return [low, high]


def _changes_observations(layer: Any) -> bool:
    inner = layer.env if isinstance(layer, gym.Wrapper | gym.vector.VectorWrapper) else layer
    has_new_space = layer.observation_space is not inner.observation_space
    return has_new_space or isinstance(layer, _OBSERVATION_WRAPPERS)


def _get(env: AnyEnv) -> list[Any]:
    """The outermost wrapper's running moments, or those of each member of a vector env."""
    if wrapper := _normaliser(_layers(env)):
        return [wrapper.obs_rms]
    base: Any = env.unwrapped
    has_members = isinstance(base, gym.vector.SyncVectorEnv | gym.vector.AsyncVectorEnv)
    if has_members and all(base.call("has_wrapper_attr", "obs_rms")):
        return [one for one in base.get_attr("obs_rms") if isinstance(one, RunningMeanStd)]
    return []


def _set(env: Any, running: list[Any]) -> None:
    if wrapper := _normaliser(_layers(env)):
        (wrapper.obs_rms,) = running
    elif running:
        env.unwrapped.set_attr("obs_rms", running)


def _normaliser(layers: Sequence[Any]) -> Any:
    return next((layer for layer in layers if isinstance(layer, _NORMALISERS)), None)


def _layers(env: Any) -> list[Any]:
    """The wrappers from the outside in, and then the env."""
    is_wrapper = isinstance(env, gym.Wrapper | gym.vector.VectorWrapper)
    return [env, *_layers(env.env)] if is_wrapper else [env]
