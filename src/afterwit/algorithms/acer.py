"""Actor-critic with experience replay, for discrete actions (Wang et al., arXiv 1611.01224).

It learns from a replayed rollout as from a new one, where every probability ratio is 1.
"""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from afterwit.algorithms.learner import Context, Metrics
from afterwit.algorithms.on_policy import (
    EntropySettings,
    OnPolicyLearner,
    RMSPropSettings,
    State,
    ValueLossSettings,
    explained_variance,
)
from afterwit.core.errors import InputError
from afterwit.core.rules import on
from afterwit.core.settings import Settings, setting
from afterwit.core.spaces import Spaces
from afterwit.core.state import saved_as
from afterwit.core.steps import Array, Rollout
from afterwit.maths.lazy import jax, jnp, optax
from afterwit.maths.moments import Tensor
from afterwit.maths.returns import retrace
from afterwit.networks.layers import Weights

_TINY = 1e-6  # Keeps ratios and logarithms of probabilities finite.


@dataclasses.dataclass(frozen=True)
class ACERSettings:
    """ACER"""

    truncation: float = setting(
        10.0, "Bound on importance weights; the paper's c.", above=0, main=True
    )
    trust_region: bool = setting(True, "Keep each update near a moving average of the policy.")
    trust_bound: float = setting(
        1.0, "Bound of the trust region; the paper's delta.", least=0, needs=[on("trust_region")]
    )
    average_decay: float = setting(
        0.99,
        "Decay of the policy's moving average; the paper's alpha.",
        least=0,
        below=1,
        needs=[on("trust_region")],
    )
    diagnostics: bool = setting(
        False, "Also log the loss's parts and the gradients' norms, which takes time."
    )


@saved_as(rmsprop="rmsprop", average_weights="average")
class OptimiserState(NamedTuple):
    rmsprop: Any
    average_weights: Weights  # The average policy network.


