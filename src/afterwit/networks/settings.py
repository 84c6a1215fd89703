"""What decides a network's shape. Every algorithm takes these, with defaults of its own."""

import dataclasses
import functools
from typing import Literal

from afterwit.core import code
from afterwit.core.errors import InputError
from afterwit.core.rules import CONTINUOUS, Need, equal, off, on
from afterwit.core.settings import setting

Name = Literal[
    "mlp",
    "cnn",
    "cnn_small",
    "impala_cnn",
    "conv_only",
    "keypoints",
    "lstm",
    "lnlstm",
    "cnn_lstm",
    "cnn_lnlstm",
    "impala_cnn_lstm",
    "keypoints_lstm",
]
_BY_NETWORK = "network is {network}"
# Off-policy critics are dense after any encoder, unless the whole network is the user's.
_DENSE = Need(
    lambda own, run: own.ends_in_mlp or (run["has_critics"] and not own.is_own), _BY_NETWORK
)
_WIDE = Need(lambda own, run: own.ends_in_mlp or run["has_critics"] != own.is_own, _BY_NETWORK)
_HEADED = Need(
    lambda own, run: own.ends_in_mlp or not (run["has_critics"] and own.is_own), _BY_NETWORK
)
_RECURRENT = Need(lambda own, _: own.is_recurrent, _BY_NETWORK)
_PADDABLE = Need(lambda own, _: own.convolutions in ("cnn", "cnn_small"), _BY_NETWORK)
_ON_POLICY = on("on_policy", "dqn has only Q values")


