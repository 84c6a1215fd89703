"""Advantage actor-critic: the synchronous form of Mnih et al. (arXiv 1602.01783)."""

import numpy as np

from afterwit.algorithms.policy_gradient import (
    AdvantageSettings,
    Metrics,
    PolicyGradient,
    RMSPropSettings,
    State,
    ValueLossSettings,
    compiled,
    descend,
)
from afterwit.core.steps import Rollout
from afterwit.maths.moments import Tensor
from afterwit.networks.layers import Weights


class A2C(PolicyGradient):
    records = (AdvantageSettings, ValueLossSettings, RMSPropSettings)

    def initial_state(self, weights: Weights) -> State:
        return State(weights, self.settings[RMSPropSettings].optimiser().init(weights))

    def learn(
        self, state: State, rollout: Rollout, progress: float, rng: np.random.Generator
    ) -> tuple[State, Metrics]:
        return self.update(state, rollout, self.shared.rate(progress))

    @compiled
    def update(self, state: State, rollout: Rollout, rate: Tensor) -> tuple[State, Metrics]:
        def loss(weights: Weights) -> tuple[Tensor, Metrics]:
            return self.actor_critic_loss(self.outputs(weights, rollout), rollout)

        gradients, metrics = self.gradients(loss, state.weights, over=rollout)
        rmsprop = self.settings[RMSPropSettings].optimiser()
        direction, optimiser = rmsprop.update(self.shared.clip(gradients), state.optimiser)
        return State(descend(state.weights, direction, rate), optimiser), metrics
