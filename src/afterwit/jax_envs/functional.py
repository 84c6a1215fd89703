"""A Gymnasium `FuncEnv` as the pure `reset` and `step` of one copy, which never resets itself."""

import dataclasses
import functools
import operator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from afterwit.core.errors import InputError, describe
from afterwit.core.infos import SUCCESS_KEYS
from afterwit.core.settings import whole_number
from afterwit.core.spaces import MASK_KEY, Spaces
from afterwit.core.spaces.parts import Part
from afterwit.core.steps import LARGEST_NUMBER, Observation
from afterwit.maths.moments import Tensor

KEY = np.zeros(2, np.uint32)  # Keys are plain arrays here, so that a checkpoint can hold them.


class Transition(NamedTuple):
    observation: Any  # As the env gives it.
    reward: Tensor
    terminated: Tensor
    info: dict[str, Any]

    @property
    def success(self) -> Tensor:
        """1 or 0, or NaN if the env does not say."""
        flags = [self.info[key] for key in SUCCESS_KEYS if key in self.info]
        return (flags[0].reshape(()) != 0).astype("f4") if flags else jnp.float32(jnp.nan)


class JaxEnv:
    def __init__(self, env: Any, limit: int | None = None) -> None:
        for name in ("observation_space", "action_space"):
            if not hasattr(env, name):
                raise InputError(f"A JAX env needs the attribute {name}, as a Gymnasium space.")
        self.env, self.spaces = env, Spaces.of(env)
        if self.spaces.goal_members:
            raise InputError("A JAX env's goals must be single arrays; join their parts.")
        limit = getattr(env, "max_episode_steps", None) if limit is None else limit
        self.time_limit = (
            None if limit is None else whole_number("max_episode_steps", limit, least=1)
        )
        params = getattr(env, "default_params", None)
        self.params = {} if params is None else {"params": params}
        # Each is traced once, however many programs call it.
        self.reset, self.step = jax.jit(self._reset), jax.jit(self._step)
        self._transition = jax.jit(functools.partial(self._call, "transition", **self.params))
        self.state_info = jax.jit(functools.partial(self._call, "state_info", **self.params))
        # So that any fault shows before a run starts.
        state, observation = jax.eval_shape(self.reset, KEY)
        jax.eval_shape(self.flatten, observation)
        info = jax.eval_shape(self.step, state, self._blank_action(), KEY)[1].info
        self.has_masks = MASK_KEY in info or self.spaces.observes_mask

    def env_action(self, action: Tensor) -> Tensor:
        """From a flat action, in the widest type that JAX has."""
        kind = jax.dtypes.canonicalize_dtype(self.spaces.action_dtype).name
        return dataclasses.replace(self.spaces, action_dtype=kind).to_env_action(action)

    def flatten(self, observation: Any) -> Observation:
        def joined(parts: Any, kind: str) -> Tensor:
            flat = (part.encode(_read(part, observation).astype(kind).ravel()) for part in parts)
            return jnp.concatenate([jnp.zeros(0, kind), *flat])

        spaces, goals = self.spaces, (joined(group, "f4") for group in self.spaces.goal_groups)
        return Observation._make((joined(spaces.state, "f4"), *goals, joined(spaces.images, "u1")))

    def goal_function(self, name: str, achieved: Tensor, desired: Tensor, info: Any) -> Tensor:
        """compute_reward or compute_terminated, for one pair of goals."""
        space = self.env.observation_space["desired_goal"]
        kind = jax.dtypes.canonicalize_dtype(space.dtype)
        goals = (goal.reshape(space.shape).astype(kind) for goal in (achieved, desired))
        return _one_number(name, self._call(name, *goals, info)).astype("f4")

    def _reset(self, key: Tensor) -> tuple[Any, Any]:
        keys = jax.random.split(key)
        state = self._call("initial", keys[0], **self.params)
        later = jax.eval_shape(self._transition, state, self._blank_action(), KEY)
        if _layout(state) != _layout(later):
            raise InputError(
                "The env's transition() must return a state of the structure and shapes that "
                "initial() returns."
            )
        # A 0 that initial() wrote may stand for a real number.
        state = jax.tree.map(lambda now, then: jnp.asarray(now, then.dtype), state, later)
        return state, self._call("observation", state, keys[1], **self.params)

    def _step(self, state: Any, action: Tensor, key: Tensor) -> tuple[Any, Transition]:
        def call(name: str, *arguments: Any) -> Any:
            return self._call(name, *arguments, **self.params)

        keys = jax.random.split(key, 4)
        after = self._transition(state, action, keys[0])
        after = jax.tree.map(lambda new, old: new.astype(old.dtype), after, state)
        return after, Transition(
            call("observation", after, keys[1]),
            _one_number("reward", call("reward", state, action, after, keys[2])).astype("f4"),
            _one_number("terminal", call("terminal", after, keys[3])).astype(bool),
            {**call("state_info", after), **call("transition_info", state, action, after)},
        )

    def _blank_action(self) -> Tensor:
        return self.env_action(np.zeros(self.spaces.action_width))

    def _call(self, name: str, *arguments: Any, **params: Any) -> Any:
        try:
            return jax.tree.map(jnp.asarray, getattr(self.env, name)(*arguments, **params))
        except Exception as error:
            raise InputError(
                f"JAX could not trace the env's {name}() ({describe(error)}). It must be a pure "
                "function of arrays, written with jax.numpy, and with jnp.where in place of if."
            ) from error


def is_sane(*numbers: Tensor) -> Tensor:
    """For one env: whether all are finite, and not so large that its simulation has blown up."""
    return (jnp.abs(jnp.concatenate([one.ravel() for one in numbers])) <= LARGEST_NUMBER).all()


def where(rows: Tensor, new: Any, old: Any) -> Any:
    """Chooses between two trees along their leading axes."""

    def choose(one: Tensor, other: Tensor) -> Tensor:
        return jnp.where(rows.reshape(rows.shape + (1,) * (one.ndim - rows.ndim)), one, other)

    return jax.tree.map(choose, new, old)


def zeros(like: Any, *leading: int) -> Any:
    return jax.tree.map(lambda leaf: np.zeros((*leading, *leaf.shape), leaf.dtype), like)


def blank_states(env: JaxEnv, count: int) -> Any:
    return zeros(jax.eval_shape(env.reset, KEY)[0], count)


def _layout(tree: Any) -> Any:
    """Two trees cannot be compared as they are, since a static field may hold an array."""
    return jax.tree.structure(tree), [leaf.shape for leaf in jax.tree.leaves(tree)]


def _read(part: Part, observation: Any) -> Tensor:
    try:
        values = jnp.asarray(functools.reduce(operator.getitem, part.path, observation))
    except (LookupError, TypeError, ValueError):
        raise InputError(f"{part.name} is missing or is not an array of numbers.") from None
    if values.shape != part.shape:
        raise InputError(f"{part.name} has shape {values.shape}, not {part.shape}.")
    return values


def _one_number(name: str, value: Any) -> Tensor:
    if not isinstance(value, jax.Array) or value.size != 1:
        raise InputError(f"The env's {name}() must return one number for one copy of the env.")
    return value.reshape(())
