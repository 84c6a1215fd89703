"""Learning curves over seeds, as a figure for a paper."""

import collections
import dataclasses
import io
import itertools
import math
import os
import textwrap
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import matplotlib as mpl
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from afterwit.core.errors import InputError, describe, printable
from afterwit.core.files import write_whole
from afterwit.logs.results import Folders, Result
from afterwit.tools.arguments import checked
from afterwit.tools.curves import AXES, MEASURES, Curve, aligned, curve, is_offline, require_runs
from afterwit.tools.labels import env_name, labels

_FORMATS = (".png", ".svg", ".pdf")
_AVERAGES = {"median": "Median and quartiles", "mean": "Mean, standard error and deviation"}
_Y_LABELS = {"success": "Success rate", "return": "Return", "validation_loss": "Held-out loss"}
_TIME_UNITS = {"Hours": 3600, "Minutes": 60, "Seconds": 1}
# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_DASHES = ("-", "--", ":", "-.")
_MOST_FITTED = 12  # Panels. Fitting the margins of more would take as long as drawing them.
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # A dollar in a folder's name is no formula.
    "text.usetex": False,
    "svg.fonttype": "none",
    "pdf.fonttype": 42,  # Journals refuse the default, Type 3.
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titley": 1.0,  # Or each panel is measured to place its title.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "legend.frameon": False,
}


@dataclasses.dataclass(frozen=True)
class _Panel:
    title: str
    x: str
    y: str
    groups: dict[str, list[Curve]]


def plot(
    dirs: Folders,
    out: str | os.PathLike[str] | None = None,
    *,
    x: str | None = None,
    y: str | None = None,
    average: str = "median",
    smooth: float = 0.05,
    one_panel: bool = False,
    title: str | None = None,
) -> Figure:
    """Draws the runs in or under `dirs`: a panel for each env, and a curve for each set of seeds.

    Args:
        dirs: A folder, or several. Each is a run, or has runs under it.
        out: A .png, .svg or .pdf file to save the figure in.
        x: "steps", "time", "epochs" or "updates" on logged data; by default steps, if any.
        y: "success", "return" or a column of the logs; by default success, if the logs have it.
        average: "median" with quartiles, or "mean" with standard error and deviation.
        smooth: The width of a moving average, as a share of each run; 0 for none.
        one_panel: Put all envs on one panel.
        title: A heading for the figure.
    """
    x = checked("x", x, Literal[AXES] | None)
    average = checked("average", average, Literal["median", "mean"])
    smooth = checked("smooth", smooth, float, least=0, most=1)
    if out is not None and Path(out).suffix.lower() not in _FORMATS:
        raise InputError(f"out must end in .png, .svg or .pdf, and {out} does not.")
    panels = _panels(require_runs(dirs, [y], AXES), x, y, one_panel)
    with mpl.rc_context(_STYLE):
        figure = _draw(panels, average, smooth, title)
        if out is not None:
            _save(figure, Path(out))
    return figure


def _panels(
    results: Sequence[Result], x: str | None, y: str | None, one_panel: bool
) -> list[_Panel]:
    envs = {result: printable(env_name(result)) for result in results}
    is_mixed = one_panel and len(set(envs.values())) > 1
    by_title: dict[str, dict[Result, str]] = collections.defaultdict(dict)
    for (result, env), label in zip(envs.items(), map(printable, labels(results)), strict=True):
        by_title["" if is_mixed else env][result] = f"{env}: {label}" if is_mixed and env else label
    panels, left_out = [], []
    for title, runs in sorted(by_title.items()):
        xs = ["updates"] if all(map(is_offline, runs)) else ["steps", "epochs"]
        choices = itertools.product([x] if x else xs, [y] if y else (*MEASURES, "validation_loss"))
        # The first choice among those that the most runs can show.
        axes, curves = max(
            ((axes, {r: c for r in runs if (c := curve(r, *axes))}) for axes in choices),
            key=lambda choice: len(choice[1]),
        )
        left_out += [run.dirname for run in runs if run not in curves]
        groups = collections.defaultdict(list)
        for run, one in curves.items():
            groups[runs[run]].append(one)
        if groups:
            panels.append(_Panel(title, *axes, groups))
    wanted = f"{y or 'success or return'} against {x or 'steps'}"
    if not panels:
        raise InputError(f"No run has logged {wanted}.")
    for dirname in left_out:
        warnings.warn(f"Left out {dirname}, which has not logged {wanted}.", stacklevel=3)
    return panels


