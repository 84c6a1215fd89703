"""A goal task as the user declares it, and the complete one that hindsight asks."""

import dataclasses
import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from afterwit.core import code
from afterwit.core.errors import InputError
from afterwit.core.rules import on
from afterwit.core.settings import setting
from afterwit.core.state import saved_as
from afterwit.core.steps import Array, Steps
from afterwit.goals.functions import Function, GoalFunction, Rows, agree
from afterwit.goals.geometry import Geometry
from afterwit.goals.new_steps import NewSteps
from afterwit.maths.arrays import lengths, may_hold, surely_holds
from afterwit.maths.moments import Tensor

WELL_OUTSIDE = 4  # Tolerances.
SLICE = r"(?:(?P<key>.+)\[)?(?P<start>-?\d{1,9})?:(?P<stop>-?\d{1,9})?(?(key)\])"
PLACES = {"achieved_goal": "achieved", "desired_goal": "desired", "tip": "tip"}  # Their fields.
_PLACE = "a key, START:STOP, KEY[START:STOP], or module:name of f(observation, info)"
_LEARNED = on("learns_tolerance", "no tolerance is learned")


@dataclasses.dataclass(frozen=True)
class GoalTask:
    """Where the goals are, and what one is worth to the learner. Logs and scores stay the env's.

    Attributes:
        reward: `f(achieved_goal, desired_goal, info)`, in place of all that the env pays.
        terminated: `g(achieved_goal, desired_goal, info)`: whether a step ends the episode.
        tolerance: The distance within which a goal is met, or one for each number of a goal;
            infinity ignores that number. With no `reward`, a met goal pays 0 and a missed one -1.
        achieved: Where an ordinary env has its achieved goal: a key of the observation, a slice of
            it, both as "key[0:3]", or `f(observation, info)`.
        desired: The same for the desired goal, or a constant. It is hidden from the state.
        tip: The same for the position of the robot's tip, which is guessed if it is left out.
    """

    reward: Function | None = None
    terminated: Function | None = None
    tolerance: float | Sequence[float] | None = None
    achieved: Any = None
    desired: Any = None
    tip: Any = None

    def __post_init__(self) -> None:
        for name, function in {"reward": self.reward, "terminated": self.terminated}.items():
            if function is not None and not callable(function):
                raise InputError(f"A GoalTask's {name} must be a function, not {function!r}.")
        object.__setattr__(self, "tolerance", _as_tolerance(self.tolerance))
        for name in PLACES.values():
            object.__setattr__(self, name, _as_place(name, getattr(self, name)))

    @property
    def has_goals(self) -> bool:
        """Whether it says where they are."""
        return bool(self.achieved or self.desired)


@dataclasses.dataclass(frozen=True)
class GoalSettings:
    """Goal task"""

    task: str | None = setting(
        None, "A GoalTask as module:name, which declares what a goal is worth.", or_function=True
    )
    tolerance: Any = setting(
        None,
        "Distance within which a goal is met, or one for each number of a goal, as A,B,C.",
        main=True,
    )
    achieved_goal: Any = setting(
        None,
        f"Where an ordinary env has its achieved goal: {_PLACE}.",
        or_function=True,
        fixed=True,
    )
    desired_goal: Any = setting(
        None,
        f"The desired goal, which is hidden from the state: a constant as A,B,C, {_PLACE}.",
        or_function=True,
        fixed=True,
    )
    tip: Any = setting(
        None, f"Position of the robot's tip: {_PLACE}. Auto guesses.", or_function=True, fixed=True
    )
    sparse_reward: bool | None = setting(
        None,
        "Learn the sparse form of a dense reward; auto does so if an addition needs it.",
        needs=[_LEARNED],
        fixed=True,
        before=False,
    )
    first_threshold: float | None = setting(
        None,
        "How far below its best a dense reward meets a goal, until the env's success flag says "
        "otherwise; auto follows the distance to the goals.",
        above=0,
        needs=[_LEARNED],
        fixed=True,
    )

    def __post_init__(self) -> None:
        tolerance = _as_tolerance(self.tolerance)
        if isinstance(tolerance, tuple):  # JSON has no infinity.
            tolerance = tuple(one if math.isfinite(one) else "inf" for one in tolerance)
        object.__setattr__(self, "tolerance", tolerance)
        for name, field in PLACES.items():
            object.__setattr__(self, name, _as_place(field, getattr(self, name)))
        if tolerance and self.sparse_reward is False:
            raise InputError("A tolerance makes a reward sparse, so sparse_reward cannot be off.")

    def declared(self) -> GoalTask:
        """The task and the other settings as one."""
        task = code.lookup(self.task) if self.task and isinstance(self.task, str) else self.task
        task = GoalTask() if self.task is None else task
        if not isinstance(task, GoalTask):
            raise InputError(f"task must be an afterwit.GoalTask, and {self.task} is not one.")
        own = {field: getattr(self, name) for name, field in PLACES.items()}
        for name, value in (own | {"tolerance": _as_tolerance(self.tolerance)}).items():
            if value and getattr(task, name) not in (None, value):
                raise InputError(
                    f"The run's {name} is {value}, and its task's {getattr(task, name)}."
                )
            task = dataclasses.replace(task, **{name: value}) if value else task
        own = {n: code.function(v) for n, v in vars(task).items() if names_code(v)}
        return dataclasses.replace(task, **own)


