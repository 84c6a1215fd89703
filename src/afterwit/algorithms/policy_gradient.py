"""What the on-policy algorithms share: their state, advantages, and ways to loop over updates."""

import abc
import dataclasses
import functools
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import optax

from afterwit.core.settings import Settings, setting
from afterwit.core.spaces import Spaces
from afterwit.core.steps import Array, Rollout
from afterwit.maths import returns
from afterwit.maths.clipping import shortened
from afterwit.maths.moments import Tensor
from afterwit.maths.pooling import Pool
from afterwit.maths.schedules import Schedule, share_left
from afterwit.networks import compiling
from afterwit.networks.layers import Weights
from afterwit.networks.policy_value import Outputs, PolicyValue

Metrics = dict[str, Tensor]
T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class OptimiserSettings:
    learning_rate: float = setting(3e-4, "At the start. Under TRPO, of the values alone.", above=0)
    schedule: Schedule = setting("linear", "How the learning rate falls over the budget.")
    learning_rate_end: float = setting(
        0.05, "The share of it below which the schedule does not fall.", least=0, most=1
    )
    max_gradient_norm: float | None = setting(0.5, "Longer gradients are shortened.", above=0)
    entropy_weight: float = setting(0.0, "Weight of the bonus for the policy's entropy.", least=0)

    def idle(self) -> dict[str, str]:
        lowest = min(share_left(self.schedule, progress) for progress in (0.5, 1))
        reason = f"the schedule {self.schedule} never falls below {lowest:g}"
        return {"learning_rate_end": reason} if lowest >= self.learning_rate_end else {}

    def rate(self, progress: float) -> np.float32:
        left = share_left(self.schedule, progress, self.learning_rate_end)
        return np.float32(self.learning_rate * left)

    def clip(self, gradients: T) -> T:
        return shortened(gradients, self.max_gradient_norm)


@dataclasses.dataclass(frozen=True)
class AdvantageSettings:
    gae_lambda: float = setting(
        0.95, "From 0, one-step errors, to 1, the returns of the whole rollout.", least=0, most=1
    )
    normalise_advantages: bool = setting(True, "Standardise the advantages of each update.")


@dataclasses.dataclass(frozen=True)
class ValueLossSettings:
    value_weight: float = setting(0.5, "Weight of the loss of the values.", above=0)


@dataclasses.dataclass(frozen=True)
class RMSPropSettings:
    rmsprop_decay: float = setting(0.99, "Of the mean of squared gradients.", least=0, below=1)
    rmsprop_epsilon: float = setting(1e-9, "Added to that mean before its root.", above=0)
    rmsprop_start: float = setting(1e-4, "That mean at first; TensorFlow's is 1.", least=0)

    def optimiser(self) -> Any:
        return optax.scale_by_rms(self.rmsprop_decay, self.rmsprop_epsilon, self.rmsprop_start)


class State(NamedTuple):
    weights: Weights
    optimiser: Any  # And any other arrays that the algorithm keeps.


class Estimates(NamedTuple):
    """Of a rollout, by the weights before its updates."""

    value: Tensor
    advantage: Tensor
    target: Tensor  # For the value.


def compiled(method: Callable[..., T]) -> "functools.cached_property[Callable[..., T]]":
    """Compiles a method once for each algorithm, whose settings are then constants."""
    return functools.cached_property(
        lambda self: compiling.jit(
            functools.partial(method, self), convolves=self.network.may_convolve
        )
    )


