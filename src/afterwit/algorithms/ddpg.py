"""DDPG (Lillicrap et al., arXiv 1509.02971), as Andrychowicz et al. use it for HER (1707.01495).

With two critics, a smoothed target and a delayed actor it is TD3 (Fujimoto et al., 1802.09477).
"""

import dataclasses
import functools
import math
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from afterwit.algorithms.learner import Context, Learner, Metrics, OptimiserSettings, weighted_mean
from afterwit.core.rules import equal, on
from afterwit.core.settings import setting
from afterwit.core.state import saved_as
from afterwit.core.steps import Batch, Inputs, map_arrays
from afterwit.maths.lazy import jax, jnp, optax
from afterwit.maths.moments import Tensor
from afterwit.networks.heads import Head
from afterwit.networks.layers import Weights
from afterwit.networks.network import Critic


@dataclasses.dataclass(frozen=True)
class ActorCriticSettings:
    """Actor and critics"""

    critics: int = setting(1, "Number of critics (Q networks).", least=1, most=20, fixed=True)
    actor_learning_rate: float | None = setting(
        None, "The actor's learning rate, if it differs from the critics'.", above=0
    )
    target_rate: float = setting(0.1, "Polyak rate of the target networks; tau.", above=0, most=1)
    target_interval: int = setting(
        1, "Gradient updates between updates of the target networks.", least=1
    )
    actor_interval: int = setting(1, "Critic updates for each update of the actor.", least=1)
    actor_share: float = setting(
        0.5, "Share of each batch that the actor learns from; less is cheaper.", above=0, most=1
    )
    test_network: Literal["averaged", "online"] = setting(
        "averaged",
        "Which actor is tested and saved: a moving average of its weights, or the online one.",
    )
    average_rate: float = setting(
        0.01,
        "Polyak rate of the averaged actor, which moves when the target networks do.",
        above=0,
        most=1,
        needs=[equal("test_network", "averaged")],
    )


@dataclasses.dataclass(frozen=True)
class DDPGSettings:
    """Actor and critics"""

    clip_targets: bool = setting(True, "Clip Q targets to the returns that the rewards allow.")
    action_penalty: float = setting(
        0.2, "Weight of the mean squared action in the actor's loss.", least=0
    )
    target_noise: float = setting(0.0, "Standard deviation of the target action's noise.", least=0)
    target_noise_clip: float = setting(
        0.5,
        "Bound on the noise that is added to the target action.",
        above=0,
        needs=[on("target_noise")],
    )


@saved_as(
    weights="actor",
    critics="critics",
    target_weights="target_actor",
    target_critics="target_critics",
    actor_optimiser="actor_optimiser",
    critic_optimiser="critic_optimiser",
    extras="extras",
)
class State(NamedTuple):
    weights: Weights  # The actor's.
    critics: list[Weights]
    target_weights: Weights
    target_critics: list[Weights]
    actor_optimiser: Any
    critic_optimiser: Any
    extras: dict[str, Any]  # What subclasses and additions keep.


class PlainQ:
    """How a critic holds Q: as its first output. additions/critics.py has other ways."""

    width = 1  # The outputs that it takes.

    def init(self) -> dict[str, Any]:
        return {}

    def before_update(self, learner: "DDPG", state: State, batch: Batch, context: Context) -> State:
        return state

    def with_room_for(self, targets: Tensor, learner: "DDPG", state: State) -> State:
        return state

    def q(self, outputs: Tensor, state: State, context: Context) -> Tensor:
        return outputs[..., 0]

    def errors(self, outputs: Tensor, targets: Tensor, state: State, context: Context) -> Tensor:
        """(Q(s, a) - y)^2"""
        return (outputs[..., 0] - targets) ** 2


