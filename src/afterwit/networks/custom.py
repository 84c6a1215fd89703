"""A user's own Equinox module, in the form that the learners use."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import numpy as np

from afterwit.core import code
from afterwit.core.errors import InputError, describe
from afterwit.maths.moments import Tensor


class Custom(eqx.Module):
    layers: list[Tensor]  # The module's arrays of floats: all that is trained and saved.
    apply: Callable[[list[Tensor], Tensor], Tensor] = eqx.field(static=True)

    @staticmethod
    def initial(builder: Any, seed: int, inputs: int, outputs: int) -> "Custom":
        """`builder(inputs, outputs, key)` returns a module that maps one vector to another."""
        build = code.function(builder)
        try:
            trained, fixed = eqx.partition(
                build(inputs, outputs, jax.random.key(seed)), eqx.is_inexact_array
            )
            layers, structure = jax.tree.flatten(trained)

            def apply(layers: list[Tensor], rows: Tensor) -> Tensor:
                return jax.vmap(eqx.combine(jax.tree.unflatten(structure, layers), fixed))(rows)

            shape = jax.eval_shape(apply, layers, np.zeros((1, inputs), "f4")).shape[1:]
        except Exception as error:
            raise InputError(
                "network(inputs, outputs, key) must return an Equinox module that takes one "
                f"vector of inputs, but it failed ({describe(error)})."
            ) from error
        if shape != (outputs,) or not layers:
            raise InputError(
                f"The network must have weights, and give outputs of shape {(outputs,)}; "
                f"it has {len(layers)} arrays of weights and gives {shape}."
            )
        return Custom([np.asarray(layer, np.float32) for layer in layers], jax.jit(apply))

    def __call__(self, inputs: Tensor) -> Tensor:
        """Maps [rows, inputs] to [rows, outputs]."""
        outputs = self.apply(self.layers, inputs)
        return np.asarray(outputs) if isinstance(inputs, np.ndarray) else outputs
