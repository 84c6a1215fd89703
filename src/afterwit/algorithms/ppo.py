"""Proximal policy optimisation with a clipped objective (Schulman et al., arXiv 1707.06347)."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from afterwit.algorithms.learner import Context, Metrics, compiled
from afterwit.algorithms.on_policy import (
    AdvantageSettings,
    EntropySettings,
    Estimates,
    OnPolicyLearner,
    State,
    ValueLossSettings,
    as_single_steps,
    explained_variance,
    traced_epochs,
)
from afterwit.core import interrupts
from afterwit.core.errors import InputError
from afterwit.core.rules import on
from afterwit.core.settings import Settings, setting
from afterwit.core.spaces import Spaces
from afterwit.core.steps import Rollout
from afterwit.maths.lazy import jax, jnp, optax
from afterwit.maths.moments import Tensor
from afterwit.maths.schedules import Schedule, share_left
from afterwit.networks.layers import Weights
from afterwit.networks.settings import NetworkSettings

Minibatch = tuple[Rollout, Estimates]


@dataclasses.dataclass(frozen=True)
class PPOSettings:
    """PPO"""

    epochs: int = setting(10, "Passes over each rollout.", least=1, most=1000, main=True)
    batch_size: int | None = setting(
        None, "Steps in a minibatch; auto divides a rollout by minibatches.", least=2
    )
    minibatches: int = setting(
        8, "Minibatches in an epoch, unless batch_size is set.", least=1, resolves="batch_size"
    )
    clip_range: float = setting(
        0.2, "Clip probability ratios this far from 1; epsilon.", above=0, main=True
    )
    clip_schedule: Schedule = setting(
        "constant", "How clip_range falls over the budget, to at least 1/20 of itself."
    )
    clip_values: bool = setting(False, "Also clip the value function's change to clip_range.")
    kl_stop: float | None = setting(
        None, "End a rollout's updates once a minibatch's KL divergence passes this.", above=0
    )
    advantage_scope: Literal["minibatch", "rollout"] = setting(
        "minibatch",
        "Over which steps advantages are standardised.",
        needs=[on("normalise_advantages")],
    )
    adam_epsilon: float = setting(
        1e-5, "Adam's epsilon, which is added to the root of its second moment.", above=0
    )


class PPO(OnPolicyLearner):
    records = (EntropySettings, AdvantageSettings, ValueLossSettings, PPOSettings)
    loops_in_python = True

    def update(self, state: State, batch: Rollout, context: Context) -> tuple[State, Metrics]:
        """Several epochs of minibatch steps on one rollout."""
        own = self.traced(PPOSettings)
        assert own.batch_size is not None, "an automatic size is resolved with the env"
        data, metrics = self.with_advantages(state.weights, batch)
        length, sequences = data[0].reward.shape
        share = share_left(own.clip_schedule, context.progress, 0.05)
        xp = jnp if context.rng is None else np  # The compiled driver traces the whole update.
        more = context.learning_rate, xp.float32(own.clip_range * share)
        carry, reports, size = (state, np.False_), [], own.batch_size // length
        if context.rng is None:
            indices = traced_epochs(context.key, own.epochs, sequences, size)
            carry, history = self.epoch(carry, data, indices, *more)
        else:
            for _ in range(own.epochs):
                interrupts.check()
                indices = self.shuffled(context.rng, sequences, size)
                carry, report = self.epoch(carry, data, indices, *more)
                reports.append(report)
                if own.kl_stop and carry[1]:
                    break
            history = jax.tree.map(lambda *each: np.concatenate(each), *jax.device_get(reports))
        updates = history.pop("updates").sum()
        means = {
            name: values.mean(where=np.arange(len(values)) <= updates)
            for name, values in history.items()
        }
        return carry[0], {**metrics, **means, "updates": updates}

    @compiled
    def with_advantages(self, weights: Weights, rollout: Rollout) -> tuple[Minibatch, Metrics]:
        value, advantage, target = self.estimate(self.values(weights, rollout), rollout)
        if self.settings[PPOSettings].advantage_scope == "rollout":
            advantage = self.standardised(advantage, rollout)
        data = rollout, Estimates(value, advantage, target)
        # A recurrent network needs each env's steps whole and in order.
        data = data if self.network.rnn_state_width else as_single_steps(data)
        return data, explained_variance(value, target, rollout)

    @functools.cached_property
    def epoch(self) -> Callable[..., Any]:
        return self.over_minibatches(self.minibatch_step)

    def minibatch_step(
        self, carry: tuple[State, Tensor], batch: Minibatch, rate: Tensor, epsilon: Tensor
    ) -> tuple[tuple[State, Tensor], Metrics]:
        state, stopped = carry
        gradients, metrics = self.gradients(self.loss, state.weights, batch, epsilon, over=batch[0])
        moved = self.step(state, gradients, rate)
        if (kl_stop := self.traced(PPOSettings).kl_stop) is not None:
            stopped |= metrics["kl"] > kl_stop
            moved = optax.tree.where(stopped, state, moved)
        return (moved, stopped), metrics | {"updates": ~stopped}

    def loss(self, weights: Weights, batch: Minibatch, epsilon: Tensor) -> tuple[Tensor, Metrics]:
        """Equation 9: the clipped objective of equation 7, the value loss and the entropy bonus."""
        rollout, (old_value, advantage, target) = batch
        own, distribution = self.traced(PPOSettings), self.network.distribution
        if own.advantage_scope == "minibatch":
            advantage = self.standardised(advantage, rollout)
        policy, values, _ = self.outputs(weights, rollout)

        log_ratio = distribution.log_probability(policy, rollout.action)
        log_ratio -= distribution.log_probability(rollout.behaviour, rollout.action)
        ratio = jnp.exp(log_ratio * rollout.weight)
        clipped = ratio.clip(1 - epsilon, 1 + epsilon)
        policy_loss = -rollout.mean(jnp.minimum(ratio * advantage, clipped * advantage))

        errors = (values[..., 0] - target) ** 2
        if own.clip_values:
            clipped_value = values[..., 0].clip(old_value - epsilon, old_value + epsilon)
            errors = jnp.maximum(errors, (clipped_value - target) ** 2)
        value_loss = rollout.mean(errors) / 2

        entropy = rollout.mean(distribution.entropy(policy))
        loss = policy_loss - self.traced(EntropySettings).entropy_weight * entropy
        return loss + self.traced(ValueLossSettings).value_weight * value_loss, {
            "policy_loss": policy_loss,
            "value_loss": value_loss,
            "entropy": entropy,
            "kl": rollout.mean(ratio - 1 - log_ratio),  # Unbiased, and never negative.
            "clip_fraction": rollout.mean(ratio != clipped),
        }

    def gradient_scaling(self) -> Any:
        return optax.scale_by_adam(eps=self.traced(PPOSettings).adam_epsilon)

    def resolve(self, settings: Settings, spaces: Spaces) -> Settings:
        own, values = settings[PPOSettings], settings.values()
        steps = values["rollout_length"] * values["num_envs"]
        unit = values["rollout_length"] if settings[NetworkSettings].rnn_state_width else 1
        wanted = own.batch_size or steps // own.minibatches
        least = max(2, unit * (values["ranks"] or 1))  # Every rank needs a row.
        size = max(least, min(wanted // unit * unit, steps))
        if size != wanted and any(map(settings.was_asked, ("batch_size", "minibatches"))):
            whole = f", in whole sequences of {unit}" if unit > 1 else ""
            raise InputError(
                f"A minibatch of {wanted} steps does not fit: it takes from {least} to the "
                f"rollout's {steps}{whole}; change batch_size or minibatches."
            )
        if size > steps:
            raise InputError("ppo needs a rollout of at least two steps; raise rollout_length.")
        return settings.replace(batch_size=size)
