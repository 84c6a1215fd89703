"""What OpenAI Baselines logs of a DDPG's actions and values. None of it changes the learning."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from afterwit.algorithms.ddpg import DDPG
from afterwit.core import files
from afterwit.core.settings import setting
from afterwit.core.state import saved_as
from afterwit.core.steps import Array, Batch, Inputs, Observation, Steps
from afterwit.drivers.off_policy import OffPolicyDriver
from afterwit.maths.allreduce import AllReduce
from afterwit.maths.lazy import jax
from afterwit.networks.actor import Actor, Memory
from afterwit.networks.layers import Weights


@dataclasses.dataclass(frozen=True)
class DiagnosticSettings:
    """Diagnostics"""

    diagnostics: bool = setting(
        False, "Also log statistics of actions and Q, which takes time.", on_host=True
    )


@dataclasses.dataclass(frozen=True, eq=False)
class ActorWithCritic(Actor):
    """Only the actor goes into a model file."""

    q: Callable[[Inputs, Array], Array]
    values: list[float] | None = None  # If a list, it gets the Q of every action that is chosen.

    def choose(
        self, observation: Observation, memory: Memory, rng: np.random.Generator | None
    ) -> tuple[Array, Memory]:
        action, memory = super().choose(observation, memory, rng)
        if self.values is not None:
            inputs = self.normalise(Inputs(memory.vector, memory.pixels))
            self.values.extend(self.q(inputs, action).tolist())
        return action, memory


@saved_as(_reference="reference")
class DiagnosedDriver(OffPolicyDriver):
    learner: DDPG

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        # The first batch that was learned from. As it stays the same, it shows how networks drift.
        self._reference: dict[str, Array] = {}

    def actor(self, weights: Weights) -> ActorWithCritic:
        state, context = (
            jax.device_get(self.state),
            self.own.context(self.buffer.value_scale(), 0, 0, 0, 0),
        )
        # A policy may leave its rank.
        learner = self.learner.bind(self.learner.settings, self.learner.network, AllReduce())
        critic = self.learner.critic

        def q(inputs: Inputs, action: Array) -> Array:
            outputs = critic(state.critics[0], inputs, action.astype("f4"))
            return np.asarray(context.scale.unit * learner.q(outputs, state, context))

        return ActorWithCritic(**vars(super().actor(weights)), q=q)

    def diagnose(self, steps: Steps) -> Mapping[str, float]:
        """The mean square, unlike a deviation, can be averaged over cycles."""
        whole, actor, metrics = steps.at(~steps.broken), self.actor(self.state.weights), {}
        if len(whole.action):
            inputs = actor.normalise(
                actor.stack(whole.observation, actor.blank_memory(len(whole.action)))
            )
            metrics["exploring_action_mean"] = whole.action.mean()
            metrics["exploring_action_square"] = (whole.action**2).mean()
            metrics["exploring_Q"] = actor.q(inputs, np.tanh(actor.run(inputs).policy)).mean()
        return self._over_ranks(metrics)

    def after_learning(self, rng: np.random.Generator, batch: Batch) -> dict[str, float]:
        metrics, actor = super().after_learning(rng, batch), self.actor(self.state.weights)
        if not self._reference:
            self._reference = {"action": batch.action} | files.prefixed(
                "seen", batch.observation._asdict()
            )
        inputs = actor.replayed_inputs(Observation(**files.group(self._reference, "seen")))
        action = np.tanh(actor.run(inputs).policy)
        values = {
            "Q": actor.q(inputs, self._reference["action"]),
            "actor_Q": actor.q(inputs, action),
        }
        values["action"] = action
        if (noise := self.exploration.parameter_noise) and noise.latest:
            values["perturbed_action"] = np.tanh(noise.latest.run(inputs).policy)
        return metrics | self._over_ranks(
            {
                f"reference_{name}_{statistic.__name__}": statistic(some)
                for name, some in values.items()
                for statistic in (np.mean, np.std)
            }
        )

    def _over_ranks(self, metrics: Mapping[str, Any]) -> dict[str, float]:
        """Means over the ranks that have measured anything."""
        each = [theirs for theirs in self.group.gather(metrics) if theirs] or [{}]
        return {name: float(np.mean([theirs[name] for theirs in each])) for name in each[0]}
