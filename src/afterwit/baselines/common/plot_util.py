"""Baselines' helpers for loading, smoothing and plotting runs."""

import collections
import math
import re
import warnings
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from afterwit.core.errors import InputError, unknown
from afterwit.core.settings import whole_number
from afterwit.core.steps import Array
from afterwit.logs.results import Folders, find_runs, read_run
from afterwit.maths.smoothing import decayed_sums, moving_average

_POINTS = 512


class Result(NamedTuple):
    monitor: pd.DataFrame = None
    progress: pd.DataFrame = None
    dirname: str = ""
    metadata: dict[str, Any] | None = None


def load_results(
    root_dir_or_dirs: Folders,
    enable_progress: bool = True,
    enable_monitor: bool = True,
    verbose: bool = False,
) -> list[Result]:
    """Reads the runs in or under the folders. What a run does not have is None."""
    results = []
    for folder in find_runs(root_dir_or_dirs):
        run = read_run(folder, monitor=enable_monitor, progress=enable_progress)
        monitor, progress = (f if len(f.columns) else None for f in (run.monitor, run.progress))
        if monitor is not None or progress is not None:
            results.append(Result(monitor, progress, run.dirname, run.metadata or None))
            if verbose:
                print(f"Loaded {folder}")
    return results


def smooth(y: ArrayLike, radius: int, mode: str = "two_sided", valid_only: bool = False) -> Array:
    """The mean over `radius` points on each side, or if `causal`, over the latest `radius`.

    A series shorter than 2 radius + 1 becomes its mean. `valid_only` puts NaN at the edges.
    """
    if mode not in ("two_sided", "causal"):
        raise unknown("mode", str(mode), ("two_sided", "causal"))
    values, centred = np.asarray(y, float), mode == "two_sided"
    radius = whole_number("radius", radius, least=0 if centred else 1)
    if len(values) < 2 * radius + 1:
        return np.full_like(values, values.mean() if len(values) else 0)
    means = moving_average(values, 2 * radius + 1 if centred else radius, centred=centred)
    if valid_only:
        means[:radius] = np.nan
        if centred:
            means[len(means) - radius :] = np.nan
    return means


def one_sided_ema(
    xolds: ArrayLike,
    yolds: ArrayLike,
    low: float | None = None,
    high: float | None = None,
    n: int = _POINTS,
    decay_steps: float = 1.0,
    low_counts_threshold: float = 1e-8,
) -> tuple[Array, Array, Array]:
    """Resamples at `n` even points, each a mean of the samples at or before it.

    A sample's weight falls by e over `decay_steps` points. Returns the points, the means (NaN
    where the total weight is under the threshold) and the total weights.
    """
    return _resample(xolds, yolds, low, high, n, decay_steps, low_counts_threshold, False)


def symmetric_ema(
    xolds: ArrayLike,
    yolds: ArrayLike,
    low: float | None = None,
    high: float | None = None,
    n: int = _POINTS,
    decay_steps: float = 1.0,
    low_counts_threshold: float = 1e-8,
) -> tuple[Array, Array, Array]:
    """Like `one_sided_ema`, pooling both directions. A sample right on a point counts twice."""
    return _resample(xolds, yolds, low, high, n, decay_steps, low_counts_threshold, True)


def default_xy_fn(result: Result) -> tuple[Array, Array]:
    if result.monitor is None:
        raise InputError(f"{result.dirname} has no monitor file; pass an xy_fn for its progress.")
    return np.cumsum(result.monitor["l"].to_numpy()), smooth(result.monitor["r"], radius=10)


def default_split_fn(result: Result) -> str:
    """The folder's name without its seed."""
    return re.sub(r"-\d+$", "", re.split(r"[/\\]", result.dirname.rstrip("/\\"))[-1])


def plot_results(
    allresults: Iterable[Result],
    *,
    xy_fn: Callable[[Result], tuple[ArrayLike, ArrayLike]] = default_xy_fn,
    split_fn: Callable[[Result], Hashable] | None = default_split_fn,
    group_fn: Callable[[Result], Hashable] | None = default_split_fn,
    average_group: bool = False,
    shaded_std: bool = True,
    shaded_err: bool = True,
    figsize: tuple[float, float] | None = None,
    legend_outside: bool = False,
    resample: int = 0,
    smooth_step: float = 1.0,
    tiling: str = "vertical",
    xlabel: str | None = None,
    ylabel: str | None = None,
) -> tuple[Figure, Any]:
    """Draws a panel for each value of `split_fn`, and a colour for each value of `group_fn`.

    Returns the figure, which pyplot can show, and its axes as a two-dimensional array.
    """
    panels: dict[str, dict[str, list[tuple[Array, Array]]]] = {}
    for result in allresults:
        x, y = (np.asarray(values, float) for values in xy_fn(result))
        if not len(x):
            warnings.warn(f"Left out {result.dirname}, which has no points.", stacklevel=2)
            continue
        title, group = (str(name(result)) if name else "" for name in (split_fn, group_fn))
        panels.setdefault(title, collections.defaultdict(list))[group].append((x, y))
    if not panels:
        raise InputError("There are no results to plot.")
    side = max(n for n in range(1, math.isqrt(len(panels)) + 1) if len(panels) % n == 0)
    tilings = {"vertical": len(panels), "horizontal": 1, "symmetric": side}
    if tiling not in tilings:
        raise unknown("tiling", str(tiling), tilings)
    rows, columns = tilings[tiling], len(panels) // tilings[tiling]
    colours = sorted({group for groups in panels.values() for group in groups})

    with plt.rc_context({"text.parse_math": False}):
        size = figsize or (6 * columns, 4.5 * rows)
        figure, grid = plt.subplots(rows, columns, squeeze=False, figsize=size, layout="tight")
        for axes, (title, groups) in zip(grid.flat, sorted(panels.items()), strict=True):
            legend = {}
            for group, curves in sorted(groups.items()):
                colour = f"C{colours.index(group)}"
                if average_group:
                    points = resample or _POINTS
                    _draw_mean(axes, curves, colour, points, smooth_step, shaded_std, shaded_err)
                for x, y in [] if average_group else curves:
                    if resample:
                        x, y, _ = symmetric_ema(x, y, n=resample, decay_steps=smooth_step)
                    axes.plot(x, y, color=colour)
                if group:
                    legend[f"{group} ({len(curves)})" if average_group else group] = axes.lines[-1]
            if legend:
                place = {"loc": "upper left", "bbox_to_anchor": (1, 1)} if legend_outside else {}
                axes.legend(legend.values(), legend.keys(), **place)
            axes.set_title(title)
        plt.setp(grid[-1], xlabel=xlabel)
        plt.setp(grid[:, 0], ylabel=ylabel)
    return figure, grid


