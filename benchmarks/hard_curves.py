"""Draws docs/hard-tasks.png from benchmarks/hard.csv: python -m benchmarks.hard_curves"""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from benchmarks.hard import TASKS

# Success against millions of steps. docs/performance.md has the sources.
PUBLISHED = {"slide": {0.3: 0.6, 0.5: 0.7, 1.1: 0.8, 2.5: 0.88}, "ant": {1: 0.9}, "block": {5: 0.9}}


def draw(runs: pd.DataFrame) -> Figure:
    tasks = [task for task in TASKS if task in set(runs.task)]
    figure, lines = Figure((2.3 * len(tasks), 2.8), layout="constrained"), {}
    for axes, task in zip(figure.subplots(1, len(tasks), sharey=True), tasks, strict=True):
        for run in runs[runs.task == task].itertuples():
            curve, millions = np.array(run.curve.strip("[]").split(), float), run.steps / 1e6
            steps = np.linspace(0, millions, len(curve) + 1)[1:]
            (lines["training episodes, with noise"],) = axes.plot(steps, curve, "C0", linewidth=1)
            (lines["the last policy"],) = axes.plot(millions, run.success, "C0o")
        if points := PUBLISHED.get(task):
            (lines["published"],) = axes.plot(list(points), list(points.values()), "C1s--")
        axes.set(xlim=0, ylim=(-0.03, 1.03), xlabel="Millions of steps")
        axes.set_title(TASKS[task][0].split(":")[-1], size=9)
    figure.axes[0].set_ylabel("Success")
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=3)
    return figure


if __name__ == "__main__":
    here = Path(__file__).parent
    draw(pd.read_csv(here / "hard.csv")).savefig(here.parent / "docs" / "hard-tasks.png", dpi=100)
