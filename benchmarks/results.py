"""The one format of results, a CSV file with a row for each run, and its summary in Markdown.

`commit` is what was measured, and `overrides` what differed from the table of tasks. Figures with
no column of their own are in `other`, as NAME=VALUE. A `curve` is a list of STEPS:VALUE.
"""

import csv
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from benchmarks.tasks import ROOT, Task, parsed

Row = dict[str, Any]
FILE = ROOT / "benchmarks" / "results.csv"
KEY = ("commit", "task", "overrides", "cores", "seed")  # A run is made once for each.
_FIGURES = ("steps", "seconds", "cpu_seconds", "stock_steps", "success", "return")
COLUMNS = (*KEY, "machine", *_FIGURES, "other", "curve")
_HEADINGS = {"cpu_seconds": "CPU seconds", "peak_mb": "Peak MB"}
_SOLVED = 0.9


def append(path: Path, row: Row) -> None:
    row = {name: value for name, value in row.items() if value is not None}
    other = " ".join(f"{name}={row.pop(name)}" for name in list(row) if name not in COLUMNS)
    curve = " ".join(f"{x}:{y:g}" for x, y in row.get("curve", ()))
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a", newline="") as file:
        writer = csv.DictWriter(file, COLUMNS, lineterminator="\n")
        if not file.tell():
            writer.writeheader()
        writer.writerow(row | {"other": other, "curve": curve})


def read(path: Path) -> list[Row]:
    rows = []
    for row in csv.DictReader(path.read_text().splitlines() if path.exists() else []):
        texts = {name: text for name in _FIGURES if (text := row.pop(name))}
        texts |= dict(pair.split("=", 1) for pair in row.pop("other").split())
        row["figures"] = {name: parsed(text) for name, text in texts.items()}
        row["curve"] = [tuple(map(float, point.split(":"))) for point in row["curve"].split()]
        rows.append(row | {"seed": int(row["seed"]), "cores": int(row["cores"] or 0) or ""})
    return rows


def latest(rows: Iterable[Row], task: str, **wanted: Any) -> list[Row]:
    """A task's rows by seed, without those that a later commit has measured again."""
    own = (row for row in rows if (wanted | {"task": task}).items() <= row.items())
    newest = {(row["overrides"], row["cores"], row["seed"]): row for row in own}
    return sorted(newest.values(), key=lambda row: row["seed"])


def summary(rows: Sequence[Row], tasks: Sequence[Task]) -> str:
    """A line for each variant of a task, and then one for each variant of a split."""
    lines, totals = [], defaultdict(lambda: defaultdict(list))
    for task in tasks:
        variants = defaultdict(list)
        for row in latest(rows, task.name):
            variants[row["overrides"], row["cores"]].append(row)
        for (overrides, cores), runs in variants.items():
            about = {"overrides": overrides, "cores": cores}
            figures = _pooled(run["figures"] for run in runs)
            line = {"task": f"`{task.name}`", "split": task.split, **about}
            line["seeds"] = ", ".join(str(run["seed"]) for run in runs)
            line |= {name: _cell(name, values) for name, values in figures.items()}
            line["published"] = ", ".join(f"{y:g} at {x}" for x, y in task.published.items())
            lines.append(line | {"commits": ", ".join(dict.fromkeys(r["commit"] for r in runs))})
            if task.split and "success" in figures:
                totals[overrides, cores][task.split].append(figures)
    lines_of_totals = []
    for variant, splits in totals.items():
        if len(splits) > 1:
            splits["all"] = [figures for split in splits.values() for figures in split]
        lines_of_totals += [_total(name, *variant, split) for name, split in splits.items()]
    return (
        "\n\n".join(filter(None, [markdown(lines), markdown(lines_of_totals)]))
        or "Nothing is measured."
    )


def markdown(lines: Sequence[Row]) -> str:
    """Leaves out the columns that are empty."""
    names = dict.fromkeys(name for line in lines for name in line)
    names = [name for name in names if any(line.get(name, "") != "" for line in lines)]
    names.sort(key=lambda name: name in ("published", "commits"))
    head = [_HEADINGS.get(name, name.replace("_", " ").capitalize()) for name in names]
    body = [[line.get(name, "") for name in names] for line in lines]
    table = [head, ["---"] * len(names), *body] if lines else []
    return "\n".join(f"| {' | '.join(map(str, cells))} |" for cells in table)


def _pooled(runs: Iterable[Row]) -> dict[str, list[Any]]:
    figures = defaultdict(list)
    for run in runs:
        for name, value in run.items():
            if not isinstance(value, str):
                figures[name].append(value)
    return figures


def _total(split: str, overrides: str, cores: int, tasks: list[Row]) -> Row:
    """Each task counts once, by the mean of its seeds."""
    means = [statistics.mean(task["success"]) for task in tasks]
    line = {"split": split, "overrides": overrides, "cores": cores, "tasks": len(tasks)}
    line["mean_success"] = _shown("success", statistics.mean(means))
    line[f"tasks_at_{_SOLVED:.0%}"] = sum(round(mean, 6) >= _SOLVED for mean in means)
    for name in ("seconds", "stock_steps"):
        values = [value for task in tasks for value in task.get(name, ())]
        line[f"median_{name}"] = _shown(name, statistics.median(values)) if values else ""
    return line


def _cell(name: str, values: list[Any]) -> str:
    """A figure for each of a few seeds, and for more their median and range."""
    shown = [_shown(name, value) for value in values]
    if len(set(shown)) == 1:
        return shown[0]
    if len(values) <= 3:
        return "; ".join(shown)
    middle, low, high = (_shown(name, pick(values)) for pick in (statistics.median, min, max))
    return f"{middle} ({low} to {high})"


def _shown(name: str, value: Any) -> str:
    if name == "success":
        return f"{round(100 * value, 1):g}%"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