def regression_analysis(df: pd.DataFrame) -> pd.DataFrame:
    """Fits the column `score` to the others by least squares, and prints and returns the fit."""
    from scipy import stats

    if "score" not in df:
        raise InputError("The data frame needs a column named score.")
    numbers = df.apply(pd.to_numeric, errors="coerce").astype(float)
    for name in numbers.columns[~np.isfinite(numbers).all()]:
        raise InputError(f"The column {name} must have a finite number in every row.")
    score = numbers.pop("score").to_numpy()
    design = np.column_stack([np.ones(len(score)), numbers.to_numpy()])
    freedom = len(score) - design.shape[1]
    if freedom < 1:
        raise InputError(f"The fit needs at least {design.shape[1] + 1} rows, not {len(score)}.")
    lengths = np.linalg.norm(design, axis=0)  # Settings differ in size by many powers of ten.
    if not lengths.all() or np.linalg.matrix_rank(design / lengths) < design.shape[1]:
        raise InputError("A setting never varies, or follows from the others; leave it out.")
    inverse = np.linalg.pinv(design / lengths) / lengths[:, None]
    weights = inverse @ score
    variance = np.sum((score - design @ weights) ** 2) / freedom
    errors = np.sqrt(variance * np.sum(inverse**2, axis=1))
    fit = pd.DataFrame({"coef": weights, "std err": errors}, index=["const", *numbers])
    fit["t"] = fit["coef"] / fit["std err"]
    fit["p"] = 2 * stats.t.sf(fit["t"].abs(), freedom)
    print(fit.to_string())
    return fit


def _resample(
    xolds: ArrayLike,
    yolds: ArrayLike,
    low: float | None,
    high: float | None,
    n: int,
    decay_steps: float,
    threshold: float,
    both_ways: bool,
) -> tuple[Array, Array, Array]:
    x, y = np.asarray(xolds, float), np.asarray(yolds, float)
    if x.ndim != 1 or x.shape != y.shape or not len(x):
        raise InputError(f"x and y must be series of one length, not {x.shape} and {y.shape}.")
    low, high = x.min() if low is None else low, x.max() if high is None else high
    if not x.min() <= low < high <= x.max():
        raise InputError(f"{low:g} to {high:g} is no range within {x.min():g} to {x.max():g}.")
    if not decay_steps > 0:
        raise InputError(f"decay_steps must be above 0, not {decay_steps}.")
    grid = np.linspace(low, high, whole_number("n", n, least=2))
    x, y, scale = x[np.isfinite(y)], y[np.isfinite(y)], decay_steps * (grid[1] - grid[0])
    sums, weights = decayed_sums(x, y, grid, scale)
    if both_ways:
        later_sums, later_weights = decayed_sums(-x, y, -grid[::-1], scale)
        sums, weights = sums + later_sums[::-1], weights + later_weights[::-1]
    return grid, sums / np.where((weights < threshold) | (weights == 0), np.nan, weights), weights


def _draw_mean(
    axes: Axes,
    curves: list[tuple[Array, Array]],
    colour: str,
    points: int,
    decay_steps: float,
    shaded_std: bool,
    shaded_err: bool,
) -> None:
    low, high = max(x.min() for x, _ in curves), min(x.max() for x, _ in curves)
    resampled = [symmetric_ema(x, y, low, high, points, decay_steps) for x, y in curves]
    grid, values = resampled[0][0], np.array([means for _, means, _ in resampled])
    mean, deviation = values.mean(axis=0), values.std(axis=0)
    axes.plot(grid, mean, color=colour)
    for shown, spread in (shaded_std, deviation), (shaded_err, deviation / math.sqrt(len(curves))):
        if shown:
            axes.fill_between(grid, mean - spread, mean + spread, color=colour, alpha=0.2, lw=0)
