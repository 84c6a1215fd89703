"""What every algorithm is, ours or a user's: `init`, `act` and `update`."""

import abc
import copy
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import numpy as np

from afterwit.core import code, tracing
from afterwit.core.rules import Need, on
from afterwit.core.settings import Settings, setting
from afterwit.core.spaces import Spaces
from afterwit.core.spaces.limits import ActionLimit
from afterwit.core.steps import Batch, Rollout, ValueScale
from afterwit.maths.allreduce import AllReduce
from afterwit.maths.lazy import jax, optax
from afterwit.maths.moments import Tensor
from afterwit.maths.optimiser import Optimiser
from afterwit.maths.schedules import Schedule, share_left
from afterwit.networks import compiling
from afterwit.networks.heads import Head
from afterwit.networks.layers import Weights
from afterwit.networks.network import Network

Metrics = dict[str, Tensor]
T = TypeVar("T")

_NAMED = Need(lambda own, _: not code.is_function(own.schedule), "schedule gives the rate")
_FALLS_TO_IT = Need(
    lambda own, _: (
        not 0 < min(share_left(own.schedule, p) for p in (0.5, 1)) >= own.learning_rate_end
    ),
    "the schedule {schedule} never falls that low",
)


@dataclasses.dataclass(frozen=True)
class OptimiserSettings:
    """Optimiser"""

    learning_rate: float = setting(
        3e-4,
        "Learning rate at the start. Under trpo it is that of the value function alone.",
        above=0,
        needs=[_NAMED],
        main=True,
    )
    schedule: Schedule = setting(
        "linear",
        "How the learning rate falls over the budget, or an Optax schedule as module:name.",
        or_function=True,
    )
    learning_rate_end: float = setting(
        0.05,
        "Lowest learning rate of the schedule, as a share of learning_rate.",
        least=0,
        needs=[_NAMED, _FALLS_TO_IT],
    )
    max_gradient_norm: float | None = setting(
        0.5, "Clip gradients to this global norm.", above=0, needs=[on("cold_updates")]
    )
    weight_decay: float = setting(0.0, "Decoupled weight decay, as in AdamW.", least=0)

    def rate(self, progress: float, steps: int | None = None) -> np.float32:
        """A user's schedule goes by env `steps`, which are by default the run's so far."""
        if callable(self.schedule):
            return np.float32(self.schedule(steps))
        left = share_left(self.schedule, progress, self.learning_rate_end)
        return np.float32(self.learning_rate * left)


class Context(NamedTuple):
    """What an update knows of the run around it.

    Attributes:
        progress: The share of the budget that is spent, from 0 to 1.
        learning_rate: The value that the `learning_rate` setting's schedule has reached.
        updates: How many calls of `update` came before this one.
        seed: Follows from the run's seed and the rank; `key` is made from it.
        scale: Off-policy, the bounds of any return, and the env's reward that counts as 1.
        rng: A NumPy generator, for a learner that `loops_in_python`.
    """

    progress: Tensor
    learning_rate: Tensor
    updates: Tensor
    seed: Tensor
    scale: ValueScale = ValueScale(-np.inf, np.inf, 1.0)
    rng: Any = None

    @property
    def key(self) -> Tensor:
        """A JAX key that is new in each update."""
        return jax.random.fold_in(jax.random.key(self.seed), self.updates)


class ExtraLoss:
    """What an addition adds to a learner's losses. It overrides what it needs."""

    critic_outputs = 0  # That it adds to each critic's, as the last ones.

    def init(self) -> dict[str, Any]:
        """What it keeps in the state's `extras`."""
        return {}

    def observe(self, learner: Any, extras: dict[str, Any], batches: Batch) -> dict[str, Any]:
        """The `extras` that change before these updates."""
        return {}

    def of_policy(
        self, learner: Any, weights: Weights, batch: Batch, state: Any = None, context: Any = None
    ) -> tuple[Tensor, Metrics]:
        """Only a `DDPG` gives the last two, with which its critics can be asked."""
        return 0, {}

    def of_critics(
        self, critics: list[Weights], outputs: Tensor, batch: Batch, state: Any
    ) -> Tensor:
        return 0


