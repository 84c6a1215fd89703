"""Actor-critic with a Kronecker-factored trust region (Wu et al., arXiv 1708.05144).

It is A2C's loss under another optimiser.
"""

import dataclasses
import importlib
from typing import NamedTuple

import numpy as np

from afterwit.algorithms.a2c import A2C
from afterwit.algorithms.learner import Context, Metrics, OptimiserSettings, compiled
from afterwit.algorithms.on_policy import (
    AdvantageSettings,
    EntropySettings,
    State,
    ValueLossSettings,
)
from afterwit.core.errors import InputError
from afterwit.core.settings import Settings, setting
from afterwit.core.spaces import Spaces
from afterwit.core.state import saved_as
from afterwit.core.steps import Rollout
from afterwit.maths import kfac
from afterwit.maths.lazy import jax, jnp, optax
from afterwit.maths.moments import Tensor
from afterwit.maths.optimiser import clip_by_global_norm, descend
from afterwit.networks.layers import TappedLayers, Weights
from afterwit.networks.network import Outputs
from afterwit.networks.settings import NetworkSettings

_WIDEST_FACTOR = 5000  # Beyond it, one eigendecomposition takes minutes.


@dataclasses.dataclass(frozen=True)
class ACKTRSettings:
    """K-FAC, the optimiser of ACKTR"""

    max_kl: float = setting(
        0.001, "Bound on twice the KL divergence of an update.", above=0, main=True
    )
    damping: float = setting(
        0.01, "Damping added to the Fisher matrix's eigenvalues.", above=0, main=True
    )
    factor_decay: float = setting(0.99, "Decay of the running Kronecker factors.", least=0, below=1)
    inverse_interval: int = setting(
        10, "Updates between inversions of the Kronecker factors.", least=1
    )
    momentum: float = setting(0.9, "Momentum of the natural gradient steps.", least=0, below=1)
    cold_updates: int = setting(
        10,
        "Initial updates that use plain clipped gradients, while the Kronecker factors settle.",
        least=0,
    )
    value_fisher_weight: float = setting(
        1.0, "Weight of the value function in the Fisher matrix.", above=0
    )


@saved_as(factors="factors", bases="bases", velocity="velocity", updates="updates")
class Curvature(NamedTuple):
    factors: dict[str, kfac.Factors]
    bases: dict[str, kfac.Basis]
    velocity: Weights
    updates: Tensor