@dataclasses.dataclass(frozen=True)
class NetworkSettings:
    """Network"""

    network: Name | None = setting(
        None,
        "The encoder, or your own as module:name. Auto is mlp; for large images it is keypoints "
        "under her, ddpg, td3, sac and tqc, and else cnn.",
        or_function=True,
        fixed=True,
    )
    layers: int = setting(
        2, "Hidden layers of a dense network.", least=1, most=32, needs=[_DENSE], fixed=True
    )
    hidden: int | tuple[int, ...] = setting(
        64,
        "Units in each hidden layer, or a list such as 400,300. A network function of your own "
        "gives this many features.",
        least=1,
        most=4096,
        needs=[_WIDE],
        fixed=True,
        main=True,
    )
    activation: Literal["tanh", "relu", "hard_swish"] = setting(
        "tanh", "Activation function of the hidden layers.", needs=[_DENSE], fixed=True
    )
    layer_norm: bool = setting(
        False,
        "Apply layer normalisation before each hidden activation.",
        needs=[_DENSE],
        fixed=True,
    )
    learned_norm: bool = setting(
        True,
        "Give the normalisation of layer_norm a learned gain and shift.",
        needs=[_DENSE, on("layer_norm")],
        fixed=True,
    )
    critic_norm: bool = setting(
        True,
        "Apply RMS normalisation to the critic's hidden layers.",
        needs=[_DENSE, off("layer_norm")],
        fixed=True,
    )
    weight_init: Literal["orthogonal", "xavier"] = setting(
        "orthogonal",
        "How the initial weights of hidden and output layers are drawn.",
        needs=[_HEADED],
        fixed=True,
    )
    action_output: Literal["auto", "linear", "tanh"] = setting(
        "auto",
        "Whether the last layer gives the action, or its tanh does; auto suits the algorithm, or "
        "follows init.",
        fixed=True,
        found=True,
    )
    output_scale: float = setting(
        0.01,
        "Factor on the initial weights of output layers.",
        least=0,
        needs=[_HEADED],
        fixed=True,
    )
    convs: tuple[int, ...] = setting(
        (32, 8, 4, 64, 4, 2, 64, 3, 1),
        "Filters, size and stride of each layer of the network conv_only.",
        needs=[equal("network", "conv_only")],
        fixed=True,
    )
    lstm_width: int | None = setting(
        None,
        "Units of an LSTM; auto is 128, 256 after impala_cnn, and 32 off-policy.",
        least=1,
        most=4096,
        needs=[_RECURRENT],
        fixed=True,
    )
    lstm_window: int | None = setting(
        None,
        "Latest observations that an LSTM reads anew for each action; with 0 it carries its state "
        "through the episode. Auto is 0 for ppo, a2c and acer; else "
        "it is the whole episode, or 16 if that may last 64 steps and starts with no cue.",
        least=0,
        most=250,
        needs=[_RECURRENT],
        fixed=True,
        before=0,
    )
    forget_bias: float = setting(
        3.0,
        "Added to an LSTM's forget gate; more holds memories longer.",
        needs=[_RECURRENT],
        fixed=True,
    )
    value_network: Literal["shared", "separate"] | None = setting(
        None,
        "Whether the value function shares the policy's encoder; auto separates them under mlp.",
        needs=[_ON_POLICY, off("only_clones", "bc only copies actions")],
        fixed=True,
    )
    initial_deviation: float = setting(
        0.6,
        "Standard deviation of continuous actions at the start, in half action ranges.",
        above=0,
        needs=[_ON_POLICY, CONTINUOUS],
        fixed=True,
    )
    dueling: bool = setting(
        True, "Compute Q as a state's value plus each action's advantage.", fixed=True
    )
    head_layers: tuple[int, ...] = setting(
        (), "Widths of the hidden ReLU layers in each head of the Q network.", fixed=True
    )
    head_norm: bool = setting(
        False,
        "Apply layer normalisation in the heads of the Q network.",
        needs=[on("head_layers")],
        fixed=True,
    )
    padded_convs: bool = setting(
        False,
        "Pad the convolutions of cnn and cnn_small, so that they take images of any size.",
        needs=[_PADDABLE],
        fixed=True,
    )

    def __post_init__(self) -> None:
        if not 0 < len(self.widths) <= 32:
            raise InputError("hidden must be one width, or up to 32 of them, as in 400,300.")
        if not self.convs or len(self.convs) % 3 or not all(0 < n <= 4096 for n in self.convs):
            raise InputError("convs must be filters, size and stride for each layer, as in 32,8,4.")
        if len(self.head_layers) > 32 or not all(0 < n <= 4096 for n in self.head_layers):
            raise InputError("head_layers must be up to 32 widths from 1 to 4,096, as in 256,256.")

    @property
    def widths(self) -> tuple[int, ...]:
        return self.hidden if isinstance(self.hidden, tuple) else (self.hidden,) * self.layers

    @functools.cached_property
    def is_own(self) -> bool:
        return code.is_function(self.network)

    @functools.cached_property
    def is_own_encoder(self) -> bool:
        """Rather than a function that builds a network of one flat vector."""
        if not self.is_own:
            return False
        from afterwit.networks.own_encoder import Encoder

        return isinstance(own := code.function(self.network), type) and issubclass(own, Encoder)

    @functools.cached_property
    def ends_in_mlp(self) -> bool:
        """Whether `layers` dense layers lie between the encoder and the head."""
        return (
            self.network in (None, "mlp", "keypoints") or bool(self.window) or self.is_own_encoder
        )

    @functools.cached_property
    def is_recurrent(self) -> bool:
        return not self.is_own and str(self.network).endswith("lstm")

    @functools.cached_property
    def convolutions(self) -> str | None:
        """The part of the network's name that reads images."""
        name = str(self.network or "").removesuffix("lnlstm").removesuffix("lstm").rstrip("_")
        return None if self.is_own or name in ("mlp", "") else name

    @property
    def lstm_units(self) -> int:
        return self.lstm_width or (256 if self.convolutions == "impala_cnn" else 128)

    @functools.cached_property
    def window(self) -> int:
        """The observations that a windowed LSTM reads; 0 if there is none."""
        return (self.lstm_window or 0) * self.is_recurrent

    @functools.cached_property
    def rnn_state_width(self) -> int:
        """Of what one encoder carries from step to step."""
        return 2 * self.lstm_units if self.is_recurrent and not self.window else 0
