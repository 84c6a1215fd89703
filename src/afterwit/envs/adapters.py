"""A user's ready-made vector, of any library and array type, as a Gymnasium vector in NumPy."""

import functools
import sys
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import batch_space

from afterwit.core.errors import InputError
from afterwit.core.spaces.goals import GOAL_KEYS
from afterwit.goals.functions import reads_info


def adapted(env: Any) -> Any:
    """Anything but a vector is left as it is."""
    if not isinstance(env, type) and all(hasattr(env, n) for n in ("step_async", "env_method")):
        env = FromVecEnv(env)
    is_foreign = isinstance(env, gym.vector.VectorEnv) and not isinstance(env, NumPyVector)
    return NumPyVector(env) if is_foreign else env


def layers(env: Any) -> list[Any]:
    """The wrappers of any library from the outside in, and then the env or vector inside them."""
    if isinstance(env, gym.Env) and not isinstance(env, gym.Wrapper):
        return [env]
    # Those of Gymnasium and Isaac Lab, of Stable-Baselines3, and of ManiSkill.
    inner = (getattr(env, "__dict__", {}).get(name) for name in ("env", "venv", "_env"))
    return [env, *next((layers(one) for one in inner if hasattr(one, "step")), [])]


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
    """The env gets its actions and goals in the array type, and on the device, that it observes.

    A vector either has member envs, or is one simulator that answers for all its rows.
    """

    _like: Any = None  # One of the env's own arrays, unless they are NumPy's.

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._base: Any = env.unwrapped
        self._members_have: dict[str, bool] = {}

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        result = self.env.reset(seed=seed, options=self._native(options))
        first = result[0]
        while isinstance(first, Mapping | tuple):
            first = next(iter(first.values() if isinstance(first, Mapping) else first))
        self._like = first if _is_foreign(first) else None
        self._members_have.clear()  # Some attributes come with the first reset.
        return to_numpy(result)

    def step(self, actions: Any) -> Any:
        result = self.env.step(self._native(actions))
        return result if self._like is None else to_numpy(result)

    def method(self, name: str) -> Any:
        """The vector's own, or else its first env's."""
        if own := getattr(self.owner(name), name, None):
            return self._in_numpy(own)
        if not self.members_have(name):
            return None
        if (first := next(iter(self.members), self.local_copy)) is None:
            return lambda *arguments: self._base.call(name, *arguments)[0]
        return first.get_wrapper_attr(name)

    def call(self, name: str, *arguments: Any, **options: Any) -> list[Any]:
        """The results of each env's method. As in Gymnasium, it may be a plain attribute."""
        if self.members_have(name):
            return list(self._base.call(name, *arguments, **options))
        found = getattr(self.owner(name) or self._base, name)
        return [
            to_numpy(found(*arguments, **options) if callable(found) else found)
        ] * self.num_envs

    def get_attr(self, name: str) -> list[Any]:
        return list(self._base.get_attr(name)) if self.members_have(name) else self.call(name)

    def set_attr(self, name: str, values: Sequence[Any]) -> list[None]:
        """Takes a value for each env."""
        if self.members_have(name):
            self._base.set_attr(name, list(values))
        elif (owner := self.owner(name)) is None:
            raise AttributeError(f"the vector has no attribute {name!r}")
        elif _are_one(values):
            setattr(owner, name, values[0])
        else:
            raise InputError("These envs share one simulator, so they take one value for all.")
        return [None] * self.num_envs

    def owner(self, name: str) -> Any:
        """The layer that has the attribute itself, unlike a wrapper that forwards it."""
        having = [layer for layer in layers(self.env) if hasattr(layer, name)]
        return next((layer for layer in having if name in dir(layer)), next(iter(having), None))

    @property
    def members(self) -> Sequence[Any]:
        """The member envs, if they are in this process."""
        envs = getattr(layers(self)[-1], "envs", None)
        return envs if isinstance(envs, list | tuple) else ()

    @functools.cached_property
    def local_copy(self) -> Any:
        """A copy of the first env if that is in another process, whose pipe is busy with steps."""
        if not isinstance(self._base, gym.vector.AsyncVectorEnv):
            return None
        copy = self._base.env_fns[0]()
        weakref.finalize(self, copy.close)
        return copy

    def members_have(self, name: str) -> bool:
        """Asking a member in a subprocess for what it does not have would end that process."""
        if name not in self._members_have:
            try:
                answers = list(self._base.call("has_wrapper_attr", name))
            except (AttributeError, NotImplementedError, TypeError):  # It has no members.
                answers = []
            self._members_have[name] = answers == [True] * self.num_envs
        return self._members_have[name]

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
    """A VecEnv of Stable-Baselines3, which need not be installed. Its infos stay a list."""

    def __init__(self, venv: Any) -> None:
        self.venv, self.num_envs = venv, venv.num_envs
        self._lock = threading.RLock()  # Rewards may be asked for while another thread steps.
        self.metadata = {"autoreset_mode": gym.vector.AutoresetMode.SAME_STEP}
        self.single_observation_space = seen = venv.observation_space
        self.single_action_space = venv.action_space
        self.observation_space = batch_space(seen, venv.num_envs)
        self.action_space = batch_space(venv.action_space, venv.num_envs)
        rescaled = getattr(venv, "norm_obs_keys", None) or GOAL_KEYS
        is_goal_env = set(GOAL_KEYS) <= set(getattr(seen, "spaces", ()))
        if getattr(venv, "norm_obs", False) and is_goal_env and set(rescaled) & set(GOAL_KEYS):
            raise InputError(
                "VecNormalize rescales goals behind compute_reward's back; remove it, as the "
                "learners normalise their own inputs."
            )

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        self.venv.seed(seed)
        return self.venv.reset(), self._reset_infos

    def step(self, actions: Any) -> Any:
        with self._lock:
            seen, rewards, dones, infos = self.venv.step(actions)
        dones, infos = np.array(to_numpy(dones), bool), list(infos)
        cut = np.array([info.get("TimeLimit.truncated", False) for info in infos], bool)
        firsts = self._reset_infos
        for row in np.flatnonzero(dones):
            last = dict(infos[row])
            final = {"final_obs": last.pop("terminal_observation", None), "final_info": last}
            infos[row] = firsts[row] | final
        return seen, rewards, dones & ~cut, dones & cut, infos

    def call(self, name: str, *arguments: Any, **options: Any) -> Any:
        with self._lock:
            try:
                return self.venv.env_method(name, *arguments, **options)
            except TypeError:
                if arguments or options or callable((values := self.get_attr(name))[0]):
                    raise
                return values
            except EOFError:
                raise InputError(f"A VecEnv's subprocess died in a call of {name}().") from None

    def get_attr(self, name: str) -> Any:
        with self._lock:
            return self.venv.env_method("get_wrapper_attr", name)

    def set_attr(self, name: str, values: Sequence[Any]) -> None:
        """A VecEnv's own set_attr reaches only the outermost wrapper of each env."""
        if _are_one(values):
            self.call("set_wrapper_attr", name, values[0])
        for row, value in enumerate(() if _are_one(values) else values):
            self.call("set_wrapper_attr", name, value, indices=[row])

    def close_extras(self, **_: Any) -> None:
        self.venv.close()

    @property
    def _reset_infos(self) -> list[Any]:
        """Its wrappers have lists of their own, which stay empty."""
        inner = getattr(self.venv, "unwrapped", self.venv)
        return list(getattr(inner, "reset_infos", None) or [{}] * self.num_envs)


def _are_one(values: Sequence[Any]) -> bool:
    return all(value is values[0] for value in values)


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
