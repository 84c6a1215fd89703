"""Soft actor-critic with a learned temperature (Haarnoja et al., arXiv 1812.05905).

It is DDPG with a stochastic actor that is also paid for entropy. With critics that learn quantiles
of the return it is TQC (Kuznetsov et al., 2005.04269). Its batch-normalised, categorical critics
with weights of unit length follow XQC (Palenicek et al., 2509.25174).
"""

import dataclasses
import math
from typing import Any, ClassVar

import numpy as np

from afterwit.algorithms.ddpg import DDPG, ActorCriticSettings, State
from afterwit.algorithms.learner import Context, Metrics, weighted_mean
from afterwit.core.errors import InputError
from afterwit.core.rules import on
from afterwit.core.settings import Settings, setting
from afterwit.core.spaces import Spaces
from afterwit.core.steps import Batch, Inputs
from afterwit.maths.lazy import jax, jnp, optax
from afterwit.maths.moments import Tensor
from afterwit.networks.heads import Head
from afterwit.networks.layers import Weights
from afterwit.networks.settings import NetworkSettings

_LEAST_ATOMS = 8
_LEAST_STATE = 4  # A task with fewer numbers is learned sooner by the small, plain critics.
_LEAST_ROWS = 32  # On each rank, for a batch's statistics to mean something.
_WITH_BATCH_NORM = {
    "atoms": 64,
    "layer_norm": True,  # It then serves the actor alone.
    "batch_size": 128,
    "n_step": 3,
    "temperature": 0.1,
    # Wilder first actions throw a body on its back, and it then learns to crawl there.
    "warm_up_noise": 0.3,
    "noise_correlation": 0.5,
}
_UPDATES = 100_000  # A run aims for this many, so a small budget learns more from each step.


@dataclasses.dataclass(frozen=True)
class SACSettings:
    """SAC's entropy"""

    temperature: float = setting(
        0.2, "Weight of the policy's entropy at the start.", above=0, fixed=True, main=True
    )
    learn_temperature: bool = setting(True, "Adjust the temperature to meet target_entropy.")
    target_entropy: float = setting(
        -1.0,
        "Entropy to aim at, for each dimension of an action.",
        needs=[on("learn_temperature")],
        has_off=False,
    )


@dataclasses.dataclass(frozen=True)
class XQCSettings:
    """Actor and critics"""

    batch_norm: bool | None = setting(
        False,
        "Batch-normalise the critics. The settings that you left open are then fitted to them. "
        "Auto does so for control from states, without goals or demos.",
        fixed=True,
        before=False,
    )
    atoms: int = setting(
        0,
        "Bins of the histogram in which a critic learns Q; with 0 it learns one number. Under "
        "batch_norm the default is 64.",
        least=0,
        most=1024,
        fixed=True,
        before=0,
    )

    def __post_init__(self) -> None:
        if 0 < self.atoms < _LEAST_ATOMS:
            raise InputError(f"atoms must be 0 or at least {_LEAST_ATOMS}, not {self.atoms}.")


@dataclasses.dataclass(frozen=True)
class TQCSettings:
    """Actor and critics"""

    quantiles: int = setting(
        25,
        "Quantiles of the return that each critic learns.",
        least=1,
        most=200,
        fixed=True,
        main=True,
    )
    dropped_quantiles: int = setting(
        2, "Top quantiles of each critic left out of the target.", least=0
    )

    def __post_init__(self) -> None:
        if self.dropped_quantiles >= self.quantiles:
            raise InputError(f"dropped_quantiles must be below quantiles, {self.quantiles}.")


