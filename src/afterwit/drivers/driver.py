"""What a run asks of a driver in each cycle: `explorer`, then `observe`, then `learn`."""

import abc
import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from afterwit.algorithms.learner import Learner
from afterwit.core.errors import Error, InputError
from afterwit.core.steps import Array, Observation, Steps
from afterwit.data.demonstrations import Demonstrations
from afterwit.networks.actor import Actor
from afterwit.replay.ring import Ring

# From observations, and which of them start an episode, to flat actions.
Explorer = Callable[[Observation, Array], Array]


class Driver(abc.ABC):
    """A learner joined to its storage. A checkpoint holds what `saved_as` names, and `replay`."""

    num_envs: int  # Over all ranks.
    cycle_length: int  # Steps of each env in a cycle.
    one_episode = False  # Whether a cycle stops early where an episode ends.
    overlap = False  # Whether `learn` may run on another thread while the next steps are collected.
    is_bottleneck = True  # Whether the last cycle waited for `learn`. No result may depend on it.
    needs_info = False  # Whether `observe` must get each step's info.
    is_offline = False  # Then `schedule_updates` takes the place of `explorer` and `observe`.
    offline_updates = 0  # That `pretrain` is to make on logged data, before the first step.
    replay: Ring | None = None  # Its rows are saved apart, so that only new ones are written.
    demonstrations: Demonstrations | None = None

    @property
    def stop_reason(self) -> str | None:
        """Why the run should stop before its budget ends, if it should."""
        return None

    def explorer(self, cycle: int) -> Explorer:
        """How to act in this cycle. Later learning does not change it."""
        raise NotImplementedError

    def gives_up(self) -> Array | bool:
        """Which envs' episodes are to be cut short after the actions that were just chosen."""
        return False

    def observe(self, steps: Steps) -> None:
        """Takes in a cycle's steps. Never called during `learn`."""
        raise NotImplementedError

    def schedule_updates(self, count: int) -> None:
        raise NotImplementedError

    def pretrain(self, cycle: int, updates: int, progress: float) -> Mapping[str, float]:
        raise NotImplementedError

    @abc.abstractmethod
    def learn(self, cycle: int, progress: float) -> Mapping[str, float]:
        """Makes the updates that are due, `progress` of the way (0 to 1) through any schedule."""

    def diagnose(self, steps: Steps) -> Mapping[str, float]:
        """What else to log of a cycle's steps. Never called during `learn`."""
        return {}

    def learned(self) -> Mapping[str, Any]:
        """What it has found out about the env, for params.json."""
        return {}

    def store_running_episodes(self) -> None:  # noqa: B027
        """Stores the steps of episodes under way, while the reward is still what they were paid."""

    def abandon_episodes(self) -> None:  # noqa: B027
        """The episodes under way will not go on."""

    @abc.abstractmethod
    def test_actor(self) -> Actor:
        """The policy to test and to save."""

    def model_extras(self) -> dict[str, Any]:
        """What else a model file holds, for a later run to start from."""
        return {}

    @abc.abstractmethod
    def start_from(self, actor: Actor, extras: dict[str, Any] | None) -> None:
        """Takes a saved model's weights and normaliser, and its `model_extras` if they fit."""


def initial_state(learner: Learner, rng: np.random.Generator) -> Any:
    state = learner.init(learner.network.init(rng), rng)
    if not hasattr(state, "weights"):
        raise InputError(
            f"{type(learner).__name__}.init must return a state, such as a NamedTuple, that keeps "
            "the weights that it is given as state.weights."
        )
    return state


def require_finite(metrics: Mapping[str, float], weights: Any = ()) -> None:
    are_finite = all(np.isfinite(leaf).all() for leaf in jax.device_get(jax.tree.leaves(weights)))
    # Values are where it starts.
    names = sorted(metrics, key=lambda name: name not in ("critic_loss", "value_loss"))
    for name, value in [
        *((n, metrics[n]) for n in names),
        ("A weight", 0 if are_finite else np.nan),
    ]:
        if not math.isfinite(value):
            raise Error(f"{name} became {value}; try a lower learning_rate or smaller rewards.")
