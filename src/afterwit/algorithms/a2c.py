"""Advantage actor-critic: the synchronous form of Mnih et al. (arXiv 1602.01783)."""

from typing import Any, ClassVar

from afterwit.algorithms.learner import Context, Metrics
from afterwit.algorithms.on_policy import (
    AdvantageSettings,
    EntropySettings,
    OnPolicyLearner,
    RMSPropSettings,
    State,
    ValueLossSettings,
    explained_variance,
)
from afterwit.core.steps import Rollout
from afterwit.maths.moments import Tensor
from afterwit.networks.layers import Weights
from afterwit.networks.network import Outputs


class A2C(OnPolicyLearner):
    records: ClassVar[tuple[type, ...]] = (
        EntropySettings,
        AdvantageSettings,
        ValueLossSettings,
        RMSPropSettings,
    )

    def update(self, state: State, batch: Rollout, context: Context) -> tuple[State, Metrics]:
        def loss(weights: Weights) -> tuple[Tensor, Metrics]:
            return self.loss(self.outputs(weights, batch), batch)

        gradients, metrics = self.gradients(loss, state.weights, over=batch)
        return self.step(state, gradients, context.learning_rate), metrics

    def loss(self, outputs: Outputs, rollout: Rollout) -> tuple[Tensor, Metrics]:
        """-A log pi(a | s) - beta H(pi) + c (V - R)^2, for the weights that chose the actions."""
        (value, advantage, target) = self.estimate(outputs.values, rollout)
        distribution = self.network.distribution
        log_probability = distribution.log_probability(outputs.policy, rollout.action)
        policy_loss = -rollout.mean(self.standardised(advantage, rollout) * log_probability)
        value_loss = rollout.mean((outputs.values[..., 0] - target) ** 2)
        entropy = rollout.mean(distribution.entropy(outputs.policy))
        loss = policy_loss - self.traced(EntropySettings).entropy_weight * entropy
        loss += self.traced(ValueLossSettings).value_weight * value_loss
        metrics = {"policy_loss": policy_loss, "value_loss": value_loss, "entropy": entropy}
        return loss, metrics | explained_variance(value, target, rollout)

    def gradient_scaling(self) -> Any:
        return self.traced(RMSPropSettings).scaling()