def _draw(panels: Sequence[_Panel], average: str, smooth: float, title: str | None) -> Figure:
    counts = collections.defaultdict(list)
    for panel in panels:
        for label, curves in panel.groups.items():
            counts[label].append(len(curves))
    looks = itertools.cycle(itertools.product(_DASHES, _COLOURS))
    styles = {
        label: {"linestyle": dash, "color": colour}
        for label, (dash, colour) in zip(sorted(counts), looks, strict=False)
    }
    columns = len(panels) if len(panels) <= 3 else math.ceil(math.sqrt(len(panels)))
    rows = math.ceil(len(panels) / columns)
    width, height = (5.2, 3.2) if len(panels) == 1 else (3.4 * columns, 2.6 * rows)

    letters = int(width * 13)  # About as many as fit across the figure.
    entries = [textwrap.fill(label + _runs(counts[label]), letters - 8) for label in styles]
    across = max(1, min(len(entries), letters // (max(map(len, entries)) + 6)))
    lines = math.ceil(sum(entry.count("\n") + 1 for entry in entries) / across)
    is_fitted, below = len(panels) <= _MOST_FITTED, 0.3 + 0.2 * lines
    figure = Figure(figsize=(width, height + below), layout="constrained" if is_fitted else None)
    if not is_fitted:
        left, top, bottom = 0.9 / width, *(y / (height + below) for y in (0.6, below + 0.6))
        figure.subplots_adjust(left, bottom, 1 - left / 4, 1 - top, wspace=0.4, hspace=0.45)
    for index, panel in enumerate(panels, 1):
        _draw_panel(figure.add_subplot(rows, columns, index), panel, styles, average, smooth)
    has_bands = max(map(max, counts.values())) > 1
    figure.legend(
        [Line2D([], [], **style) for style in styles.values()],  # type: ignore[arg-type]
        entries,
        loc="outside lower center" if is_fitted else "lower center",
        ncols=across,
        title=_AVERAGES[average] if has_bands else None,
    )
    if title:
        figure.suptitle(printable(title), y=None if is_fitted else 1 - top / 6)
    return figure


def _draw_panel(
    axes: Axes, panel: _Panel, styles: Mapping[str, Any], average: str, smooth: float
) -> None:
    x_label, unit = "Environment steps" if panel.x == "steps" else panel.x.capitalize(), 1
    if panel.x == "time":
        longest = max(one.x[-1] for curves in panel.groups.values() for one in curves)
        units = (pair for pair in _TIME_UNITS.items() if longest >= 3 * pair[1])
        x_label, unit = next(units, ("Seconds", 1))
    for label, curves in sorted(panel.groups.items()):
        grid, values = aligned([one.smoothed(smooth) for one in curves])
        runs = pd.DataFrame(values)
        if average == "median":
            low, middle, high = runs.quantile([0.25, 0.5, 0.75]).to_numpy()
            bands = [(low, high)]
        else:
            middle, deviation, error = runs.mean(), runs.std(), runs.sem()
            bands = [(middle - spread, middle + spread) for spread in (deviation, error)]
        style = styles[label]
        axes.plot(grid / unit, middle, label=label, marker="o" * (len(grid) == 1), **style)
        for low, high in bands if len(curves) > 1 else []:
            axes.fill_between(grid / unit, low, high, color=style["color"], alpha=0.16, lw=0)
    axes.set(title=panel.title, xlabel=x_label, ylabel=printable(_Y_LABELS.get(panel.y, panel.y)))
    axes.set_xlim(left=0)
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
    if panel.x in ("steps", "updates"):
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    if panel.y == "success":
        axes.set_ylim(-0.03, 1.03)


def _runs(counts: Sequence[int]) -> str:
    fewest, most = min(counts), max(counts)
    if most == 1:
        return ""
    return f" ({most} runs)" if fewest == most else f" ({fewest} to {most} runs)"


def _save(figure: Figure, path: Path) -> None:
    picture = io.BytesIO()
    figure.savefig(picture, format=path.suffix[1:].lower(), dpi=200)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Could not create {path.parent} ({describe(error)}).") from None
    write_whole(path, picture.getvalue())
