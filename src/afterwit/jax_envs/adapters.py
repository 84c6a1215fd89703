"""Envs of gymnax, Brax and MuJoCo Playground as `FuncEnv`s.

Their own auto-resets lose an episode's last observation or repeat one start, so none is used.
"""

import functools
import math
import sys
from typing import Any, NamedTuple

import equinox as eqx
import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.experimental.functional import FuncEnv

from afterwit.core.errors import InputError
from afterwit.core.settings import whole_number
from afterwit.jax_envs.functional import KEY

_EPISODE_LENGTH = 1000  # Of Brax's and Playground's own training scripts.
_FOR_TRAINING = ("AutoResetWrapper", "BraxAutoResetWrapper", "EpisodeWrapper", "VmapWrapper")
# Brax's and Playground's, and where each keeps its batch of models.
_RANDOMISERS = {
    "DomainRandomizationVmapWrapper": "_sys_v",
    "BraxDomainRandomizationVmapWrapper": "_mjx_model_v",
}
_ROW = "randomised_model"  # In a state's info.
_Base = FuncEnv[Any, Any, Any, Any, Any, Any, Any]


class Gymnax(_Base):
    """The state is what `step_env` returns."""

    def __init__(self, env: Any, params: Any = None) -> None:
        self._env, self._params = env, env.default_params if params is None else params
        self.observation_space = _from_gymnax(env.observation_space(self._params))
        self.action_space = _from_gymnax(env.action_space(self._params))
        self.max_episode_steps = int(self._params.max_steps_in_episode)

    def initial(self, rng: Any, params: Any = None) -> Any:
        observation, state = self._env.reset_env(rng, self._params)
        action = np.zeros(self.action_space.shape or (), self.action_space.dtype)
        _, _, *rest = jax.eval_shape(self.transition, (observation, state), action, rng)
        return observation, state, *jax.tree.map(jnp.zeros_like, rest)

    def transition(self, state: Any, action: Any, rng: Any, params: Any = None) -> Any:
        return tuple(self._env.step_env(rng, state[1], action, self._params))

    def observation(self, state: Any, rng: Any, params: Any = None) -> Any:
        shape = self.observation_space.shape
        return state[0] if shape is None else state[0].reshape(shape)

    def reward(self, state: Any, action: Any, next_state: Any, rng: Any, params: Any = None) -> Any:
        return next_state[2]

    def terminal(self, state: Any, rng: Any, params: Any = None) -> Any:
        return state[3]

    def state_info(self, state: Any, params: Any = None) -> dict[str, Any]:
        return dict(state[4])


class Brax(_Base):
    """Also for Playground, whose states have the same fields."""

    def __init__(self, env: Any) -> None:
        _let_brax_take_mujoco_4()
        # Playground leaves these two of its config to the training script's EpisodeWrapper.
        config = getattr(env, "_config", {})
        length = config.get("episode_length", _EPISODE_LENGTH)
        self._repeat = config.get("action_repeat", 1)
        while type(env).__name__ in _FOR_TRAINING:
            if "episode_length" in vars(env):
                length, self._repeat = env.episode_length, env.action_repeat
            env = env.env
        self._repeat = whole_number("action_repeat", self._repeat, least=1)
        self.max_episode_steps = math.ceil(length / self._repeat)
        self._env = _Randomised(env) if type(env).__name__ in _RANDOMISERS else env
        inner = env.env if type(env).__name__ in _RANDOMISERS else env
        while inner is not None:
            if (name := type(inner).__name__).endswith(_FOR_TRAINING):
                raise InputError(
                    f"afterwit batches and resets the env itself, and cannot take {name} out of "
                    "it; put your own wrappers inside the library's, or leave those out."
                )
            inner = vars(inner).get("env")
        shapes = jax.eval_shape(self.observation, jax.eval_shape(self._env.reset, KEY), KEY)
        boxes = jax.tree.map(lambda part: gym.spaces.Box(-np.inf, np.inf, part.shape), shapes)
        self.observation_space = gym.spaces.Dict(boxes) if isinstance(boxes, dict) else boxes
        self.action_space = gym.spaces.Box(-1, 1, (env.action_size,))
        for name in ("compute_reward", "compute_terminated"):
            if hasattr(env, name):
                setattr(self, name, getattr(env, name))

    def initial(self, rng: Any, params: Any = None) -> Any:
        return self._env.reset(rng)

    def transition(self, state: Any, action: Any, rng: Any, params: Any = None) -> Any:
        """As in Brax, the repeats' rewards add up, and the last says if the episode has ended."""

        def step(state: Any, _: None) -> tuple[Any, Any]:
            state = self._env.step(state, action)
            return state, state.reward

        state, first = step(state, None)  # It may give the state other types, which scan forbids.
        if self._repeat == 1:
            return state
        state, others = jax.lax.scan(step, state, length=self._repeat - 1)
        return eqx.tree_at(lambda state: state.reward, state, first + others.sum())

    def observation(self, state: Any, rng: Any, params: Any = None) -> Any:
        """Playground's privileged state is meant for critics, and a real robot has none."""
        if isinstance(state.obs, dict):
            return {name: part for name, part in state.obs.items() if name != "privileged_state"}
        return state.obs

    def reward(self, state: Any, action: Any, next_state: Any, rng: Any, params: Any = None) -> Any:
        return next_state.reward

    def terminal(self, state: Any, rng: Any, params: Any = None) -> Any:
        return state.done

    def state_info(self, state: Any, params: Any = None) -> dict[str, Any]:
        return dict(state.metrics)


