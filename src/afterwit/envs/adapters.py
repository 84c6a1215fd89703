"""A user's ready-made vector, of any library and array type, as a Gymnasium vector in NumPy."""

import contextlib
import functools
import sys
import threading
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import batch_space

from afterwit.core.errors import InputError
from afterwit.core.spaces import MASK_KEY
from afterwit.core.spaces.goals import GOAL_KEYS
from afterwit.goals.functions import reads_info


def adapted(env: Any) -> Any:
    """Anything but a vector is left as it is."""
    if not isinstance(env, type) and all(hasattr(env, n) for n in ("step_async", "env_method")):
        env = FromVecEnv(env)
    is_foreign = isinstance(env, gym.vector.VectorEnv) and not isinstance(env, NumPyVector)
    return NumPyVector(env) if is_foreign else env


def to_numpy(tree: Any) -> Any:
    """Converts the JAX and PyTorch arrays in nested containers."""
    if hasattr(tree, "detach"):
        return tree.detach().cpu().numpy()
    return _mapped(to_numpy, tree, np.asarray)


def row_of(batch: Any, row: int) -> Any:
    """One env's part of a batch of observations or infos."""
    if isinstance(batch, Mapping):
        # Gymnasium marks the envs that gave a key in "_key".
        keys = [k for k in batch if f"_{k}" not in batch or batch[f"_{k}"][row]]
        return {k: row_of(batch[k], row) for k in keys if not _is_marker(k, batch)}
    if isinstance(batch, tuple):
        return tuple(row_of(part, row) for part in batch)
    has_row = (isinstance(batch, list) or getattr(batch, "shape", ()) != ()) and row < len(batch)
    return batch[row] if has_row else batch


