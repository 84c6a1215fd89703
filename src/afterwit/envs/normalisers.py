"""Finding the wrappers that keep running moments, and reading and setting those.

They are Gymnasium's NormalizeObservation and NormalizeReward, and Stable-Baselines3's VecNormalize.
The functions that take an `index` are for `Vector.apply`, and may run in a worker.
"""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import vector as vector_wrappers
from gymnasium.wrappers.utils import RunningMeanStd

from afterwit.core.steps import Array
from afterwit.envs.adapters import FromVecEnv, NumPyVector, layers
from afterwit.maths.moments import Moments

# The names of moments. Those of a Dict observation are "observation/KEY".
OBSERVATION, REWARD = "observation", "reward"
Named = dict[str, list[Moments]]  # With an item for each copy of the wrapper.

REWARD_WRAPPERS = (gym.wrappers.NormalizeReward, vector_wrappers.NormalizeReward)
_NORMALISERS = (gym.wrappers.NormalizeObservation, vector_wrappers.NormalizeObservation)
_TRANSFORMS = (gym.wrappers.TransformObservation, vector_wrappers.TransformObservation)
_OBSERVATION_WRAPPERS = (gym.ObservationWrapper, gym.vector.VectorObservationWrapper)
_ATTRIBUTES = {"obs_rms": OBSERVATION, "return_rms": REWARD, "ret_rms": REWARD}
_NO_CLIP = float(np.finfo(np.float32).max)


def read(env: Any, index: int) -> Named:
    found: Named = {}
    for attribute, kind in _ATTRIBUTES.items():
        copies = [_by_name(kind, running) for running in values_of(env, attribute)]
        for name in copies[0] if copies else ():
            own = (named[name] for named in copies)
            found[name] = [Moments(one.count, np.array(one.mean), np.array(one.var)) for one in own]
    return found


def write(moments: Named, env: Any, index: int) -> None:
    for attribute, kind in _ATTRIBUTES.items():
        copies = values_of(env, attribute)
        for place, running in enumerate(copies, start=index):
            for name, one in _by_name(kind, running).items():
                if given := moments.get(name):
                    one.count, one.mean, one.var = given[place % len(given)]
        _set(env, attribute, copies)


def hold(moments: Named, env: Any, index: int) -> dict[str, list[Any]]:
    """Freezes the wrappers at these moments. Returns what `restore` needs to undo that."""
    own = {name: values_of(env, name) for name in (*_ATTRIBUTES, "discounted_reward", "training")}
    for attribute in _ATTRIBUTES:
        _set(env, attribute, list(map(_frozen, own[attribute])))
    _set(env, "training", [False] * len(own["training"]))
    write(moments, env, index)
    return own


def restore(attributes: Sequence[Mapping[str, list[Any]]], env: Any, index: int) -> None:
    for attribute, values in attributes[index % len(attributes)].items():
        _set(env, attribute, values)


def discounted_rewards(env: Any, index: int) -> list[Array]:
    """The sum whose variance NormalizeReward tracks. A reset does not clear it."""
    return values_of(env, "discounted_reward")


def settings(env: Any, index: int) -> dict[str, Any] | None:
    """The epsilon with which observations are normalised, and what they are then clipped to."""
    if not values_of(env, "obs_rms"):
        return None
    chain = layers(env)
    if not _holder(chain, "obs_rms") and (
        member := next(iter(env.members), None) or env.local_copy
    ):
        chain += layers(member)
    if not (wrapper := _holder(chain, "obs_rms")):  # A SubprocVecEnv shows no member's wrappers.
        return {"epsilon": float(env.get_attr("epsilon")[0]), "clip": None}
    bound = float(getattr(wrapper, "clip_obs", _NO_CLIP))
    return {"epsilon": float(wrapper.epsilon), "clip": _clip(chain[: chain.index(wrapper)], bound)}


def is_vec_normalize(layer: Any) -> bool:
    """dir() leaves out what a VecEnv's wrappers forward."""
    return not isinstance(layer, gym.Env) and "norm_reward" in dir(layer)


def values_of(env: Any, attribute: str) -> list[Any]:
    """The attribute of the outermost normaliser that has it, or else of each member's."""
    if wrapper := _holder(layers(env), attribute):
        return [getattr(wrapper, attribute)]
    if attribute in _ATTRIBUTES and isinstance(env, NumPyVector) and env.members_have(attribute):
        return [one for one in env.get_attr(attribute) if isinstance(one, RunningMeanStd)]
    return []


def _frozen(running: Any) -> Any:
    """Among a vector's members, `update_running_mean` would reach only the outermost wrapper."""
    if isinstance(running, dict):
        return {key: _frozen(one) for key, one in running.items()}
    frozen = copy.copy(running)
    frozen.update = _ignore
    return frozen


def _ignore(values: Array) -> None:
    pass


def _by_name(kind: str, running: Any) -> dict[str, Any]:
    if isinstance(running, dict):
        return {f"{kind}/{key}": one for key, one in running.items()}
    return {kind: running}


def _set(env: Any, attribute: str, values: list[Any]) -> None:
    if values and (wrapper := _holder(layers(env), attribute)):
        setattr(wrapper, attribute, values[0])
    elif values and isinstance(env, NumPyVector):
        env.set_attr(attribute, values)


def _holder(chain: Sequence[Any], attribute: str) -> Any:
    for layer in chain:
        is_on = is_vec_normalize(layer) and (layer.norm_obs or attribute != "obs_rms")
        if (is_on or isinstance(layer, _NORMALISERS + REWARD_WRAPPERS)) and attribute in dir(layer):
            return layer
    return None


def _clip(wrappers: Sequence[Any], bound: float) -> list[float] | None:
    """The bounds that the wrappers clip observations to, or None if they do anything else."""
    sizes = np.array([-_NO_CLIP, -1000, -7, -0.3, 0, 0.3, 7, 1000, _NO_CLIP], "f4")
    low, high = -min(bound, _NO_CLIP), min(bound, _NO_CLIP)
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
    inner = layer if isinstance(layer, FromVecEnv) else layers(layer)[:2][-1]
    has_new_space = layer.observation_space is not inner.observation_space
    return has_new_space or isinstance(layer, _OBSERVATION_WRAPPERS)
