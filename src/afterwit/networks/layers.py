"""Layers as calls that name their weights, so that one function both builds and runs a network.

Every layer is linear in its weights, which is what lets K-FAC treat them all alike.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from afterwit.core.errors import InputError
from afterwit.core.steps import Array
from afterwit.maths.arrays import is_traced
from afterwit.maths.lazy import jax, jnp
from afterwit.maths.moments import Tensor
from afterwit.networks import compiling, custom

# For each layer a matrix of [inputs, outputs] and a bias; for a user's own module, its arrays.
Weights = dict[str, list[Tensor]]
Modules = dict[str, custom.Apply]  # The code of the user's own modules, by their layers' names.
_AXES = ("NHWC", "HWIO", "NHWC")
ROWS_IN_A_PIECE, _MOST_PIECES = 32, 8


class Orthogonal(NamedTuple):
    gain: float = math.sqrt(2)

    def draw(self, rng: np.random.Generator, inputs: int, outputs: int, area: int) -> Array:
        q, r = np.linalg.qr(rng.normal(size=(max(inputs, outputs), min(inputs, outputs))))
        q *= np.sign(np.diag(r))  # Without this, the draw is not uniform.
        return np.asarray(self.gain * (q if inputs >= outputs else q.T))


class Xavier(NamedTuple):
    gain: float = 1.0

    def draw(self, rng: np.random.Generator, inputs: int, outputs: int, area: int) -> Array:
        bound = self.gain * math.sqrt(6 / (inputs + outputs * area))
        return bound * rng.uniform(-1, 1, (outputs, inputs)).T


Initialiser = Orthogonal | Xavier


class Layers:
    """Runs layers on [row, ...], in NumPy or JAX alike."""

    is_tapped = False  # Whether it records what passes through each layer.

    def __init__(self, weights: Weights, modules: Modules) -> None:
        self.weights, self._modules = weights, modules
        self.statistics: Weights = {}  # Of each batch normalisation that has run.

    def dense(
        self, name: str, x: Tensor, width: int, init: Initialiser, bias: bool = True
    ) -> Tensor:
        layer = self._layer(name, x.shape[-1], width, init, has_bias=bias)
        return self._tap(name, lambda: x, x @ layer[0] + layer[1] if bias else x @ layer[0])

    def vector(self, name: str, like: Tensor, width: int) -> Tensor:
        """Weights that depend on no input, once for each row."""
        return self.dense(name, like[:, :0], width, Orthogonal())

    def layer_norm(self, name: str, x: Tensor, learned: bool = True) -> Tensor:
        """Ba et al., arXiv 1607.06450. If `learned`, a gain and a shift follow."""
        x = x - x.mean(axis=-1, keepdims=True)
        if not learned:
            return rms_norm(x)
        gain, shift = (self.vector(f"{name}_{part}", x, x.shape[-1]) for part in ("gain", "shift"))
        return rms_norm(x, 1e-5) * (1 + gain) + shift

    def batch_norm(self, name: str, x: Tensor) -> Tensor:
        """Ioffe and Szegedy, arXiv 1502.03167. The weights may hold another batch's statistics."""
        self.statistics[name] = self.weights.get(name) or [x.mean(axis=0), (x * x).mean(axis=0)]
        mean, square = self.statistics[name]
        gain, shift = (self.vector(f"{name}_{n}", x[:1], x.shape[-1]) for n in ("gain", "shift"))
        # In this form, it and its gradient pass over the batch the fewest times.
        factor = (1 + gain) * jax.lax.rsqrt(jnp.maximum(square - mean**2, 0) + 1e-5)
        return x * factor + (shift - mean * factor)

    def conv(
        self,
        name: str,
        x: Tensor,
        shape: tuple[int, int, int],
        padding: str,
        init: Initialiser,
        mixing: Tensor | None = None,
    ) -> Tensor:
        """`x` is [row, height, width, channel], and `shape` is filters, kernel size and stride.

        With a matrix `mixing`, it convolves `x @ mixing`. `x` may be bytes.
        """
        (filters, size, stride), channels = shape, x.shape[-1]
        if padding == "VALID" and min(x.shape[1:3]) < size:
            raise InputError(
                "The env's image is too small for this network; cnn needs 36 pixels a side, "
                "cnn_small 20 and keypoints 4, while mlp, conv_only and impala_cnn take any size."
            )
        matrix, bias = self._layer(name, channels * size * size, filters, init, size * size)
        kernel = matrix.reshape(channels, size, size, filters).transpose(1, 2, 0, 3)
        if mixing is not None:  # The kernel is far smaller than the images.
            kernel = mixing @ kernel
        if not (self.is_tapped or is_traced(x) or is_traced(kernel)):
            covered = windows(x.astype(kernel.dtype, copy=False), size, stride, padding)
            return np.tensordot(covered, kernel, ((4, 5, 3), (0, 1, 2))) + bias
        layout: dict[str, Any] = {"window_strides": (stride, stride), "padding": padding}
        layout["dimension_numbers"] = _AXES
        if stride > 1 and size % stride == 0:
            # The same sums with a stride of 1, whose gradient a CPU finds much sooner.
            blocks = _in_blocks(kernel.transpose(3, 0, 1, 2), stride).transpose(1, 2, 3, 0)
            pixels = _in_blocks(_padded(x, size, stride, padding), stride)
            outputs = _unstrided_conv(pixels.astype(kernel.dtype), blocks)
        else:
            outputs = jax.lax.conv_general_dilated(x.astype(kernel.dtype), kernel, **layout)

        def patches() -> Tensor:
            mixed = x if mixing is None else x @ mixing
            return jax.lax.conv_general_dilated_patches(mixed, (size, size), **layout)

        return self._tap(name, patches, outputs + bias)

    def in_pieces(self, function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        """`function` of each row. On a CPU, pieces of a batch stay cached and run side by side."""
        pieces = min(len(x) // ROWS_IN_A_PIECE, _MOST_PIECES)
        if pieces < 2 or self.is_tapped or not compiling.on_cpu():
            return function(x)
        return jnp.concatenate([function(piece) for piece in jnp.array_split(x, pieces)])

    def own(self, name: str, x: Tensor, width: int | None, builder: Any) -> Tensor:
        """The user's module: a network of `width` outputs, or an encoder of a dict of parts."""
        outputs = self._modules[name](self.weights[name], x)
        return np.asarray(outputs) if isinstance(jax.tree.leaves(x)[0], np.ndarray) else outputs

    def _layer(
        self,
        name: str,
        inputs: int,
        outputs: int,
        init: Initialiser,
        area: int = 1,
        has_bias: bool = True,
    ) -> list[Tensor]:
        return self.weights[name]

    def _tap(self, name: str, inputs: Callable[[], Tensor], outputs: Tensor) -> Tensor:
        return outputs


class NewLayers(Layers):
    """Draws each layer's weights when it is first called."""

    def __init__(self, rng: np.random.Generator | None, modules: Modules) -> None:
        super().__init__({}, modules)
        self._rng = rng

    def own(self, name: str, x: Tensor, width: int | None, builder: Any) -> Tensor:
        with jax.ensure_compile_time_eval():
            built = custom.build(
                builder, int(self._rng.integers(2**31)) if self._rng else 0, x, width
            )
        self.weights[name], self._modules[name] = built
        return super().own(name, x, width, builder)

    def _layer(
        self,
        name: str,
        inputs: int,
        outputs: int,
        init: Initialiser,
        area: int = 1,
        has_bias: bool = True,
    ) -> list[Tensor]:
        if name not in self.weights:
            matrix = np.zeros((inputs, outputs), "f4")
            if self._rng:
                matrix[:] = init.draw(self._rng, inputs, outputs, area)
            self.weights[name] = [matrix, np.zeros(outputs, "f4")] if has_bias else [matrix]
        return self.weights[name]


class RecordedLayers(Layers):
    """Keeps each layer's outputs."""

    is_tapped = True

    def __init__(self, weights: Weights, modules: Modules) -> None:
        super().__init__(weights, modules)
        self.outputs: dict[str, Tensor] = {}

    def _tap(self, name: str, inputs: Callable[[], Tensor], outputs: Tensor) -> Tensor:
        self.outputs[name] = outputs
        return outputs


class TappedLayers(Layers):
    """Records each layer's inputs for K-FAC, and adds a perturbation to its outputs.

    The gradient with respect to a perturbation of zeros is the gradient at those outputs.
    """

    is_tapped = True

    def __init__(self, weights: Weights, perturbations: dict[str, Tensor]) -> None:
        super().__init__(weights, {})
        self._perturbations = perturbations
        self.inputs: dict[str, Tensor] = {}
        self.zero_perturbations: dict[str, Tensor] = {}

    def _tap(self, name: str, inputs: Callable[[], Tensor], outputs: Tensor) -> Tensor:
        self.inputs[name], self.zero_perturbations[name] = inputs(), jnp.zeros(outputs.shape)
        return outputs + self._perturbations.get(name, 0)


def rms_norm(x: Tensor, epsilon: float = 1e-6) -> Tensor:
    return x * ((x * x).mean(axis=-1, keepdims=True) + epsilon) ** -0.5


def relu(x: Tensor) -> Tensor:
    return jax.nn.relu(x) if is_traced(x) else np.maximum(x, 0)


def hard_swish(x: Tensor) -> Tensor:
    """Close to SiLU, without its exponential."""
    return x * (x / 4 + 0.5).clip(0, 1)


def windows(images: Array, size: int, stride: int, padding: str, fill: float = 0) -> Array:
    """What a kernel covers at each place, as [row, height, width, channel, size, size]."""
    images = _padded(images, size, stride, padding, fill)
    return sliding_window_view(images, (size, size), (1, 2))[:, ::stride, ::stride]


def _padded(images: Tensor, size: int, stride: int, padding: str, fill: float = 0) -> Tensor:
    if padding == "VALID":
        return images
    lacking = [max(0, size - 1 - (side - 1) % stride) for side in images.shape[1:3]]
    sides = [(0, 0), *((one // 2, one - one // 2) for one in lacking), (0, 0)]
    return images.__array_namespace__().pad(images, sides, constant_values=fill)


def _unstrided_conv(x: Tensor, kernel: Tensor) -> Tensor:
    """With few filters, a CPU is three times as fast at one matrix product and shifted sums."""
    (rows, height, width, channels), (size, _, _, filters) = x.shape, kernel.shape
    if size * size * filters > channels:
        return jax.lax.conv_general_dilated(x, kernel, (1, 1), "VALID", dimension_numbers=_AXES)
    # With the filters first, a CPU finds the kernel's gradient sooner.
    matrix = kernel.transpose(0, 1, 3, 2).reshape(-1, channels)
    terms = jnp.inner(x.reshape(-1, channels), matrix).reshape(rows, height, width, -1)
    height, width = height - size + 1, width - size + 1
    return sum(
        term[:, top : top + height, left : left + width]
        for term, (top, left) in zip(
            jnp.split(terms, size**2, -1), np.ndindex(size, size), strict=True
        )
    )


def _in_blocks(x: Tensor, side: int) -> Tensor:
    """Makes each square block of [row, height, width, channel] one pixel. Any rest is cut off."""
    rows, height, width = x.shape[0], x.shape[1] // side, x.shape[2] // side
    x = x[:, : height * side, : width * side].reshape(rows, height, side, width, side * x.shape[3])
    # XLA moves four bytes as soon as one. Export, which traces one row, cannot join them.
    words = x.view("u4") if x.dtype == "u1" and rows > 1 and x.shape[4] % 4 == 0 else x
    blocks = words.transpose(0, 1, 3, 2, 4).reshape(rows, height, width, side * words.shape[4])
    return blocks.view(x.dtype)
