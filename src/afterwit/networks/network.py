"""The networks of every algorithm. A network is a pure function of its weights and its inputs."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from afterwit.core.spaces import Spaces
from afterwit.core.steps import Batch, Inputs
from afterwit.maths.arrays import is_traced
from afterwit.maths.lazy import jax
from afterwit.maths.moments import Tensor
from afterwit.networks import compiling, encoders, heads
from afterwit.networks.chunks import Chunks
from afterwit.networks.inputs import Preprocessor
from afterwit.networks.layers import (
    Layers,
    Modules,
    NewLayers,
    RecordedLayers,
    Weights,
    hard_swish,
    rms_norm,
)
from afterwit.networks.settings import NetworkSettings
from afterwit.networks.views import View

_FORBIDDEN = -1e9  # The logit or Q of a masked action. Finite, so that 0 times it is 0.


class Outputs(NamedTuple):
    policy: Tensor  # The head's outputs, which `Network.distribution` turns into actions.
    values: Tensor  # [..., value_width]; None if there is no value head.
    rnn_state: Tensor  # After the last step.


@dataclasses.dataclass(frozen=True, eq=False)
class Network:
    """The policy: an encoder and a head, and perhaps values, whose layers are named "value..."."""

    preprocessor: Preprocessor
    head: heads.Head
    value_width: int = 0
    chunks: Chunks | None = None  # It then acts by these. Its head can start another algorithm.
    _modules: Modules = dataclasses.field(default_factory=dict)

    def init(self, rng: np.random.Generator | None) -> Weights:
        """Draws the first weights. Without `rng`, only their shapes mean anything."""
        layers, state = NewLayers(rng, self._modules), np.zeros((1, self.rnn_state_width), "f4")
        blank = self.preprocessor.blank_network_inputs(1, 1), np.ones((1, 1), bool), state

        def run(inputs: Inputs, *memory: Tensor) -> None:
            self.run(layers, inputs, *memory)
            if self.chunks:
                self.chunks.mean(layers, self._encoded(layers, Inputs._make(v[0] for v in inputs)))

        if self.settings.is_own:
            jax.eval_shape(run, *blank)
        else:
            run(*blank)
        if "deviation" in layers.weights:
            layers.weights["deviation"][1] += math.log(self.settings.initial_deviation)
        return _with_lstm_offsets(layers.weights, rng)

    def __call__(self, weights: Weights, inputs: Inputs) -> Tensor:
        """The head's outputs for a batch of [row, ...]."""
        return self._step(weights, inputs, *_no_memory(len(inputs.vector)), values=False).policy

    def layer_outputs(self, weights: Weights, inputs: Inputs) -> dict[str, Tensor]:
        """Each layer's outputs by its name, for a batch of [row, ...]."""
        layers = RecordedLayers(weights, self._modules)
        episode_start, state = _no_memory(len(inputs.vector))
        self.run(layers, Inputs._make(part[None] for part in inputs), episode_start[None], state)
        return layers.outputs

    def unroll(
        self, weights: Weights, inputs: Inputs, episode_start: Tensor, state: Tensor
    ) -> Outputs:
        """Runs in JAX over [time, env, ...], from the recurrent `state` before the first step."""
        inputs = Inputs._make(map(jax.numpy.asarray, inputs))
        return self.run(Layers(weights, self._modules), inputs, episode_start, state)

    def run(
        self,
        layers: Layers,
        inputs: Inputs,
        episode_start: Tensor,
        state: Tensor,
        values: bool = True,
    ) -> Outputs:
        """Without `values`, they are left out where that saves work."""
        settings, split = self.settings, self.settings.rnn_state_width
        # Off-policy, a user's own network gives the action itself, and elsewhere it gives features.
        is_flat = settings.is_own and not settings.is_own_encoder
        is_whole = is_flat and self.head in heads.BOUNDED

        def encode(name: str, state: Tensor) -> tuple[Tensor, Tensor]:
            x, state = encoders.encode(
                self._views[name], layers, name, inputs, episode_start, state
            )
            if is_flat:
                width = (
                    heads.output_width(self.head, self.spaces) if is_whole else settings.widths[-1]
                )
                x = layers.own(f"{name}_own", x, width, settings.network)
            return mlp(settings, layers, name, x) if settings.ends_in_mlp else x, state

        features, after = encode("trunk", state[:, :split])
        policy = (
            features
            if is_whole
            else heads.outputs(self.head, settings, self.spaces, layers, features)
        )
        policy = self._masked(policy.reshape(*episode_start.shape, -1), inputs)
        if not self.value_width or not (values or split):
            return Outputs(policy, None, after)
        if settings.value_network != "shared":
            features, own_state = encode("value", state[:, split:])
            after = features.__array_namespace__().concatenate([after, own_state], axis=-1)
        estimates = layers.dense(
            "value", features, self.value_width, heads.initialiser(settings, 1)
        )
        return Outputs(policy, estimates.reshape(*episode_start.shape, -1), after)

    def step(
        self, weights: Weights, inputs: Inputs, memory: tuple[Tensor, Tensor], values: bool
    ) -> Outputs:
        """One step of [env, ...] in NumPy, from episode starts and the recurrent state."""
        if not self.is_compiled_for(inputs):
            return self._step(weights, inputs, *memory, values=values)
        outputs: Outputs = jax.device_get(self._compiled_step(weights, inputs, *memory))
        return outputs

    def features(self, weights: Weights, inputs: Inputs) -> Tensor:
        """The encoder's outputs for [row, ...], which `chunks` reads."""
        if self.is_compiled_for(inputs):
            return np.asarray(self._compiled_features(weights, inputs))
        return self._encoded(Layers(weights, self._modules), inputs)

    def is_compiled_for(self, inputs: Inputs) -> bool:
        """Convolutions are, but for one row. A robot's action would queue behind JAX's updates."""
        is_heavy = len(inputs.pixels) > 1 or self.settings.is_own
        return bool(self.preprocessor.pictures) and is_heavy and not is_traced(inputs.pixels)

    def owns(self, weights: Any) -> bool:
        """Whether these are the policy's weights, and not a critic's or several networks'."""
        return isinstance(weights, dict) and any(name.startswith("trunk") for name in weights)

    def critic(self, width: int = 1) -> "Critic":
        """A critic of the same inputs and settings, with `width` outputs."""
        actions = self.chunks.width if self.chunks else sum(self.spaces.action_classes)
        return Critic(self.preprocessor, width, actions or self.spaces.action_width)

    @functools.cached_property
    def distribution(self) -> Any:
        """Has `mode` and `sample`; for a stochastic head, `log_probability` and `entropy` too."""
        return heads.distribution(self.head, self.spaces)

    @property
    def settings(self) -> NetworkSettings:
        return self.preprocessor.network

    @property
    def spaces(self) -> Spaces:
        return self.preprocessor.spaces

    @property
    def rnn_state_width(self) -> int:
        return self.settings.rnn_state_width * (1 if self.settings.value_network == "shared" else 2)

    def _encoded(self, layers: Layers, inputs: Inputs) -> Tensor:
        memory = _no_memory(len(inputs.vector))
        return encoders.encode(self._views["trunk"], layers, "trunk", inputs, *memory)[0]

    def _masked(self, policy: Tensor, inputs: Inputs) -> Tensor:
        """So every learner obeys masks, in acting and in targets. An empty one allows all."""
        if not self.spaces.mask_width:
            return policy
        mask = self.preprocessor.split_frames(inputs.vector)[..., -1, self.preprocessor.mask_place]
        is_forbidden = mask < mask.max(axis=-1, keepdims=True)
        return policy.__array_namespace__().where(is_forbidden, np.float32(_FORBIDDEN), policy)

    @functools.cached_property
    def _views(self) -> dict[str, View]:
        return {
            name: View(self.preprocessor, of_critic=name == "value") for name in ("trunk", "value")
        }

    def _step(
        self,
        weights: Weights,
        inputs: Inputs,
        episode_start: Tensor,
        state: Tensor,
        values: bool = True,
    ) -> Outputs:
        layers = Layers(weights, self._modules)
        once = Inputs(inputs.vector[None], inputs.pixels[None])
        policy, estimates, state = self.run(layers, once, episode_start[None], state, values)
        return Outputs(policy[0], None if estimates is None else estimates[0], state)

    @functools.cached_property
    def _compiled_step(self) -> Callable[..., Outputs]:
        return compiling.jit(self._step, convolves=True)

    @functools.cached_property
    def _compiled_features(self) -> Callable[..., Tensor]:
        return compiling.jit(self.features, convolves=True)

    def __getstate__(self) -> dict[str, Any]:
        """Compiled code cannot be sent from a rank."""
        return {name: value for name, value in vars(self).items() if "_compiled" not in name}