class ACER(OnPolicyLearner):
    records = (EntropySettings, ValueLossSettings, RMSPropSettings, ACERSettings)

    @property
    def own(self) -> ACERSettings:
        return self.traced(ACERSettings)

    def gradient_scaling(self) -> Any:
        return self.traced(RMSPropSettings).scaling()

    def resolve(self, settings: Settings, spaces: Spaces) -> Settings:
        if len(spaces.action_classes) != 1:
            kind = "several choices at once" if spaces.discrete_actions else "a Box"
            raise InputError(
                f"acer learns a Q for each action, so it needs Discrete actions, not {kind}; "
                "ppo, a2c, trpo and acktr take Box, MultiDiscrete and MultiBinary ones."
            )
        return settings

    def value_width(self, spaces: Spaces) -> int:
        return spaces.action_classes[0]

    def state_value(self, policy: Array, values: Array) -> Array:
        odds = np.exp(policy - policy.max(axis=-1, keepdims=True))
        value: Array = (odds * values).sum(axis=-1) / odds.sum(axis=-1)
        return value

    def init(self, weights: Weights, rng: np.random.Generator) -> State:
        return State(weights, OptimiserState(self.optimiser.init(weights), weights))

    def update(self, state: State, batch: Rollout, context: Context) -> tuple[State, Metrics]:
        rmsprop, average = state.optimiser
        gradients, metrics = self.gradients(self.loss, state.weights, average, batch, over=batch)
        if self.own.diagnostics:
            metrics |= self.diagnostics(state, gradients, batch)
        weights, rmsprop = self.optimiser.step(
            state.weights, gradients, rmsprop, context.learning_rate
        )
        average = optax.incremental_update(weights, average, 1 - self.own.average_decay)
        return State(weights, OptimiserState(rmsprop, average)), metrics

    def loss(self, weights: Weights, average: Weights, rollout: Rollout) -> tuple[Tensor, Metrics]:
        logits, q, _ = self.outputs(weights, rollout)
        policy = jax.nn.softmax(logits)
        taken = jax.nn.one_hot(rollout.action[..., 0], policy.shape[-1])
        target, ascent = self.targets(*jax.lax.stop_gradient((policy, q)), taken, rollout)
        if self.own.trust_region:
            averaged = jax.nn.softmax(self.outputs(average, rollout).policy)
            ascent = within_trust_region(ascent, policy, averaged, self.own.trust_bound)

        # Its gradient carries the ascent from the probabilities back to the weights.
        policy_loss = -rollout.mean((jax.lax.stop_gradient(ascent) * policy).sum(-1))
        taken_q = (taken * q).sum(-1)
        value_loss = rollout.mean((taken_q - target) ** 2) / 2
        metrics = {
            "value_loss": value_loss,
            "entropy": rollout.mean(self.network.distribution.entropy(logits)),
        }
        metrics |= explained_variance(taken_q, target, rollout)
        return policy_loss + self.traced(ValueLossSettings).value_weight * value_loss, metrics

    def terms(
        self, policy: Tensor, q: Tensor, taken: Tensor, rollout: Rollout
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Retrace's Q, and what weighs each log-probability in the two terms of equation 9."""
        ratios, c = policy / (jax.nn.softmax(rollout.behaviour) + _TINY), self.own.truncation
        value, ratio = (policy * q).sum(-1), (taken * ratios).sum(-1)
        target = retrace(rollout.reward, rollout.discount, (taken * q).sum(-1), value, ratio)

        truncated = taken * (jnp.minimum(c, ratio) * (target - value))[..., None]
        correction = policy * jnp.maximum(0, 1 - c / (ratios + _TINY)) * (q - value[..., None])
        return target, truncated, correction

    def targets(
        self, policy: Tensor, q: Tensor, taken: Tensor, rollout: Rollout
    ) -> tuple[Tensor, Tensor]:
        """Retrace's Q, and the gradient of the gain by the probabilities."""
        target, truncated, correction = self.terms(policy, q, taken, rollout)

        def gain(probabilities: Tensor) -> Tensor:
            logs = jnp.log(probabilities + _TINY)
            entropy = -(probabilities * logs).sum()
            return ((truncated + correction) * logs).sum() + self.traced(
                EntropySettings
            ).entropy_weight * entropy

        return target, jax.grad(gain)(policy)

    def diagnostics(self, state: State, gradients: Weights, rollout: Rollout) -> Metrics:
        """What OpenAI Baselines logs of an update, given the whole loss's gradients."""

        def value_loss(weights: Weights) -> tuple[Tensor, Metrics]:
            _, metrics = self.loss(weights, state.optimiser.average_weights, rollout)
            return self.traced(ValueLossSettings).value_weight * metrics["value_loss"], {}

        logits, q, _ = self.outputs(state.weights, rollout)
        policy = jax.nn.softmax(logits)
        taken = jax.nn.one_hot(rollout.action[..., 0], policy.shape[-1])
        _, truncated, correction = self.terms(policy, q, taken, rollout)
        logs = jnp.log(policy + _TINY)
        rows = {
            "truncated_loss": -(truncated * logs).sum(-1),
            "correction_loss": -(correction * logs).sum(-1),
        }
        norms = {"gradient_norm": gradients}
        if self.own.trust_region:
            averaged = jax.nn.softmax(self.outputs(state.optimiser.average_weights, rollout).policy)
            g, k = self.targets(policy, q, taken, rollout)[1], kl_gradient(policy, averaged)
            z = within_trust_region(g, policy, averaged, self.own.trust_bound)
            vectors = {"g_norm": g, "k_norm": k, "z_norm": z}
            rows |= {name: jnp.linalg.norm(vector, axis=-1) for name, vector in vectors.items()}
            rows["k_dot_g"] = jnp.abs((k * g).sum(-1))
            rows["adjustment"] = jnp.linalg.norm(g - z, axis=-1) / rows["k_norm"]
            of_values, _ = self.gradients(value_loss, state.weights, over=rollout)
            norms["value_gradient_norm"] = of_values
            norms["policy_gradient_norm"] = optax.tree.sub(gradients, of_values)
        means: Metrics = self.allreduce.mean(jax.tree.map(rollout.mean, rows), rollout.size)
        return means | {name: optax.tree.norm(tree) for name, tree in norms.items()}


def kl_gradient(policy: Tensor, averaged: Tensor) -> Tensor:
    """The paper's k: of KL(averaged || policy), by the policy's probabilities."""
    return -averaged / (policy + _TINY)


def within_trust_region(ascent: Tensor, policy: Tensor, averaged: Tensor, bound: float) -> Tensor:
    """The nearest direction that raises KL(averaged || policy) by at most `bound` (equation 12)."""
    k = kl_gradient(policy, averaged)
    excess = ((k * ascent).sum(-1) - bound) / ((k * k).sum(-1) + _TINY)
    return ascent - jnp.maximum(0, excess)[..., None] * k
