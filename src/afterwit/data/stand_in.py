"""An env that shows logged episodes, for a run that has no other. It has the data's spaces."""

import dataclasses
from typing import Any

import gymnasium as gym
import numpy as np

from afterwit.core.errors import InputError
from afterwit.core.spaces import Spaces
from afterwit.core.spaces.goals import GOAL_KEYS
from afterwit.core.steps import Array
from afterwit.data.dataset import ACTIONS, Dataset
from afterwit.data.faults import is_outside

_MOST_CLASSES = 1024  # Of a whole number that becomes one-hot. With more it is a plain number.
_MOST_CHOICES = 100_000  # Of a discrete action.


class StandIn(gym.Env[Any, Any]):
    """It ignores actions. Its bounds are the logged extremes, which are known to work.

    With `one_hot`, a lone whole number is a Discrete, and parts named 0, 1 and so on are a Tuple.
    """

    def __init__(self, data: Dataset, one_hot: bool) -> None:
        self._data, self._row, self._last, self._one_hot = data, 0, 0, one_hot
        self._columns = {tuple(name.split("/")[1:]): v for name, v in data.observations.items()}
        self._shapes = {tuple(name.split("/")[1:]): shape for name, shape in data.shapes.items()}
        spaces = {path: self._space_of(path, values) for path, values in self._columns.items()}
        self.observation_space = self._nested(spaces, spaces, gym.spaces.Dict, gym.spaces.Tuple)
        self.action_space = _action_space(data)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        episode = self.np_random.choice(np.flatnonzero(self._data.lengths))
        self._row, self._last = self._data.firsts[episode], self._data.lasts[episode]
        return self._at(self._row), {"goal": self._at(self._last)}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._row += 1
        return self._at(self._row), 0.0, False, bool(self._row == self._last), {}

    def _at(self, row: int) -> Any:
        return self._nested(self._parts_at(row), self._parts_at(self._last), dict, tuple)

    def _parts_at(self, row: int) -> dict[Any, Any]:
        parts = {path: values[row] for path, values in self._columns.items()}
        for path, shape in self._shapes.items():  # Frames are shown as large as they once were.
            for axis, (small, large) in enumerate(zip(parts[path].shape, shape, strict=True)):
                parts[path] = parts[path].take(np.arange(large) * small // large, axis)
        return parts

    def _nested(self, now: dict[Any, Any], last: dict[Any, Any], *kinds: Any) -> Any:
        """A desired goal that the data lacks is the one that the episode ends at."""
        ends = {(GOAL_KEYS[1], *p[1:]): v for p, v in last.items() if p[:1] == GOAL_KEYS[:1]}
        if () in (leaves := ends | now):
            return leaves[()]
        keys = sorted({path[0] for path in leaves})
        own = {key: {p[1:]: v for p, v in leaves.items() if p[0] == key} for key in keys}
        inner = {key: self._nested(own[key], {}, *kinds) for key in keys}
        places = list(map(str, range(len(keys))))
        is_tuple = self._one_hot and keys == sorted(places)
        return kinds[1](map(inner.get, places)) if is_tuple else kinds[0](inner)

    def _space_of(self, path: tuple[str, ...], values: Array) -> gym.Space[Any]:
        if values.dtype == np.uint8 and values.ndim > 2:
            return gym.spaces.Box(0, 255, self._shapes.get(path, values.shape[1:]), np.uint8)
        is_class = values.ndim == 1 and values.dtype.kind != "f" and not {*path} & {*GOAL_KEYS}
        if self._one_hot and is_class:
            first = min(int(values.min()), 0)
            if (classes := int(values.max()) - first + 1) <= _MOST_CLASSES:
                return gym.spaces.Discrete(classes, start=first)
        return gym.spaces.Box(-np.inf, np.inf, values.shape[1:], np.float64)


def narrowed(env: Spaces, own: Spaces) -> Spaces:
    """An env's spaces as a policy reads them that got its `own` from data.

    Data shows neither an action's bounds nor how many values an observed whole number can take.
    """
    extremes = np.array([own.action_low, own.action_high])
    if own.action_shape == env.action_shape and not is_outside(extremes, env).any():
        env = dataclasses.replace(env, action_low=own.action_low, action_high=own.action_high)
    coded = {(part.path, part.shape): part for part in own.state}
    return dataclasses.replace(env, state=tuple(coded.get((p.path, p.shape), p) for p in env.state))


def _action_space(data: Dataset) -> gym.Space[Any]:
    actions = data.columns[ACTIONS]
    low, high = actions.min(axis=0), actions.max(axis=0)
    if len(data.lengths) == 1 and actions.ndim > 2:
        raise InputError(
            f"The data's actions have shape {actions.shape}, as if its episodes were stacked; join "
            "them along the first axis and give their lengths, or name an env with such actions."
        )
    if actions.dtype.kind == "f":
        return gym.spaces.Box(np.asarray(low, "f4"), np.asarray(high, "f4"), actions.shape[1:])
    if max(int(high.max()), -int(low.min())) >= _MOST_CHOICES:
        raise InputError(
            f"The data's actions are whole numbers, so they count as discrete, but with over "
            f"{_MOST_CHOICES:,} choices; save them as floats if they are continuous."
        )
    first = np.minimum(np.asarray(low, np.int64), 0)
    if actions.ndim == 1:
        return gym.spaces.Discrete(int(high) - int(first) + 1, start=int(first))
    return gym.spaces.MultiDiscrete(high - first + 1, start=first)