class SAC(DDPG):
    head: ClassVar[Head] = "squashed_gaussian"
    records: ClassVar[tuple[type, ...]] = (ActorCriticSettings, SACSettings, XQCSettings)

    def init(self, weights: Weights, rng: np.random.Generator) -> State:
        log_alpha = np.array(math.log(self.traced(SACSettings).temperature), "f4")
        extras = {
            "log_temperature": log_alpha,
            "temperature_optimiser": self.optimiser.init(log_alpha),
        }
        state = super().init(weights, rng)
        return state._replace(extras=state.extras | extras)

    def update(self, state: State, batch: Batch, context: Context) -> tuple[State, Metrics]:
        state, metrics = super().update(state, batch, context)
        if self.critic.batch_norm:
            state = state._replace(critics=list(map(with_unit_weights, state.critics)))
        if not (own := self.traced(SACSettings)).learn_temperature:
            return state, metrics
        # Equation 18: the gradient by log alpha is the entropy's surplus over its target.
        surplus = metrics["entropy"] - own.target_entropy * self.network.spaces.action_width
        old = state.extras["log_temperature"], state.extras["temperature_optimiser"]
        optimiser = dataclasses.replace(self.optimiser, weight_decay=None)
        new = optimiser.step(old[0], surplus, old[1], context.learning_rate)
        log_alpha, moments = self.when_actor_is_due(context, new, old)
        extras = {"log_temperature": log_alpha, "temperature_optimiser": moments}
        return state._replace(extras=state.extras | extras), metrics

    def targets(self, state: State, batch: Batch, context: Context) -> Tensor:
        """y = r + discount * (Q'(s', a') - alpha * log pi(a' | s')), as [row, value]."""
        key, alpha = jax.random.split(context.key)[0], jnp.exp(state.extras["log_temperature"])
        action, log_density = self.sample(state.weights, batch.next_observation, key)
        # By the statistics of the rows that the online critics see, so that their noise cancels.
        critics = [self.critic.calibrated(one, batch)[1] for one in state.target_critics]
        outputs = self.critic_outputs(
            critics, batch.next_observation, self.reachable(action, batch)
        )
        soft_value = self.pessimistic(outputs, state, context) - alpha * log_density[:, None]
        return batch.reward[:, None] + batch.discount[:, None] * soft_value

    def regression_loss(
        self, outputs: Tensor, targets: Tensor, state: State, batch: Batch, context: Context
    ) -> Tensor:
        return super().regression_loss(outputs, targets[:, 0], state, batch, context)

    def actor_loss(
        self, weights: Weights, state: State, batch: Batch, context: Context
    ) -> tuple[Tensor, Metrics]:
        """alpha * log pi(a | s) - Q(s, a), with a drawn from the policy."""
        key, alpha = jax.random.split(context.key)[1], jnp.exp(state.extras["log_temperature"])
        action, log_density = self.sample(weights, batch.observation, key)
        q = self.value_for_actor(state, batch.observation, action, context).mean()
        entropy = -log_density.mean()
        metrics = {"mean_Q": q * context.scale.unit, "entropy": entropy, "temperature": alpha}
        return -q - alpha * entropy, metrics

    def sample(self, weights: Weights, inputs: Inputs, key: Tensor) -> tuple[Tensor, Tensor]:
        """Actions, and their log densities."""
        noise = jax.random.normal(key, (len(inputs.vector), self.network.spaces.action_width))
        outputs = self.network(weights, inputs)
        action, log_density = self.network.distribution.sample_with_log_density(outputs, noise)
        return action, log_density

    def action(self, weights: Weights, inputs: Inputs, context: Context) -> Tensor:
        return self.sample(weights, inputs, jax.random.split(context.key)[1])[0]

    def pessimistic(self, outputs: Tensor, state: State, context: Context) -> Tensor:
        """Joins the critics so as to undo their overestimation."""
        return self.q(outputs, state, context).min(0)[:, None]

    def value_for_actor(
        self, state: State, inputs: Inputs, action: Tensor, context: Context
    ) -> Tensor:
        return self.q(self.critic_outputs(state.critics, inputs, action), state, context).min(0)

    def model_extras(self, state: State) -> dict[str, Any]:
        return super().model_extras(state) | {"log_temperature": state.extras["log_temperature"]}

    def resolve(self, settings: Settings, spaces: Spaces) -> Settings:
        if (own := settings.get(XQCSettings)) is None:
            return settings
        network, value = settings[NetworkSettings], settings.values().__getitem__
        has_new_policy = network.action_output == "auto"
        rows = _WITH_BATCH_NORM["batch_size"] if "batch_size" in settings.defaulted else None
        has_rows = (rows or value("batch_size")) >= _LEAST_ROWS * (value("ranks") or 1)
        if own.batch_norm is None:
            is_control = spaces.state_width >= _LEAST_STATE and spaces.goal_shape is None
            is_plain = network.network == "mlp" and not (spaces.images or settings.is_on("demos"))
            settings = settings.replace(
                batch_norm=is_control and is_plain and has_new_policy and has_rows
            )
        elif own.batch_norm and network.is_own and not network.is_own_encoder:
            raise InputError("batch_norm must see the layers, so not in your own network.")
        elif own.batch_norm and not has_rows:
            raise InputError(f"batch_norm needs a batch_size of {_LEAST_ROWS} for each rank.")
        if not (settings.is_on("batch_norm") and settings.defaulted):  # A resumed run has none.
            return settings
        return _sized(settings, spaces, has_new_policy)