def names_code(place: Any) -> bool:
    return isinstance(place, str) and ":" in place and not re.fullmatch(SLICE, place)


def as_settings(values: dict[str, Any]) -> dict[str, Any]:
    """A task that only names places and numbers becomes settings, which a run can save."""
    task = values.get("task")
    if not isinstance(task, GoalTask) or any(map(callable, vars(task).values())):
        return values
    if not (task.has_goals or task.tip):
        return values
    own = {name: values[name] for name in ("task", "tolerance", *PLACES) if name in values}
    task = GoalSettings(**own).declared()
    new = {
        name: getattr(task, field) for name, field in (PLACES | {"tolerance": "tolerance"}).items()
    }
    return {n: v for n, v in values.items() if n != "task"} | {n: v for n, v in new.items() if v}


@saved_as(_calls_left="ways")
@dataclasses.dataclass(eq=False)
class Goals:
    """A task with every part filled in, by declaration or by probing."""

    space: Any  # Of one goal.
    reward: Callable[[Rows], Array]
    functions: list[GoalFunction]  # The user's code behind `reward` and `terminated`.
    example: Rows  # One real step, with an info under which goals matter.
    notices: list[str]
    hit: float = 0.0
    miss: float = 0.0  # The same as `hit` unless the reward is sparse.
    # For a sparse reward, how far each number of a goal may be off; infinite if it is ignored.
    tolerance: Array | None = None
    is_dense: bool = False
    terminated: GoalFunction | None = None  # Where it says more than a sparse reward does.
    ends_at_goal: bool = False  # By what `terminated` says.
    overrides_reward: bool = False  # Of step(), on real steps too.
    overrides_termination: bool = False
    geometry: Geometry = dataclasses.field(default_factory=Geometry)
    _said: set[str] = dataclasses.field(default_factory=set)

    @property
    def original(self) -> "Goals":
        """The task before any sparse form was made of it."""
        return self

    @property
    def overrides_step(self) -> bool:
        return self.overrides_reward or self.overrides_termination

    @property
    def reads_info(self) -> bool:
        return any(function.reads_info for function in self.functions)

    def offset(self, start: Tensor, end: Tensor) -> Tensor:
        """The shortest way from goal to goal, in tolerances."""
        return self.geometry.offset(start, end) / self.tolerance

    def distance(self, start: Tensor, end: Tensor) -> Tensor:
        return lengths(self.offset(start, end))

    def baseline(self, rows: Rows) -> Tensor:
        """What the steps pay apart from their goal: for a miss if sparse, and else for a hit."""
        if self.tolerance is None:
            hits = self.reward(rows.with_goals(rows.achieved))
            if not self.functions[0].reads_info:
                return hits
            # Where a crash, say, sets the reward whatever the goal, no goal counts as met.
            matters = [self.reward(rows.with_goals(goal)) < hits for goal in self.example[:2]]
            return np.where(np.any(matters, axis=0), hits, np.inf)
        if not self.functions[0].reads_info:
            return np.full(len(rows.info), self.miss, "f4")
        far = WELL_OUTSIDE * np.where(np.isfinite(self.tolerance), self.tolerance, 0)
        return self.reward(rows.with_goals(self.geometry.shifted(rows.achieved, -far)))

    def observe(self, new: NewSteps) -> Steps:
        """Learns what real steps tell of the task. It may say better which of them succeeded."""
        return new.steps

    def score(self, steps: Steps) -> tuple[Steps, Rows, Tensor]:
        """The steps with the learner's rewards, the goals behind them, and their goal terms."""
        for function in self.functions:
            function.recheck(Rows.of(steps))
        self.note_slow_calls()
        rows, terms = self.goal_terms(steps)
        if self.overrides_reward:
            return steps._replace(reward=terms), rows, terms
        if surely_holds(~agree(steps.reward, terms) & ~steps.terminated):
            self.say_once(
                "step() and compute_reward() give different rewards. Hindsight keeps the "
                "difference as a part that no goal changes; if a wrapper rescales rewards or "
                "goals, give it its own compute_reward."
            )
        return steps, rows, terms

    def goal_terms(self, steps: Steps) -> tuple[Rows, Tensor]:
        """Where a goal changes, some envs show the new one at once and others a step late."""
        rows, shown_next = Rows.of(steps), steps.next_observation.desired_goal
        terms: Tensor = self.reward(rows)
        if self.overrides_reward or not may_hold(shown_next != rows.desired):
            return rows, terms
        xp, others = terms.__array_namespace__(), self.reward(rows.with_goals(shown_next))
        late = agree(others, steps.reward) & ~agree(terms, steps.reward)
        rows = rows.with_goals(xp.where(late[:, None], shown_next, rows.desired))
        return rows, xp.where(late, others, terms)

    @property
    def learned(self) -> Any:
        """The arrays that `observe` changes, if any, which a compiled loop must carry."""
        return None

    def for_params(self) -> dict[str, Any]:
        """What it has learned, for params.json."""
        return {}

    def with_learned(self, learned: Any) -> "Goals":
        return self

    @property
    def _calls_left(self) -> Array:
        return np.array([len(function.batched_calls) for function in self.functions], int)

    @_calls_left.setter
    def _calls_left(self, counts: Array) -> None:
        for function, count in zip(self.functions, counts, strict=False):
            del function.batched_calls[: max(0, len(function.batched_calls) - count)]

    def note_slow_calls(self) -> None:
        for name in (one.name for one in self.functions if one.batches_with is None):
            self.say_once(
                f"{name}() does not give the same values for a batch as for single goals, "
                "so it is called row by row, which is slow."
            )

    def say_once(self, notice: str) -> None:
        if notice not in self._said:
            self._said.add(notice)
            self.notices.append(notice)


