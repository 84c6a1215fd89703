"""Where an ordinary env has its achieved goal, its desired goal and the robot's tip."""

import dataclasses
import functools
import re
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from afterwit.core import code
from afterwit.core.errors import InputError, describe, unknown
from afterwit.core.spaces import Spaces
from afterwit.core.spaces.goals import GOAL_KEYS
from afterwit.core.spaces.parts import Part
from afterwit.envs.adapters import layers, row_of
from afterwit.goals.task import SLICE, GoalTask

WHOLE = "observation"  # The key of an observation that is no dict.
TIP = "declared_tip"  # The key of a tip that a function gives.
_FIELDS = dict(zip((*GOAL_KEYS, TIP), ("achieved", "desired", "tip"), strict=True))


@dataclasses.dataclass(frozen=True)
class Places:
    """Makes a goal env's observation of an env's own. A model keeps all of it but `task`.

    Attributes:
        sources: For each new key, [key, start, stop], {"constant": numbers}, or "function".
        widths: Of each new key.
        read: The width of each of the env's keys that is read or hidden.
        hidden: The indices of each of those keys that hold the desired goal.
        task: It has the functions.
    """

    sources: Mapping[str, Any]
    widths: Mapping[str, int]
    read: Mapping[str, int]
    hidden: Mapping[str, list[int]]
    task: GoalTask | None = None

    @classmethod
    def find(cls, task: GoalTask, env: gym.Env[Any, Any]) -> "Places":
        """The env is reset only if the task has a function."""
        space, sources, widths = by_key(env.observation_space), dict[str, Any](), {}
        if any(isinstance(layer, gym.wrappers.NormalizeObservation) for layer in layers(env)):
            raise InputError(
                "NormalizeObservation would move the declared goals; remove it, as the learners "
                "normalise their own inputs."
            )
        start = functools.cache(lambda: env.reset(seed=0))
        for key, field in _FIELDS.items():
            place = getattr(task, field) or (key if key in space else None)
            if callable(place):
                sources[key], widths[key] = code.UNSAVED, len(_called(field, place, *start()))
            elif isinstance(place, tuple):
                sources[key], widths[key] = {"constant": list(place)}, len(place)
            elif key != TIP:
                if place is None:
                    raise InputError(f"The env has no {key}, so that must be declared too.")
                sources[key] = _, first, stop = span_of(field, place, space)
                widths[key] = stop - first
        if (achieved := widths[GOAL_KEYS[0]]) != (desired := widths[GOAL_KEYS[1]]):
            raise InputError(f"The achieved goal has {achieved} numbers, the desired {desired}.")
        hidden = _copied(task.desired, *start()) if callable(task.desired) else {}
        if isinstance(source := sources[GOAL_KEYS[1]], list):
            hidden = {source[0]: list(range(*source[1:]))}
        keys = [*hidden, *(one[0] for one in sources.values() if isinstance(one, list))]
        return cls(sources, widths, {key: space[key].shape[0] for key in keys}, hidden, task)

    @property
    def saved(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("sources", "widths", "read", "hidden")}

    @property
    def functions(self) -> list[str]:
        """The fields of the task that were functions."""
        return [_FIELDS[key] for key, source in self.sources.items() if source == code.UNSAVED]

    def require_functions(self) -> None:
        for field in self.functions:
            if not callable(getattr(self.task, field, None)):
                raise InputError(
                    f"The task's {field} was a function, which is not saved. Pass the task again, "
                    "as in load(model, task=task), or --trust if it was named as module:name."
                )

    def space(self, own: gym.Space[Any]) -> gym.spaces.Dict:
        parts = dict(by_key(own))
        self.require_widths({key: getattr(part, "shape", None) for key, part in parts.items()})
        for key, kept in self._kept.items():
            part = parts.pop(key)
            if isinstance(part, gym.spaces.Box) and kept.size:
                parts[key] = gym.spaces.Box(part.low[kept], part.high[kept], dtype=part.dtype.type)
        new = {k: gym.spaces.Box(-np.inf, np.inf, (n,), np.float64) for k, n in self.widths.items()}
        return gym.spaces.Dict(parts | new)

    def own_parts(self, spaces: Spaces) -> list[Part]:
        """What the env's own observation must have, for a policy with these spaces."""
        plain = [part for part in spaces.parts if part.key not in (*self.read, *self.sources)]
        return sorted(
            [*plain, *(Part((k,), (n,)) for k, n in self.read.items())], key=lambda p: p.label
        )

    def require_fit(self, spaces: Spaces) -> None:
        """Of a model's spaces, as anyone may have edited its file."""
        if max(self.read.values(), default=0) > spaces.state_width + 2 * spaces.goal_width:
            raise ValueError("the goals are in a wider observation than the model has")
        if not self.functions:
            goals = self({key: np.zeros(width) for key, width in self.read.items()})
            if any(goals[key].shape != spaces.goal_shape for key in GOAL_KEYS):
                raise ValueError("the goals are not of the model's shape")

    def require_widths(self, shapes: Mapping[str, Any]) -> None:
        for key, width in self.read.items():
            if tuple(shapes.get(key) or ())[-1:] != (width,):
                found = f"has shape {shapes[key]}" if key in shapes else "is missing"
                raise InputError(f"The goals need {key} with {width} numbers, and it {found}.")

    def __call__(self, observation: Any, info: Any = None, rows: int | None = None) -> Any:
        """Also for a batch, in NumPy or JAX. Functions are called on each of so many `rows`."""
        seen = dict(by_key(observation))
        self.require_widths({key: np.shape(seen[key]) for key in self.read if key in seen})
        seen |= {k: np.asarray(seen[k]) for k in self.read if isinstance(seen[k], list | tuple)}
        new, info = dict[str, Any](), {} if info is None else info
        for key, source in self.sources.items():
            if source == code.UNSAVED:
                call = functools.partial(_called, _FIELDS[key], getattr(self.task, _FIELDS[key]))
                new[key] = (
                    call(observation, info)
                    if rows is None
                    else np.array([call(*row_of((observation, info), n)) for n in range(rows)])
                )
            elif isinstance(source, Mapping):
                new[key] = np.broadcast_to(source["constant"], new[GOAL_KEYS[0]].shape)
            else:
                new[key] = seen[source[0]][..., source[1] : source[2]]
        for key, kept in self._kept.items():
            values = seen.pop(key)
            seen |= {key: values[..., kept]} if kept.size else {}
        return seen | new

    @functools.cached_property
    def _kept(self) -> dict[str, Any]:
        return {key: np.delete(np.arange(self.read[key]), at) for key, at in self.hidden.items()}


