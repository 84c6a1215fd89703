"""The actor of the on-policy algorithms: stacked, normalised inputs, and drawn actions."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from afterwit.core import code, files
from afterwit.core.errors import InputError
from afterwit.core.settings import setting
from afterwit.core.spaces import Spaces
from afterwit.core.steps import Array, Inputs, Observation
from afterwit.maths.moments import Moments
from afterwit.maths.pooling import Pool
from afterwit.networks.layers import Weights
from afterwit.networks.policy_value import PolicyValue
from afterwit.networks.trunks import TrunkSettings

_LEAST_DEVIATION = 1e-4


@dataclasses.dataclass(frozen=True)
class ObservationSettings:
    normalise_inputs: bool = setting(True, "Standardise all but images by their running moments.")
    input_clip: float = setting(10.0, "Bound on inputs after standardising.", above=0)
    frame_stack: int = setting(
        1, "The latest observations that the network sees.", least=1, most=64
    )

    def idle(self) -> dict[str, str]:
        return {} if self.normalise_inputs else {"input_clip": "normalise_inputs is off"}


class Memory(NamedTuple):
    """What the actor keeps of each env's episode."""

    fresh: Array  # The next observation begins an episode, so the rest is to be forgotten.
    vector: Array  # With `pixels`, the latest `Inputs`, not normalised.
    pixels: Array
    cells: Array


