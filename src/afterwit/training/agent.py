"""What the training loop asks of an algorithm."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any, Protocol

from afterwit.core.errors import Error, InputError
from afterwit.core.settings import Settings
from afterwit.core.steps import Array, Observation, Steps
from afterwit.envs.make import AnyEnv, EnvSource
from afterwit.networks.policy import Policy
from afterwit.replay.buffer import Buffer

# Observations, and which of them begin an episode, to flat actions.
Explorer = Callable[[Observation, Array], Array]


class Agent(Protocol):
    """An algorithm joined to its storage. It never sees an env, a file or a log."""

    num_envs: int
    cycle_length: int  # Steps of each env in a cycle.
    one_episode: bool  # Whether a cycle stops early where an episode ends.
    overlap: bool  # Whether `learn` may run, on another thread, while the next steps are collected.
    needs_info: bool  # Whether `observe` must get each step's info.
    replay: Buffer | None  # Saved apart from `state`, so that only new rows are written.

    def explorer(self, cycle: int) -> Explorer:
        """How to act in this cycle. Later learning does not change it."""

    def observe(self, steps: Steps) -> None:
        """Takes in a cycle's steps. Never called during `learn`."""

    def learn(self, cycle: int, progress: float) -> Mapping[str, float]:
        """Makes the updates that are due, `progress` of the way (0 to 1) through any schedule."""

    def policy(self) -> Policy:
        """The policy to test and to save."""

    def state(self) -> dict[str, Array]:
        """All that `restore` needs, but for the replay."""

    def restore(self, state: Mapping[str, Array]) -> None: ...

    def start_from(self, policy: Policy) -> None:
        """Takes the weights and normalisers of a saved model."""


@dataclasses.dataclass(frozen=True)
class Recipe:
    """All that the rest of the package knows of an algorithm."""

    records: tuple[type, ...]  # Its settings.
    # From the user's settings and their env to changes of the preset.
    defaults: Callable[[Mapping[str, Any], EnvSource], Mapping[str, Any]]
    # Fits settings to a spare copy of the env, or to the instance, and builds the agent. What it
    # adds to the list, then or during the run, is shown to the user.
    build: Callable[[Settings, AnyEnv, bool, list[str]], tuple[Agent, Settings]]


def require_finite(metrics: Mapping[str, float]) -> None:
    # Values are where it starts.
    for name in sorted(metrics, key=lambda name: name not in ("critic_loss", "value_loss")):
        if not math.isfinite(value := metrics[name]):
            raise Error(f"{name} became {value}; try a lower learning_rate or smaller rewards.")


def unfit_model(reason: Exception) -> InputError:
    return InputError(
        f"The model given as init does not fit this run's networks ({reason}); "
        "use the settings that it was trained with."
    )
