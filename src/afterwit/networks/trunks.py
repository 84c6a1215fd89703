"""The networks of OpenAI Baselines, from inputs to features."""

import dataclasses
from typing import Literal

import jax
import numpy as np

from afterwit.core import code
from afterwit.core.errors import InputError
from afterwit.core.settings import setting
from afterwit.maths.moments import Tensor
from afterwit.networks.layers import RELU_GAIN, Layers

Name = Literal[
    "mlp",
    "cnn",
    "cnn_small",
    "impala_cnn",
    "conv_only",
    "lstm",
    "lnlstm",
    "cnn_lstm",
    "cnn_lnlstm",
    "impala_cnn_lstm",
]
# Filters, kernel size and stride of each convolution, and the width of the dense layer after them.
_PLAIN = {
    "cnn": ([(32, 8, 4), (64, 4, 2), (64, 3, 1)], 512),  # Mnih et al., Nature 518.
    "cnn_small": ([(8, 8, 4), (16, 4, 2)], 128),
}
_IMPALA_CHANNELS, _IMPALA_WIDTH = (16, 32, 32), 256  # Espeholt et al., arXiv 1802.01561.


@dataclasses.dataclass(frozen=True)
class TrunkSettings:
    network: Name | None = setting(
        None,
        "The trunk, or your own, as module:name; auto is cnn for large images, and else mlp.",
        or_function=True,
    )
    value_network: Literal["shared", "separate"] | None = setting(
        None, "Whether values have a trunk of their own; auto gives them one under mlp."
    )
    layers: int = setting(2, "Hidden layers of mlp.", least=1, most=32)
    hidden: int = setting(64, "Units in each of them; or features of your own.", least=1, most=4096)
    activation: Literal["tanh", "relu"] = setting("tanh", "Their activation.")
    layer_norm: bool = setting(False, "Normalise them before the activation.")
    convs: tuple[int, ...] = setting(
        (32, 8, 4, 64, 4, 2, 64, 3, 1), "Filters, size and stride of each layer of conv_only."
    )
    lstm_width: int | None = setting(
        None, "Units of an LSTM; auto is 128, or 256 after impala_cnn.", least=1, most=4096
    )
    forget_bias: float = setting(3.0, "Added to an LSTM's forget gate; more holds memories longer.")
    initial_deviation: float = setting(
        0.6, "Of continuous actions at the start, as a share of half their range.", above=0
    )

    def __post_init__(self) -> None:
        if not self.convs or len(self.convs) % 3 or not all(0 < n <= 4096 for n in self.convs):
            raise InputError("convs must be filters, size and stride for each layer, as in 32,8,4.")

    def idle(self) -> dict[str, str]:
        if self.network is None:
            return {}
        users = {
            "hidden": self.network == "mlp" or self.is_own,
            **dict.fromkeys(("layers", "activation", "layer_norm"), self.network == "mlp"),
            "convs": self.network == "conv_only",
            **dict.fromkeys(("lstm_width", "forget_bias"), self.is_recurrent),
        }
        reason = f"network is {'your own' if self.is_own else self.network}"
        return {name: reason for name, is_used in users.items() if not is_used}

    @property
    def is_own(self) -> bool:
        return code.is_function(self.network)

    @property
    def is_recurrent(self) -> bool:
        return not self.is_own and str(self.network).endswith("lstm")

    @property
    def convolutions(self) -> str | None:
        """The part of the network's name that reads images."""
        name = str(self.network).removesuffix("lnlstm").removesuffix("lstm").rstrip("_")
        return None if self.is_own or name in ("mlp", "") else name

    @property
    def cell_width(self) -> int:
        """Of one trunk's recurrent state."""
        usual = _IMPALA_WIDTH if self.convolutions == "impala_cnn" else 128
        return 2 * (self.lstm_width or usual) * self.is_recurrent


def dense_features(settings: TrunkSettings, layers: Layers, name: str, x: Tensor) -> Tensor:
    xp = x.__array_namespace__()
    for index in range(settings.layers):
        x = layers.dense(f"{name}_dense{index}", x, settings.hidden)
        if settings.layer_norm:
            x = layers.norm(f"{name}_norm{index}", x)
        x = xp.tanh(x) if settings.activation == "tanh" else xp.maximum(x, 0)
    return x


def image_features(settings: TrunkSettings, layers: Layers, name: str, x: Tensor) -> Tensor:
    relu = jax.nn.relu
    if settings.convolutions == "impala_cnn":
        for index, channels in enumerate(_IMPALA_CHANNELS):
            x = _impala_stage(layers, f"{name}_stage{index}", x, channels)
        return relu(layers.dense(f"{name}_dense", relu(x).reshape(len(x), -1), _IMPALA_WIDTH, None))
    if settings.convolutions == "conv_only":
        for index, shape in enumerate(np.reshape(settings.convs, (-1, 3)).tolist()):
            x = relu(layers.conv(f"{name}_conv{index}", x, shape, "SAME", None))
        return x.reshape(len(x), -1)
    shapes, width = _PLAIN[str(settings.convolutions)]
    for index, shape in enumerate(shapes):
        x = relu(layers.conv(f"{name}_conv{index}", x, shape, "VALID", RELU_GAIN))
    return relu(layers.dense(f"{name}_dense", x.reshape(len(x), -1), width))


def lstm(
    settings: TrunkSettings, layers: Layers, name: str, x: Tensor, fresh: Tensor, cells: Tensor
) -> tuple[Tensor, Tensor]:
    """Runs over [time, env, feature] from `cells`. Returns its outputs and the last cells."""
    xp, width = x.__array_namespace__(), settings.cell_width // 2

    is_normalised = str(settings.network).endswith("lnlstm")

    def norm(part: str, values: Tensor) -> Tensor:
        return layers.norm(f"{name}_{part}_norm", values) if is_normalised else values

    def sigmoid(values: Tensor) -> Tensor:
        return 0.5 + xp.tanh(values / 2) / 2

    def step(cells: Tensor, now: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        drive, begins = now
        cells = xp.where(begins[:, None], 0, cells)
        cell, output = cells[:, :width], cells[:, width:]
        gates = drive + norm("echo", layers.product(f"{name}_echo", output, 4 * width, 1.0))
        admit, keep, show, news = (gates[:, i * width : (i + 1) * width] for i in range(4))
        cell = sigmoid(keep + settings.forget_bias) * cell + sigmoid(admit) * xp.tanh(news)
        output = sigmoid(show) * xp.tanh(norm("cell", cell))
        return xp.concatenate([cell, output], axis=-1), output

    project = layers.product if is_normalised else layers.dense  # A norm adds its own bias.
    drives = project(f"{name}_drive", x.reshape(-1, x.shape[-1]), 4 * width, 1.0)
    drives = norm("drive", drives).reshape(*x.shape[:2], -1)
    if len(x) == 1:
        cells, output = step(cells, (drives[0], fresh[0]))
        return output[None], cells
    cells, outputs = jax.lax.scan(step, cells, (drives, fresh))
    return outputs, cells


def _impala_stage(layers: Layers, name: str, x: Tensor, channels: int) -> Tensor:
    def conv(part: str, x: Tensor) -> Tensor:
        return layers.conv(f"{name}_{part}", x, (channels, 3, 1), "SAME", None)

    x = jax.lax.reduce_window(
        conv("in", x), -np.inf, jax.lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME"
    )
    for block in ("first", "second"):
        x = x + conv(f"{block}_b", jax.nn.relu(conv(f"{block}_a", jax.nn.relu(x))))
    return x
