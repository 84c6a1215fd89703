"""Which network an actor or a critic is."""

import dataclasses
from typing import Literal

import numpy as np

from afterwit.core import code
from afterwit.core.settings import setting
from afterwit.networks.custom import Custom
from afterwit.networks.mlp import MLP, Activation

Network = MLP | Custom


@dataclasses.dataclass(frozen=True)
class NetworkSettings:
    network: Literal["mlp"] = setting(
        "mlp", "The actor's and critics' network, or your own, as module:name.", or_function=True
    )
    layers: int = setting(3, "Hidden layers of each network.", least=1, most=32)
    hidden: int = setting(64, "Units in each hidden layer.", least=1, most=4096)
    activation: Activation = setting("hard_swish", "The hidden layers' activation.")
    critic_norm: bool = setting(True, "RMS-normalise the critic's hidden layers.")
    layer_norm: bool = setting(False, "Centre and normalise the hidden layers of every network.")
    output_scale: float = setting(0.01, "Factor on the output layers' first weights.", least=0)

    def idle(self) -> dict[str, str]:
        names = ("layers", "hidden", "activation", "critic_norm", "layer_norm", "output_scale")
        if code.is_function(self.network):
            return dict.fromkeys(names, "network is your own")
        return {"critic_norm": "layer_norm is on"} if self.layer_norm else {}

    def build(
        self, rng: np.random.Generator, inputs: int, outputs: int, *, critic: bool
    ) -> Network:
        if code.is_function(self.network):
            return Custom.initial(self.network, int(rng.integers(2**31)), inputs, outputs)
        widths = [inputs, *[self.hidden] * self.layers, outputs]
        norm = self.layer_norm or (critic and self.critic_norm)
        return MLP.initial(
            rng,
            widths,
            self.activation,
            rms_norm=norm,
            output_scale=self.output_scale,
            centres=self.layer_norm,
        )
