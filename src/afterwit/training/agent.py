"""What the training loop asks of an algorithm."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, Protocol

from afterwit.core.settings import Settings
from afterwit.core.steps import Array, Observation, Steps
from afterwit.envs.make import Env
from afterwit.networks.policy import Policy
from afterwit.replay.buffer import Buffer

# Observations, and which of them begin an episode, to actions in [-1, 1].
Explorer = Callable[[Observation, Array], Array]


class Agent(Protocol):
    """An algorithm joined to its storage. It never sees an env, a file or a log."""

    num_envs: int
    cycle_length: int  # Steps of each env in a cycle.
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
    # From the user's settings, and whether the env is an instance, to changes of the preset.
    defaults: Callable[[Mapping[str, Any], bool], Mapping[str, Any]]
    # Fits settings to a spare copy of the env, or to the instance, and builds the agent. What it
    # adds to the list, then or during the run, is shown to the user.
    build: Callable[[Settings, Env, bool, list[str]], tuple[Agent, Settings]]
