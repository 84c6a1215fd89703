"""An env that shows logged episodes, for a run that has no other. It has the data's spaces."""

from typing import Any

import gymnasium as gym
import numpy as np

from afterwit.core.steps import Array
from afterwit.data.dataset import ACTIONS, Dataset, chunks


class StandIn(gym.Env[Any, Any]):
    """It ignores actions. Its bounds are the logged extremes, which are known to work."""

    def __init__(self, data: Dataset) -> None:
        self._data, self._row, self._last = data, 0, 0
        self._columns = {tuple(name.split("/")[1:]): v for name, v in data.observations.items()}
        for (key, *path), values in [(p, v) for p, v in self._columns.items() if p]:
            if key == "achieved_goal":
                self._columns.setdefault(("desired_goal", *path), values)
        self.observation_space = _nested(
            {path: _space_of(values) for path, values in self._columns.items()}, gym.spaces.Dict
        )
        self.action_space = _action_space(data.columns[ACTIONS])

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        episode = self.np_random.choice(np.flatnonzero(self._data.lengths))
        self._row, self._last = self._data.firsts[episode], self._data.lasts[episode]
        return self._at(self._row), {"goal": self._at(self._last)}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._row += 1
        return self._at(self._row), 0.0, False, bool(self._row == self._last), {}

    def _at(self, row: int) -> Any:
        """A desired goal that the data lacks is the one that the episode ends at."""
        seen = {path: values[row] for path, values in self._columns.items()}
        for path, values in self._columns.items():
            if path[:1] == ("desired_goal",) and values is self._columns.get(_achieved(path)):
                seen[path] = values[self._last]
        return _nested(seen, dict)


def _achieved(path: tuple[str, ...]) -> tuple[str, ...]:
    return ("achieved_goal", *path[1:])


def _nested(leaves: dict[tuple[str, ...], Any], kind: Any) -> Any:
    if () in leaves:
        return leaves[()]
    keys = sorted({path[0] for path in leaves})
    inner = ({path[1:]: v for path, v in leaves.items() if path[0] == key} for key in keys)
    return kind({key: _nested(own, kind) for key, own in zip(keys, inner, strict=True)})


def _space_of(values: Array) -> gym.spaces.Box:
    if values.dtype == np.uint8 and values.ndim > 2:
        return gym.spaces.Box(0, 255, values.shape[1:], np.uint8)
    return gym.spaces.Box(-np.inf, np.inf, values.shape[1:], np.float64)


def _action_space(actions: Array) -> gym.Space[Any]:
    low = np.min([actions[part].min(axis=0) for part in chunks(actions)], axis=0)
    high = np.max([actions[part].max(axis=0) for part in chunks(actions)], axis=0)
    if actions.dtype.kind == "f":
        return gym.spaces.Box(np.asarray(low, "f4"), np.asarray(high, "f4"), actions.shape[1:])
    first = np.minimum(np.asarray(low, np.int64), 0)
    if actions.ndim == 1:
        return gym.spaces.Discrete(int(high) - int(first) + 1, start=int(first))
    return gym.spaces.MultiDiscrete(high - first + 1, start=first)
