"""A callback's handle on the training envs, wherever they live."""

import contextlib
import dataclasses
import functools
import operator
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import cloudpickle
import gymnasium as gym
import numpy as np

from afterwit.core import sharing
from afterwit.core.errors import InputError, describe
from afterwit.envs.adapters import adapted
from afterwit.envs.robot import Robot
from afterwit.envs.vectors.vector import GymVector, Vector

# A method, a name, and the arguments and keywords as JSON. Those are None if it cannot hold them.
Change = list[Any]
_CONTAINERS: dict[str, Any] = {"tuple": tuple, "set": set, "dict": dict}
# What has been done to each of the user's vectors that is still alive, so none is done twice.
_MADE_TO = weakref.WeakKeyDictionary[Any, list[Change]]()


@dataclasses.dataclass
class TrainingEnvs:
    """Has the methods of a Gymnasium vector env. It never reaches the copies that tests play.

    Attributes:
        num_envs: How many there are, in all workers and on all ranks.
    """

    _vector: Vector
    _gather: Callable[[Any], list[Any]]  # Over the ranks.
    _rank: int
    _reward_env: Any  # The copy whose compute_reward hindsight calls, if any. It gets every change.
    _before_change: Callable[[], None]

    def __post_init__(self) -> None:
        sizes = self._gather(self._vector.size)
        self.num_envs, self._first = sum(sizes), sum(sizes[: self._rank])
        self._changes: list[Change] | None = None  # While it is open.
        self._with_env: Callable[[Callable[[], Any]], Any] = operator.call  # On the env's thread.

    def get_attr(self, name: str) -> tuple[Any, ...]:
        """Each env's attribute, or that of one of its wrappers."""
        return self._ask("get_attr", name, (), {})

    def call(self, name: str, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Calls each env's method, and returns the results."""
        if not (isinstance(self._vector, GymVector) and self._vector.borrowed):
            answers = self._ask("call", name, args, kwargs)
            self._note("call", name, args, kwargs)
            return answers
        # It may move a robot, so `resume` sets the attributes that it changed, and calls nothing.

        def around() -> tuple[Any, ...]:
            (before,), answers = (
                self._vector.apply(_attributes),
                self._ask_here("call", name, args, kwargs),
            )
            return before, answers, self._vector.apply(_attributes)[0]

        before, answers, after = self._with_env(around)
        for key, value in after.items():
            if repr(value) != repr(before.get(key)):
                self._note("set_attr", key, ([_from_json(value)],), {})
        return tuple(answers)

    def set_attr(self, name: str, values: Any) -> None:
        """Sets an attribute that the envs have. A list or a tuple holds a value for each env."""
        if isinstance(values, list | tuple) and len(values) != self.num_envs:
            raise InputError(
                f"set_attr takes a list or tuple as one value for each of the {self.num_envs} "
                f"envs, and got {len(values)}; to give all the same, pass [value] * envs.num_envs."
            )
        if isinstance(values, list | tuple) and getattr(self._vector, "shares_one_env", False):
            raise InputError("These envs share one simulator, so they take one value for all.")
        self._ask("set_attr", name, (values,), {})
        self._note("set_attr", name, (values,), {})

    @contextlib.contextmanager
    def _opened(self, changes: list[Change]) -> Iterator[None]:
        """Within it rank 0 asks, and the others serve it. It notes `changes` for a checkpoint."""
        self._changes = changes
        try:
            yield
        finally:
            self._changes = None
            _MADE_TO.update(dict.fromkeys(self._users_vectors(), changes[:]))
            while request := self._gather(None)[0]:
                self._serve(request)

    def _restore(self, changes: list[Change]) -> Iterator[str]:
        """Makes them again, and yields why for each that cannot be made. All ranks call it."""
        if any(_MADE_TO.get(one, [])[: len(changes)] == changes for one in self._users_vectors()):
            return
        if any(method == "call" for method, *_ in changes):  # A method may expect an episode.
            self._vector.reset(envs := list(range(self._vector.size)), envs)
        for method, name, *saved in changes:
            arguments = sharing.restored(_from_json(saved))
            if None in arguments or sharing.withheld(arguments):
                yield f"{method}({name!r}) had a value that a checkpoint cannot hold."
                continue
            answers = self._serve(cloudpickle.dumps((method, name, *arguments)), is_new=False)
            yield from {str(one) for one in answers if isinstance(one, InputError)}

    def _note(self, method: str, name: str, args: Any, kwargs: Any) -> None:
        assert self._changes is not None
        sharing.remember_paths([args, kwargs])
        try:
            arguments = _to_json(sharing.shareable([list(args), kwargs], name))
        except TypeError:
            arguments = [None, None]
        changes = self._changes
        if method == "set_attr":  # It replaces the last value, unless a call may have read that.
            first = max((at + 1 for at, one in enumerate(changes) if one[0] == "call"), default=0)
            changes[first:] = [one for one in changes[first:] if one[1] != name]
        changes.append([method, name, *arguments])

    def _users_vectors(self) -> list[Any]:
        if not self._vector.borrowed or isinstance(self._vector, GymVector):
            return []
        return self._vector.apply(lambda env, _: getattr(env.unwrapped, "venv", env.unwrapped))

    def _ask(self, *request: Any) -> tuple[Any, ...]:
        return tuple(self._with_env(lambda: self._ask_here(*request)))

    def _ask_here(self, *request: Any) -> tuple[Any, ...]:
        if self._changes is None:
            raise InputError("report.envs works only while the callback runs.")
        answers = self._serve(self._gather(cloudpickle.dumps(request))[0])
        for failure in (one for one in answers if isinstance(one, InputError)):
            raise failure
        if not answers:
            raise InputError("These envs are no Python objects, so report.envs cannot reach them.")
        return answers

    def _serve(self, request: bytes, is_new: bool = True) -> tuple[Any, ...]:
        if self._reward_env is not None and cloudpickle.loads(request)[0] != "get_attr":
            if is_new:
                self._before_change()
            _answers(request, is_new, 0, self._reward_env, 0)
        own = self._vector.apply(functools.partial(_answers, request, is_new, self._first))
        return tuple(one for theirs in self._gather(own) for copies in theirs for one in copies)


def _answers(request: bytes, is_new: bool, first: int, env: Any, index: int) -> list[Any]:
    """Of an env, or of those in a vector. A failure is returned, so that all ranks stay in step."""
    method, name, args, kwargs = cloudpickle.loads(request)
    is_for_each = method == "set_attr" and isinstance(args[0], list | tuple)
    try:
        if isinstance(env, gym.vector.VectorEnv):
            args = [[args[0]] * env.num_envs] if method == "set_attr" and not is_for_each else args
            return list(getattr(adapted(env), method)(name, *args, **kwargs))
        if method == "set_attr":
            if is_new:  # So a misspelt name is refused. A restored one may first appear in reset().
                env.get_wrapper_attr(name)
            owner = env if env.has_wrapper_attr(name) else env.unwrapped
            return [
                owner.set_wrapper_attr(name, args[0][first + index] if is_for_each else args[0])
            ]
        found = env.get_wrapper_attr(name)
        return [found(*args, **kwargs) if callable(found) or args or kwargs else found]
    except Exception as error:
        return [InputError(f"{method}({name!r}) failed on a training env ({describe(error)}).")]


def _attributes(env: Any, index: int) -> dict[str, Any]:
    """Those of an env and its wrappers that JSON can hold."""
    found = _attributes(env.env, index) if isinstance(env, gym.Wrapper) else {}
    for name, value in () if isinstance(env, Robot) else list(vars(env).items()):
        with contextlib.suppress(TypeError, RecursionError):
            found[name] = _to_json(value)
    return found


def _to_json(value: Any) -> Any:
    kind = type(value)
    if value is None or kind in (bool, int, float, str):
        return value
    if kind is list:
        return list(map(_to_json, value))
    if kind in _CONTAINERS.values():
        return {f"__{kind.__name__}__": _to_json(list(value.items() if kind is dict else value))}
    is_scalar = isinstance(value, np.generic)
    is_array = is_scalar or hasattr(value, "__array_namespace__")
    if is_array and (array := np.asarray(value)).dtype.kind in "biufU":
        shape = None if is_scalar else list(array.shape)
        return {"__array__": [array.ravel().tolist(), array.dtype.str, shape]}
    raise TypeError(f"JSON cannot hold a {kind.__name__}")


def _from_json(saved: Any) -> Any:
    match saved:
        case list():
            return list(map(_from_json, saved))
        case {"__array__": [values, dtype, shape]}:
            array = np.array(values, dtype)
            return array[0] if shape is None else array.reshape(shape)
    for name, kind in _CONTAINERS.items():
        if isinstance(saved, dict) and f"__{name}__" in saved:
            return kind(_from_json(saved[f"__{name}__"]))
    return saved
