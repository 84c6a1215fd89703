"""Actor-critic with a Kronecker-factored trust region (Wu et al., arXiv 1708.05144)."""

import dataclasses
import importlib
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from afterwit.algorithms.policy_gradient import (
    AdvantageSettings,
    Metrics,
    PolicyGradient,
    State,
    ValueLossSettings,
    compiled,
    descend,
)
from afterwit.core.errors import InputError
from afterwit.core.settings import Settings, setting
from afterwit.core.spaces import Spaces
from afterwit.core.steps import Rollout
from afterwit.maths import kfac
from afterwit.maths.moments import Tensor
from afterwit.networks.layers import TappedLayers, Weights
from afterwit.networks.policy_value import Outputs, PolicyValue
from afterwit.networks.trunks import TrunkSettings

_WIDEST_FACTOR = 5000  # Beyond it, one eigendecomposition takes minutes.


@dataclasses.dataclass(frozen=True)
class ACKTRSettings:
    max_kl: float = setting(
        0.001, "Bound on v F v, twice the KL divergence, of a natural step v.", above=0
    )
    damping: float = setting(0.01, "Added to the Fisher matrix's eigenvalues.", above=0)
    factor_decay: float = setting(0.99, "Of the running Kronecker factors.", least=0, below=1)
    inverse_interval: int = setting(10, "Updates between their inversions.", least=1)
    momentum: float = setting(0.9, "Of the steps.", least=0, below=1)
    cold_updates: int = setting(
        10, "First updates, by plain clipped gradients, while the factors are averaged.", least=0
    )
    value_fisher_weight: float = setting(1.0, "Weight of the values in the curvature.", above=0)

    def idle(self) -> dict[str, str]:
        return {} if self.cold_updates else {"max_gradient_norm": "cold_updates is 0"}


class Curvature(NamedTuple):
    factors: dict[str, kfac.Factors]
    bases: dict[str, kfac.Basis]
    velocity: Weights
    updates: Tensor


class ACKTR(PolicyGradient):
    records = (AdvantageSettings, ValueLossSettings, ACKTRSettings)
    takes_recurrent_networks = False

    def __init__(self, settings: Settings, network: PolicyValue) -> None:
        super().__init__(settings, network)
        self.own = settings[ACKTRSettings]
        # JAX's eigh would load it during the run, too late for the limit on its threads.
        importlib.import_module("scipy.linalg")

    @classmethod
    def fit(cls, settings: Settings, spaces: Spaces, length: int, envs: int) -> Settings:
        trunk = settings[TrunkSettings]
        if trunk.is_own:
            raise InputError(
                "acktr must see inside each layer, so it takes no network of your own."
            )
        return settings

    def initial_state(self, weights: Weights) -> State:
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

    def learn(
        self, state: State, rollout: Rollout, progress: float, rng: np.random.Generator
    ) -> tuple[State, Metrics]:
        noise, rate = rng.standard_normal(rollout.reward.shape, "f"), self.shared.rate(progress)
        warm_updates = int(state.optimiser.updates) - self.own.cold_updates
        gradients, curvature, metrics = self.measure(state, rollout, noise)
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

        def run(weights: Weights, nudges: dict[str, Tensor]) -> tuple[Outputs, TappedLayers]:
            layers = TappedLayers(weights, nudges)
            return self.network.run(layers, rollout.inputs, rollout.fresh, rollout.cells[0]), layers

        def log_likelihood(outputs: Outputs) -> Tensor:
            """Of the actions taken, and of values drawn around the predicted ones."""
            value = outputs.values[..., 0]
            error = value - jax.lax.stop_gradient(value + noise)
            actions = self.distribution.log_probability(outputs.policy, rollout.action)
            return (actions - self.own.value_fisher_weight * error**2).sum()

        _, tapped = run(state.weights, {})
        outputs, backward = jax.vjp(lambda *both: run(*both)[0], state.weights, tapped.zero_nudges)
        by_outputs, metrics = jax.grad(self.actor_critic_loss, has_aux=True)(outputs, rollout)
        gradients, _ = backward(by_outputs)
        _, at_layers = backward(jax.grad(log_likelihood)(outputs))

        old, shares = state.optimiser, rollout.weight.ravel() / rollout.weight.sum().clip(1)
        new = {name: kfac.factors(x, at_layers[name], shares) for name, x in tapped.inputs.items()}
        gradients, new, metrics = self.pooled((gradients, new, metrics), rollout)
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
        return self._step(state, self.shared.clip(gradients), rate * (1 - self.own.momentum))

    def _step(self, state: State, direction: Weights, rate: Tensor) -> State:
        velocity = optax.tree.add_scale(direction, self.own.momentum, state.optimiser.velocity)
        weights = descend(state.weights, velocity, rate)
        return State(weights, state.optimiser._replace(velocity=velocity))
