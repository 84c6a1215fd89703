"""Learning from demonstrations beside the agent's own steps (Nair et al., arXiv 1709.10089)."""

import dataclasses
from typing import Any

import numpy as np

from afterwit.algorithms import dqn
from afterwit.algorithms.learner import ExtraLoss, Metrics
from afterwit.core.rules import DEMOS, Need, off, on
from afterwit.core.settings import setting
from afterwit.core.steps import Array, Batch
from afterwit.maths.lazy import jax, jnp
from afterwit.maths.moments import Tensor
from afterwit.networks.layers import Weights

_MARGIN = 0.8  # By which a demonstrated action should lead (Hester et al., arXiv 1704.03732).

_SHOWN = Need(lambda _, run: run["demos"] or run["is_robot"], DEMOS.otherwise)  # Or takeovers.
_FILTERING = (
    off("has_discrete_actions", "dqn clones by a margin"),
    _SHOWN,
    on("cloning_weight"),
)


@dataclasses.dataclass(frozen=True)
class ImitationSettings:
    """Demonstrations"""

    demo_share: float = setting(
        0.25,
        "Share of each batch that is drawn from demonstrations and takeovers.",
        above=0,
        below=1,
        needs=[_SHOWN],
    )
    cloning_weight: float = setting(
        10.0, "Weight of the behaviour-cloning loss on demonstrated steps.", least=0, needs=[_SHOWN]
    )
    q_filter: bool = setting(
        True, "Clone no action that the critic finds worse than the policy's.", needs=_FILTERING
    )
    q_margin: float = setting(
        1.0,
        "How much worse q_filter lets a demonstrated action be, in typical rewards.",
        least=0,
        needs=[*_FILTERING, on("q_filter")],
    )


def evenly_spaced(share: float, batch_size: int) -> Array:
    """The rows of a batch that are demonstrated. The actor may read only its first rows."""
    count = min(max(1, round(share * batch_size)), batch_size - 1)
    return np.isin(np.arange(batch_size), np.arange(count) * batch_size // count)


class Cloning(ExtraLoss):
    """The actor also copies demonstrated actions, where a critic that it can ask rates them."""

    def of_policy(
        self, learner: Any, weights: Weights, batch: Batch, state: Any = None, context: Any = None
    ) -> tuple[Tensor, Metrics]:
        if batch.demonstrated is None:  # No person has taken over yet.
            return 0, {}
        own, counts = learner.traced(ImitationSettings), batch.demonstrated
        if state is None:
            action = learner.network.distribution.mode(learner.network(weights, batch.observation))
        else:
            action = learner.action(weights, batch.observation, context)
        if state is not None and own.q_filter:
            q, demo_q = (
                learner.value_for_actor(state, batch.observation, a, context)
                for a in (action, batch.action)
            )
            # The actor climbs the critic's errors, so with no margin it nearly always wins.
            counts = counts * (demo_q + own.q_margin > q)
        errors = ((action - batch.action) ** 2).sum(-1)
        cloning = (counts * errors).sum() / jnp.maximum(batch.demonstrated.sum(), 1)
        return own.cloning_weight * cloning, {"cloning_loss": cloning}


class MarginCloning(ExtraLoss):
    """A demonstrated action's Q must lead the others' by a margin."""

    def of_policy(
        self, learner: Any, weights: Weights, batch: Batch, state: Any = None, context: Any = None
    ) -> tuple[Tensor, Metrics]:
        if batch.demonstrated is None:
            return 0, {}
        q = learner.network(weights, batch.observation)
        cloning = (shortfall(q, batch.action[:, 0]) * batch.demonstrated).mean()
        return learner.traced(ImitationSettings).cloning_weight * cloning, {"cloning_loss": cloning}


def shortfall(q: Tensor, action: Tensor) -> Tensor:
    others = 1 - jax.nn.one_hot(action.astype(int), q.shape[-1])
    return (q + _MARGIN * others).max(-1) - dqn.q_of(q, action)