def _as_place(name: str, value: Any) -> Any:
    """None, a function, a tuple of numbers, or the text of a key or a slice."""
    if value is None or callable(value) or str(value).lower() in ("none", "auto"):
        return value if callable(value) else None
    if isinstance(value, slice) and value.step in (None, 1):
        value = ":".join("" if end is None else str(end) for end in (value.start, value.stop))
    try:
        listed = value.strip("[]").replace(",", " ").split() if isinstance(value, str) else value
        numbers = np.array(listed, "f8").ravel()
    except (TypeError, ValueError, OverflowError):
        if isinstance(value, str):
            return value
        numbers = np.zeros(0)
    if name != "desired" or not (numbers.size and np.isfinite(numbers).all()):
        forms = "a key, a slice such as 0:3" + ", finite numbers" * (name == "desired")
        raise InputError(f"{name} must be {forms} or a function, not {value!r}.")
    return tuple(numbers.tolist())


def _as_tolerance(value: Any) -> Any:
    """None, a number, or a tuple of several, from Python values or from text."""
    if value is None or str(value).lower() in ("none", "auto"):
        return None
    try:
        numbers = np.array(
            value.replace(",", " ").split() if isinstance(value, str) else value, "f8"
        )
    except (TypeError, ValueError, OverflowError):
        numbers = np.zeros(1)
    if isinstance(value, bool) or not ((numbers > 0).all() and np.isfinite(numbers).any()):
        raise InputError(
            f"tolerance must be a number above 0, or one for each number of a goal, not {value!r}."
        )
    return numbers.item() if numbers.size == 1 else tuple(numbers.ravel().tolist())