@dataclasses.dataclass(frozen=True, eq=False)
class Critic:
    """Q(s, a): an encoder of its own, and then a dense network of the features and the action."""

    preprocessor: Preprocessor
    width: int
    action_width: int  # Of a whole chunk, or of a discrete action that is one-hot.
    batch_norm: bool = False
    _modules: Modules = dataclasses.field(default_factory=dict)

    def init(self, rng: np.random.Generator) -> Weights:
        """Draws the first weights."""
        layers = NewLayers(rng, self._modules)
        action = np.zeros((1, self.action_width), "f4")
        jax.eval_shape(
            functools.partial(self._run, layers), self.preprocessor.blank_network_inputs(1), action
        )
        return _with_lstm_offsets(layers.weights, rng)

    def __call__(self, weights: Weights, inputs: Inputs, action: Tensor) -> Tensor:
        """The outputs as [row, width]."""
        return self._run(Layers(weights, self._modules), inputs, action)

    def calibrated(self, weights: Weights, batch: Batch) -> tuple[Tensor, Weights]:
        """The outputs for replayed steps, and weights that normalise any rows as they did these."""
        layers = Layers(weights, self._modules)
        return self._run(layers, batch.observation, batch.action), weights | layers.statistics

    def constrained(self, weights: Weights) -> Weights:
        """Under batch normalisation, weights that grow only lower their own learning rate."""
        if not self.batch_norm:
            return weights
        hidden = {n: layer[0] for n, layer in weights.items() if n.startswith("critic_dense")}
        return weights | {n: [w * ((w * w).sum(0) + 1e-12) ** -0.5] for n, w in hidden.items()}

    @functools.cached_property
    def _view(self) -> View:
        return View(self.preprocessor, of_critic=True)

    def _run(self, layers: Layers, inputs: Inputs, action: Tensor) -> Tensor:
        settings = self.preprocessor.network
        x, _ = encoders.encode(self._view, layers, "critic", inputs, *_no_memory(len(action)))
        x = x.__array_namespace__().concatenate([x, action], axis=-1)
        if settings.is_own and not settings.is_own_encoder:
            return layers.own("critic_own", x, self.width, settings.network)
        x = mlp(settings, layers, "critic", x, settings.critic_norm, self.batch_norm)
        return layers.dense("q", x, self.width, heads.initialiser(settings, settings.output_scale))


