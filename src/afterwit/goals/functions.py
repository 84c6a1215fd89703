"""Calling a reward or termination function on many rows, however it was written."""

import dis
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from afterwit.core import infos
from afterwit.core.errors import InputError, describe
from afterwit.core.spaces.goals import flat_goal_space, unflatten_goal
from afterwit.core.steps import Array, Steps
from afterwit.maths.arrays import is_traced
from afterwit.maths.moments import Tensor

Function = Callable[[Array, Array, Any], Any]

# The forms that libraries give a batch's info. A function that is content with any gets the first.
_BATCHED_INFO: dict[str, Callable[[Any], Any]] = {
    "an empty info": lambda rows: {},
    "a sequence of info dicts": lambda rows: rows,  # Stable-Baselines3
    "a dict of info arrays": lambda rows: infos.as_columns(rows, least_axes=1),
    "a dict of info columns": lambda rows: infos.as_columns(rows, least_axes=2),  # Baselines
    "no info": lambda rows: None,
}
_CHECKED_EPISODES = 20  # After these, a function that reads no info has taken all its branches.


class Rows(NamedTuple):
    """Arguments for a goal function: flat goals, and an array of the steps' info dicts."""

    achieved: Array
    desired: Array
    info: Array

    @staticmethod
    def of(steps: Steps) -> "Rows":
        achieved, desired = steps.next_observation.achieved_goal, steps.observation.desired_goal
        return Rows(achieved, desired, steps.info)

    @staticmethod
    def join(*parts: "Rows") -> "Rows":
        return Rows(*map(np.concatenate, zip(*parts, strict=True)))

    def at(self, index: Any) -> "Rows":
        if isinstance(index, slice):
            return Rows(*(part[index] for part in self))
        return Rows(*(part.take(np.asarray(index), axis=0) for part in self))  # It is quicker.

    def with_goals(self, desired: Array) -> "Rows":
        xp: Any = self.achieved.__array_namespace__()
        return self._replace(desired=xp.broadcast_to(desired, self.achieved.shape))

    def with_info(self, info: infos.Info) -> "Rows":
        return self._replace(info=np.full(len(self.info), info))


class GoalFunction:
    """Single rows are the truth. A batched call is used for as long as its values agree."""

    traced: Callable[[Tensor, Tensor], Tensor]  # For rows of goals; the compiled driver sets it.

    def __init__(
        self,
        name: str,
        function: Function,
        space: gym.Space[Any],
        examples: Rows,
        batched_forms: Sequence[Function] = (),  # Ours, for known envs whose own does not batch.
    ) -> None:
        self.name, self.function = name, function
        self.given_space, self.space = space, flat_goal_space(space)
        self.reads_info = reads_info(function)
        self._episodes = 0
        self._one_row = self._call_for_one_row(examples)
        forms = list(_BATCHED_INFO) if self.reads_info else ["an empty info"]
        # A function and a form of info. The first is in use, and none means row by row.
        self.batched_calls = [(one, form) for one in (function, *batched_forms) for form in forms]
        self._drop_calls_that_disagree(examples)

    @property
    def batches_with(self) -> str | None:
        """The form of info in which it is asked for batches; None if it is asked row by row."""
        return self.batched_calls[0][1] if self.batched_calls else None

    @property
    def is_replaced(self) -> bool:
        return bool(self.batched_calls) and self.batched_calls[0][0] is not self.function

    def __call__(self, rows: Rows) -> Array:
        """One value for each row."""
        if is_traced(rows.achieved):
            values: Array = self.traced(rows.achieved, rows.desired)
            return values
        while self.batched_calls and len(rows.info):
            try:
                return self._batch(*self.batched_calls[0], rows)
            except Exception:  # These rows have an info that this call cannot take.
                del self.batched_calls[0]
        return self.row_by_row(rows)

    def row_by_row(self, rows: Rows) -> Array:
        try:
            return np.array([self._one_row(rows, row) for row in range(len(rows.info))], "f4")
        except Exception as error:
            raise self._refusal(error) from error

    def recheck(self, episode: Rows) -> None:
        """The examples may have lacked what matters, such as a crash; every episode is one more."""
        self._episodes += 1
        is_due = self.reads_info or self._episodes <= _CHECKED_EPISODES
        if self.batched_calls and is_due and not is_traced(episode.achieved):
            relabelled = map(episode.with_goals, (episode.achieved[-1], episode.achieved))
            self._drop_calls_that_disagree(Rows.join(episode, *relabelled))

    def _drop_calls_that_disagree(self, rows: Rows) -> None:
        expected = self.row_by_row(rows)

        def agrees(part: slice) -> bool:
            try:
                values = self._batch(*self.batched_calls[0], rows.at(part))
            except Exception:  # It was not written for this.
                return False
            return np.allclose(values, expected[part], atol=1e-6, equal_nan=True)

        # An index meant for a goal's numbers picks a row instead, which the smallest batch lacks.
        while self.batched_calls and not (agrees(slice(None)) and agrees(slice(2))):
            del self.batched_calls[0]

    def _call_for_one_row(self, examples: Rows) -> Callable[[Rows, int], float]:
        def alone(rows: Rows, row: int) -> float:
            goals = self._as_goal(rows.achieved[row]), self._as_goal(rows.desired[row])
            info = dict(rows.info[row] or {})
            value: float = np.asarray(self.function(*goals, info), float).item()
            return value

        def in_a_batch(form: str) -> Callable[[Rows, int], float]:
            return lambda rows, row: float(self._batch(self.function, form, rows.at([row]))[0])

        errors = []
        for call in (alone, *map(in_a_batch, list(_BATCHED_INFO)[int(self.reads_info) :])):
            try:
                for row in range(len(examples.info)):
                    call(examples, row)
                return call
            except Exception as error:
                errors.append(error)
        raise self._refusal(errors[0]) from errors[0]

    def _batch(self, function: Function, form: str, rows: Rows) -> Array:
        info = _BATCHED_INFO[form](rows.info)
        values = function(self._as_goal(rows.achieved), self._as_goal(rows.desired), info)
        return np.asarray(values, dtype=np.float32).reshape(len(rows.info))

    def _as_goal(self, flat: Array) -> Any:
        """A copy, since some functions write to their arguments."""
        return unflatten_goal(self.given_space, flat)

    def _refusal(self, error: Exception) -> InputError:
        return InputError(
            f"{self.name}(achieved_goal, desired_goal, info) must give one number from two goals "
            f"and the numbers, arrays and text in a step's info, but it failed ({describe(error)})."
        )


def agree(values: Tensor, others: Tensor) -> Tensor:
    xp = values.__array_namespace__()
    return xp.isclose(values, others, rtol=1e-4, atol=1e-6, equal_nan=True)


def reads_info(function: Function) -> bool:
    """False only if the code never mentions it. Trial calls could miss a rarely taken branch."""
    if (known := getattr(function, "reads_info", None)) is not None:  # Of the code that it wraps.
        return bool(known)
    try:
        name = list(inspect.signature(function, follow_wrapped=False).parameters)[2]
        code = function.__code__
    except (AttributeError, IndexError, TypeError, ValueError):
        return True
    mentions = (instruction.argval for instruction in dis.get_instructions(code))
    return any(name in m if isinstance(m, tuple) else name == m for m in mentions)
