"""Scores over a few seeds, with their uncertainty, after Agarwal et al. (arXiv 2108.13264)."""

from collections.abc import Callable, Sequence

import numpy as np

from afterwit.core.steps import Array

Interval = tuple[float, float]
_BATCHES = (*[1000] * 9, 999)  # Of resamples.


def interquartile_mean(*tasks: Sequence[float] | Array, axis: int = -1) -> Array:
    """The mean of all tasks' scores, without the lowest and the highest quarter, rounded down."""
    scores = np.sort(np.moveaxis(np.concatenate(tasks, axis=axis), axis, -1))
    cut = scores.shape[-1] // 4
    return np.asarray(scores[..., cut : scores.shape[-1] - cut].mean(-1))


def interval(*tasks: Sequence[float]) -> Interval | None:
    """A 95% interval of the interquartile mean. Seeds are redrawn within each task."""
    return _bootstrap(tasks, interquartile_mean)


def change_interval(before: Sequence[float], after: Sequence[float]) -> Interval | None:
    """A 95% interval of how much the interquartile mean has risen."""

    def change(old: Array, new: Array, axis: int) -> Array:
        return np.asarray(interquartile_mean(new, axis=axis) - interquartile_mean(old, axis=axis))

    return _bootstrap((before, after), change)


def probability_of_improvement(
    new: Sequence[Sequence[float]], old: Sequence[Sequence[float]]
) -> tuple[float, Interval | None]:
    """The chance that a `new` run beats an `old` one on a random task, and its 95% interval.

    Each has the seeds' scores of every task. A tie counts half.
    """

    def chance(*tasks: Array, axis: int = -1) -> Array:
        pairs = zip(tasks[: len(new)], tasks[len(new) :], strict=True)
        signs = [np.sign(a[..., None] - b[..., None, :]).mean((-2, -1)) for a, b in pairs]
        return np.asarray((1 + np.mean(signs, 0)) / 2)

    return float(chance(*map(np.array, (*new, *old)))), _bootstrap((*new, *old), chance)


def _bootstrap(
    samples: Sequence[Sequence[float]], statistic: Callable[..., Array]
) -> Interval | None:
    """As scipy.stats.bootstrap's percentiles. Importing that takes longer than a whole table."""
    if min(map(len, samples)) < 2:
        return None
    generator = np.random.default_rng(0)  # The same scores always give the same table.
    drawn = [
        statistic(*(generator.choice(one, (size, len(one))) for one in samples), axis=-1)
        for size in _BATCHES
    ]
    low, high = np.percentile(np.concatenate(drawn), [2.5, 97.5])
    return float(low), float(high)
