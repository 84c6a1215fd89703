"""SOAP: Adam in the eigenbasis of Shampoo's preconditioner (Vyas et al., arXiv 2409.11321).

On networks this small its matrix products are cheap, and it needs fewer updates than Adam.
"""

import collections
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from afterwit.maths.moments import Tensor


class Tracked(NamedTuple):
    """What is kept for a weight matrix whose gradient is G."""

    momentum: Tensor  # Of G in the rotated space.
    variance: Tensor  # Likewise.
    left: Tensor  # Average of G Gᵀ.
    right: Tensor  # Average of Gᵀ G.
    left_basis: Tensor  # Their eigenvectors, as columns.
    right_basis: Tensor


class SoapState(NamedTuple):
    updates: Tensor
    stacks: list[Tracked]


def scale_by_soap(
    b1: float = 0.9, b2: float = 0.99, eps: float = 1e-8
) -> optax.GradientTransformation:
    """For a tree of matrices. It is Adam until `refresh_bases` is first called."""

    def init(weights: Any) -> SoapState:
        stacks = []
        for members, (m, n) in _stacks(jax.tree.leaves(weights)):
            sums = (np.zeros((len(members), *s), "f4") for s in [(m, n), (m, n), (m, m), (n, n)])
            bases = (np.tile(np.eye(size, dtype="f4"), (len(members), 1, 1)) for size in (m, n))
            stacks.append(Tracked(*sums, *bases))
        return SoapState(np.zeros((), "i4"), stacks)

    def step(gradient: Tensor, old: Tracked, updates: Tensor) -> tuple[Tensor, Tracked]:
        rotated = old.left_basis.mT @ gradient @ old.right_basis
        new = old._replace(
            momentum=b1 * old.momentum + (1 - b1) * rotated,
            variance=b2 * old.variance + (1 - b2) * rotated**2,
            left=b2 * old.left + (1 - b2) * (gradient @ gradient.mT),
            right=b2 * old.right + (1 - b2) * (gradient.mT @ gradient),
        )
        deviation = jnp.sqrt(new.variance / (1 - b2**updates))
        adam_step = new.momentum / (1 - b1**updates) / (deviation + eps)
        return old.left_basis @ adam_step @ old.right_basis.mT, new

    def update(gradients: Any, state: SoapState, _: Any = None) -> tuple[Any, SoapState]:
        leaves, structure = jax.tree.flatten(gradients)
        steps, stacks, updates = list(leaves), [], state.updates + 1
        for (members, shape), old in zip(_stacks(leaves), state.stacks, strict=True):
            stacked, new = step(jnp.stack([_pad(leaves[i], shape) for i in members]), old, updates)
            stacks.append(new)
            for place, i in enumerate(members):
                steps[i] = stacked[place, : leaves[i].shape[0], : leaves[i].shape[1]]
        return jax.tree.unflatten(structure, steps), SoapState(updates, stacks)

    return optax.GradientTransformation(init, update)


def refresh_bases(state: SoapState) -> SoapState:
    """Moves the bases towards the present eigenvectors. Every 20 updates or so is enough."""
    return state._replace(stacks=[jax.vmap(_refreshed)(stack) for stack in state.stacks])


def _refreshed(old: Tracked) -> Tracked:
    left_basis, right_basis = (
        _power_step(old.left, old.left_basis),
        _power_step(old.right, old.right_basis),
    )
    left_turn, right_turn = left_basis.T @ old.left_basis, old.right_basis.T @ right_basis
    return old._replace(
        momentum=left_turn @ old.momentum @ right_turn,
        variance=left_turn**2 @ old.variance @ right_turn**2,  # Variances add by squared weights.
        left_basis=left_basis,
        right_basis=right_basis,
    )


def _power_step(covariance: Tensor, basis: Tensor) -> Tensor:
    """One step of orthogonal iteration. Directions that no gradient has had keep their vectors."""
    return jnp.linalg.qr(covariance @ basis + 1e-12 * basis)[0]


def _stacks(matrices: list[Tensor]) -> list[tuple[list[int], tuple[int, int]]]:
    """Which matrices are padded to one shape and treated at once, which compiles much faster."""
    by_size = collections.defaultdict(list)
    for index, matrix in enumerate(matrices):
        by_size[round(np.log2(max(matrix.shape)))].append(index)
    shapes = (np.max([matrices[i].shape for i in members], axis=0) for members in by_size.values())
    return [
        (members, (int(m), int(n)))
        for members, (m, n) in zip(by_size.values(), shapes, strict=True)
    ]


def _pad(matrix: Tensor, shape: tuple[int, int]) -> Tensor:
    return jnp.pad(matrix, [(0, shape[0] - matrix.shape[0]), (0, shape[1] - matrix.shape[1])])
