"""What all that learn from replay share: their report, and many updates in one compiled call."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from afterwit.core.settings import setting
from afterwit.core.steps import Batch
from afterwit.maths.moments import Tensor

T = TypeVar("T")


class Report(NamedTuple):
    metrics: dict[str, Tensor]
    errors: Tensor  # Each row's TD error.


@dataclasses.dataclass(frozen=True)
class ImitationSettings:
    """After Nair et al. (arXiv 1709.10089)."""

    demo_share: float = setting(0.25, "Share of each batch from demonstrations.", above=0, below=1)
    cloning_weight: float = setting(
        10.0, "Weight of the loss for not acting as demonstrated.", least=0
    )
    q_filter: bool = setting(True, "Clone no action that the critic finds worse than the policy's.")
    q_margin: float = setting(1.0, "Unless by less than so many wasted steps.", least=0)

    def idle(self) -> dict[str, str]:
        if not self.cloning_weight:
            return dict.fromkeys(("q_filter", "q_margin"), "cloning_weight is 0")
        return {} if self.q_filter else {"q_margin": "q_filter is off"}


def over_batches(
    update: Callable[[T, Batch], tuple[T, Report]], state: T, batches: Batch, count: Tensor
) -> tuple[T, Report]:
    """Makes an update from each of the first `count` batches, and reports on each."""

    @jax.jit  # So that it is traced once, though it is called twice.
    def one(index: Tensor, state: T) -> tuple[T, Report]:
        batch = jax.tree.map(lambda values: values[index], batches)
        state, report = update(state, batch)
        return state, report if batch.weight is not None else report._replace(errors=None)

    def body(index: Tensor, carry: tuple[T, Report]) -> tuple[T, Report]:
        state, report = one(index, carry[0])
        return state, jax.tree.map(lambda old, new: old.at[index].set(new), carry[1], report)

    first = np.int32(0)
    if len(batches.reward) == 1:  # A convolution's gradient is very slow inside a loop.
        state, report = one(first, state)
        return state, jax.tree.map(lambda value: value[None], report)
    _, like = jax.eval_shape(one, first, state)
    blank: Any = jax.tree.map(lambda value: jnp.zeros((len(batches.reward), *value.shape)), like)
    state, reports = jax.lax.fori_loop(first, jnp.int32(count), body, (state, blank))
    return state, reports


def weighted_mean(losses: Tensor, batch: Batch) -> Tensor:
    """Over losses of [..., row]."""
    return (losses if batch.weight is None else losses * batch.weight).mean()
