"""What OpenAI Baselines logs of a DDPG's actions and values. None of it changes the learning."""

import dataclasses
from collections.abc import Callable, Mapping

import numpy as np

from afterwit.core import files
from afterwit.core.steps import Array, Batch, Observation
from afterwit.networks.policy import Policy
from afterwit.networks.squashed import SquashedActor


@dataclasses.dataclass(frozen=True, eq=False)
class CriticisedActor(SquashedActor):
    """An actor with its first critic. Only the actor goes into a model file."""

    critic: Callable[[Array], Array]
    to_q: Callable[[Array], Array]  # From the critic's outputs.
    noted: list[float] | None = None  # If a list, it gets the Q of every action that is chosen.

    def q(self, inputs: Array, action: Array) -> Array:
        return np.asarray(self.to_q(self.critic(np.concatenate([inputs, action], axis=-1))))

    def choose(
        self, observation: Observation, memory: tuple[Array, ...], rng: np.random.Generator | None
    ) -> tuple[Array, tuple[Array, ...]]:
        action, memory = super().choose(observation, memory, rng)
        if self.noted is not None:
            self.noted.extend(self.q(self.inputs(observation), action).tolist())
        return action, memory


def noting_values(policy: Policy) -> tuple[Policy, list[float]]:
    """A copy of the policy, and the list where it notes its actions' Q if it has a critic."""
    values: list[float] = []
    if isinstance(actor := policy._actor, CriticisedActor):
        policy = dataclasses.replace(policy, _actor=dataclasses.replace(actor, noted=values))
    return policy, values


def of_exploring(
    actor: CriticisedActor, observation: Observation, action: Array
) -> dict[str, float]:
    """For [row, ...]. The mean square, unlike a deviation, can be averaged over cycles."""
    inputs = actor.inputs(observation)
    return {
        "exploring_action_mean": float(action.mean()),
        "exploring_action_square": float((action**2).mean()),
        "exploring_Q": float(actor.q(inputs, np.tanh(actor.network(inputs))).mean()),
    }


class Reference:
    """The first batch that was learned from. As it stays the same, it shows how networks drift."""

    def __init__(self) -> None:
        self._arrays: dict[str, Array] = {}

    def measure(
        self, batch: Batch, actor: CriticisedActor, noisy: SquashedActor | None
    ) -> dict[str, float]:
        if not self._arrays:
            own = {"action": batch.action, **files.prefixed("seen", batch.observation._asdict())}
            self._arrays = {name: np.array(values) for name, values in own.items()}
        inputs = actor.encoder(Observation(**files.group(self._arrays, "seen")), actor.moments)
        action = np.tanh(actor.network(inputs))
        values = {"Q": actor.q(inputs, self._arrays["action"]), "actor_Q": actor.q(inputs, action)}
        values["action"] = action
        if noisy is not None:
            values["perturbed_action"] = np.tanh(noisy.network(inputs))
        return {
            f"reference_{name}_{statistic.__name__}": float(statistic(some))
            for name, some in values.items()
            for statistic in (np.mean, np.std)
        }

    def state(self) -> dict[str, Array]:
        return self._arrays

    def restore(self, state: Mapping[str, Array]) -> None:
        self._arrays = dict(state)