class PolicyGradient(abc.ABC):
    """Pure functions of a `State`: a rollout in, a new state and metrics out."""

    records: ClassVar[tuple[type, ...]]  # Its settings, besides those that all share.
    takes_recurrent_networks: ClassVar[bool] = True
    takes_a_shared_trunk: ClassVar[bool] = True

    def __init__(self, settings: Settings, network: PolicyValue) -> None:
        self.settings, self.network = settings, network
        self.shared = settings[OptimiserSettings]
        self.distribution = network.distribution
        self.pool = Pool()  # A run of several ranks replaces it.

    @classmethod
    def fit(cls, settings: Settings, spaces: Spaces, length: int, envs: int) -> Settings:
        """Fits the algorithm's settings to rollouts of this shape, or refuses what it cannot do."""
        return settings

    @classmethod
    def value_width(cls, spaces: Spaces) -> int:
        return 1

    def state_value(self, policy: Array, values: Array) -> Array:
        """V, from the network's outputs."""
        return values[..., 0]

    @abc.abstractmethod
    def initial_state(self, weights: Weights) -> State: ...

    @abc.abstractmethod
    def learn(
        self, state: State, rollout: Rollout, progress: float, rng: np.random.Generator
    ) -> tuple[State, Metrics]:
        """All the updates from one rollout, `progress` of the way through the schedules."""

    def outputs(self, weights: Weights, rollout: Rollout) -> Outputs:
        return self.network(weights, rollout.inputs, rollout.fresh, rollout.cells[0])

    def pooled(self, means: T, rollout: Rollout) -> T:
        """From means over this rank's steps to means over those of all ranks."""
        return self.pool.mean(means, rollout.weight.sum())

    def gradients(
        self, loss: Callable[..., tuple[Tensor, Metrics]], *arguments: Any, over: Rollout
    ) -> tuple[Weights, Metrics]:
        """Of a loss that is a mean `over` some steps, by its first argument; and its metrics."""
        own: tuple[Weights, Metrics] = jax.grad(loss, has_aux=True)(*arguments)
        return self.pooled(own, over)

    def shuffled(self, rng: np.random.Generator, count: int, size: int) -> Array:
        """An epoch over this rank's `count` rows, as [minibatch, row]. Any rest is left out.

        A minibatch has `size` rows over all ranks.
        """
        minibatches = int(count / self.pool.share) // size
        own = max(1, int(size * self.pool.share))
        return np.resize(rng.permutation(count), (minibatches, own)).astype(np.int32)

    def estimate(self, values: Tensor, rollout: Rollout) -> Estimates:
        value, gae_lambda = (
            jax.lax.stop_gradient(values[..., 0]),
            self.settings[AdvantageSettings].gae_lambda,
        )
        advantage = returns.advantages(rollout.reward, rollout.discount, value, gae_lambda)
        return Estimates(value, advantage, value + advantage)

    def standardised(self, advantage: Tensor, rollout: Rollout) -> Tensor:
        if not self.settings[AdvantageSettings].normalise_advantages:
            return advantage
        centred = advantage - self.pooled(mean(advantage, rollout), rollout)
        return centred / (self.pooled(mean(centred**2, rollout), rollout) ** 0.5 + 1e-8)

    def standard_estimates(self, values: Tensor, rollout: Rollout) -> Estimates:
        estimates = self.estimate(values, rollout)
        return estimates._replace(advantage=self.standardised(estimates.advantage, rollout))

    def actor_critic_loss(self, outputs: Outputs, rollout: Rollout) -> tuple[Tensor, Metrics]:
        """The loss of Mnih et al. (arXiv 1602.01783), for weights that chose the actions."""
        estimates = self.standard_estimates(outputs.values, rollout)
        log_probability = self.distribution.log_probability(outputs.policy, rollout.action)
        policy_loss = -mean(estimates.advantage * log_probability, rollout)
        value_loss = mean((outputs.values[..., 0] - estimates.target) ** 2, rollout)
        entropy = mean(self.distribution.entropy(outputs.policy), rollout)
        loss = policy_loss - self.shared.entropy_weight * entropy
        metrics = {"policy_loss": policy_loss, "value_loss": value_loss, "entropy": entropy}
        metrics |= explained_variance(estimates.value, estimates.target, rollout)
        return loss + self.settings[ValueLossSettings].value_weight * value_loss, metrics

    def over_minibatches(self, update: Callable[..., tuple[T, Metrics]]) -> Callable[..., Any]:
        """Makes a function (carry, data, picks, *more) that updates on each row of `picks`.

        `update` takes (carry, minibatch, *more), and `data` is [time, sequence, ...].
        """

        def one(carry: T, data: Any, pick: Tensor, *more: Any) -> tuple[T, Metrics]:
            return update(carry, jax.tree.map(lambda values: values[:, pick], data), *more)

        def at_once(carry: T, data: Any, picks: Tensor, *more: Any) -> tuple[T, Metrics]:
            return jax.lax.scan(lambda carry, pick: one(carry, data, pick, *more), carry, picks)

        compiled_one = compiling.jit(one, convolves=self.network.may_convolve)

        def one_by_one(carry: T, data: Any, picks: Array, *more: Any) -> tuple[T, Metrics]:
            data, reports = jax.device_put(data), []
            for pick in picks:
                carry, metrics = compiled_one(carry, data, pick, *more)
                reports.append(jax.device_get(metrics))
            return carry, jax.tree.map(lambda *values: np.array(values), *reports)

        # On a CPU, the gradient of a convolution is some twenty times slower inside a scan.
        return one_by_one if self.network.may_convolve and compiling.on_cpu() else jax.jit(at_once)


def mean(values: Tensor, rollout: Rollout) -> Tensor:
    """Over the rows that hold a step."""
    return jnp.where(rollout.weight, values, 0).sum() / jnp.maximum(rollout.weight.sum(), 1)


def variance(values: Tensor, rollout: Rollout) -> Tensor:
    return mean((values - mean(values, rollout)) ** 2, rollout)


def explained_variance(value: Tensor, target: Tensor, rollout: Rollout) -> Metrics:
    unexplained = variance(target - value, rollout) / (variance(target, rollout) + 1e-8)
    return {"explained_variance": jnp.maximum(1 - unexplained, -1)}


def descend(weights: T, direction: T, rate: Tensor) -> T:
    moved: T = optax.tree.add_scale(weights, -rate, direction)
    return moved


def as_single_steps(data: T) -> T:
    """From [time, env, ...] to [1, time * env, ...], so that minibatches can mix steps freely."""
    steps: T = jax.tree.map(lambda v: v.reshape(1, v.shape[0] * v.shape[1], *v.shape[2:]), data)
    return steps
