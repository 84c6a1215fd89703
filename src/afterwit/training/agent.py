"""What the training loop asks of an algorithm."""

import abc
import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any, Protocol

from afterwit.core.errors import Error
from afterwit.core.settings import Settings
from afterwit.core.steps import Array, Observation, Steps
from afterwit.demos.demonstrations import Demonstrations
from afterwit.envs.make import AnyEnv, EnvSource
from afterwit.networks.policy import Policy
from afterwit.ranks.group import ALONE, Group
from afterwit.replay.buffer import Buffer

# Observations, and which of them begin an episode, to flat actions.
Explorer = Callable[[Observation, Array], Array]


class Agent(abc.ABC):
    """An algorithm joined to its storage. It never sees an env, a file or a log."""

    num_envs: int  # Over all ranks.
    cycle_length: int  # Steps of each env in a cycle.
    one_episode = False  # Whether a cycle stops early where an episode ends.
    overlap = False  # Whether `learn` may run on another thread while the next steps are collected.
    sets_the_pace = True  # Whether the last cycle waited for `learn`. No result may depend on it.
    needs_info = False  # Whether `observe` must get each step's info.
    is_offline = False  # Then `study` takes the place of `explorer` and `observe`.
    replay: Buffer | None = None  # Saved apart from `state`, so that only new rows are written.
    demonstrations: Demonstrations | None = None

    @property
    def ending(self) -> str | None:
        """Why the run should stop before its budget ends, if it should."""
        return None

    def explorer(self, cycle: int) -> Explorer:
        """How to act in this cycle. Later learning does not change it."""
        raise NotImplementedError

    def observe(self, steps: Steps) -> None:
        """Takes in a cycle's steps. Never called during `learn`."""
        raise NotImplementedError

    def study(self, length: int) -> None:
        """Makes `length` updates due."""
        raise NotImplementedError

    def diagnose(self, steps: Steps) -> Mapping[str, float]:
        """What else to log of a cycle's steps. Never called during `learn`."""
        return {}

    def abandon_episodes(self) -> None:  # noqa: B027
        """The episodes under way will not go on."""

    @abc.abstractmethod
    def learn(self, cycle: int, progress: float) -> Mapping[str, float]:
        """Makes the updates that are due, `progress` of the way (0 to 1) through any schedule."""

    @abc.abstractmethod
    def policy(self) -> Policy:
        """The policy to test and to save."""

    @abc.abstractmethod
    def state(self) -> dict[str, Array]:
        """All that `restore` needs, but for the replay."""

    @abc.abstractmethod
    def restore(self, state: Mapping[str, Array]) -> None: ...

    @abc.abstractmethod
    def start_from(self, policy: Policy) -> None:
        """Takes the weights and normalisers of a saved model."""


class Build(Protocol):
    def __call__(
        self,
        settings: Settings,
        env: AnyEnv,
        is_instance: bool,
        notices: list[str],
        group: Group = ALONE,
    ) -> tuple[Agent, Settings]:
        """Fits settings to a spare copy of the env, or to the instance, and builds the agent.

        What it adds to `notices`, then or during the run, is shown to the user.
        """


@dataclasses.dataclass(frozen=True)
class Recipe:
    """All that the rest of the package knows of an algorithm."""

    records: tuple[type, ...]  # Its settings.
    # From the user's settings and their env to changes of the preset.
    defaults: Callable[[Mapping[str, Any], EnvSource], Mapping[str, Any]]
    build: Build


def require_finite(metrics: Mapping[str, float]) -> None:
    # Values are where it starts.
    for name in sorted(metrics, key=lambda name: name not in ("critic_loss", "value_loss")):
        if not math.isfinite(value := metrics[name]):
            raise Error(f"{name} became {value}; try a lower learning_rate or smaller rewards.")
