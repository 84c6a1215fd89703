"""The network of an on-policy algorithm: trunks, a head for actions and a head for values."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from afterwit.core.errors import InputError
from afterwit.core.spaces import Part, Spaces
from afterwit.core.steps import Array, Inputs
from afterwit.maths.distributions import Categorical, Distribution, Gaussian
from afterwit.maths.moments import Tensor
from afterwit.networks import compiling, trunks
from afterwit.networks.layers import Layers, NewLayers, Weights
from afterwit.networks.trunks import TrunkSettings


class Outputs(NamedTuple):
    policy: Tensor  # The parameters of the distribution of actions.
    values: Tensor  # [..., 1], or a Q for each action.
    cells: Tensor  # The recurrent state after the last step.


@dataclasses.dataclass(frozen=True, eq=False)
class PolicyValue:
    """Weights that only values depend on have names that start with "value"."""

    settings: TrunkSettings
    spaces: Spaces
    frames: int  # Observations in one input.
    value_width: int
    # The code of the user's own trunks, which `initial_weights` builds.
    _own: dict[str, Callable[..., Tensor]] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.settings.convolutions and not self.pictures:
            raise InputError(
                f"network {self.settings.network} needs an image, and the env's observations "
                "have no array of two or more axes."
            )

    def __getstate__(self) -> dict[str, Any]:
        """Compiled code cannot be sent from a rank."""
        return {name: value for name, value in vars(self).items() if name != "_compiled_step"}

    @functools.cached_property
    def distribution(self) -> Distribution:
        if self.spaces.discrete_actions:
            return Categorical(self.spaces.action_classes)
        return Gaussian(self.spaces.action_width)

    @functools.cached_property
    def pictures(self) -> list[Part]:
        return pictures_in(self.spaces) if self.settings.convolutions else []

    @property
    def may_convolve(self) -> bool:
        own = self.settings.is_own and any(len(part.shape) > 1 for part in self._parts)
        return own or bool(self.pictures)

    @property
    def cell_width(self) -> int:
        return self.settings.cell_width * (1 if self.settings.value_network == "shared" else 2)

    def blank_inputs(self, *leading: int) -> Inputs:
        state, achieved, desired, pixels = self.spaces.zeros(*leading)
        vector = np.concatenate([state, achieved, desired], axis=-1)
        return Inputs(np.tile(vector, self.frames), np.tile(pixels, self.frames))

    def initial_weights(self, rng: np.random.Generator) -> Weights:
        layers = NewLayers(rng, self._own)
        blank = self.blank_inputs(1, 1), np.ones((1, 1), bool), np.zeros((1, self.cell_width), "f4")
        jax.eval_shape(functools.partial(self.run, layers), *blank)
        if "deviation" in layers.weights:
            layers.weights["deviation"][1] += math.log(self.settings.initial_deviation)
        for name, layer in layers.weights.items():
            # With blank inputs an LSTM would stay at zero, where layer norm's gradient explodes.
            if name.endswith("drive_norm_shift"):
                layer[1] += rng.normal(0, 0.1, len(layer[1]))
        return layers.weights

    def __call__(self, weights: Weights, inputs: Inputs, fresh: Tensor, cells: Tensor) -> Outputs:
        """Runs in JAX over [time, env, ...], from the `cells` before the first step."""
        inputs = Inputs._make(map(jax.numpy.asarray, inputs))
        return self.run(Layers(weights, self._own), inputs, fresh, cells)

    def run(
        self, layers: Layers, inputs: Inputs, fresh: Tensor, cells: Tensor, *, values: bool = True
    ) -> Outputs:
        """Without `values`, they are left out where that saves work."""
        xp, split = inputs.vector.__array_namespace__(), self.settings.cell_width
        features, after = self._trunk(layers, "trunk", inputs, fresh, cells[:, :split])
        if self.spaces.discrete_actions:
            policy = layers.dense("action", features, sum(self.spaces.action_classes), 0.01)
        else:
            width = self.spaces.action_width
            mean = layers.dense("action", features, width, 0.01)
            policy = xp.concatenate([mean, layers.vector("deviation", mean, width)], axis=-1)
        policy = policy.reshape(*fresh.shape, -1)
        if not (values or split):
            return Outputs(policy, None, after)
        if self.settings.value_network != "shared":
            features, own_cells = self._trunk(layers, "value", inputs, fresh, cells[:, split:])
            after = xp.concatenate([after, own_cells], axis=-1)
        estimates = layers.dense("value", features, self.value_width, 1.0)
        return Outputs(policy, estimates.reshape(*fresh.shape, -1), after)

    def step(
        self, weights: Weights, inputs: Inputs, fresh: Array, cells: Array, *, values: bool
    ) -> Outputs:
        """One step of [env, ...], from and to NumPy. Only convolutions need compiling."""
        if self.pictures:
            outputs: Outputs = jax.device_get(self._compiled_step(weights, inputs, fresh, cells))
            return outputs
        return self._step(weights, inputs, fresh, cells, values)

    def _step(
        self, weights: Weights, inputs: Inputs, fresh: Tensor, cells: Tensor, values: bool = True
    ) -> Outputs:
        layers, once = Layers(weights, self._own), Inputs(inputs.vector[None], inputs.pixels[None])
        policy, estimates, cells = self.run(layers, once, fresh[None], cells, values=values)
        return Outputs(policy[0], estimates[0] if values else None, cells)

    @functools.cached_property
    def _compiled_step(self) -> Callable[..., Outputs]:
        return compiling.jit(self._step, convolves=True)

    @property
    def _parts(self) -> tuple[Part, ...]:
        return (*self.spaces.state, *self.spaces.images)

    def _trunk(
        self, layers: Layers, name: str, inputs: Inputs, fresh: Tensor, cells: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Features as [time * env, feature], and the cells after the last step."""
        settings, xp = self.settings, inputs.vector.__array_namespace__()
        x, pixels = (part.reshape(fresh.size, part.shape[-1]) for part in inputs)
        if self.pictures:
            images, x = self._cut_out_images(x, pixels)
            seen = [
                trunks.image_features(settings, layers, f"{name}_image{index}", image)
                for index, image in enumerate(images)
            ]
            if (
                x.size and not settings.is_recurrent
            ):  # So that values and actions need not be linear.
                x = xp.tanh(layers.dense(f"{name}_numbers", x, 64))
            x = xp.concatenate([*seen, x], axis=-1)
        elif pixels.size:
            x = xp.concatenate([x, pixels.astype("f4") / 255], axis=-1)
        if settings.network == "mlp":
            x = trunks.dense_features(settings, layers, name, x)
        elif settings.is_own:
            x = layers.own(f"{name}_own", x, settings.hidden, settings.network)
        elif settings.is_recurrent:
            x, cells = trunks.lstm(
                settings, layers, name, x.reshape(*fresh.shape, -1), fresh, cells
            )
        return x.reshape(fresh.size, -1), cells

    def _cut_out_images(self, vector: Tensor, pixels: Tensor) -> tuple[list[Tensor], Tensor]:
        """Each picture as [row, height, width, channel], and the rest of the vector."""
        rows, are_bytes = len(vector), bool(self.spaces.images)
        source = (pixels.astype("f4") / 255 if are_bytes else vector).reshape(rows, self.frames, -1)
        images, is_picture, start = [], np.zeros(source.shape[-1], bool), 0
        for part in self.spaces.images or self.spaces.state:
            if part in self.pictures:
                stack = source[..., start : start + part.width].reshape(rows, -1, *part.shape)
                first = 2 + image_axis(part.shape)
                image = jax.numpy.moveaxis(stack, (first, first + 1), (1, 2))
                images.append(image.reshape(*image.shape[:3], -1))
                is_picture[start : start + part.width] = True
            start += part.width
        return images, vector if are_bytes else vector[:, ~np.tile(is_picture, self.frames)]


def pictures_in(spaces: Spaces) -> list[Part]:
    """What convolutions read: the arrays of bytes, or if there are none, those of numbers."""
    grids = (part for part in spaces.state if len(part.shape) > 1 and not part.classes)
    return list(spaces.images or grids)


def image_axis(shape: tuple[int, ...]) -> int:
    """Where height and width begin. Any other axes are channels."""
    areas, is_square = np.multiply(shape[:-1], shape[1:]), np.equal(shape[:-1], shape[1:])
    # A board may have more channels than squares along its side.
    return int(np.argmax(is_square if len(shape) == 3 and is_square.any() else areas))
