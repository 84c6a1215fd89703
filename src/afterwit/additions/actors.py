"""A steadier actor to test, and a cheaper one to train."""

import dataclasses
import math
from typing import Literal

import numpy as np
import optax

from afterwit.algorithms.ddpg import DDPG, ActorCriticSettings, State
from afterwit.algorithms.learner import Context, Metrics
from afterwit.core.settings import setting
from afterwit.core.steps import Batch, map_arrays
from afterwit.maths.moments import Tensor
from afterwit.networks.layers import Weights


@dataclasses.dataclass(frozen=True)
class ActorSettings:
    """Additions: actor"""

    test_network: Literal["averaged", "online"] = setting(
        "averaged",
        "Which actor is tested and saved: a moving average of its weights, or the online one.",
    )
    average_rate: float = setting(
        0.01,
        "Polyak rate of the averaged actor, which moves when the target networks do.",
        above=0,
        most=1,
    )
    actor_share: float = setting(
        0.5, "Share of each batch that the actor learns from; less is cheaper.", above=0, most=1
    )

    def idle(self) -> dict[str, str]:
        return {"average_rate": "test_network is online"} if self.test_network == "online" else {}


class AveragedActor(DDPG):
    def init(self, weights: Weights, rng: np.random.Generator) -> State:
        state = super().init(weights, rng)
        return state._replace(extras=state.extras | {"averaged_actor": weights})

    def update(self, state: State, batch: Batch, context: Context) -> tuple[State, Metrics]:
        state, metrics = super().update(state, batch, context)
        is_due = (context.updates + 1) % self.settings[ActorCriticSettings].target_interval == 0
        rate = is_due * self.settings[ActorSettings].average_rate
        averaged = optax.incremental_update(state.weights, self.test_weights(state), rate)
        return state._replace(extras=state.extras | {"averaged_actor": averaged}), metrics

    def test_weights(self, state: State) -> Weights:
        weights: Weights = state.extras["averaged_actor"]
        return weights


class SmallerActorBatch(DDPG):
    def actor_loss(
        self, weights: Weights, state: State, batch: Batch, context: Context
    ) -> tuple[Tensor, Metrics]:
        rows = math.ceil(self.settings.values()["actor_share"] * batch.size)
        return super().actor_loss(weights, state, map_arrays(lambda v: v[:rows], batch), context)
