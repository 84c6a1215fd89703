"""SOAP: Adam in the eigenbasis of Shampoo's preconditioner (Vyas et al., arXiv 2409.11321).

On networks this small its matrix products are cheap, and it needs far fewer updates than Adam.
Optax has no such transformation.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from afterwit.maths.moments import Tensor


class _Matrix(NamedTuple):
    """What is tracked for one weight matrix, whose gradient is G."""

    momentum: Tensor
    variance: Tensor  # Of G in the rotated space.
    left: Tensor  # Average of G Gᵀ.
    right: Tensor  # Average of Gᵀ G.
    left_basis: Tensor  # Their eigenvectors, as columns.
    right_basis: Tensor


class SoapState(NamedTuple):
    updates: Tensor
    matrices: list[_Matrix]


def scale_by_soap(
    b1: float = 0.9, b2: float = 0.99, eps: float = 1e-8, refresh_interval: int = 20
) -> optax.GradientTransformation:
    """For a tree of matrices. It is Adam until the bases are first refreshed."""

    def init(weights: Any) -> SoapState:
        matrices = [
            _Matrix(
                *(np.zeros(shape, "f4") for shape in [(m, n), (m, n), (m, m), (n, n)]),
                *(np.eye(size, dtype="f4") for size in (m, n)),
            )
            for m, n in (leaf.shape for leaf in jax.tree.leaves(weights))
        ]
        return SoapState(np.zeros((), "i4"), matrices)

    def step(gradient: Tensor, old: _Matrix, updates: Tensor) -> tuple[Tensor, _Matrix]:
        def rotate(matrix: Tensor) -> Tensor:
            return old.left_basis.T @ matrix @ old.right_basis

        new = old._replace(
            momentum=b1 * old.momentum + (1 - b1) * gradient,
            variance=b2 * old.variance + (1 - b2) * rotate(gradient) ** 2,
            left=b2 * old.left + (1 - b2) * (gradient @ gradient.T),
            right=b2 * old.right + (1 - b2) * (gradient.T @ gradient),
        )
        deviation = jnp.sqrt(new.variance / (1 - b2**updates))
        rotated_step = rotate(new.momentum) / (1 - b1**updates) / (deviation + eps)
        return old.left_basis @ rotated_step @ old.right_basis.T, new

    def update(gradients: Any, state: SoapState, _: Any = None) -> tuple[Any, SoapState]:
        leaves, structure = jax.tree.flatten(gradients)
        updates = state.updates + 1
        results = [step(g, old, updates) for g, old in zip(leaves, state.matrices, strict=True)]
        matrices = jax.lax.cond(
            updates % refresh_interval == 0,
            lambda matrices: [_refreshed(matrix) for matrix in matrices],
            lambda matrices: matrices,
            [matrix for _, matrix in results],
        )
        steps = jax.tree.unflatten(structure, [direction for direction, _ in results])
        return steps, SoapState(updates, matrices)

    return optax.GradientTransformation(init, update)


def _refreshed(matrix: _Matrix) -> _Matrix:
    left_basis, rows = _power_step(matrix.left, matrix.left_basis)
    right_basis, columns = _power_step(matrix.right, matrix.right_basis)
    variance = matrix.variance[rows][:, columns]  # Follows the eigenvectors to their new places.
    return matrix._replace(variance=variance, left_basis=left_basis, right_basis=right_basis)


def _power_step(covariance: Tensor, basis: Tensor) -> tuple[Tensor, Tensor]:
    """One step of orthogonal iteration: a better basis, largest eigenvalue first, and that order."""
    product = covariance @ basis
    order = jnp.argsort(-(basis * product).sum(axis=0))
    # Directions that no gradient has had keep their old vectors.
    return jnp.linalg.qr((product + 1e-12 * basis)[:, order])[0], order
