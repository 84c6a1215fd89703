"""DQN's network, and the actor that takes its best action."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from afterwit.core.errors import InputError
from afterwit.core.settings import setting
from afterwit.core.spaces import Spaces
from afterwit.core.steps import Array, Inputs, Observation
from afterwit.maths.moments import Tensor
from afterwit.networks.layers import Layers, Weights
from afterwit.networks.policy_value import Outputs, PolicyValue
from afterwit.networks.stochastic import StochasticActor
from afterwit.networks.trunks import TrunkSettings


@dataclasses.dataclass(frozen=True)
class HeadSettings:
    dueling: bool = setting(True, "Q is a state's value plus each action's centred advantage.")
    head_layers: tuple[int, ...] = setting((), "Widths of the ReLU layers of each head.")
    head_norm: bool = setting(False, "Normalise those layers before the activation.")
    relative_goals: bool = setting(True, "Show desired minus achieved, not the desired goal.")

    def __post_init__(self) -> None:
        if len(self.head_layers) > 32 or not all(0 < n <= 4096 for n in self.head_layers):
            raise InputError("head_layers must be up to 32 widths from 1 to 4,096, as in 256,256.")

    def idle(self) -> dict[str, str]:
        return {} if self.head_layers else {"head_norm": "head_layers is empty"}


@dataclasses.dataclass(frozen=True, eq=False)
class QNetwork(PolicyValue):
    """Its `policy` outputs are the Q of each action. The heads' layers are named "head_..."."""

    head: HeadSettings = dataclasses.field(default_factory=HeadSettings)

    def q(self, weights: Weights, inputs: Any) -> Tensor:
        """For `Inputs` of [row, ...], in JAX."""
        rows, once = len(inputs.vector), Inputs(inputs.vector[None], inputs.pixels[None])
        return self(weights, once, np.zeros((1, rows), bool), np.zeros((rows, 0), "f4")).policy[0]

    def run(
        self, layers: Layers, inputs: Inputs, fresh: Tensor, cells: Tensor, *, values: bool = True
    ) -> Outputs:
        features, _ = self._trunk(layers, "trunk", inputs, fresh, cells)
        q = self._stream(layers, "head_action", features, self.spaces.action_classes[0])
        if self.head.dueling:  # Wang et al., arXiv 1511.06581, equation 9.
            q += self._stream(layers, "head_state", features, 1) - q.mean(axis=-1, keepdims=True)
        q = q.reshape(*fresh.shape, -1)
        return Outputs(q, q, cells)

    def _stream(self, layers: Layers, name: str, x: Tensor, outputs: int) -> Tensor:
        for index, width in enumerate(self.head.head_layers):
            x = layers.dense(f"{name}_dense{index}", x, width, None)
            x = layers.norm(f"{name}_norm{index}", x) if self.head.head_norm else x
            x = x.__array_namespace__().maximum(x, 0)
        return layers.dense(name, x, outputs, 0.1)


@dataclasses.dataclass(frozen=True, eq=False)
class GreedyActor(StochasticActor):
    """An `Actor`. It sees observations as the on-policy one does."""

    network: QNetwork

    def choose(
        self, observation: Observation, memory: tuple[Array, ...], rng: np.random.Generator | None
    ) -> tuple[Array, tuple[Array, ...]]:
        if rng is not None:
            raise InputError("deterministic must be true: this policy has no distribution.")
        return super().choose(observation, memory, None)

    def features(self, observation: Observation) -> Inputs:
        if self.network.head.relative_goals:
            offset = observation.desired_goal - observation.achieved_goal
            observation = observation._replace(desired_goal=offset)
        return super().features(observation)

    def contents(self) -> tuple[dict[str, Array], dict[str, Any]]:
        arrays, header = super().contents()
        return arrays, header | {"kind": "greedy", "head": vars(self.network.head)}

    @staticmethod
    def network_of(
        trunk: TrunkSettings, spaces: Spaces, frames: int, header: Mapping[str, Any]
    ) -> QNetwork:
        head = {**header["head"], "head_layers": tuple(header["head"]["head_layers"])}
        return QNetwork(trunk, spaces, frames, header["value_width"], head=HeadSettings(**head))
