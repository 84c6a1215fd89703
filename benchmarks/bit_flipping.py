"""Figure 1 of Andrychowicz et al. (arXiv 1707.01495): DQN on bit flipping, with and without HER."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks.runs import Result

_BITS = {"future": (10, 20, 30, 40, 50), "none": (5, 10, 15, 20)}
# All have the settings that hindsight gets.
RUNS = {
    f"dqn BitFlipping-v0 --preset hindsight --hindsight {hindsight} --steps 200k "
    f"""--until-success 0.99 --env-kwargs '{{"bits": {bits}}}'""": (hindsight, bits)
    for hindsight, sizes in _BITS.items()
    for bits in sizes
}


def plot(results: Sequence[Result], path: Path) -> None:
    runs = [(*RUNS[r["name"]], 100 * r["success"]) for r in results if r["name"] in RUNS]
    figure = Figure(figsize=(5.5, 3.2), dpi=120, layout="constrained")
    axes = figure.subplots()
    for hindsight, label in (("future", "DQN with hindsight"), ("none", "DQN")):
        if points := np.array([run[1:] for run in runs if run[0] == hindsight]).T.tolist():
            bits, rates = map(np.array, points)
            sizes = np.unique(bits)
            (line,) = axes.plot(sizes, [np.median(rates[bits == n]) for n in sizes], label=label)
            axes.plot(bits, rates, "o", c=line.get_color(), alpha=0.5)
    axes.set(xlabel="Bits", ylabel="Success, %", xlim=(0, 52), ylim=(-4, 104))
    axes.spines[["top", "right"]].set_visible(False)
    if runs:
        axes.legend(frameon=False, loc="center right")
        figure.savefig(path)
