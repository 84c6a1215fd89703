"""What each addition of `her` is worth.

Seeds differ by more than most additions do, so every run serves several of them. Seeds 0 to 4 have
the whole recipe. Each of the next 21 has up to five additions off, so that each addition is off in
five runs and each pair in one, and least squares parts the effects. Later seeds have none off.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

import afterwit
from benchmarks import results
from benchmarks.measures import training
from benchmarks.tasks import Task

_LINE, _POINTS = (3, 6, 7, 12, 14), 21  # Its shifts are the lines of a projective plane.
_WHOLE_RUNS = 5


def score(task: Task, seed: int, folder: Path) -> dict[str, Any]:
    """The mean success of the last two tests.

    Options:
        off: The value that switches each addition off.
        absent: The additions that this task does not have.
        shuffle: A seed that places the additions, so that each task has other runs.
    """
    names = [name for name in task.options["off"] if name not in task.options["absent"]]
    points = np.random.default_rng(task.options["shuffle"]).permutation(_POINTS)
    shift, without = seed - _WHOLE_RUNS, []
    if shift in range(_POINTS):
        placed = zip(names, points[: len(names)], strict=True)
        without = [name for name, at in placed if (at + shift) % _POINTS in _LINE]
    settings = task.settings | {name: task.options["off"][name] for name in without}
    training.train(dataclasses.replace(task, settings=settings), seed, folder)
    tests = afterwit.load_results(folder)[0].progress["test/success_rate"]
    return {"success": round(tests.tail(2).mean(), 3), "without": ",".join(without) or None}


def effects(rows: Sequence[results.Row], tasks: Sequence[Task]) -> str:
    """A table of each addition's points of success, on the tasks that have all their runs."""
    fits, count = defaultdict(dict), _WHOLE_RUNS + _POINTS
    for task in (task for task in tasks if task.measure == "ablation.score"):
        runs = [
            r["figures"] for r in results.latest(rows, task.name, overrides="") if r["seed"] < count
        ]
        if len(runs) != count:
            continue
        without = [run["without"].split(",") if "without" in run else [] for run in runs]
        names = sorted(set().union(*without))
        terms = np.array([[1, *(-(name in off) for name in names)] for off in without], float)
        worth, squares, *_ = np.linalg.lstsq(terms, [100 * run["success"] for run in runs])
        variances = squares / (count - len(worth)) * np.diag(np.linalg.inv(terms.T @ terms))
        for name, *fit in zip(names, worth[1:], variances[1:], strict=True):
            fits[name][task.name] = fit
    lines = []
    for name, fit in fits.items():
        mean, variance = np.mean(list(fit.values()), axis=0)
        cells = {task.partition("/")[2]: f"{one[0]:+z.0f}" for task, one in fit.items()}
        error = (variance / len(fit)) ** 0.5  # Of the mean.
        lines.append(
            (mean, {"addition": f"`{name}`", "mean": f"{mean:+z.0f} ± {error:.0f}"} | cells)
        )
    return results.markdown([line for _, line in sorted(lines, key=lambda one: -one[0])])
