"""Playing training episodes inside a compiled program."""

import collections
import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from afterwit.core.state import saved_as
from afterwit.core.steps import Observation, Steps
from afterwit.goals.new_steps import NewSteps
from afterwit.jax_envs.functional import JaxEnv, blank_states, is_sane, where
from afterwit.maths.moments import Moments, Tensor

_SMALL_START = 512  # Bytes of one env's state and observation.
# From (memory, observation, episode_start, noise) to (memory, action, anything to record).
Behaviour = Callable[[Any, Observation, Tensor, Any], tuple[Any, Tensor, Any]]


@saved_as(
    state="state",
    observation="observation",
    ended="ended",
    length="lengths",
    total="rewards",
    succeeded="succeeded",
)
class Envs(NamedTuple):
    """The copies of an env between two steps, as [env, ...]."""

    state: Any
    observation: Observation
    ended: Tensor  # The next step begins with a reset.
    length: Tensor
    total: Tensor
    succeeded: Tensor

    @staticmethod
    def blank(env: JaxEnv, count: int) -> "Envs":
        counts = (np.zeros(count, kind) for kind in ("i4", "f4", bool))
        return Envs(
            blank_states(env, count), env.spaces.zeros(count), np.ones(count, bool), *counts
        )


class Endings(NamedTuple):
    """What the logs need of each step. The totals are those of its episode so far."""

    ended: Tensor
    broken: Tensor
    total: Tensor
    length: Tensor
    success: Tensor
    succeeded: Tensor
    terminated: Tensor
    info: dict[str, Tensor]


class Played(NamedTuple):
    """A cycle's steps, as [time, env, ...]. A row that holds no step is all zeros."""

    is_step: Tensor  # It neither blew up nor lies beyond the budget.
    episode_start: Tensor
    observation: Observation
    action: Tensor
    reward: Tensor
    next_observation: Observation  # The true one, also on an episode's last step.
    terminated: Tensor
    ended: Tensor
    success: Tensor
    index: Tensor  # Of the step in its episode.
    has_succeeded: Tensor  # In its episode, before the step.
    recorded: Any  # By the behaviour policy.

    def as_new_steps(self) -> NewSteps:
        flat: Any = jax.tree.map(lambda v: v.reshape(self.is_step.size, *v.shape[2:]), self)
        seen = flat.observation, flat.action, flat.reward, flat.next_observation
        flags = flat.terminated, flat.ended, flat.success, ~flat.is_step
        steps = Steps(*seen, *flags, np.empty(self.is_step.size, object))
        return NewSteps(steps, flat.index, flat.has_succeeded)


def collect(
    env: JaxEnv,
    envs: Envs,
    behaviour: Behaviour,
    memory: Any,
    noise: Any,
    key: Tensor,
    length: Any,
    info_keys: tuple[str, ...],
) -> tuple[Envs, Any, Played, Endings]:
    """Plays a step for each row of `noise`, and keeps the first `length` of them.

    Keeping fewer ends the episodes under way. That happens only at the end of a budget.
    """
    count, rows = len(envs.ended), len(jax.tree.leaves(noise)[0])
    flatten, keys = jax.vmap(env.flatten), jax.random.split(key, (2, rows, count))

    def starts(keys: Tensor) -> tuple[Any, Observation]:
        state, raw = jax.vmap(env.reset)(keys)
        return state, flatten(raw)

    def restarted(envs: Envs, start: tuple[Any, Observation]) -> Envs:
        totals = map(jnp.zeros_like, envs[3:])
        fresh: Envs = where(envs.ended, Envs(*start, envs.ended, *totals), envs)
        return fresh

    # A branch in every step costs more than drawing small starts for all steps beforehand.
    draws_ahead = sum(leaf.nbytes for leaf in jax.tree.leaves(envs[:2])) <= _SMALL_START * count

    def step(carry: tuple[Envs, Any], given: tuple[Any, Any, Tensor]) -> tuple[Any, Any]:
        (envs, memory), (noise, start, keys) = carry, given
        if draws_ahead:
            envs = restarted(envs, start)
        else:
            envs = jax.lax.cond(
                envs.ended.any(), lambda envs: restarted(envs, starts(start)), lambda e: e, envs
            )
        memory, action, recorded = behaviour(memory, envs.observation, envs.ended, noise)
        state, made = jax.vmap(env.step)(envs.state, env.env_action(action), keys)
        seen, success = flatten(made.observation), jax.vmap(lambda one: one.success)(made)
        is_step = jax.vmap(is_sane)(*envs.observation[:3], *seen[:3], made.reward)
        ended = made.terminated | ~is_step
        if env.time_limit:
            ended |= envs.length + 1 >= env.time_limit
        totals = envs.length + 1, envs.total + made.reward, envs.succeeded | (success == 1)
        played = Played(
            *(is_step, envs.ended, envs.observation, action, made.reward, seen),
            *(made.terminated, ended, success, envs.length, envs.succeeded, recorded),
        )
        info = {key: made.info[key] for key in info_keys if key in made.info}
        return (Envs(state, seen, ended, *totals), memory), _packed((played, *totals[1:], info))

    given = noise, jax.vmap(starts)(keys[0]) if draws_ahead else keys[0], keys[1]
    (envs, memory), packed = jax.lax.scan(step, (envs, memory), given)
    (played, total, succeeded, info) = packed.unpacked()
    is_kept = jnp.arange(rows)[:, None] < length
    broken, blank = is_kept & ~played.is_step, jax.tree.map(jnp.zeros_like, played)
    played = where(is_kept & played.is_step, played, blank)
    totals = total, played.index + 1, played.success, succeeded, played.terminated
    envs = envs._replace(ended=envs.ended | (length < rows))
    return envs, memory, played, Endings(played.ended, broken, *totals, info)


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class _Packed:
    """A tree of [env, ...] as one array for each type. A loop pays for each array that it fills."""

    arrays: dict[str, Tensor]
    structure: Any = dataclasses.field(metadata={"static": True})
    forms: tuple[tuple[str, tuple[int, ...]], ...] = dataclasses.field(metadata={"static": True})

    def unpacked(self) -> Any:
        """With the axis of time that the loop has added."""
        leaves, used = [], dict.fromkeys(self.arrays, 0)
        for kind, shape in self.forms:
            first, used[kind] = used[kind], used[kind] + math.prod(shape[1:])
            part = self.arrays[kind][..., first : used[kind]]
            leaves.append(part.reshape(len(part), *shape))
        return self.structure.unflatten(leaves)


def _packed(tree: Any) -> _Packed:
    (leaves, structure), rows = jax.tree.flatten(tree), collections.defaultdict(list)
    for leaf in leaves:
        rows[leaf.dtype.name].append(leaf.reshape(len(leaf), math.prod(leaf.shape[1:])))
    arrays = {kind: jnp.concatenate(parts, axis=1) for kind, parts in rows.items()}
    return _Packed(arrays, structure, tuple((leaf.dtype.name, leaf.shape) for leaf in leaves))


def with_rows(moments: Moments, values: Tensor, is_step: Tensor) -> Moments:
    """`moments.updated`, with those of the [time, env, ...] `values` that hold a step."""
    weights, rows = is_step[..., None] / jnp.maximum(is_step.sum(), 1), is_step.sum().astype("f4")
    mean = (weights * values).sum((0, 1))
    new = Moments(rows, mean, (weights * (values - mean) ** 2).sum((0, 1)))
    updated: Moments = where(rows > 0, moments.merged(new), moments)
    return updated