class ACKTR(A2C):
    records = (EntropySettings, AdvantageSettings, ValueLossSettings, ACKTRSettings)
    loops_in_python = True

    @property
    def own(self) -> ACKTRSettings:
        return self.traced(ACKTRSettings)

    def resolve(self, settings: Settings, spaces: Spaces) -> Settings:
        if (network := settings[NetworkSettings]).is_own:
            raise InputError(
                "acktr must see inside each layer, so it takes no network of your own."
            )
        if network.is_recurrent:
            raise InputError(
                f"acktr cannot train the recurrent network {network.network}; try frame_stack."
            )
        return settings

    def init(self, weights: Weights, rng: np.random.Generator) -> State:
        # JAX's eigh would load it during the run, too late for the limit on its threads.
        importlib.import_module("scipy.linalg")
        factors, bases = {}, {}
        for name, (matrix, _) in weights.items():
            sizes = len(matrix) + 1, matrix.shape[1]
            if max(sizes) > _WIDEST_FACTOR:
                raise InputError(
                    f"acktr takes layers up to {_WIDEST_FACTOR:,} wide, and {name} is "
                    f"{max(sizes):,}; choose a smaller network or image."
                )
            factors[name] = kfac.Factors(*(np.zeros((size, size), "f4") for size in sizes))
            bases[name] = kfac.Basis(*factors[name], np.zeros(sizes, "f4"))
        velocity = jax.tree.map(np.zeros_like, weights)
        return State(weights, Curvature(factors, bases, velocity, np.zeros((), "i4")))

    def update(self, state: State, batch: Rollout, context: Context) -> tuple[State, Metrics]:
        noise, rate = context.rng.standard_normal(batch.reward.shape, "f"), context.learning_rate
        warm_updates = int(state.optimiser.updates) - self.own.cold_updates
        gradients, curvature, metrics = self.measure(state, batch, noise)
        if warm_updates < 0:
            return self.plain_step(State(state.weights, curvature), gradients, rate), metrics
        if warm_updates % self.own.inverse_interval == 0:
            curvature = curvature._replace(bases=self.invert(curvature.factors))
        if warm_updates == 0:  # Plain gradients are on another scale.
            curvature = curvature._replace(velocity=jax.tree.map(np.zeros_like, state.weights))
        state, size = self.natural_step(State(state.weights, curvature), gradients, rate)
        return state, metrics | {"step_size": size}

    @compiled
    def measure(
        self, state: State, rollout: Rollout, noise: Tensor
    ) -> tuple[Weights, Curvature, Metrics]:
        """The gradient of the loss, and the running factors with this rollout's taken in."""

        def run(weights: Weights, perturbations: dict[str, Tensor]) -> tuple[Outputs, TappedLayers]:
            layers = TappedLayers(weights, perturbations)
            return self.network.run(
                layers, rollout.inputs, rollout.episode_start, rollout.rnn_state[0]
            ), layers

        def log_likelihood(outputs: Outputs) -> Tensor:
            """Of the actions taken, and of values drawn around the predicted ones."""
            value = outputs.values[..., 0]
            error = value - jax.lax.stop_gradient(value + noise)
            actions = self.network.distribution.log_probability(outputs.policy, rollout.action)
            return (actions - self.own.value_fisher_weight * error**2).sum()

        _, tapped = run(state.weights, {})
        outputs, backward = jax.vjp(
            lambda *both: run(*both)[0], state.weights, tapped.zero_perturbations
        )
        by_outputs, metrics = jax.grad(self.loss, has_aux=True)(outputs, rollout)
        gradients, _ = backward(by_outputs)
        _, at_layers = backward(jax.grad(log_likelihood)(outputs))

        old, shares = state.optimiser, rollout.weight.ravel() / rollout.weight.sum().clip(1)
        new = {name: kfac.factors(x, at_layers[name], shares) for name, x in tapped.inputs.items()}
        gradients, new, metrics = self.allreduce.mean((gradients, new, metrics), rollout.size)
        is_early = old.updates < max(1, self.own.cold_updates)
        share = jnp.where(is_early, 1 / (old.updates + 1), 1 - self.own.factor_decay)
        factors = optax.incremental_update(new, old.factors, share)
        return gradients, old._replace(factors=factors, updates=old.updates + 1), metrics

    @compiled
    def invert(self, factors: dict[str, kfac.Factors]) -> dict[str, kfac.Basis]:
        return {name: kfac.basis(block) for name, block in factors.items()}

    @compiled
    def natural_step(self, state: State, gradients: Weights, rate: Tensor) -> tuple[State, Tensor]:
        natural = {}
        for name, (matrix, bias) in gradients.items():
            block, joined = state.optimiser.bases[name], jnp.vstack([matrix, bias])
            joined = kfac.natural_gradient(block, joined, self.own.damping)
            natural[name] = [joined[:-1], joined[-1]]
        # The natural gradient v solves F v = g, so v F v is v g.
        reach = rate**2 * optax.tree.vdot(natural, gradients)
        size = jnp.sqrt(self.own.max_kl / jnp.maximum(reach, self.own.max_kl))
        # Momentum adds up 1 / (1 - momentum) steps, so this keeps their sum within the bound.
        return self._step(
            state, optax.tree.scale(size, natural), rate * (1 - self.own.momentum)
        ), size

    @compiled
    def plain_step(self, state: State, gradients: Weights, rate: Tensor) -> State:
        clipped = clip_by_global_norm(gradients, self.traced(OptimiserSettings).max_gradient_norm)
        return self._step(state, clipped, rate * (1 - self.own.momentum))

    def _step(self, state: State, direction: Weights, rate: Tensor) -> State:
        velocity = optax.tree.add_scale(direction, self.own.momentum, state.optimiser.velocity)
        weights = descend(state.weights, velocity, rate)
        return State(weights, state.optimiser._replace(velocity=velocity))