def _sized(settings: Settings, spaces: Spaces, has_new_policy: bool) -> Settings:
    """The recipe for batch-normalised critics, from the task's widths and the budget."""
    value = settings.values().__getitem__
    actions = value("steps") // (value("action_repeat") or 1)
    is_small = spaces.state_width + spaces.action_width < 16
    choices = _WITH_BATCH_NORM | {"hidden": 96 if is_small else 128 if actions < 500_000 else 192}
    if not value("until_success"):  # Or the tests would take more steps than the training.
        interval = int(np.clip(value("steps") // 10, 4000, 50_000))
        choices |= {"eval_interval": interval, "eval_episodes": 5}
    changes = {name: choices[name] for name in choices.keys() & settings.defaulted}
    # The preset has these for the plain critics.
    replacing = {
        "updates_per_step": round(float(np.clip(_UPDATES / max(1, actions), 1, 2)), 1),
        "learning_starts": value("learning_starts") and int(np.clip(actions // 8, 1000, 4000)),
        "magnify_inputs": value("magnify_inputs") and not has_new_policy,
    }
    changes |= {name: v for name, v in replacing.items() if not settings.was_asked(name)}
    return settings.replace(**changes)


def with_unit_weights(critic: Weights) -> Weights:
    """Under normalisation, weights that grow only lower their own learning rate."""
    hidden = {name: layer[0] for name, layer in critic.items() if name.startswith("critic_dense")}
    return critic | {name: [w * ((w * w).sum(0) + 1e-12) ** -0.5] for name, w in hidden.items()}


class TQC(SAC):
    records = (ActorCriticSettings, SACSettings, TQCSettings)

    def critic_width(self) -> int:
        return self.settings[TQCSettings].quantiles

    def quantiles(self, outputs: Tensor) -> Tensor:
        return outputs[..., : self.settings[TQCSettings].quantiles]

    def q(self, outputs: Tensor, state: State, context: Context) -> Tensor:
        return self.quantiles(outputs).mean(-1)

    def pessimistic(self, outputs: Tensor, state: State, context: Context) -> Tensor:
        """The quantiles of all critics, without the highest."""
        own, mixture = self.traced(TQCSettings), jnp.hstack(list(self.quantiles(outputs)))
        return jnp.sort(mixture)[:, : len(outputs) * (own.quantiles - own.dropped_quantiles)]

    def value_for_actor(
        self, state: State, inputs: Inputs, action: Tensor, context: Context
    ) -> Tensor:
        return self.q(self.critic_outputs(state.critics, inputs, action), state, context).mean(0)

    def regression_loss(
        self, outputs: Tensor, targets: Tensor, state: State, batch: Batch, context: Context
    ) -> Tensor:
        """The quantile Huber loss, over every pair of a quantile and a target."""
        count = self.settings[TQCSettings].quantiles
        levels = (jnp.arange(count) + 0.5) / count
        errors = targets[:, None, :] - self.quantiles(outputs)[..., None]
        losses = jnp.abs(levels[:, None] - (errors < 0)) * optax.huber_loss(errors)
        return weighted_mean(losses.mean((2, 3)), batch)