def by_key(observation: Any) -> Any:
    """Of an observation, or of its space."""
    return observation if isinstance(observation, Mapping) else {WHOLE: observation}


def span_of(field: str, place: str, space: Mapping[str, Any]) -> list[Any]:
    """The key, the start and the stop that a key, START:STOP or KEY[START:STOP] names."""
    match = None if place in set(space) else re.fullmatch(SLICE, place)
    key = match["key"] or WHOLE if match else place
    if key not in set(space):
        if key == WHOLE:
            keys = ", ".join(space)
            raise InputError(f"The observation is a dict, so {field} needs KEY[{place}]: {keys}.")
        if list(space) == [WHOLE]:
            raise InputError(f"{field} must be a slice such as 0:3, as there is no key {key!r}.")
        raise unknown(f"observation key for {field}", key, space)
    if not isinstance(space[key], gym.spaces.Box) or len(space[key].shape) != 1:
        raise InputError(f"{field} needs a Box of one axis, not {space[key]}; give a function.")
    width = space[key].shape[0]
    ends = [int(match[end]) if match and match[end] else None for end in ("start", "stop")]
    span = range(width)[slice(*ends)]
    if not span or any(abs(end or 0) > width for end in ends):
        raise InputError(f"{field} is {place}, which is no part of {key}'s {width} numbers.")
    return [key, span.start, span.stop]


def _called(field: str, function: Any, observation: Any, info: Any) -> Any:
    try:
        return np.array(function(observation, info), np.float64).ravel()
    except Exception as error:
        raise InputError(
            f"The task's {field} must give numbers for an observation and its info, from reset() "
            f"as from step() ({describe(error)})."
        ) from error


def _copied(function: Any, observation: Any, info: Any) -> dict[str, list[int]]:
    """The numbers of an observation that a function passes on as they are, however they change."""
    arrays = by_key(observation).items()
    own = {k: v for k, v in arrays if np.ndim(v) == 1 and np.asarray(v).dtype.kind == "f"}
    copied, rng = {k: np.ones(len(v), bool) for k, v in own.items()}, np.random.default_rng(0)
    for _ in range(3):
        moved = {key: values + rng.uniform(-0.01, 0.01, len(values)) for key, values in own.items()}
        seen = observation | moved if isinstance(observation, dict) else moved.get(WHOLE)
        goal = _called("desired", function, seen, info) if moved else ()
        for key, values in moved.items():
            copied[key] = copied[key] & np.isclose(values[:, None], goal, 1e-6, 0).any(axis=1)
    return {key: np.flatnonzero(found).tolist() for key, found in copied.items() if found.any()}
