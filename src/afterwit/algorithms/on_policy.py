"""What the on-policy algorithms share: their state, advantages, and loops over minibatches."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from afterwit.algorithms.learner import Learner, Metrics
from afterwit.core.rules import off
from afterwit.core.settings import setting
from afterwit.core.state import saved_as
from afterwit.core.steps import Array, Rollout
from afterwit.maths import returns
from afterwit.maths.lazy import jax, jnp, optax
from afterwit.maths.moments import Tensor
from afterwit.networks import compiling
from afterwit.networks.layers import ROWS_IN_A_PIECE, Weights
from afterwit.networks.network import Outputs

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class EntropySettings:
    """Loss"""

    entropy_weight: float = setting(
        0.0,
        "Weight of the bonus for the policy's entropy.",
        least=0,
        needs=[off("only_clones", "bc only copies actions")],
    )


@dataclasses.dataclass(frozen=True)
class AdvantageSettings:
    """Loss"""

    gae_lambda: float = setting(
        0.95,
        "Lambda of generalised advantage estimation. 0 gives one-step errors, and 1 whole returns.",
        least=0,
        most=1,
    )
    normalise_advantages: bool = setting(True, "Standardise the advantages of each update.")


@dataclasses.dataclass(frozen=True)
class ValueLossSettings:
    """Loss"""

    value_weight: float = setting(0.5, "Weight of the value loss.", above=0)


@dataclasses.dataclass(frozen=True)
class RMSPropSettings:
    """Optimiser"""

    rmsprop_decay: float = setting(0.99, "Decay of RMSProp's mean square.", least=0, below=1)
    rmsprop_epsilon: float = setting(
        1e-9, "RMSProp's epsilon, which is added to the mean square before its root.", above=0
    )
    rmsprop_start: float = setting(
        1e-4, "RMSProp's initial mean square; TensorFlow's is 1.", least=0, fixed=True
    )

    def scaling(self) -> Any:
        return optax.scale_by_rms(self.rmsprop_decay, self.rmsprop_epsilon, self.rmsprop_start)


@saved_as(weights="weights", optimiser="optimiser")
class State(NamedTuple):
    weights: Weights
    optimiser: Any  # And any other arrays that the algorithm keeps.


class Estimates(NamedTuple):
    """Of a rollout, by the weights before its updates."""

    value: Tensor
    advantage: Tensor
    target: Tensor  # For the value.


class OnPolicyLearner(Learner):
    on_policy: ClassVar[bool] = True

    def init(self, weights: Weights, rng: np.random.Generator) -> State:
        return State(weights, self.optimiser.init(weights))

    def outputs(self, weights: Weights, rollout: Rollout) -> Outputs:
        return self.network.unroll(
            weights, rollout.inputs, rollout.episode_start, rollout.rnn_state[0]
        )

    def values(self, weights: Weights, rollout: Rollout) -> Tensor:
        """For no gradient. A whole rollout's feature maps would not stay in a CPU's cache."""
        network = self.network  # A user's convolutions may be of a form that is slow in a loop.
        if network.rnn_state_width or not (network.preprocessor.pictures and compiling.on_cpu()):
            return self.outputs(weights, rollout).values
        times = jax.tree.map(lambda values: values[:, None], rollout)
        at_once = max(1, ROWS_IN_A_PIECE // rollout.reward.shape[1])
        return jax.lax.map(
            lambda now: self.outputs(weights, now).values[0], times, batch_size=at_once
        )

    def step(self, state: State, gradients: Weights, learning_rate: Tensor) -> State:
        return State(*self.optimiser.step(state.weights, gradients, state.optimiser, learning_rate))

    def estimate(self, values: Tensor, rollout: Rollout) -> Estimates:
        """By generalised advantage estimation."""
        value = jax.lax.stop_gradient(values[..., 0])
        decay = self.traced(AdvantageSettings).gae_lambda
        advantage = returns.advantages(rollout.reward, rollout.discount, value, decay)
        return Estimates(value, advantage, value + advantage)

    def standardised(self, advantage: Tensor, rollout: Rollout) -> Tensor:
        if not self.settings[AdvantageSettings].normalise_advantages:
            return advantage
        centred = advantage - self.allreduce.mean(rollout.mean(advantage), rollout.size)
        return centred / (self.allreduce.mean(rollout.mean(centred**2), rollout.size) ** 0.5 + 1e-8)

    def shuffled(self, rng: np.random.Generator, count: int, size: int) -> Array:
        """An epoch over this rank's `count` rows, as [minibatch, row]. Any rest is left out.

        A minibatch has `size` rows over all ranks.
        """
        minibatches = int(count / self.allreduce.share) // size
        own = max(1, int(size * self.allreduce.share))
        return np.resize(rng.permutation(count), (minibatches, own)).astype(np.int32)

    def over_minibatches(self, update: Callable[..., tuple[T, Metrics]]) -> Callable[..., Any]:
        """Makes a function (carry, data, indices, *more) that updates on each row of `indices`.

        `update` takes (carry, minibatch, *more), and `data` is [time, sequence, ...].
        """

        def one(carry: T, data: Any, rows: Tensor, *more: Any) -> tuple[T, Metrics]:
            return update(carry, jax.tree.map(lambda values: values[:, rows], data), *more)

        def at_once(carry: T, data: Any, indices: Tensor, *more: Any) -> tuple[T, Metrics]:
            return jax.lax.scan(lambda carry, rows: one(carry, data, rows, *more), carry, indices)

        def one_by_one(carry: T, data: Any, indices: Array, *more: Any) -> tuple[T, Metrics]:
            data, reports = jax.device_put(data), []
            for rows in indices:
                carry, metrics = compiled_one(carry, data, rows, *more)
                reports.append(jax.device_get(metrics))
            return carry, jax.tree.map(lambda *values: np.array(values), *reports)

        # On a CPU, the gradient of a convolution is some twenty times slower inside a scan.
        if self.network.preprocessor.may_convolve and compiling.on_cpu():
            compiled_one = compiling.jit(one, self.settings, convolves=True)
            return one_by_one
        return compiling.jit(at_once, self.settings, convolves=False)


def traced_epochs(key: Tensor, epochs: int, count: int, size: int) -> Tensor:
    """Shuffled epochs over `count` rows, as [minibatch, row]. Each leaves out any rest.

    A row's number is the low bits of its random one, as XLA sorts one array much faster than two.
    """
    low = np.uint32((1 << (count - 1).bit_length()) - 1)
    draws = jax.random.bits(key, (epochs, count), "u4") & ~low | np.arange(count, dtype="u4")
    rows = jnp.sort(draws, stable=False) & low
    return rows[:, : count // size * size].reshape(-1, size).astype("i4")


def explained_variance(value: Tensor, target: Tensor, rollout: Rollout) -> Metrics:
    def variance(values: Tensor) -> Tensor:
        return rollout.mean((values - rollout.mean(values)) ** 2)

    unexplained = variance(target - value) / (variance(target) + 1e-8)
    return {"explained_variance": jnp.maximum(1 - unexplained, -1)}


def as_single_steps(data: T) -> T:
    """From [time, env, ...] to [1, time * env, ...], so that minibatches can mix steps freely."""
    steps: T = jax.tree.map(lambda v: v.reshape(1, v.shape[0] * v.shape[1], *v.shape[2:]), data)
    return steps
