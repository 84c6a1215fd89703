"""Kronecker-factored curvature (Martens and Grosse, arXiv 1503.05671; convolutions 1602.01407).

A layer's weights are a matrix of [inputs + 1, outputs], with the bias as last row. Its block of
the Fisher matrix is taken to be the Kronecker product of two small factors.
"""

from typing import NamedTuple

from afterwit.core.state import saved_as
from afterwit.maths.lazy import jnp
from afterwit.maths.moments import Tensor


@saved_as(inputs="inputs", outputs="outputs")
class Factors(NamedTuple):
    inputs: Tensor
    outputs: Tensor


@saved_as(inputs="inputs", outputs="outputs", eigenvalues="eigenvalues")
class Basis(NamedTuple):
    """The factors' eigenvectors, and the eigenvalues of their product."""

    inputs: Tensor
    outputs: Tensor
    eigenvalues: Tensor


def factors(inputs: Tensor, gradients: Tensor, weight: Tensor) -> Factors:
    """From a layer's inputs, and the gradient of each row's log likelihood at its outputs.

    Both are [row, ..., feature]; a convolution has its positions in between, and patches as
    inputs. `weight` is each row's share, and sums to 1.
    """
    inputs = jnp.concatenate([inputs, jnp.ones((*inputs.shape[:-1], 1))], axis=-1)

    def second_moment(x: Tensor) -> Tensor:
        """Summed over positions."""
        x = x.reshape(len(x), -1, x.shape[-1]) * jnp.sqrt(weight)[:, None, None]
        return jnp.tensordot(x, x, ((0, 1), (0, 1)))

    positions = inputs[0, ..., 0].size
    return Factors(second_moment(inputs) / positions, second_moment(gradients))


def basis(block: Factors) -> Basis:
    (input_values, inputs), (output_values, outputs) = map(jnp.linalg.eigh, block)
    # Rounding can make an eigenvalue negative.
    return Basis(inputs, outputs, jnp.outer(input_values.clip(0), output_values.clip(0)))


def natural_gradient(block: Basis, gradient: Tensor, damping: float) -> Tensor:
    """(F + damping I)^-1 times the gradient."""
    rotated = block.inputs.T @ gradient @ block.outputs
    return block.inputs @ (rotated / (block.eigenvalues + damping)) @ block.outputs.T
