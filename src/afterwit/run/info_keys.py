"""The entries of an episode's last info that a run logs and a score averages."""

import contextlib
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from afterwit.core.errors import printable
from afterwit.core.steps import Episode


def number(value: Any) -> float:
    """NaN for whatever is not one number or truth value."""
    with contextlib.suppress(TypeError, ValueError):
        if (array := np.asarray(value)).dtype.kind in "biuf":
            return float(array.item())
    return math.nan


def reduced(episodes: Iterable[Episode], keys: Sequence[str]) -> list[Episode]:
    """With only the numbers of `keys` in their infos, which a checkpoint can hold."""
    return [one._replace(info=dict(_numbers(one.info, keys))) for one in episodes]


def means(infos: Iterable[Mapping[str, Any]]) -> dict[str, float]:
    """Each number's mean over the infos that have it."""
    columns: dict[str, list[float]] = {}
    for key, value in (pair for info in infos for pair in _numbers(info, info)):
        columns.setdefault(key, []).append(value)
    return {key: sum(values) / len(values) for key, values in columns.items()}


def missing(infos: Sequence[Mapping[str, Any]], keys: Sequence[str]) -> dict[str, str]:
    """For each key that none of these infos has a number for, a sentence that says so."""
    found = means(infos) if keys else {}
    others = printable(", ".join(sorted(found))) or "none"
    return {
        key: f"An episode's last info has no number {key!r}; its numbers are: {others}."
        for key in keys
        if infos and key not in found
    }


def _numbers(info: Mapping[str, Any], keys: Iterable[str]) -> Iterator[tuple[str, float]]:
    return ((key, value) for key in keys if not math.isnan(value := number(info.get(key))))
