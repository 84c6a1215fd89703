"""What a run asks of a driver, and what it lends it for each cycle."""

import abc
import dataclasses
import math
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from typing import Any

import numpy as np

from afterwit.algorithms.learner import Learner
from afterwit.core import seeds
from afterwit.core.errors import Error, InputError
from afterwit.core.steps import Episode
from afterwit.data.demonstrations import Demonstrations
from afterwit.drivers.collection import Collector, RobotTest
from afterwit.maths.lazy import jax
from afterwit.networks.actor import Actor
from afterwit.networks.layers import Weights
from afterwit.replay.ring import Ring

GRACE = 1.0  # Seconds in which a cycle may still finish after a request to stop.
# This rank's finished episodes, its steps, and the learner's metrics.
Done = tuple[list[Episode], int, Mapping[str, float]]
_NARROW = {"float64": "f4", "int64": "i4"}


@dataclasses.dataclass
class Cycle:
    collector: Collector
    counters: Any  # The run's steps, cycles and offline updates so far.
    settings: Any  # The run's budget and intervals.
    learning_rate: Callable[[float], Any]  # At a share of the budget.
    stop: Any  # Abandons work once the run must stop.
    learner_thread: Executor  # The envs stay on the caller's, as those with a window require.
    test: RobotTest | None = None  # While it is set, the robot plays that in place of exploring.

    @property
    def progress(self) -> float:
        return float(self.counters.progress(self.settings.steps))

    def length(self, driver: "Driver", steps: int) -> int:
        """Of a cycle after so many steps, in actions of each env."""
        left = self.settings.steps - steps if driver.is_offline else self.actions_left(steps)
        return min(driver.cycle_length, math.ceil(left / driver.num_envs))

    def actions_left(self, steps: int) -> int:
        return int(-((steps - self.settings.steps) // self.settings.action_repeat))

    def next_stop(self, done: int, budget: int) -> int:
        """Where the budget ends, or a test, a kept policy or a clip is due."""
        own = self.settings
        intervals = own.eval_interval, own.save_interval, own.video_interval
        return min([budget, *((done // one + 1) * one for one in intervals if one)])

    def learning(
        self,
        learn: Callable[[int, float], Mapping[str, float]],
        progress: float,
        grace: float = GRACE,
    ) -> Mapping[str, float]:
        with self.stop.learning(grace):
            rate = float(str(self.learning_rate(progress)))  # As 0.001, not 0.00100000004.
            return {"learning_rate": rate, **learn(self.counters.cycles, progress)}


class Driver(abc.ABC):
    """A learner joined to its storage. A checkpoint holds what `saved_as` names, and `replay`."""

    num_envs: int  # Over all ranks.
    cycle_length: int  # Steps of each env in a cycle.
    needs_info = False  # Whether it must get each step's info.
    is_offline = False  # It never steps an env.
    offline_updates = 0  # That it is to make on logged data, before the first step.
    replay: Ring | None = None  # Its rows are saved apart, so that only new ones are written.
    demonstrations: Demonstrations | None = None

    @property
    def stop_reason(self) -> str | None:
        """Why the run should stop before its budget ends, if it should."""
        return None

    @abc.abstractmethod
    def cycle(self, run: Cycle) -> Done:
        """Collects and learns, as far as the run's next look at the clock and the logs."""

    def learned(self) -> Mapping[str, Any]:
        """What it has found out about the env, for params.json."""
        return {}

    def store_running_episodes(self) -> None:  # noqa: B027
        """Stores the steps of episodes under way, while the reward is still what they were paid."""

    def abandon_episodes(self) -> None:  # noqa: B027
        """The episodes under way will not go on."""

    def cut_episodes(self) -> None:
        """They will not go on, and end as if by a time limit."""
        self.store_running_episodes()
        self.abandon_episodes()

    @abc.abstractmethod
    def test_actor(self) -> Actor:
        """The policy to test and to save."""

    def model_extras(self) -> dict[str, Any]:
        """What else a model file holds, for a later run to start from."""
        return {}

    @abc.abstractmethod
    def start_from(self, actor: Actor, extras: dict[str, Any] | None) -> None:
        """Takes a saved model's weights and normaliser, and its `model_extras` if they fit."""


def initial_state(
    learner: Learner, seed: int, weights: Weights | None = None, extras: Any = None
) -> Any:
    """A new one, or one that starts from a model's weights and `model_extras`."""
    rng = seeds.generator(seed, seeds.Use.WEIGHTS)
    state = learner.init(weights or learner.network.init(rng), rng)
    if not hasattr(state, "weights"):
        raise InputError(
            f"{type(learner).__name__}.init must return a state, such as a NamedTuple, that keeps "
            "the weights that it is given as state.weights."
        )
    return learner.with_model_extras(state, extras) if extras else state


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


def in_32_bits(tree: Any) -> Any:
    """As arrays of the types that JAX gives them, so that nothing is compiled twice."""
    return jax.tree.map(lambda v: np.asarray(v, _NARROW.get(np.asarray(v).dtype.name)), tree)
