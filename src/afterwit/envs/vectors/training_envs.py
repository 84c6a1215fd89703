"""A callback's handle on the training envs, wherever they live."""

import contextlib
import dataclasses
import functools
import json
from collections.abc import Callable, Iterator
from typing import Any

import cloudpickle
import gymnasium as gym
import numpy as np

from afterwit.core.errors import InputError, describe
from afterwit.envs.vectors.vector import Vector


@dataclasses.dataclass
class TrainingEnvs:
    """Has the methods of a Gymnasium vector env. It never reaches the copies that tests play.

    Attributes:
        num_envs: How many there are, in all workers and on all ranks.
    """

    _vector: Vector
    _gather: Callable[[Any], list[Any]]  # Over the ranks.
    _rank: int
    _spare: Any  # The copy whose compute_reward hindsight calls, if any. It follows every change.
    _before_change: Callable[[], None]

    def __post_init__(self) -> None:
        sizes = self._gather(self._vector.size)
        self.num_envs, self._first = sum(sizes), sum(sizes[: self._rank])
        self._assigned: dict[str, Any] | None = None  # While it is open.

    def get_attr(self, name: str) -> tuple[Any, ...]:
        """Each env's attribute, or that of one of its wrappers."""
        return self._ask("get_attr", name, (), {})

    def call(self, name: str, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Calls each env's method, and returns the results."""
        return self._ask("call", name, args, kwargs)

    def set_attr(self, name: str, values: Any) -> None:
        """Sets an attribute that the envs have. A list or a tuple holds a value for each env."""
        each = values if isinstance(values, list | tuple) else [values] * self.num_envs
        if len(each) != self.num_envs:
            raise InputError(
                f"set_attr takes a list or tuple as one value for each of the {self.num_envs} "
                f"envs, and got {len(each)}; to give all the same, pass [value] * envs.num_envs."
            )
        if each is values and getattr(self._vector, "shares_one_env", False):
            raise InputError("These envs share one simulator, so they take one value for all.")
        self._ask("set_attr", name, (each,), {})
        assert self._assigned is not None
        self._assigned.pop(name, None)
        with contextlib.suppress(TypeError, ValueError):  # A checkpoint holds only plain values.
            self._assigned[name] = json.loads(json.dumps(values, default=np.generic.item))

    @contextlib.contextmanager
    def _opened(self, assigned: dict[str, Any]) -> Iterator[None]:
        """Within it rank 0 asks, and the others serve it. `assigned` notes each `set_attr`."""
        self._assigned = assigned
        try:
            yield
        finally:
            self._assigned = None
            while request := self._gather(None)[0]:
                self._serve(request)

    def _restore(self, assigned: dict[str, Any]) -> None:
        """Sets again what a callback had set when the run was saved. All ranks call it."""
        for name, values in assigned.items():
            each = values if isinstance(values, list) else [values] * self.num_envs
            self._serve(cloudpickle.dumps(("set_attr", name, (each,), {})), is_change=False)

    def _ask(self, *request: Any) -> tuple[Any, ...]:
        if self._assigned is None:
            raise InputError("report.envs works only while the callback runs.")
        answers = self._serve(self._gather(cloudpickle.dumps(request))[0])
        for failure in (one for one in answers if isinstance(one, InputError)):
            raise failure
        if not answers:
            raise InputError("These envs are no Python objects, so report.envs cannot reach them.")
        return answers

    def _serve(self, request: bytes, is_change: bool = True) -> tuple[Any, ...]:
        if self._spare is not None and cloudpickle.loads(request)[0] != "get_attr":
            if is_change:
                self._before_change()
            _answers(request, 0, self._spare, 0)
        own = self._vector.apply(functools.partial(_answers, request, self._first))
        return tuple(one for theirs in self._gather(own) for copies in theirs for one in copies)


def _answers(request: bytes, first: int, env: Any, index: int) -> list[Any]:
    """Of an env, or of those in a vector. A failure is returned, so that all ranks stay in step."""
    method, name, args, kwargs = cloudpickle.loads(request)
    try:
        if isinstance(env, gym.vector.VectorEnv):
            return list(getattr(env.unwrapped, method)(name, *args, **kwargs) or [None])
        found = env.get_wrapper_attr(name)  # So a misspelt name is refused, and not set.
        if method == "set_attr":
            return [env.set_wrapper_attr(name, args[0][first + index])]
        return [found(*args, **kwargs) if callable(found) or args or kwargs else found]
    except Exception as error:
        return [InputError(f"{method}({name!r}) failed on a training env ({describe(error)}).")]