class _Randomised:
    """The library's wrapper keeps a model for each row of a batch. Here each episode draws one."""

    def __init__(self, wrapper: Any) -> None:
        self._wrapper, self._models = (
            wrapper,
            vars(wrapper).get(_RANDOMISERS[type(wrapper).__name__]),
        )
        if self._models is None:
            raise InputError(f"This version of {type(wrapper).__name__} is not supported.")
        zero_for_each: Any = jax.vmap(lambda _: 0, (wrapper._in_axes,))
        self._count = len(zero_for_each(self._models))

    def reset(self, rng: Any) -> Any:
        rng, other = jax.random.split(rng)
        row = jax.random.randint(other, (), 0, self._count)
        return self._call(row, "reset", rng)

    def step(self, state: Any, action: Any) -> Any:
        info = dict(state.info)
        row = info.pop(_ROW)
        return self._call(row, "step", state.replace(info=info), action)

    def _call(self, row: Any, name: str, *arguments: Any) -> Any:
        def take(axis: int | None, values: Any) -> Any:
            return values if axis is None else jnp.take(values, row, axis)

        axes = self._wrapper._in_axes
        model = jax.tree.map(take, axes, self._models, is_leaf=lambda axis: axis is None)
        with self._wrapper.v_env_fn(model):
            state = getattr(self._wrapper.env, name)(*arguments)
        return state.replace(info=state.info | {_ROW: row})


def _let_brax_take_mujoco_4() -> None:
    """At each reset, Brax checks that a model's geoms share one solmix, which MuJoCo 4 dropped."""
    mjcf: Any = sys.modules.get("brax.io.mjcf")
    if mjcf and not isinstance(mjcf.validate_model, functools.partial):
        mjcf.validate_model = functools.partial(_WithSolmix.validate, mjcf.validate_model)


class _WithSolmix(NamedTuple):
    model: Any

    @staticmethod
    def validate(original: Any, model: Any) -> None:
        original(model if hasattr(model, "geom_solmix") else _WithSolmix(model))

    def __getattr__(self, name: str) -> Any:
        return np.ones(1) if name == "geom_solmix" else getattr(self.model, name)


def _from_gymnax(space: Any) -> gym.Space[Any]:
    match type(space).__name__:
        case "Discrete":
            return gym.spaces.Discrete(int(space.n))
        case "Box":
            low, high = (
                np.broadcast_to(b, space.shape).astype("f4") for b in (space.low, space.high)
            )
            return gym.spaces.Box(low, high)
        case "Dict":
            return gym.spaces.Dict({key: _from_gymnax(one) for key, one in space.spaces.items()})
    raise InputError(f"A gymnax space of the kind {type(space).__name__} is not supported.")
