"""Layers as calls that name their weights, so that one function both builds and runs a network.

Every layer is linear in its weights, which is what lets K-FAC treat them all alike.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from afterwit.core.errors import InputError
from afterwit.maths.moments import Tensor
from afterwit.networks.custom import Custom

# For each layer a matrix of [inputs, outputs] and a bias; for a user's own module, its arrays.
Weights = dict[str, list[Tensor]]
RELU_GAIN = math.sqrt(2)


class Layers:
    """Runs layers on [row, ...], in NumPy or JAX alike but for convolutions.

    A `gain` scales orthogonal first weights; None stands for Xavier's uniform ones.
    """

    def __init__(self, weights: Weights, own: dict[str, Callable[..., Tensor]]) -> None:
        self.weights, self._own = weights, own

    def dense(self, name: str, x: Tensor, width: int, gain: float | None = RELU_GAIN) -> Tensor:
        matrix, bias = self._layer(name, x.shape[-1], width, gain)
        return self._seen(name, lambda: x, x @ matrix + bias)

    def product(self, name: str, x: Tensor, width: int, gain: float) -> Tensor:
        """A dense layer with no bias."""
        return x @ self._layer(name, x.shape[-1], width, gain, has_bias=False)[0]

    def vector(self, name: str, like: Tensor, width: int) -> Tensor:
        """Weights that depend on no input, once for each row."""
        return self.dense(name, like[:, :0], width)

    def norm(self, name: str, x: Tensor) -> Tensor:
        """Layer normalisation (Ba et al., arXiv 1607.06450)."""
        x = x - x.mean(axis=-1, keepdims=True)
        x = x * ((x * x).mean(axis=-1, keepdims=True) + 1e-5) ** -0.5
        gain, shift = (self.vector(f"{name}_{part}", x, x.shape[-1]) for part in ("gain", "shift"))
        return x * (1 + gain) + shift

    def conv(
        self, name: str, x: Tensor, shape: tuple[int, int, int], padding: str, gain: float | None
    ) -> Tensor:
        """`x` is [row, height, width, channel], and `shape` is filters, kernel size and stride."""
        (filters, size, stride), channels = shape, x.shape[-1]
        if padding == "VALID" and min(x.shape[1:3]) < size:
            raise InputError(
                "The env's image is too small for this network; cnn needs 36 pixels a side and "
                "cnn_small 20, while mlp, conv_only and impala_cnn take any size."
            )
        matrix, bias = self._layer(name, channels * size * size, filters, gain, size * size)
        kernel = matrix.reshape(channels, size, size, filters).transpose(1, 2, 0, 3)
        layout: dict[str, Any] = {"window_strides": (stride, stride), "padding": padding}
        layout["dimension_numbers"] = ("NHWC", "HWIO", "NHWC")
        if stride > 1 and padding == "VALID" and size % stride == 0:
            # The same sums with a stride of 1, whose gradient a CPU finds much sooner.
            blocks = _in_blocks(kernel.transpose(3, 0, 1, 2), stride).transpose(1, 2, 3, 0)
            unstrided = {**layout, "window_strides": (1, 1)}
            outputs = jax.lax.conv_general_dilated(_in_blocks(x, stride), blocks, **unstrided)
        else:
            outputs = jax.lax.conv_general_dilated(x, kernel, **layout)
        return self._seen(
            name,
            lambda: jax.lax.conv_general_dilated_patches(x, (size, size), **layout),
            outputs + bias,
        )

    def own(self, name: str, x: Tensor, width: int, builder: Any) -> Tensor:
        return Custom(self.weights[name], self._own[name])(x)

    def _layer(
        self,
        name: str,
        inputs: int,
        outputs: int,
        gain: float | None,
        area: int = 1,
        has_bias: bool = True,
    ) -> list[Tensor]:
        return self.weights[name]

    def _seen(self, name: str, inputs: Callable[[], Tensor], outputs: Tensor) -> Tensor:
        return outputs


class NewLayers(Layers):
    """Draws each layer's weights when it is first called."""

    def __init__(self, rng: np.random.Generator, own: dict[str, Callable[..., Tensor]]) -> None:
        super().__init__({}, own)
        self._rng = rng

    def own(self, name: str, x: Tensor, width: int, builder: Any) -> Tensor:
        with jax.ensure_compile_time_eval():
            module = Custom.initial(builder, int(self._rng.integers(2**31)), x.shape[-1], width)
        self.weights[name], self._own[name] = module.layers, module.apply
        return module(x)

    def _layer(
        self,
        name: str,
        inputs: int,
        outputs: int,
        gain: float | None,
        area: int = 1,
        has_bias: bool = True,
    ) -> list[Tensor]:
        if name not in self.weights:
            if gain is None:
                bound = math.sqrt(6 / (inputs + outputs * area))
                matrix = self._rng.uniform(-bound, bound, (inputs, outputs))
            else:
                matrix = gain * _orthogonal(self._rng, inputs, outputs)
            bias = [np.zeros(outputs, "f4")] if has_bias else []
            self.weights[name] = [np.ascontiguousarray(matrix, "f4"), *bias]
        return self.weights[name]


class TappedLayers(Layers):
    """Keeps each layer's inputs and outputs. The gradient by a nudge is that at its outputs."""

    def __init__(self, weights: Weights, nudges: dict[str, Tensor]) -> None:
        super().__init__(weights, {})
        self._nudges = nudges
        self.inputs: dict[str, Tensor] = {}
        self.zero_nudges: dict[str, Tensor] = {}

    def _seen(self, name: str, inputs: Callable[[], Tensor], outputs: Tensor) -> Tensor:
        self.inputs[name], self.zero_nudges[name] = inputs(), jnp.zeros(outputs.shape)
        return outputs + self._nudges.get(name, 0)


def _in_blocks(x: Tensor, side: int) -> Tensor:
    """Makes each square block of [row, height, width, channel] one pixel. Any rest is cut off."""
    rows, height, width = x.shape[0], x.shape[1] // side, x.shape[2] // side
    x = x[:, : height * side, : width * side].reshape(rows, height, side, width, side * x.shape[3])
    return x.transpose(0, 1, 3, 2, 4).reshape(rows, height, width, side * x.shape[4])


def _orthogonal(rng: np.random.Generator, inputs: int, outputs: int) -> Tensor:
    q, r = np.linalg.qr(rng.normal(size=(max(inputs, outputs), min(inputs, outputs))))
    q *= np.sign(np.diag(r))  # Without this, the draw is not uniform.
    return q if inputs >= outputs else q.T
