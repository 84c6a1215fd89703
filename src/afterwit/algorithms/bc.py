"""Behaviour cloning (Pomerleau, 1991): supervised learning of the demonstrated actions."""

import dataclasses

import jax
import numpy as np
import optax

from afterwit.algorithms.policy_gradient import (
    Metrics,
    PolicyGradient,
    State,
    compiled,
    descend,
    mean,
)
from afterwit.core.settings import Settings, setting
from afterwit.core.steps import Array, Rollout
from afterwit.maths.distributions import Gaussian
from afterwit.maths.moments import Tensor
from afterwit.networks.layers import Weights
from afterwit.networks.policy_value import PolicyValue

_ADAM = optax.scale_by_adam()


@dataclasses.dataclass(frozen=True)
class BCSettings:
    batch_size: int = setting(128, "Samples in an update.", least=1, most=100_000)
    validation_share: float = setting(
        0.1, "Share of the demonstrations that is held back to validate.", least=0, below=1
    )
    patience: int = setting(
        20, "Stop after so many validations with no new low; 0 never stops early.", least=0
    )

    def idle(self) -> dict[str, str]:
        return {} if self.validation_share else {"patience": "validation_share is 0"}


class BC(PolicyGradient):
    """Its rollouts are batches of demonstrated steps, as [update, row, ...]."""

    records = (BCSettings,)
    takes_recurrent_networks = False

    def __init__(self, settings: Settings, network: PolicyValue) -> None:
        super().__init__(settings, network)
        self._updates = self.over_minibatches(self.update)

    def initial_state(self, weights: Weights) -> State:
        return State(weights, _ADAM.init(weights))

    def learn(
        self, state: State, rollout: Rollout, progress: float, rng: np.random.Generator
    ) -> tuple[State, Metrics]:
        return self.updates(state, rollout, self.shared.rate(progress))

    def updates(self, state: State, batches: Rollout, rate: Tensor) -> tuple[State, Metrics]:
        picks: Array = np.arange(batches.reward.size, dtype="i4").reshape(batches.reward.shape)
        rows = jax.tree.map(lambda v: v.reshape(1, picks.size, *v.shape[2:]), batches)
        state, reports = self._updates(state, rows, picks, rate)
        return state, {name: np.mean(np.asarray(values)) for name, values in reports.items()}

    def update(self, state: State, batch: Rollout, rate: Tensor) -> tuple[State, Metrics]:
        gradients, metrics = self.gradients(self.loss, state.weights, batch, over=batch)
        direction, optimiser = _ADAM.update(self.shared.clip(gradients), state.optimiser)
        return State(descend(state.weights, direction, rate), optimiser), metrics

    def loss(self, weights: Weights, batch: Rollout) -> tuple[Tensor, Metrics]:
        policy = self.outputs(weights, batch).policy
        if isinstance(self.distribution, Gaussian):
            # Not the likelihood, which would shrink the deviation that later learning explores by.
            errors = ((policy[..., : self.distribution.width] - batch.action) ** 2).mean(-1)
        else:
            errors = -self.distribution.log_probability(policy, batch.action)
        return mean(errors, batch), {"cloning_loss": mean(errors, batch)}

    @compiled
    def validate(self, weights: Weights, batch: Rollout) -> Tensor:
        return self.loss(weights, batch)[0]
