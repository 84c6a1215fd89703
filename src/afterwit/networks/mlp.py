"""A dense network that runs on NumPy or JAX arrays alike."""

import itertools
from collections.abc import Sequence
from typing import Literal

import equinox as eqx
import jax
import numpy as np

from afterwit.maths.moments import Tensor

Activation = Literal["relu", "hard_swish", "tanh"]


class MLP(eqx.Module):
    # Each is [outputs, inputs + 1]. With the bias as last column, it needs no pass of its own.
    layers: list[Tensor]
    activation: Activation = eqx.field(static=True)
    rms_norm: bool = eqx.field(static=True)
    centres: bool = eqx.field(static=True, default=False)  # With rms_norm, that is layer norm.

    @staticmethod
    def initial(
        rng: np.random.Generator,
        widths: Sequence[int],
        activation: Activation,
        *,
        rms_norm: bool,
        output_scale: float,
        centres: bool = False,
    ) -> "MLP":
        """Xavier's uniform weights and zero biases. Drawn by NumPy, which compiles nothing."""
        layers = []
        for inputs, outputs in itertools.pairwise(widths):
            weights = rng.uniform(-1, 1, (outputs, inputs)) * np.sqrt(6 / (inputs + outputs))
            layers.append(np.c_[weights, np.zeros(outputs)].astype(np.float32))
        layers[-1] *= output_scale
        return MLP(layers, activation, rms_norm, centres)

    def __call__(self, inputs: Tensor) -> Tensor:
        """Maps [rows, inputs] to [rows, outputs]."""
        xp = inputs.__array_namespace__()
        # With rows last, the weights' gradient takes the form of product that CPUs do fastest.
        x, ones = inputs.T, xp.ones((1, len(inputs)), inputs.dtype)
        for layer in self.layers[:-1]:
            x = layer @ xp.concatenate([x, ones])
            if self.centres:
                x = x - x.mean(axis=0)
            if self.rms_norm:
                x = x * ((x * x).mean(axis=0) + 1e-6) ** -0.5
            x = self._activate(x)
        return (self.layers[-1] @ xp.concatenate([x, ones])).T

    def _activate(self, x: Tensor) -> Tensor:
        if self.activation == "hard_swish":
            return x * (x / 4 + 0.5).clip(0, 1)  # Close to SiLU, without its exponential.
        if self.activation == "tanh":
            return x.__array_namespace__().tanh(x)
        return np.maximum(x, 0) if isinstance(x, np.ndarray) else jax.nn.relu(x)