class DDPG(Learner):
    head: ClassVar[Head] = "deterministic"
    records: ClassVar[tuple[type, ...]] = (ActorCriticSettings, DDPGSettings)
    q_form = PlainQ()

    def init(self, weights: Weights, rng: np.random.Generator) -> State:
        critics = [self.critic.init(rng) for _ in range(self.settings[ActorCriticSettings].critics)]
        optimisers = self.optimiser.init(weights), self.optimiser.init(critics)
        extras = self._added_extras()
        if self.settings[ActorCriticSettings].test_network == "averaged":
            extras["averaged_actor"] = weights
        return State(weights, critics, weights, critics, *optimisers, extras)

    def update(self, state: State, batch: Batch, context: Context) -> tuple[State, Metrics]:
        own, rate = self.traced(ActorCriticSettings), context.learning_rate
        state = self.q_form.before_update(self, state, batch, context)
        targets = self.targets(state, batch, context)
        state = self.q_form.with_room_for(targets, self, state)
        rows = math.ceil(self.settings[ActorCriticSettings].actor_share * batch.size)
        few = map_arrays(lambda values: values[:rows], batch)

        def loss(both: tuple[Weights, list[Weights]]) -> tuple[Tensor, Metrics]:
            """Each part reaches only its own weights, so one gradient serves both."""
            passes = [self.critic.calibrated(critic, batch) for critic in both[1]]
            outputs, critics = zip(*passes, strict=True)
            judging = state._replace(critics=jax.lax.stop_gradient(list(critics)))
            actor_loss, of_actor = self._with_policy_losses(
                *self.actor_loss(both[0], judging, few, context), both[0], few, judging, context
            )
            critic_loss, of_critics = self.critic_loss(
                both[1], jnp.stack(outputs), targets, state, batch, context
            )
            losses = {"critic_loss": critic_loss, "actor_loss": actor_loss}
            return critic_loss + actor_loss, losses | of_critics | of_actor

        gradients, metrics = self.gradients(loss, (state.weights, state.critics), over=batch)
        critics, critic_optimiser = self.optimiser.step(
            state.critics, gradients[1], state.critic_optimiser, rate
        )
        if own.actor_learning_rate is not None:
            rate *= own.actor_learning_rate / self.traced(OptimiserSettings).learning_rate
        actor, actor_optimiser = self.when_actor_is_due(
            context,
            self.optimiser.step(state.weights, gradients[0], state.actor_optimiser, rate),
            (state.weights, state.actor_optimiser),
        )
        is_due = (context.updates + 1) % own.target_interval == 0
        tau, extras = own.target_rate * is_due, dict(state.extras)
        if old := extras.get("averaged_actor"):
            extras["averaged_actor"] = optax.incremental_update(
                actor, old, own.average_rate * is_due
            )
        return state._replace(
            weights=actor,
            critics=list(map(self.critic.constrained, critics)),
            target_weights=optax.incremental_update(actor, state.target_weights, tau),
            target_critics=optax.incremental_update(critics, state.target_critics, tau),
            actor_optimiser=actor_optimiser,
            critic_optimiser=critic_optimiser,
            extras=extras,
        ), metrics

    def targets(self, state: State, batch: Batch, context: Context) -> Tensor:
        """The Bellman backup: y = r + discount * min Q'(s', mu'(s') + noise)."""
        own = self.traced(DDPGSettings)
        action = self.action(state.target_weights, batch.next_observation, context)
        if self.settings[DDPGSettings].target_noise:
            noise = own.target_noise * jax.random.normal(context.key, action.shape)
            action = (action + noise.clip(-own.target_noise_clip, own.target_noise_clip)).clip(
                -1, 1
            )
        outputs = self.target_outputs(state, batch, action)
        targets = batch.reward + batch.discount * self.q(outputs, state, context).min(0)
        return (
            targets.clip(context.scale.lowest, context.scale.highest)
            if own.clip_targets
            else targets
        )

    def critic_loss(
        self,
        critics: list[Weights],
        outputs: Tensor,
        targets: Tensor,
        state: State,
        batch: Batch,
        context: Context,
    ) -> tuple[Tensor, Metrics]:
        # A target may be a whole distribution, as TQC's is.
        errors = self.q(outputs, state, context) - targets.reshape(batch.size, -1).mean(-1)
        loss = self.regression_loss(outputs, targets, state, batch, context)
        loss += sum(one.of_critics(critics, outputs, batch, state) for one in self._extra_losses)
        return loss, {"td_errors": jnp.abs(errors).mean(0)}

    def regression_loss(
        self, outputs: Tensor, targets: Tensor, state: State, batch: Batch, context: Context
    ) -> Tensor:
        return weighted_mean(self.q_form.errors(outputs, targets, state, context), batch)

    def actor_loss(
        self, weights: Weights, state: State, batch: Batch, context: Context
    ) -> tuple[Tensor, Metrics]:
        """-Q(s, mu(s)), and a penalty that keeps tanh from saturating."""
        action = self.action(weights, batch.observation, context)
        q = self.value_for_actor(state, batch.observation, action, context).mean()
        penalty = self.traced(DDPGSettings).action_penalty * (action**2).mean()
        return penalty - q, {"mean_Q": q * context.scale.unit}

    def action(self, weights: Weights, inputs: Inputs, context: Context) -> Tensor:
        return jnp.tanh(self.network(weights, inputs))

    def value_for_actor(
        self, state: State, inputs: Inputs, action: Tensor, context: Context
    ) -> Tensor:
        """The first critic's Q."""
        return self.q(self.critic_outputs(state.critics[:1], inputs, action), state, context)[0]

    def critic_outputs(self, critics: list[Weights], inputs: Inputs, action: Tensor) -> Tensor:
        """As [critic, row, output]."""
        return jnp.stack([self.critic(weights, inputs, action) for weights in critics])

    def target_outputs(self, state: State, batch: Batch, action: Tensor) -> Tensor:
        # By the statistics of the rows that the online critics see, so that their noise cancels.
        critics = [self.critic.calibrated(one, batch)[1] for one in state.target_critics]
        return self.critic_outputs(critics, batch.next_observation, self.reachable(action, batch))

    def q(self, outputs: Tensor, state: State, context: Context) -> Tensor:
        return self.q_form.q(outputs, state, context)

    def when_actor_is_due(self, context: Context, new: Any, old: Any) -> Any:
        interval = self.settings[ActorCriticSettings].actor_interval
        return (
            new
            if interval == 1
            else optax.tree.where((context.updates + 1) % interval == 0, new, old)
        )

    @functools.cached_property
    def critic(self) -> Critic:
        width = self.critic_width() + sum(one.critic_outputs for one in self._extra_losses)
        batch_norm = self.settings.is_on("batch_norm")
        return dataclasses.replace(self.network.critic(width), batch_norm=batch_norm)

    def critic_width(self) -> int:
        return self.q_form.width

    def observe(self, state: State, batches: Batch) -> State:
        for one in self._extra_losses:
            state = state._replace(extras=state.extras | one.observe(self, state.extras, batches))
        return state

    def test_weights(self, state: State) -> Weights:
        weights: Weights = state.extras.get("averaged_actor", state.weights)
        return weights

    def model_extras(self, state: State) -> dict[str, Any]:
        return {"critics": state.critics} | {n: state.extras[n] for n in self._added_extras()}

    def with_model_extras(self, state: State, extras: dict[str, Any]) -> State:
        critics = extras.pop("critics")
        return state._replace(critics=critics, target_critics=critics, extras=state.extras | extras)

    def _added_extras(self) -> dict[str, Any]:
        parts: Any = self.q_form, *self._extra_losses
        return {name: first for one in parts for name, first in one.init().items()}
