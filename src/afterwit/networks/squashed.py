"""The actor of the off-policy algorithms: one network, whose outputs tanh squashes into actions."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from afterwit.core import files
from afterwit.core.errors import InputError
from afterwit.core.spaces import Spaces
from afterwit.core.steps import Array, Observation
from afterwit.maths.gaussian import sample_squashed
from afterwit.maths.moments import Moments
from afterwit.networks.build import Network
from afterwit.networks.custom import Custom
from afterwit.networks.inputs import Encoder, InputSettings
from afterwit.networks.mlp import MLP


@dataclasses.dataclass(frozen=True, eq=False)
class SquashedActor:
    """An `Actor` with no memory."""

    spaces: Spaces
    encoder: Encoder
    moments: Moments
    network: Network

    def blank_memory(self, rows: int) -> tuple[Array, ...]:
        return ()

    def choose(
        self, observation: Observation, memory: tuple[Array, ...], rng: np.random.Generator | None
    ) -> tuple[Array, tuple[Array, ...]]:
        outputs, width = self.outputs(observation), self.spaces.action_width
        if rng is None:
            return outputs.__array_namespace__().tanh(outputs[:, :width]), ()
        if outputs.shape[-1] == width:
            raise InputError("deterministic must be true: this policy has no distribution.")
        return sample_squashed(outputs, rng.normal(size=(len(outputs), width)))[0], ()

    def outputs(self, observation: Observation) -> Array:
        """For [row, ...]. The first outputs are the action before tanh."""
        outputs: Array = self.network(self.inputs(observation))
        return outputs

    def inputs(self, observation: Observation) -> Array:
        return _inputs(self.encoder, self.moments, observation)

    def contents(self) -> tuple[dict[str, Array], dict[str, Any]]:
        arrays = {f"actor/{index}": layer for index, layer in enumerate(self.network.layers)}
        return arrays | files.prefixed("moments", self.moments._asdict()), {
            "kind": "squashed",
            "inputs": dataclasses.asdict(self.encoder.settings),
            "goal_precision": self.encoder.goal_precision,
            "actor": {
                "depth": len(self.network.layers),
                "activation": self.network.activation if isinstance(self.network, MLP) else None,
                "layer_norm": isinstance(self.network, MLP) and self.network.centres,
                "outputs": self.outputs(self.spaces.zeros(1)).size,
            },
        }

    @staticmethod
    def read(
        spaces: Spaces, arrays: Mapping[str, Array], header: Mapping[str, Any], own: Any
    ) -> "SquashedActor":
        moments, saved = Moments(**files.group(arrays, "moments")), header["actor"]
        encoder = Encoder(
            InputSettings(**header["inputs"]), spaces, tuple(header["goal_precision"])
        )
        layers = [arrays[f"actor/{index}"] for index in range(saved["depth"])]
        if own is None:
            layer_norm = saved.get("layer_norm", False)
            network = MLP(layers, saved["activation"], rms_norm=layer_norm, centres=layer_norm)
            return SquashedActor(spaces, encoder, moments, network)
        inputs = _inputs(encoder, moments, spaces.zeros()).size
        fresh = Custom.initial(own, 0, inputs, saved["outputs"])
        if [layer.shape for layer in fresh.layers] != [layer.shape for layer in layers]:
            raise InputError("network has weights of other shapes than those in the model.")
        return SquashedActor(spaces, encoder, moments, Custom(layers, fresh.apply))

    @staticmethod
    def has_own_network(header: Mapping[str, Any]) -> bool:
        return header["actor"]["activation"] is None


def _inputs(encoder: Encoder, moments: Moments, observation: Observation) -> Array:
    small = encoder.shrink(observation)
    inputs: Array = encoder(Observation(*(part.astype(np.float32) for part in small)), moments)
    return inputs
