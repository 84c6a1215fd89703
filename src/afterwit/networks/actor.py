"""A network with its weights and its normaliser: all that acting needs."""

import dataclasses
import functools
from typing import NamedTuple, Self

import numpy as np

from afterwit.core.errors import InputError
from afterwit.core.spaces import Spaces
from afterwit.core.state import saved_as
from afterwit.core.steps import Array, Inputs, Observation
from afterwit.maths.allreduce import AllReduce
from afterwit.maths.distributions import Deterministic
from afterwit.maths.lazy import in_numpy, jax
from afterwit.maths.moments import Moments, Tensor
from afterwit.networks.chunks import Chunks
from afterwit.networks.inputs import Scales
from afterwit.networks.layers import Layers, Weights
from afterwit.networks.network import Network, Outputs


@saved_as(episode_start="fresh", vector="vector", pixels="pixels", rnn_state="cells")
class Memory(NamedTuple):
    """What an actor keeps of each env's episode."""

    episode_start: Array  # The next observation begins an episode, so the rest is to be forgotten.
    vector: Array  # With `pixels`, the latest `Inputs`, not normalised.
    pixels: Array
    rnn_state: Array  # Or the plan of a network with chunks, which carries no other state.


@dataclasses.dataclass(frozen=True, eq=False)
class Actor:
    """Pure functions from flat observations to flat actions."""

    network: Network
    moments: Moments  # Of one observation's features.
    weights: Weights

    @property
    def spaces(self) -> Spaces:
        return self.network.spaces

    @functools.cached_property
    def own_spaces(self) -> Spaces:
        """Without what only its critic saw."""
        return dataclasses.replace(
            self.spaces, unread=self.network.preprocessor.settings.critic_only
        )

    @property
    def remembers(self) -> bool:
        return self.network.preprocessor.frames > 1 or self._state_width > 0

    def blank_memory(self, rows: int) -> Memory:
        state = np.zeros((rows, self._state_width), "f4")
        return Memory(np.ones(rows, bool), *self.network.preprocessor.blank_inputs(rows), state)

    def choose(
        self, observation: Observation, memory: Memory, rng: np.random.Generator | None
    ) -> tuple[Array, Memory]:
        """Actions for [row, ...], and the memory after them. Without `rng` they are the modes."""
        if self.network.chunks:
            return self._follow_plan(self.network.chunks, observation, memory, rng)
        (outputs, memory) = self.advance(observation, memory)
        distribution = self.network.distribution
        if rng is None:
            return distribution.mode(outputs), memory
        if isinstance(distribution, Deterministic):
            raise InputError("deterministic must be true: this policy has no distribution.")
        return distribution.sample(outputs, distribution.noise(rng, len(outputs))), memory

    def advance(self, observation: Observation, memory: Memory) -> tuple[Array, Memory]:
        """The head's outputs for [env, ...], and the memory after them."""
        inputs = self.stack(observation, memory)
        outputs = self.run(self.normalise(inputs), memory)
        return outputs.policy, Memory(
            np.zeros_like(memory.episode_start), *inputs, outputs.rnn_state
        )

    def run(self, inputs: Inputs, memory: Memory | None = None, *, values: bool = False) -> Outputs:
        """The network on normalised inputs. Only one that carries a state needs `memory`."""
        rows = len(inputs.vector)
        blank = np.zeros(rows, bool), np.zeros((rows, 0), "f4")
        carried = blank if memory is None else (memory.episode_start, memory.rnn_state)
        return self.network.step(self._weights_for(inputs), inputs, carried, values)

    def features(self, observation: Observation) -> Inputs:
        preprocessor = self.network.preprocessor
        return preprocessor.features(preprocessor.compress(observation))

    def stack(self, observation: Observation, memory: Memory) -> Inputs:
        """The first observation of an episode also stands for those before it."""
        newest, frames = self.features(observation), self.network.preprocessor.frames
        if frames == 1:
            return newest
        xp = newest.vector.__array_namespace__()
        return Inputs._make(
            xp.where(
                memory.episode_start[:, None],
                xp.tile(new, frames),
                xp.concatenate([old[:, new.shape[1] :], new], axis=1),
            )
            for old, new in zip((memory.vector, memory.pixels), newest, strict=True)
        )

    def normalise(self, inputs: Inputs) -> Inputs:
        return self.network.preprocessor.normalise(inputs, self._scales)

    def replayed_inputs(self, observation: Observation) -> Inputs:
        """From observations as a replay buffer gives them."""
        return self.normalise(self.network.preprocessor.stacked_features(observation))

    def with_moments_of(self, vectors: Array, allreduce: AllReduce) -> Self:
        """With its normaliser updated by these rows of `features`, and by other ranks' rows."""
        is_used = self.network.preprocessor.settings.normalise_inputs and len(self.moments.mean)
        if not is_used or not (len(vectors) or allreduce.total):
            return self
        moments = allreduce.updated(self.moments, vectors.astype(np.float64))
        return dataclasses.replace(self, moments=moments)

    def _follow_plan(
        self, chunks: Chunks, seen: Observation, memory: Memory, rng: np.random.Generator | None
    ) -> tuple[Array, Memory]:
        """The next action of the chunk under way, or else the first of a new one."""

        def observe() -> Tensor:
            return self.network.features(self._weights_for(inputs), self.normalise(inputs))

        flow = functools.partial(chunks.flow, Layers(self._weights_in_numpy, {}))
        inputs, plan = self.stack(seen, memory), memory.rnn_state * ~memory.episode_start[:, None]
        action, plan = chunks.next_action(plan, observe, flow, rng)
        return action, Memory(np.zeros(len(action), bool), *inputs, plan)

    @property
    def _state_width(self) -> int:
        chunks = self.network.chunks
        return chunks.plan_width if chunks else self.network.rnn_state_width

    @functools.cached_property
    def _weights_in_numpy(self) -> Weights:
        return in_numpy(self.weights)

    @functools.cached_property
    def _placed_weights(self) -> Weights:
        weights: Weights = jax.device_put(self.weights)
        return weights

    def _weights_for(self, inputs: Inputs) -> Weights:
        is_compiled = self.network.is_compiled_for(inputs)
        return self._placed_weights if is_compiled else self._weights_in_numpy

    @functools.cached_property
    def _scales(self) -> Scales:
        return self.network.preprocessor.scales(in_numpy(self.moments))
