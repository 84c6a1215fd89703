"""A JAX env as a Gymnasium env and as a vector, for tests, tools and the host driver.

Both play the same episode from the same seed.
"""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import jax
import numpy as np
from gymnasium.experimental.functional import FuncEnv

from afterwit.core.steps import Array, Observation
from afterwit.envs.vectors.vector import Outcome
from afterwit.goals.functions import reads_info
from afterwit.jax_envs.functional import JaxEnv, blank_states, is_sane, where
from afterwit.maths.moments import Tensor

_LEAST_ROWS = 256  # A goal function is compiled for this many rows, and for doublings of it.


class HostEnv(gym.Env[Any, Any]):
    def __init__(self, jax_env: JaxEnv, render_mode: str | None = None) -> None:
        self.jax_env, env = jax_env, jax_env.env
        self.observation_space, self.action_space = env.observation_space, env.action_space
        can_draw = type(env).render_image is not FuncEnv.render_image
        fps = getattr(env, "metadata", {}).get("render_fps", 25)
        self.metadata = {"render_modes": ["rgb_array"] * can_draw, "render_fps": fps}
        self.render_mode = render_mode if can_draw else None
        self._drawing: list[Any] = []  # The env's render state, once there is one.
        for name in ("compute_reward", "compute_terminated"):
            if hasattr(env, name):
                setattr(self, name, _goal_function(jax_env, name))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._key = _key(int(self.np_random.integers(2**63)) if seed is None else seed)
        (self._state, observation), self._length = self.jax_env.reset(self._key), 0
        info = self.jax_env.state_info(self._state)
        return jax.tree.map(np.array, observation), jax.tree.map(lambda v: np.array(v)[()], info)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._length += 1
        action = np.asarray(action, self.action_space.dtype).reshape(self.action_space.shape or ())
        key = _step_keys(self._key, self._length)
        self._state, step = self.jax_env.step(self._state, action, key)
        observation, reward, terminated, info = jax.tree.map(lambda v: np.array(v)[()], step)
        return observation, float(reward), bool(terminated), False, info

    def render(self) -> Any:
        env, params = self.jax_env.env, self.jax_env.params
        drawing = self._drawing[0] if self._drawing else env.render_init()
        drawing, image = env.render_image(self._state, drawing, **params)
        self._drawing = [drawing]
        return np.asarray(image)

    def close(self) -> None:
        with contextlib.suppress(NotImplementedError):
            while self._drawing:
                self.jax_env.env.render_close(self._drawing.pop())

    def as_vector(self, size: int, keep_info: bool, time_limit: int | None) -> "JaxVector":
        return JaxVector(self, size, keep_info, time_limit)


class JaxVector:
    """Steps all its copies in one call."""

    borrowed = resets_late = False

    def __init__(self, env: HostEnv, size: int, keep_info: bool, time_limit: int | None) -> None:
        self.spaces, self.size, self.time_limit = env.jax_env.spaces, size, time_limit
        self.threads, self._env, self._keep_info = 1, env, keep_info
        self._states = blank_states(env.jax_env, size)
        self._keys, self._lengths = np.zeros((size, 2), np.uint32), np.zeros(size, int)
        self._reset, self._step = _batched(env.jax_env)

    def reset(self, envs: Sequence[int], seeds: Sequence[int], ended: bool = False) -> Observation:
        rows, chosen = list(envs), np.isin(np.arange(self.size), envs)
        self._keys[rows], self._lengths[rows] = list(map(_key, seeds)), 0
        self._states, observation = self._reset(self._states, self._keys, chosen)
        return Observation(*(np.asarray(part)[rows] for part in observation))

    def step(self, envs: Sequence[int], actions: Array) -> Outcome:
        rows, chosen = list(envs), np.zeros(self.size, bool)
        padded = np.zeros((self.size, *actions.shape[1:]), actions.dtype)
        padded[rows], chosen[rows] = actions, True
        self._lengths += chosen
        keys = _step_keys(self._keys, self._lengths)
        self._states, results = self._step(self._states, padded, keys, chosen)
        seen, reward, terminated, success, broken, info = jax.tree.map(
            lambda values: np.asarray(values)[rows], results
        )
        truncated = self._lengths[rows] >= (self.time_limit or np.inf)
        infos = np.full(len(rows), None)
        for row in np.flatnonzero(terminated | truncated | self._keep_info):
            infos[row] = jax.tree.map(lambda values, row=row: values[row], info)
        return Outcome(seen, reward.astype(float), terminated, truncated, success, broken, infos)

    def apply(self, function: Callable[[Any, int], Any]) -> list[Any]:
        return []  # The copies are arrays.

    def close(self) -> None:
        self._env.close()


@functools.lru_cache(maxsize=8)
def _batched(env: JaxEnv) -> tuple[Callable[..., Any], Callable[..., Any]]:
    def reset(old: Any, key: Tensor, is_chosen: Tensor) -> tuple[Any, Observation]:
        state, observation = env.reset(key)
        return where(is_chosen, state, old), env.flatten(observation)

    def step(old: Any, action: Tensor, key: Tensor, is_chosen: Tensor) -> tuple[Any, Any]:
        state, made = env.step(old, action, key)
        seen = env.flatten(made.observation)
        broken = ~is_sane(*seen[:3], made.reward)
        results = seen, made.reward, made.terminated, made.success, broken, made.info
        return where(is_chosen, state, old), results

    return jax.jit(jax.vmap(reset)), jax.jit(jax.vmap(step))


@functools.lru_cache(maxsize=8)
def _goal_function(env: JaxEnv, name: str) -> Callable[..., Array]:
    """The env's function for NumPy goals, single or batched."""
    compiled = jax.jit(jax.vmap(functools.partial(env.goal_function, name)))
    axes = len(env.spaces.goal_shape or ())

    def with_info(achieved: Array, desired: Array, info: Any) -> Array:
        """A batch's info is a dict of arrays."""
        leading = np.shape(achieved)[: np.ndim(achieved) - axes]
        count = int(np.prod(leading))
        size = max(_LEAST_ROWS, 1 << (count - 1).bit_length())

        def padded(values: Any) -> Array:
            rows = np.reshape(values, (count, *np.shape(values)[len(leading) :]))
            return rows.take(np.arange(size), axis=0, mode="wrap")

        flat = (padded(np.asarray(g, "f4").reshape(*leading, -1)) for g in (achieved, desired))
        values = compiled(*flat, jax.tree.map(padded, dict(info)))
        return np.array(values)[:count].reshape(leading)

    def without_info(achieved: Array, desired: Array, info: Any) -> Array:
        return with_info(achieved, desired, {})

    return with_info if reads_info(getattr(env.env, name)) else without_info


def _key(seed: int) -> Array:
    return np.array([(seed >> 32) % 2**32, seed % 2**32], np.uint32)


def _step_keys(keys: Array, lengths: Any) -> Array:
    """A new key for each step of an episode, found without a call to the device."""
    return np.asarray(keys + np.multiply.outer(lengths, [2**12, 0]).astype(np.uint32))
