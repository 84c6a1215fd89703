"""Choosing goals in hindsight (Andrychowicz et al., arXiv 1707.01495)."""

import dataclasses
from collections.abc import Callable
from typing import Literal

import numpy as np

from afterwit.core import code
from afterwit.core.errors import InputError, describe
from afterwit.core.settings import setting
from afterwit.core.steps import Array
from afterwit.replay.buffer import Buffer, RowSet

_ALREADY_THERE = 1 / 5  # Of the tolerance.
ADDITIONS = ("real_goal_share", "swap_met_goals", "goal_jitter")


@dataclasses.dataclass(frozen=True)
class HindsightSettings:
    hindsight: Literal["future", "final", "episode", "random", "none"] = setting(
        "future",
        "Which achieved goals become new goals: later ones of the episode, its last, any of it, "
        "or any at all. Or your own function, as module:name.",
        or_function=True,
    )
    hindsight_ratio: float = setting(
        4.0, "Relabelled rows for each that keeps its goal; the paper's k.", least=0
    )
    real_goal_share: float = setting(
        0.2, "Share of new goals taken from those that the task has set.", least=0, most=1
    )
    swap_met_goals: float = setting(
        0.7,
        "Chance that a new goal which was met before the step gives way to a real goal.",
        least=0,
        most=1,
    )
    goal_jitter: float = setting(
        1.0,
        "How far a new goal may be shifted, in tolerances, to teach where a goal ends.",
        least=0,
    )

    def idle(self) -> dict[str, str]:
        if self.hindsight == "none":
            return dict.fromkeys(("hindsight_ratio", *ADDITIONS), "hindsight is none")
        if not self.hindsight_ratio:
            return dict.fromkeys(("hindsight", *ADDITIONS), "hindsight_ratio is 0")
        names = ("swap_met_goals", "goal_jitter") if self.real_goal_share == 1 else ()
        return dict.fromkeys(names, "real_goal_share is 1")


class ReplayedSteps:
    """The steps that a hindsight function chooses goals for. Every array has a row for each.

    Step t of an episode leads from its observation t to t + 1.
    """

    def __init__(self, buffer: Buffer, rows: Array, goal_shape: tuple[int, ...]) -> None:
        self._buffer, self._goal_shape = buffer, goal_shape
        self.index: Array = buffer.take("steps_before", rows).astype(np.int64)
        self.episode_length: Array = self.index + buffer.take("steps_left", rows)
        self._first_rows = rows - self.index

    def achieved_goal(self, index: Array | int) -> Array:
        """From observation `index` of each step's episode, or the nearest that replay holds."""
        return self._goal("achieved_goal", index)

    def desired_goal(self, index: Array | int) -> Array:
        return self._goal("desired_goal", index)

    def _goal(self, name: str, index: Array | int) -> Array:
        rows = self._first_rows + np.clip(index, 0, self.episode_length)
        goals = self._buffer.floats(name, np.maximum(rows, self._buffer.start))
        return goals.reshape(len(rows), *self._goal_shape)


class Hindsight:
    def __init__(
        self,
        settings: HindsightSettings,
        buffer: Buffer,
        steps: RowSet,
        goal_shape: tuple[int, ...],
        tolerance: Array | None,
    ) -> None:
        self._settings, self._buffer, self._steps = settings, buffer, steps
        self._goal_shape, self._tolerance = goal_shape, tolerance
        self._function: Callable[[ReplayedSteps, np.random.Generator], Array] | None = None
        if code.is_function(settings.hindsight):
            self._function = code.function(settings.hindsight)

    def choose_goals(self, rng: np.random.Generator, rows: Array) -> tuple[Array, Array]:
        """A goal for each row, and whether it is a new one."""
        settings, take = self._settings, self._buffer.floats
        real = take("desired_goal", rows)
        if settings.hindsight == "none":
            return real, np.zeros(len(rows), dtype=bool)
        if self._function:
            new = self._users_goals(self._function, rng, rows)
        else:
            new = take("achieved_goal", self._source_rows(rng, rows))
        swap = rng.random(len(rows)) < settings.real_goal_share
        if self._tolerance is not None and settings.swap_met_goals:
            offset = (new - take("achieved_goal", rows)) / self._tolerance
            met = np.einsum("ij,ij->i", offset, offset) < _ALREADY_THERE**2
            swap |= met & (rng.random(len(rows)) < settings.swap_met_goals)
        if self._tolerance is not None and settings.goal_jitter:
            # Along the line between two real goals, so only in directions in which goals vary.
            line = self._real_goals(rng, len(rows)) - self._real_goals(rng, len(rows))
            line *= np.isfinite(self._tolerance)
            length = np.linalg.norm(line / self._tolerance, axis=1, keepdims=True).clip(min=1e-6)
            new += line / length * settings.goal_jitter * rng.random((len(rows), 1))
        new[swap] = self._real_goals(rng, swap.sum())
        relabelled = rng.random(len(rows)) * (1 + settings.hindsight_ratio) >= 1
        return np.where(relabelled[:, None], new, real), relabelled

    def _source_rows(self, rng: np.random.Generator, rows: Array) -> Array:
        """The paper's strategies. Each picks the outcome of some step."""
        strategy, steps_left = self._settings.hindsight, self._buffer.take("steps_left", rows)
        sources: Array
        if strategy == "future":
            sources = rows + 1 + rng.integers(steps_left)
        elif strategy == "final":
            sources = rows + steps_left
        elif strategy == "episode":
            first = np.maximum(rows - self._buffer.take("steps_before", rows), self._buffer.start)
            sources = 1 + rng.integers(first, rows + steps_left)
        else:
            sources = 1 + self._steps.draw(rng, len(rows))
        return sources

    def _users_goals(
        self, function: Callable[..., Array], rng: np.random.Generator, rows: Array
    ) -> Array:
        try:
            goals = function(ReplayedSteps(self._buffer, rows, self._goal_shape), rng)
            goals = np.array(goals, dtype=np.float32)
        except Exception as error:
            raise InputError(
                f"The hindsight function(steps, rng) failed ({describe(error)})."
            ) from error
        if goals.shape != (len(rows), *self._goal_shape) or not np.isfinite(goals).all():
            raise InputError(
                "The hindsight function must return a finite goal for each step, of shape "
                f"{(len(rows), *self._goal_shape)}; it returned shape {goals.shape}."
            )
        return goals.reshape(len(rows), -1)

    def _real_goals(self, rng: np.random.Generator, count: int) -> Array:
        return self._buffer.floats("desired_goal", self._steps.draw(rng, count))