def mlp(
    settings: NetworkSettings,
    layers: Layers,
    name: str,
    x: Tensor,
    normalised: bool = False,
    batch_norm: bool = False,
) -> Tensor:
    xp = x.__array_namespace__()
    for index, width in enumerate(settings.widths):
        x = layers.dense(
            f"{name}_dense{index}", x, width, heads.initialiser(settings), not batch_norm
        )
        if batch_norm:
            x = layers.batch_norm(f"{name}_norm{index}", x)
        elif settings.layer_norm:
            x = layers.layer_norm(f"{name}_norm{index}", x, settings.learned_norm)
        elif normalised:
            x = rms_norm(x)
        if settings.activation == "hard_swish":
            x = hard_swish(x)
        else:
            x = xp.tanh(x) if settings.activation == "tanh" else xp.maximum(x, 0)
    return x


def _no_memory(rows: int) -> tuple[Tensor, Tensor]:
    return np.zeros(rows, bool), np.zeros((rows, 0), "f4")


def _with_lstm_offsets(weights: Weights, rng: np.random.Generator | None) -> Weights:
    """With blank inputs an LSTM would stay at zero, where layer norm's gradient explodes."""
    for name, layer in weights.items():
        if rng and name.endswith(f"{encoders.INPUT_WEIGHTS}_norm_shift"):
            layer[1] += rng.normal(0, 0.1, len(layer[1]))
    return weights
