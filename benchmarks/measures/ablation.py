"""What each addition of `her` is worth.

Seeds differ by more than most additions do, so every run serves all of them. Seed 0 has the whole
recipe, and seeds 1 to 11 are the other rows of Plackett and Burman's design. Each addition is then
off in six runs of the twelve, and each pair of them in three.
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

_OFF, _PLACES = (0, 1, 3, 4, 5, 9), 11  # The design's rows are the shifts of this one.


def score(task: Task, seed: int, folder: Path) -> dict[str, Any]:
    """The mean success of the last three tests, which are evenly spaced in the second half.

    Options:
        off: The value that switches each addition off.
        shuffle: A seed that places the additions, so that each task has other runs.
    """
    off = task.options["off"]
    places = np.random.default_rng(task.options["shuffle"]).permutation(_PLACES)
    placed = zip(off, places[: len(off)], strict=True)
    without = [name for name, at in placed if seed and (at + seed) % _PLACES in _OFF]
    settings = task.settings | {name: off[name] for name in without}
    settings["eval_interval"] = task.arguments["steps"] // 4
    training.train(dataclasses.replace(task, settings=settings), seed, folder)
    tests = afterwit.load_results(folder)[0].progress["test/success_rate"]
    return {"success": round(tests.tail(3).mean(), 3), "without": ",".join(without) or None}


def effects(rows: Sequence[results.Row], tasks: Sequence[Task]) -> str:
    """A table of each addition's points of success, on the tasks that have all their runs."""
    points = defaultdict(dict)
    for task in (task for task in tasks if task.measure == "ablation.score"):
        latest = results.latest(rows, task.name, overrides="")
        runs = [row["figures"] for row in latest if row["seed"] <= _PLACES]
        for name in task.options["off"] if len(runs) == _PLACES + 1 else ():
            signs = [-1 if name in run.get("without", "").split(",") else 1 for run in runs]
            gain = 200 * np.mean(np.multiply(signs, [run["success"] for run in runs]))
            points[name][task.name.partition("/")[2]] = gain
    lines = []
    for name, gains in sorted(points.items(), key=lambda one: -sum(one[1].values())):
        values = list(gains.values())
        error = np.std(values) / max(len(values) - 1, 1) ** 0.5  # Of the mean over the tasks.
        line = {"addition": f"`{name}`", "mean": f"{np.mean(values):+z.0f} ± {error:.0f}"}
        lines.append(line | {task: f"{gain:+z.0f}" for task, gain in gains.items()})
    return results.markdown(lines)