@dataclasses.dataclass(frozen=True, eq=False)
class StochasticActor:
    """An `Actor`. Its moments are frozen: only training makes a new one with others."""

    network: PolicyValue
    settings: ObservationSettings
    moments: Moments  # Of one observation's vector.
    weights: Weights

    @classmethod
    def untrained(cls, network: Any, settings: ObservationSettings, weights: Weights) -> Self:
        width = network.blank_inputs().vector.size // settings.frame_stack
        return cls(
            network, settings, Moments(np.zeros(()), np.zeros(width), np.ones(width)), weights
        )

    def having_seen(self, vectors: Array, pool: Pool | None = None) -> Self:
        """With its moments updated by these rows of `features`, and by those of the other ranks."""
        if not (self.settings.normalise_inputs and len(self.moments.mean)):
            return self
        if not len(vectors) and not (pool and pool.total):
            return self
        moments = (pool or Pool()).updated(self.moments, vectors.astype(np.float64))
        return dataclasses.replace(self, moments=moments)

    @property
    def spaces(self) -> Spaces:
        return self.network.spaces

    def blank_memory(self, rows: int) -> tuple[Array, ...]:
        if self.settings.frame_stack == 1 and not self.network.cell_width:
            return ()
        return self.fresh_memory(rows)

    def fresh_memory(self, rows: int) -> Memory:
        cells = np.zeros((rows, self.network.cell_width), "f4")
        return Memory(np.ones(rows, bool), *self.network.blank_inputs(rows), cells)

    def choose(
        self, observation: Observation, memory: tuple[Array, ...], rng: np.random.Generator | None
    ) -> tuple[Array, tuple[Array, ...]]:
        before = Memory(*memory) if memory else self.fresh_memory(len(observation.state))
        outputs, after = self.advance(observation, before)
        return self.network.distribution.choose(outputs, rng), after if memory else ()

    def advance(self, observation: Observation, memory: Memory) -> tuple[Array, Memory]:
        """The policy's outputs for [env, ...], and the memory after them."""
        inputs, fresh = self.stack(observation, memory), memory.fresh
        outputs = self.network.step(
            self.placed_weights, self.normalise(inputs), fresh, memory.cells, values=False
        )
        return outputs.policy, Memory(np.zeros(len(fresh), bool), *inputs, outputs.cells)

    def values(self, inputs: Inputs, cells: Array) -> tuple[Array, Array]:
        """The policy's outputs and the values, for inputs that go on from `cells`."""
        fresh = np.zeros(len(cells), bool)
        outputs = self.network.step(
            self.placed_weights, self.normalise(inputs), fresh, cells, values=True
        )
        return outputs.policy, outputs.values

    def features(self, observation: Observation) -> Inputs:
        """One observation's part of the inputs."""
        xp = observation.state.__array_namespace__()
        return Inputs(xp.concatenate(observation[:3], axis=-1, dtype="f4"), observation.pixels)

    def stack(self, observation: Observation, memory: Memory) -> Inputs:
        """The first observation of an episode also stands for those before it."""
        newest, frames = self.features(observation), self.settings.frame_stack
        if frames == 1:
            return newest
        xp = newest.vector.__array_namespace__()
        return Inputs._make(
            xp.where(
                memory.fresh[:, None],
                xp.tile(new, frames),
                xp.concatenate([old[:, new.shape[1] :], new], axis=1),
            )
            for old, new in zip((memory.vector, memory.pixels), newest, strict=True)
        )

    def normalise(self, inputs: Inputs) -> Inputs:
        if not self.settings.normalise_inputs:
            return inputs
        mean, factor, bound = self._scales
        xp = inputs.vector.__array_namespace__()
        vector = xp.minimum(xp.maximum((inputs.vector - mean) * factor, -bound), bound)
        return Inputs(vector, inputs.pixels)

    def contents(self) -> tuple[dict[str, Array], dict[str, Any]]:
        arrays = files.prefixed("moments", self.moments._asdict())
        for name, layer in self.weights.items():
            arrays |= {f"weights/{name}/{index}": values for index, values in enumerate(layer)}
        trunk = self.network.settings
        return arrays, {
            "kind": "stochastic",
            "trunk": {**vars(trunk), "network": code.UNSAVED if trunk.is_own else trunk.network},
            "inputs": vars(self.settings),
            "value_width": self.network.value_width,
        }

    @classmethod
    def read(
        cls, spaces: Spaces, arrays: Mapping[str, Array], header: Mapping[str, Any], own: Any
    ) -> Self:
        settings, saved = ObservationSettings(**header["inputs"]), header["trunk"]
        changes = {"network": own or saved["network"], "convs": tuple(saved["convs"])}
        trunk = TrunkSettings(**{**saved, **changes})
        network = cls.network_of(trunk, spaces, settings.frame_stack, header)
        weights: Weights = {}
        for name in {key.partition("/")[0] for key in files.group(arrays, "weights")}:
            layer = files.group(arrays, f"weights/{name}")
            weights[name] = [layer[str(index)] for index in range(len(layer))]
        if own is not None:
            fresh = network.initial_weights(np.random.default_rng(0))
            if jax.tree.map(np.shape, fresh) != jax.tree.map(np.shape, weights):
                raise InputError("network has weights of other shapes than those in the model.")
        return cls(network, settings, Moments(**files.group(arrays, "moments")), weights)

    @staticmethod
    def network_of(
        trunk: TrunkSettings, spaces: Spaces, frames: int, header: Mapping[str, Any]
    ) -> PolicyValue:
        return PolicyValue(trunk, spaces, frames, header["value_width"])

    @staticmethod
    def has_own_network(header: Mapping[str, Any]) -> bool:
        return bool(header["trunk"]["network"] == code.UNSAVED)

    @functools.cached_property
    def placed_weights(self) -> Weights:
        """Where `PolicyValue.step` wants them."""
        place = jax.device_put if self.network.pictures else jax.device_get
        weights: Weights = place(self.weights)
        return weights

    @functools.cached_property
    def _scales(self) -> tuple[Array, Array, Array]:
        mean, bound = (
            self.moments.mean.copy(),
            np.full(len(self.moments.mean), self.settings.input_clip),
        )
        factor, start = 1 / np.maximum(np.sqrt(self.moments.variance), _LEAST_DEVIATION), 0
        for part in self.spaces.state:
            if part in self.network.pictures:  # A convolution needs one scale for all its pixels.
                span = slice(start, start + part.width)
                spread = self.moments.variance[span].mean() + mean[span].var()
                mean[span], factor[span] = mean[span].mean(), 1 / max(spread**0.5, _LEAST_DEVIATION)
            start += part.width
        frames = self.settings.frame_stack
        mean, factor, bound = (np.tile(v, frames).astype("f4") for v in (mean, factor, bound))
        return mean, factor, bound
