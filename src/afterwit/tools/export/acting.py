"""A policy's deterministic step as one JAX function, from raw observation to the env's action."""

import dataclasses

import jax.numpy as jnp
import numpy as np

from afterwit.core.spaces import MASK_KEY
from afterwit.core.spaces.actions import split
from afterwit.core.spaces.limits import ActionLimit
from afterwit.core.steps import Inputs, Observation
from afterwit.maths.moments import Tensor
from afterwit.networks.actor import Actor, Memory


class Acting:
    """Takes one observation's parts and any memory; returns the action and the next memory."""

    def __init__(self, actor: Actor, limit: ActionLimit | None) -> None:
        self._actor, self._limit, spaces = actor, limit, actor.own_spaces
        self.inputs = [(part.label, part.shape) for part in spaces.parts]
        self.outputs = [part.label for part in spaces.action_parts] or ["action"]
        if spaces.action_mask in ("info", "method"):
            self.inputs.append((MASK_KEY, (spaces.mask_width,)))
        self._width = _packed(actor, actor.blank_memory(1)).size  # Any last action follows.
        if width := self._width + (spaces.action_width if limit else 0):
            self.inputs.append(("memory", (width,)))
            self.outputs.append("next_memory")

    def __call__(self, *arrays: Tensor) -> list[Tensor]:
        actor, rows = self._actor, (array.reshape(1, -1) for array in arrays)
        spaces = actor.own_spaces
        given = {part: part.encode(next(rows)) for part in spaces.parts}
        groups = [
            [given.get(part, jnp.zeros((1, part.width))) for part in group]
            for group in (spaces.state, *spaces.goal_groups, spaces.images)
        ]
        if spaces.action_mask == "observation":
            groups[0] += [values for part, values in given.items() if part.key == MASK_KEY]
        elif spaces.mask_width:
            groups[0].append(next(rows))
        observation = Observation._make(jnp.concatenate([jnp.zeros((1, 0)), *g], 1) for g in groups)
        packed = next(rows, jnp.zeros((1, 0)))
        action, memory = _step(actor, observation, packed[:, : self._width])
        dtype = "float32" if actor.spaces.has_real_actions else "int32"  # All that JAX has.
        action = dataclasses.replace(actor.spaces, action_dtype=dtype).to_env_action(action)
        if limit := self._limit:  # It is kept as an offset, so that zeros still start an episode.
            flat = limit(action.reshape(1, -1), packed[:, self._width :] + limit.rest)
            action, memory = flat.reshape(action.shape), jnp.hstack([memory, flat - limit.rest])
        own = zip(spaces.action_parts, split(spaces.action_parts, action[0]), strict=True)
        parts = [values.astype("int32") if part.is_discrete else values for part, values in own]
        return [*(parts or [action[0]]), *([memory[0]] if memory.size else [])]


def _step(actor: Actor, observation: Observation, packed: Tensor) -> tuple[Tensor, Tensor]:
    """`Actor.choose`, without its trips to NumPy."""
    memory, network = _unpacked(actor, packed), actor.network
    if network.chunks:
        action, after = actor.choose(observation, memory, None)
        return action, _packed(actor, after)
    inputs = actor.stack(observation, memory)
    once = Inputs._make(part[None] for part in actor.normalise(inputs))
    outputs = network.unroll(actor.weights, once, memory.episode_start[None], memory.rnn_state)
    after = Memory(np.zeros(1, bool), *inputs, outputs.rnn_state)
    return network.distribution.mode(outputs.policy[0]), _packed(actor, after)


def _packed(actor: Actor, memory: Memory) -> Tensor:
    """One array of floats, which is all zeros at the start of an episode."""
    if actor.network.preprocessor.frames == 1:
        return memory.rnn_state
    parts = (~memory.episode_start[:, None], *memory[1:])
    return memory.rnn_state.__array_namespace__().concatenate(
        [part.astype("f4") for part in parts], axis=1
    )


def _unpacked(actor: Actor, packed: Tensor) -> Memory:
    blank = actor.blank_memory(1)
    if actor.network.preprocessor.frames == 1:
        return blank._replace(episode_start=np.zeros(1, bool), rnn_state=packed)
    edges = np.cumsum([1, blank.vector.size, blank.pixels.size]).tolist()
    started, *rest = jnp.split(packed, edges, axis=1)
    parts: list[Tensor] = [started[:, 0] == 0, *rest]
    return Memory(*parts)