class NumPyVector(gym.vector.VectorWrapper):
    """The env gets its actions and goals in the array type, and on the device, that it observes."""

    _like: Any = None  # One of the env's own arrays, unless they are NumPy's.

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        result = self.env.reset(seed=seed, options=self._native(options))
        first = result[0]
        while isinstance(first, Mapping | tuple):
            first = next(iter(first.values() if isinstance(first, Mapping) else first))
        self._like = first if _is_foreign(first) else None
        return to_numpy(result)

    def step(self, actions: Any) -> Any:
        result = self.env.step(self._native(actions))
        return result if self._like is None else to_numpy(result)

    def method(self, name: str) -> Any:
        """The vector's own, or else its first env's; but action_masks() covers all its envs."""
        layer: Any = self.env
        while not hasattr(layer, name) and isinstance(layer, gym.vector.VectorWrapper):
            layer = layer.env
        if own := getattr(layer, name, None):
            return self._in_numpy(own)
        if not self._members_have(name):
            return None
        if name == "action_masks":
            return functools.partial(layer.call, name)
        if (first := self.spare or getattr(layer, "envs", [None])[0]) is None:
            return lambda *arguments: layer.call(name, *arguments)[0]
        return first.get_wrapper_attr(name)

    @property
    def time_limit(self) -> int | None:
        base: Any = self.unwrapped
        if self._members_have("_max_episode_steps"):
            return int(np.max(base.call("get_wrapper_attr", "_max_episode_steps")))
        limits = (getattr(one, "max_episode_steps", None) for one in (base, base.spec))
        return next(map(int, filter(None, limits)), None)

    def _members_have(self, name: str) -> bool:
        with contextlib.suppress(AttributeError, NotImplementedError):  # It may have no members.
            return bool(np.all(self.unwrapped.call("has_wrapper_attr", name)))  # type: ignore[attr-defined]
        return False

    @functools.cached_property
    def spare(self) -> Any:
        """A copy of the first env if that is in another process, whose pipe is busy with steps."""
        base = self.unwrapped
        if not isinstance(base, gym.vector.AsyncVectorEnv):
            return None
        copy = base.env_fns[0]()
        weakref.finalize(self, copy.close)
        return copy

    def _in_numpy(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            return to_numpy(function(*self._native(arguments)))

        call.reads_info = reads_info(function)  # type: ignore[attr-defined]
        return call

    def _native(self, tree: Any) -> Any:
        if (like := self._like) is None:
            return tree

        def convert(values: Any) -> Any:
            # Simulators compute in 32 bits, where our goals may have 64.
            values = np.array(values, "f4" if values.dtype.kind == "f" else None)
            if hasattr(like, "detach"):
                return sys.modules["torch"].as_tensor(values, device=like.device)
            return like.__array_namespace__().asarray(values)

        return _mapped(self._native, tree, convert)


class FromVecEnv(gym.vector.VectorEnv[Any, Any, Any]):
    """A VecEnv of Stable-Baselines3, which need not be installed."""

    def __init__(self, venv: Any) -> None:
        self._venv, self.num_envs = venv, venv.num_envs
        self._lock = threading.Lock()  # Rewards may be asked for while another thread steps.
        self.metadata = {"autoreset_mode": gym.vector.AutoresetMode.SAME_STEP}
        self.single_observation_space = seen = venv.observation_space
        self.single_action_space = venv.action_space
        self.observation_space = batch_space(seen, venv.num_envs)
        self.action_space = batch_space(venv.action_space, venv.num_envs)
        if getattr(venv, "norm_obs", False) and set(GOAL_KEYS) <= set(getattr(seen, "spaces", ())):
            raise InputError(
                "VecNormalize rescales goals behind compute_reward's back; remove it, as the "
                "learners normalise their own inputs."
            )

    def __getattr__(self, name: str) -> Any:
        if name not in ("envs", "compute_reward", "compute_terminated", "action_masks"):
            raise AttributeError(name)
        return getattr(self._venv, name)

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        self._venv.seed(seed)
        return self._venv.reset(), _masks(self._reset_infos)

    def step(self, actions: Any) -> Any:
        with self._lock:
            seen, rewards, dones, infos = self._venv.step(actions)
        dones = np.array(to_numpy(dones), bool)
        cut = np.array([info.get("TimeLimit.truncated", False) for info in infos], bool)
        pairs = zip(dones, self._reset_infos, infos, strict=True)
        merged = _masks([first if done else info for done, first, info in pairs])
        merged["each_info"] = infos
        if all("terminal_observation" in infos[row] for row in np.flatnonzero(dones)):
            merged["final_obs"] = [info.pop("terminal_observation", None) for info in infos]
        return seen, rewards, dones & ~cut, dones & cut, merged

    def call(self, name: str, *arguments: Any) -> Any:
        with self._lock:
            return self._venv.env_method(name, *arguments)

    def close_extras(self, **_: Any) -> None:
        self._venv.close()

    @property
    def _reset_infos(self) -> Any:
        """Its wrappers have lists of their own, which stay empty."""
        return getattr(getattr(self._venv, "unwrapped", self._venv), "reset_infos", None) or (
            [{}] * self.num_envs
        )


def _masks(infos: Any) -> dict[str, Any]:
    masks = [info.get(MASK_KEY) for info in infos]
    return {} if all(mask is None for mask in masks) else {MASK_KEY: masks}


def _is_marker(key: Any, batch: Mapping[Any, Any]) -> bool:
    return isinstance(key, str) and key.startswith("_") and key[1:] in batch


def _is_foreign(value: Any) -> bool:
    is_array = hasattr(value, "detach") or hasattr(value, "__array_namespace__")
    return is_array and not isinstance(value, np.ndarray | np.generic)


def _mapped(recur: Callable[[Any], Any], tree: Any, convert: Callable[[Any], Any]) -> Any:
    if isinstance(tree, Mapping):
        return {key: recur(value) for key, value in tree.items()}
    if isinstance(tree, list | tuple):
        return (list if isinstance(tree, list) else tuple)(map(recur, tree))
    if isinstance(tree, np.ndarray) and tree.dtype == object and tree.ndim == 1:
        return np.fromiter(map(recur, tree), object)
    is_numbers = isinstance(tree, np.ndarray) and tree.dtype.kind in "biuf"
    return convert(tree) if is_numbers or _is_foreign(tree) else tree
