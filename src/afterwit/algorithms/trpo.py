"""Trust region policy optimisation (Schulman et al., arXiv 1502.05477)."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from afterwit.algorithms.learner import Context, Metrics, compiled
from afterwit.algorithms.on_policy import (
    AdvantageSettings,
    EntropySettings,
    Estimates,
    OnPolicyLearner,
    State,
    as_single_steps,
    explained_variance,
)
from afterwit.core.errors import InputError
from afterwit.core.settings import Settings, setting
from afterwit.core.spaces import Spaces
from afterwit.core.steps import Array, Rollout
from afterwit.maths.conjugate_gradient import conjugate_gradient
from afterwit.maths.lazy import flatten_util, jax, jnp
from afterwit.maths.moments import Tensor
from afterwit.maths.schedules import Schedule, share_left
from afterwit.networks.layers import Weights
from afterwit.networks.settings import NetworkSettings

Steps = tuple[Rollout, Estimates]
_KL_SLACK = 1.5  # The step is sized by a quadratic model, which the true divergence may pass.


@dataclasses.dataclass(frozen=True)
class TRPOSettings:
    """TRPO"""

    max_kl: float = setting(
        0.01, "Mean KL divergence that each policy update aims at.", above=0, main=True
    )
    kl_schedule: Schedule = setting(
        "linear", "How max_kl falls over the budget, to at least 1/20 of itself."
    )
    cg_iterations: int = setting(
        10, "Iterations of the conjugate gradient method.", least=1, most=1000
    )
    damping: float = setting(
        0.1, "Damping added to the Fisher matrix's diagonal.", above=0, main=True
    )
    fisher_stride: int = setting(
        5, "Fisher-vector products use one in this many steps of a rollout.", least=1
    )
    line_search_steps: int = setting(
        10, "Step sizes that the line search tries, each half the last.", least=1, most=100
    )
    epochs: int = setting(
        5, "Passes over each rollout to train the value function.", least=1, most=1000
    )
    batch_size: int = setting(
        64, "Steps in a minibatch when the value function is trained.", least=1
    )


class TRPO(OnPolicyLearner):
    records = (EntropySettings, AdvantageSettings, TRPOSettings)
    loops_in_python, carries_rnn_state = True, False

    @property
    def own(self) -> TRPOSettings:
        return self.traced(TRPOSettings)

    def resolve(self, settings: Settings, spaces: Spaces) -> Settings:
        if settings[NetworkSettings].value_network == "shared":
            raise InputError("trpo fits its values apart, so value_network must be separate.")
        steps = settings.values()["rollout_length"] * settings.values()["num_envs"]
        if (size := settings[TRPOSettings].batch_size) > steps and settings.was_asked("batch_size"):
            raise InputError(f"batch_size must be at most the rollout's {steps} steps.")
        return settings.replace(batch_size=min(size, steps), value_network="separate")

    def init(self, weights: Weights, rng: np.random.Generator) -> State:
        return State(weights, self.optimiser.init(_split(weights)[1]))

    def update(self, state: State, batch: Rollout, context: Context) -> tuple[State, Metrics]:
        steps, metrics = self.with_advantages(state.weights, batch)
        max_kl = self.own.max_kl * share_left(self.own.kl_schedule, context.progress, end=0.05)
        weights, policy_metrics = self.improve_policy(state.weights, steps, max_kl, context.rng)

        state, losses = state._replace(weights=weights), []
        for _ in range(self.own.epochs):
            indices = self.shuffled(context.rng, batch.reward.size, self.own.batch_size)
            state, report = self.value_epoch(state, steps, indices, context.learning_rate)
            losses.append(report["value_loss"])
        return state, {**metrics, **policy_metrics, "value_loss": np.mean(losses)}

    @compiled
    def with_advantages(self, weights: Weights, rollout: Rollout) -> tuple[Steps, Metrics]:
        policy, values, _ = self.outputs(weights, rollout)
        estimates = self.estimate(values, rollout)
        estimates = estimates._replace(advantage=self.standardised(estimates.advantage, rollout))
        # The trust region is centred on these very weights, under the present normaliser.
        steps = as_single_steps((rollout._replace(behaviour=policy), estimates))
        return steps, explained_variance(estimates.value, estimates.target, rollout)

    def improve_policy(
        self, weights: Weights, steps: Steps, max_kl: float, rng: np.random.Generator
    ) -> tuple[Weights, Metrics]:
        """The natural gradient, sized to `max_kl`, and halved until it truly gains within that."""
        # Drawn, since evenly spaced rows can all come from the same few envs.
        sample = rng.permutation(steps[0].reward.size)[:: self.own.fisher_stride]

        def fisher_times(vector: Array) -> Array:
            return np.asarray(self.fisher_product(weights, steps[0], sample, vector))

        gradient, before = jax.device_get(self.gradient(weights, steps))
        direction = conjugate_gradient(fisher_times, gradient, self.own.cg_iterations)
        if (curvature := direction @ fisher_times(direction)) > 0:
            full_step = direction * np.sqrt(2 * max_kl / curvature)
            for size in 0.5 ** np.arange(self.own.line_search_steps, dtype=np.float32):
                moved, after = self.try_step(weights, steps, size * full_step)
                gains = before["surrogate"] <= after["surrogate"] < np.inf
                if gains and after["kl"] <= _KL_SLACK * max_kl:
                    return moved, after | {"step_size": size}
        return weights, before | {"step_size": 0.0}

    def surrogate(self, weights: Weights, steps: Steps) -> tuple[Tensor, Metrics]:
        rollout, estimates = steps
        old, new = rollout.behaviour, self.outputs(weights, rollout).policy
        log_probability = self.network.distribution.log_probability
        log_ratio = log_probability(new, rollout.action) - log_probability(old, rollout.action)
        entropy = rollout.mean(self.network.distribution.entropy(new))
        gain = rollout.mean(jnp.exp(log_ratio * rollout.weight) * estimates.advantage)
        gain += self.traced(EntropySettings).entropy_weight * entropy
        kl = rollout.mean(self.network.distribution.divergence(old, new))
        return gain, {"surrogate": gain, "kl": kl, "entropy": entropy}

    @compiled
    def gradient(self, weights: Weights, steps: Steps) -> tuple[Tensor, Metrics]:
        gradients, metrics = self.gradients(self.surrogate, weights, steps, over=steps[0])
        return flatten_util.ravel_pytree(_split(gradients)[0])[0], metrics

    @compiled
    def fisher_product(
        self, weights: Weights, rollout: Rollout, sample: Tensor, vector: Tensor
    ) -> Tensor:
        """The Hessian of the KL divergence, damped, times a vector."""
        rollout = jax.tree.map(lambda values: values[:, sample], rollout)

        def divergence(step: Tensor) -> Tensor:
            new = self.outputs(_moved(weights, step), rollout).policy
            return rollout.mean(self.network.distribution.divergence(rollout.behaviour, new))

        _, product = jax.jvp(jax.grad(divergence), (jnp.zeros_like(vector),), (vector,))
        return self.allreduce.mean(product, rollout.size) + self.own.damping * vector

    @compiled
    def try_step(self, weights: Weights, steps: Steps, step: Tensor) -> tuple[Weights, Metrics]:
        moved = _moved(weights, step)
        return moved, self.allreduce.mean(self.surrogate(moved, steps)[1], steps[0].size)

    @functools.cached_property
    def value_epoch(self) -> Callable[..., Any]:
        return self.over_minibatches(self.value_step)

    def value_step(self, state: State, steps: Steps, rate: Tensor) -> tuple[State, Metrics]:
        (rollout, estimates), (policy_weights, value_weights) = steps, _split(state.weights)

        def loss(value_weights: Weights) -> tuple[Tensor, Metrics]:
            value = self.outputs(policy_weights | value_weights, rollout).values[..., 0]
            value_loss = rollout.mean((value - estimates.target) ** 2)
            return value_loss, {"value_loss": value_loss}

        gradients, metrics = self.gradients(loss, value_weights, over=rollout)
        moved = self.step(state._replace(weights=value_weights), gradients, rate)
        return moved._replace(weights=policy_weights | moved.weights), metrics


def _split(weights: Weights) -> tuple[Weights, Weights]:
    """Those of the policy, and those of the values."""
    values = {name: layer for name, layer in weights.items() if name.startswith("value")}
    return {name: layer for name, layer in weights.items() if name not in values}, values


def _moved(weights: Weights, step: Tensor) -> Weights:
    flat, unflatten = flatten_util.ravel_pytree(_split(weights)[0])
    return {**weights, **unflatten(flat + step)}
