"""Learning from demonstrations beside the agent's own steps (Nair et al., arXiv 1709.10089)."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from afterwit.algorithms import ddpg, dqn
from afterwit.algorithms.learner import Context, Metrics
from afterwit.core.settings import setting
from afterwit.core.state import saved_as
from afterwit.core.steps import Array, Batch, ValueScale, map_arrays
from afterwit.maths.moments import Tensor
from afterwit.networks.layers import Weights
from afterwit.replay.buffer import ReplayBuffer

_MARGIN = 0.8  # By which a demonstrated action should lead (Hester et al., arXiv 1704.03732).


@dataclasses.dataclass(frozen=True)
class ImitationSettings:
    """Demonstrations"""

    demo_share: float = setting(
        0.25, "Share of each batch that is drawn from the demonstrations.", above=0, below=1
    )
    cloning_weight: float = setting(
        10.0, "Weight of the behaviour-cloning loss on demonstrated steps.", least=0
    )
    q_filter: bool = setting(True, "Clone no action that the critic finds worse than the policy's.")
    q_margin: float = setting(
        1.0, "How much worse q_filter lets a demonstrated action be, in typical rewards.", least=0
    )

    def idle(self) -> dict[str, str]:
        if not self.cloning_weight:
            return dict.fromkeys(("q_filter", "q_margin"), "cloning_weight is 0")
        return {} if self.q_filter else {"q_margin": "q_filter is off"}


@saved_as(_demo_outcomes="shown")
class WithDemonstrations(ReplayBuffer):
    """The demonstrations have a buffer of their own, which is relabelled and never overwritten."""

    def __init__(self, demos: ReplayBuffer, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._demos, self._demo_outcomes = demos, demos.outcomes

    def sample(
        self, rng: np.random.Generator, updates: int, batch_size: int, progress: float
    ) -> tuple[Batch, Array]:
        is_demo = self._demo_rows(batch_size)
        own, rows = super().sample(rng, updates, int((~is_demo).sum()), progress)
        demos, _ = self._demos.sample(rng, updates, int(is_demo.sum()), progress)

        def merge(ours: Array, theirs: Array) -> Array:
            merged = np.empty((updates, batch_size, *ours.shape[2:]), ours.dtype)
            merged[:, ~is_demo], merged[:, is_demo] = ours, theirs
            return merged

        batch = map_arrays(merge, own, demos._replace(weight=np.ones_like(demos.reward)))
        return batch._replace(demonstrated=np.tile(is_demo.astype("f4"), (updates, 1))), rows

    def blank(self, updates: int, batch_size: int) -> Batch:
        batch = super().blank(updates, batch_size)
        return batch._replace(demonstrated=batch.reward)

    def update_priorities(self, rows: Array, td_errors: Array) -> None:
        super().update_priorities(rows, td_errors[:, ~self._demo_rows(td_errors.shape[1])])

    def value_scale(self) -> ValueScale:
        own, demos = super().value_scale(), self._demos.value_scale()
        return ValueScale(min(own.lowest, demos.lowest), max(own.highest, demos.highest), own.unit)

    def _demo_rows(self, batch_size: int) -> Array:
        """Evenly spaced, since the actor may read only the first rows of a batch."""
        share = self.settings[ImitationSettings].demo_share
        count = min(max(1, round(share * batch_size)), batch_size - 1)
        return np.isin(np.arange(batch_size), np.arange(count) * batch_size // count)


class Cloning(ddpg.DDPG):
    """The actor also copies demonstrated actions, where the critic rates them."""

    def actor_loss(
        self, weights: Weights, state: ddpg.State, batch: Batch, context: Context
    ) -> tuple[Tensor, Metrics]:
        assert batch.demonstrated is not None
        loss, metrics = super().actor_loss(weights, state, batch, context)
        own, counts = self.settings[ImitationSettings], batch.demonstrated
        action = self.action(weights, batch.observation, context)
        if own.q_filter:
            q, demo_q = (
                self.value_for_actor(state, batch.observation, a, context)
                for a in (action, batch.action)
            )
            # The actor climbs the critic's errors, so with no margin it nearly always wins.
            counts = counts * (demo_q + own.q_margin > q)
        errors = ((action - batch.action) ** 2).sum(-1)
        cloning = (counts * errors).sum() / jnp.maximum(batch.demonstrated.sum(), 1)
        return loss + own.cloning_weight * cloning, metrics | {"cloning_loss": cloning}


class MarginCloning(dqn.DQN):
    """A demonstrated action's Q must lead the others' by a margin."""

    def loss(
        self, q: Tensor, targets: Tensor, batch: Batch, context: Context
    ) -> tuple[Tensor, Metrics]:
        (loss, metrics), action = super().loss(q, targets, batch, context), batch.action[:, 0]
        others = 1 - jax.nn.one_hot(action.astype(int), q.shape[-1])
        shortfall = (q + _MARGIN * others).max(-1) - dqn.q_of(q, action)
        cloning = (shortfall * batch.demonstrated).mean()
        weight = self.settings[ImitationSettings].cloning_weight
        return loss + weight * cloning, metrics | {"cloning_loss": cloning}
