"""Recorded episodes, which hold an env's own steps and observations, as a run sees them."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Dict

from afterwit.data.dataset import ACTIONS, INFOS, REWARDS, Dataset, is_observed
from afterwit.data.recording import OBSERVATIONS, part_of
from afterwit.envs.places import Places
from afterwit.envs.view import Viewed


@dataclasses.dataclass(frozen=True, eq=False)
class _Derived(Dataset):
    original: Any = None

    def save(self, path: Path, *, compress: bool = False) -> None:
        """A resumed run derives it again."""
        self.original.save(path, compress=compress)


def as_seen_in(env: Any, data: Dataset) -> Dataset:
    if not isinstance(env, Viewed):
        return data
    view, columns = env.view, dict(data.columns)
    if view.places:
        columns = {n: v for n, v in columns.items() if not is_observed(n)}
        columns |= _with_goals(data, view.places, isinstance(env.env.observation_space, Dict))
    if view.success_key and INFOS in columns:
        flagged = (
            view.with_flag(i) if view.success_key in (i or ()) else i for i in columns[INFOS]
        )
        columns[INFOS] = np.fromiter(flagged, object)
    new = dataclasses.replace(data, columns=columns)
    new = _held(new, env.holds, env.pays_last) if env.holds > 1 else new
    own = {field.name: getattr(new, field.name) for field in dataclasses.fields(new)}
    return _Derived(**own, original=data)


def _with_goals(data: Dataset, places: Places, has_keys: bool) -> dict[str, Any]:
    own = {part_of(name): values for name, values in data.observations.items()}
    rows = int(data.lasts[-1]) + 1
    given: list[Any] = list(data.columns.get(INFOS, [{}] * rows)) if places.functions else []
    # A row holds the info of the step that leaves it. That of a reset is not recorded.
    starts = set(data.firsts.tolist())
    before = [given[row - (row not in starts)] or {} for row in range(len(given))]
    seen = places(own if has_keys or len(own) > 1 else next(iter(own.values())), before, rows)
    return {f"{OBSERVATIONS}/{key}": np.ascontiguousarray(v) for key, v in seen.items()}


def _held(data: Dataset, repeat: int, pays_last: bool) -> Dataset:
    """Every `repeat` steps become one. Its action is their mean, or if discrete the first."""
    starts = list[int]()  # The rows that stay: each new step's first, and each episode's last.
    for first, last in zip(data.firsts, data.lasts, strict=True):
        starts += [*range(first, last, repeat), last]
    first, last = np.array(starts), np.array([*starts[1:], starts[-1] + 1]) - 1
    columns = {name: values[first] for name, values in data.columns.items()}
    actions, counts = data.columns[ACTIONS], last + 1 - first
    notes = data.notes
    if (actions != np.repeat(columns[ACTIONS], counts, axis=0)).any():
        is_real = actions.dtype.kind == "f"
        if is_real:
            means = np.add.reduceat(actions.astype(float), first).T / counts
            columns[ACTIONS] = means.T.astype(actions.dtype)
        notes += (
            f"The recorded actions change within action_repeat's {repeat} steps, so "
            f"{'their mean' if is_real else 'the first'} stands for them.",
        )
    if (rewards := data.columns.get(REWARDS)) is not None:
        columns[REWARDS] = rewards[last] if pays_last else np.add.reduceat(rewards, first)
    if INFOS in columns:
        columns[INFOS] = data.columns[INFOS][last]
    return dataclasses.replace(
        data, columns=columns, lengths=-(-data.lengths // repeat), notes=notes
    )