class Learner(abc.ABC):
    """An algorithm, as pure functions of a state, which may be any JAX tree of arrays.

    It sees no env, file, log or MPI. `afterwit.train` takes an instance in place of a name, and
    works on a copy that has `network`, `optimiser` and `settings`.

    Attributes:
        on_policy: Whether `update` gets each `Rollout` once, or else `Batch`es from replay.
        head: The policy's outputs: "deterministic" or "squashed_gaussian" for continuous actions,
            "q_values" for discrete ones, or "stochastic", which off-policy is for discrete ones.
        records: Dataclasses of further settings, for the algorithms inside afterwit.
        loops_in_python: On-policy, whether `update` is left uncompiled, to compile its own parts.
        carries_rnn_state: On-policy, whether an LSTM carries its state, or else reads a window.
        settings: The run's settings; `settings.values()` has them by name.
        allreduce: `allreduce.mean(values, rows)` averages any arrays over all ranks.
        network: The policy's `Network`, as the run's settings describe it.
        optimiser: Adam, with the run's gradient clipping and weight decay.
    """

    on_policy: ClassVar[bool] = False
    head: ClassVar[Head] = "stochastic"
    records: ClassVar[tuple[type, ...]] = ()
    loops_in_python: ClassVar[bool] = False
    carries_rnn_state: ClassVar[bool] = True

    settings: Settings
    network: Network
    allreduce: AllReduce
    _extra_losses: Sequence[ExtraLoss] = ()

    @abc.abstractmethod
    def init(self, weights: Weights, rng: np.random.Generator) -> Any:
        """The first state, which keeps the policy's weights as `state.weights`.

        Args:
            weights: The first weights of `self.network`: new ones, or those of the model `init`.
            rng: Draws any further weights, such as a critic's.
        """

    def act(self, outputs: Tensor, noise: Tensor) -> Tensor:
        """The action to take in training. Off-policy, the run's exploration is added to it.

        Args:
            outputs: What the network's head gives, as [env, output].
            noise: Standard normal draws for continuous actions, and Gumbel draws for discrete ones.
        """
        return self.network.distribution.sample(outputs, noise)

    @abc.abstractmethod
    def update(self, state: Any, batch: Any, context: Context) -> tuple[Any, Metrics]:
        """The next state, and numbers that are logged as train/NAME. It is compiled.

        The metric "td_errors", a number for each row, is not logged, and sets replay's priorities.

        Args:
            state: What `init` or the last update returned.
            batch: A `Batch`, or if `on_policy` a `Rollout`. Its inputs are normalised.
            context: The learning rate, a random key and the like.
        """

    def gradients(
        self,
        loss: Callable[..., tuple[Tensor, Metrics]],
        weights: T,
        *rest: Any,
        over: Batch | Rollout,
    ) -> tuple[T, Metrics]:
        """The gradient of a loss and its metrics, averaged over all ranks.

        If `weights` are the policy's, the loss gains the run's extra ones, such as cloning.

        Args:
            loss: Takes `weights` and `rest`, and returns a number and a dict of metrics.
            weights: What the gradient is taken by.
            *rest: Further arguments of `loss`.
            over: The batch or rollout whose mean the loss is.
        """

        def with_extras(weights: Any) -> tuple[Tensor, Metrics]:
            total, metrics = loss(weights, *rest)
            if self._extra_losses and self.network.owns(weights):
                return self._with_policy_losses(total, metrics, weights, over)
            return total, metrics

        gradients, metrics = jax.grad(with_extras, has_aux=True)(weights)
        means = {name: value for name, value in metrics.items() if name != "td_errors"}
        gradients, means = self.allreduce.mean((gradients, means), over.size)
        return gradients, metrics | means

    def _with_policy_losses(
        self, loss: Tensor, metrics: Metrics, weights: Weights, batch: Any, *asked: Any
    ) -> tuple[Tensor, Metrics]:
        for extra in self._extra_losses:
            more, its_metrics = extra.of_policy(self, weights, batch, *asked)
            loss, metrics = loss + more, metrics | its_metrics
        return loss, metrics

    def reachable(self, action: Tensor, batch: Batch) -> Tensor:
        """Actions at `next_observation`, within the run's max_action_change of the last ones.

        Q already knows the last action as its own, so no network needs it as an input.

        Args:
            action: What the policy would do there, from -1 to 1.
            batch: The transitions.
        """
        spaces = self.network.spaces
        if batch.last_action is None or not (own := ActionLimit.of(self.settings.values(), spaces)):
            return action
        unit = np.subtract(spaces.action_high, spaces.action_low).clip(min=1e-30) / 2
        return ActionLimit(own.change / unit, own.rest)(action, batch.last_action)

    def traced(self, record: type[T]) -> T:
        """For arithmetic: in compiled code its real values are arguments, not constants.

        Args:
            record: One of the run's dataclasses of settings.
        """
        return tracing.traced(self.settings[record])

    @property
    def optimiser(self) -> Optimiser:
        """Has `init(weights)` and `step(weights, gradients, state, learning_rate)`."""
        own = self.traced(OptimiserSettings)
        decay = own.weight_decay if self.settings[OptimiserSettings].weight_decay else None
        return Optimiser(self.gradient_scaling(), own.max_gradient_norm, decay)

    # The rest has defaults that suit most learners.

    def gradient_scaling(self) -> Any:
        """The Optax transformation at the heart of `optimiser`."""
        return optax.scale_by_adam()

    def observe(self, state: Any, batches: Batch) -> Any:
        """Off-policy, returns the state with any running statistics brought up to date.

        Args:
            state: What `init` or the last update returned.
            batches: Those of the coming updates, as [update, row, ...].
        """
        return state

    def test_weights(self, state: Any) -> Weights:
        """The policy that is tested and saved.

        Args:
            state: What `init` or the last update returned.
        """
        weights: Weights = state.weights
        return weights

    def model_extras(self, state: Any) -> dict[str, Any]:
        """Fields of the state that a model file also holds, for a later run's `init`.

        Args:
            state: What `init` or the last update returned.
        """
        return {}

    def with_model_extras(self, state: Any, extras: dict[str, Any]) -> Any:
        """The state of a run that starts from a model.

        Args:
            state: What `init` returned.
            extras: What `model_extras` returned when the model was saved.
        """
        return state._replace(**extras)

    def value_width(self, spaces: Spaces) -> int:
        """Outputs of the network's value head.

        Args:
            spaces: The env's observation and action spaces.
        """
        return int(self.on_policy)

    def state_value(self, policy: Tensor, values: Tensor) -> Tensor:
        """V, from the network's outputs. A rollout that is cut short bootstraps from it.

        Args:
            policy: The policy head's outputs.
            values: The value head's outputs.
        """
        return values[..., 0]

    def resolve(self, settings: Settings, spaces: Spaces) -> Settings:
        """Fills in its automatic settings, or refuses what it cannot learn.

        Args:
            settings: The run's settings.
            spaces: The env's observation and action spaces.
        """
        return settings

    def bind(
        self, settings: Settings, network: Network, allreduce: AllReduce, **additions: Any
    ) -> Self:
        """A copy for one run. `train` calls this.

        Args:
            settings: The run's settings.
            network: The policy's network.
            allreduce: Averages over the ranks.
            **additions: Attributes to set, such as the run's extra losses.
        """
        bound = copy.copy(self)
        vars(bound).update(settings=settings, network=network, allreduce=allreduce, **additions)
        return bound


def compiled(method: Callable[..., T]) -> "functools.cached_property[Callable[..., T]]":
    """Compiles a method once for each learner."""
    return functools.cached_property(
        lambda self: compiling.jit(
            functools.partial(method, self),
            self.settings,
            convolves=self.network.preprocessor.may_convolve,
        )
    )


def weighted_mean(losses: Tensor, batch: Batch) -> Tensor:
    """Over losses of [..., row], with the importance weights of prioritised replay."""
    return (losses if batch.weight is None else losses * batch.weight).mean()
