"""From stored steps and random draws to a batch of n-step transitions, in NumPy or JAX alike.

The host, the compiled driver and logged data differ only in their `Storage`.
"""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from afterwit.core.rules import COLLECTING
from afterwit.core.settings import setting
from afterwit.core.steps import Batch, ValueScale
from afterwit.goals.new_steps import NewSteps
from afterwit.goals.outcomes import Outcomes
from afterwit.goals.task import Goals
from afterwit.maths.arrays import Random
from afterwit.maths.moments import Tensor
from afterwit.replay.episodes import LONGEST_PIECE
from afterwit.replay.storage import Storage

Statistics = dict[str, Any]  # What the outcomes and each tracker have made of the real steps.


@dataclasses.dataclass(frozen=True)
class ReplaySettings:
    """Replay buffer"""

    buffer_size: int = setting(
        1_000_000,
        "Observations that the replay buffer holds.",
        above=LONGEST_PIECE,
        needs=[COLLECTING],
        fixed=True,
    )
    gamma: float | None = setting(
        None, "The discount factor; auto follows the time limit.", least=0, below=1, main=True
    )
    horizon_share: float = setting(
        0.4,
        "For an automatic gamma, 1 / (1 - gamma) as a share of the time limit.",
        above=0,
        resolves="gamma",
    )
    n_step: int = setting(2, "Rewards in a return before it bootstraps from Q.", least=1, most=100)
    reward_scale: float = setting(1.0, "Factor on the rewards that the learner sees.", above=0)


@dataclasses.dataclass(frozen=True)
class Drawn:
    """Some stored steps, with all that may be asked about them."""

    rows: Tensor
    storage: Storage
    statistics: Statistics
    task: Goals  # None if nothing is relabelled or shaped.
    progress: Tensor = 0.0  # Through the budget.
    _gathered: dict[Any, Tensor] = dataclasses.field(default_factory=dict, init=False)

    @property
    def xp(self) -> Any:
        return self.rows.__array_namespace__()

    def __len__(self) -> int:
        return len(self.rows)

    def at(self, rows: Tensor) -> "Drawn":
        return Drawn(rows, self.storage, self.statistics, self.task, self.progress)

    def later(self, steps: Tensor) -> "Drawn":
        return self.at(self.rows + self.storage.stride * steps)

    def others(self, rng: Random, count: int) -> "Drawn":
        """From any episode."""
        return self.at(self.storage.draw(rng, count))

    def take(self, name: str) -> Tensor:
        return self._once(self.storage.take, name)

    def before(self, part: str) -> Tensor:
        return self._once(self.storage.before, part)

    def after(self, part: str) -> Tensor:
        return self._once(self.storage.after, part)

    def steps_left(self) -> Tensor:
        return self.storage.steps_left(self.rows)

    def steps_before(self) -> Tensor:
        return self.storage.steps_before(self.rows)

    def _once(self, gather: Callable[[str, Tensor], Tensor], name: str) -> Tensor:
        """Most bonuses ask for the same columns."""
        if (key := (gather.__name__, name)) not in self._gathered:
            self._gathered[key] = gather(name, self.rows)
        return self._gathered[key]


class Tracker(Protocol):
    """Keeps statistics of the real steps for an addition, and adds columns to the storage."""

    @property
    def columns(self) -> Mapping[str, Any]: ...

    def first(self, envs: int, task: Goals) -> Any: ...

    def describe(self, old: Any, new: NewSteps, task: Goals) -> tuple[Any, dict[str, Tensor]]: ...

    def measure(self, old: Any, storage: Any, task: Goals) -> Any:
        """What takes a look at all stored steps, which only the host can have."""


# From evenly drawn steps and any importance weights, to those that are replayed.
RowChooser = Callable[[Drawn, Tensor | None, Random], tuple[Drawn, Tensor | None]]
Edit = Callable[[Batch, Drawn, Drawn, Any], Batch]  # It gets the first steps, the last, and an rng.


@dataclasses.dataclass(frozen=True)
class Sampler:
    """It holds no state. With its lists empty, it is plain experience replay."""

    replay: ReplaySettings
    outcomes: Outcomes
    trackers: Mapping[str, Tracker] = dataclasses.field(default_factory=dict)
    row_choosers: Sequence[RowChooser] = ()
    edits: Sequence[Edit] = ()

    def batch(self, steps: Drawn, rng: Random) -> Batch:
        return self.edited(*self.n_step(steps, stored_outcome), steps, rng)

    def n_step(
        self, steps: Drawn, outcome: Callable[[Drawn], tuple[Tensor, Tensor]]
    ) -> tuple[Batch, Drawn]:
        """Up to n steps from each, and the last. `outcome` gives rewards and terminations."""
        xp, left, last = steps.xp, steps.steps_left(), steps
        total, discount = xp.zeros(len(steps), "f4"), xp.ones(len(steps), "f4")
        for step in range(self.replay.n_step):
            going = (step < left) & (discount > 0)
            last = steps.at(xp.where(going, steps.later(step).rows, last.rows))
            reward, terminated = outcome(last)
            total = total + going * discount * reward
            discount = xp.where(going, discount * self.gamma * ~terminated, discount)
        first = steps.storage.observation(steps.rows)
        then = steps.storage.observation(last.rows, after=True)
        reward = total * self.replay.reward_scale
        return Batch(first, steps.take("action"), reward, discount, then), last

    def edited(self, batch: Batch, last: Drawn, first: Drawn, rng: Random) -> Batch:
        for edit in self.edits:
            batch = edit(batch, first, last, rng)
        return batch

    @property
    def gamma(self) -> float:
        assert self.replay.gamma is not None, "an automatic discount is resolved with the env"
        return self.replay.gamma

    @property
    def task(self) -> Any:
        return self.outcomes.goals

    @property
    def columns(self) -> dict[str, Any]:
        """What must be stored for each step, beside the step itself."""
        columns = dict(self.outcomes.columns)
        for tracker in self.trackers.values():
            columns |= tracker.columns
        return columns | ({"info": np.object_} if self.task and self.task.reads_info else {})

    def first_statistics(self, envs: int = 1) -> Statistics:
        tracked = {name: one.first(envs, self.task) for name, one in self.trackers.items()}
        return {"outcomes": self.outcomes.first(envs), **tracked}

    def describe(self, old: Statistics, new: NewSteps) -> tuple[Statistics, dict[str, Tensor]]:
        """The statistics after these real steps, and their `columns`."""
        statistics = dict(old)
        statistics["outcomes"], columns = self.outcomes.describe(old["outcomes"], new, self.gamma)
        for name, tracker in self.trackers.items():
            statistics[name], more = tracker.describe(old[name], new, self.task)
            columns |= more
        return statistics, columns

    def measured(self, old: Statistics, storage: Any) -> Statistics:
        return old | {
            n: one.measure(old[n], storage, self.task) for n, one in self.trackers.items()
        }

    def value_scale(self, statistics: Statistics) -> ValueScale:
        """Before `reward_scale`."""
        return self.outcomes.value_scale(statistics["outcomes"], self.gamma)


def stored_outcome(steps: Drawn) -> tuple[Tensor, Tensor]:
    return steps.take("reward"), steps.take("terminated")
