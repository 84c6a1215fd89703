"""A user's own Equinox module, as a list of weights and a function of them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from afterwit.core import code
from afterwit.core.errors import InputError, describe
from afterwit.maths.lazy import eqx, jax
from afterwit.maths.moments import Tensor

Apply = Callable[[list[Tensor], Tensor], Tensor]  # From weights and [row, input] to [row, output].


def build(builder: Any, seed: int, like: Any, outputs: int | None) -> tuple[list[Tensor], Apply]:
    """`like` is a batch of the module's inputs. An `Encoder` has no set number of `outputs`."""
    make, key = code.function(builder), jax.random.key(seed)
    row = jax.tree.map(lambda values: np.zeros((1, *values.shape[1:]), "f4"), like)
    try:
        if outputs is None:
            module = make({name: part.shape[1:] for name, part in row.items()}, key)
        else:
            module = make(row.size, outputs, key)
        trained, fixed = eqx.partition(module, eqx.is_inexact_array)
        weights, structure = jax.tree.flatten(trained)

        def apply(weights: list[Tensor], rows: Tensor) -> Tensor:
            return jax.vmap(eqx.combine(jax.tree.unflatten(structure, weights), fixed))(rows)

        shape = jax.eval_shape(apply, weights, row).shape[1:]
    except Exception as error:
        wanted = (
            "network(inputs, outputs, key) must return an Equinox module that takes one "
            "vector of inputs"
            if outputs
            else f"An Encoder is built from (shapes, key), and is given {', '.join(row)}"
        )
        raise InputError(f"{wanted}, but it failed ({describe(error)}).") from error
    if outputs is None and len(shape) != 1:
        raise InputError(f"An Encoder must give one vector, not an array of shape {shape}.")
    if outputs and (shape != (outputs,) or not weights):
        raise InputError(
            f"The network must have weights, and give outputs of shape {(outputs,)}; "
            f"it has {len(weights)} arrays of weights and gives {shape}."
        )
    return [np.asarray(values, np.float32) for values in weights], jax.jit(apply)
