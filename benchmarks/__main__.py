"""Measures afterwit and its peers on two cores. Keep the machine idle while it runs.

Each finished measurement is kept in --out, so a stopped benchmark carries on where it was.
"""

import argparse
import itertools
import statistics
from functools import partial
from pathlib import Path

from benchmarks import (
    bit_flipping,
    hindsight,
    learning,
    ppo_speed,
    report,
    robustness,
    sampling,
    speed,
)
from benchmarks.measure import use_two_cores
from benchmarks.runs import RIVALS, TASKS, Results

PARTS = [*TASKS, "peers", "sampling", "ppo-speed", "speed"]
PARTS += ["hindsight", *learning.PARTS, *robustness.PARTS]
SEEDS = [101, 102, 103, 104, 105]  # Never used for tuning. Untimed parts take the first three.


def measure_peers(results: Results, seeds: list[int], patience: float) -> None:
    """Each rival gets three times our wall time, and the most promising gets `patience` times."""
    ours = statistics.median(results.ours("push", seed)["seconds"] for seed in seeds)
    short = {name: results.rival(name, seeds[0], 3, ours) for name in RIVALS}
    if patience > 3 and not any(result["solved"] for result in short.values()):
        # Success near 7% is chance, so among those still there, prefer the one that got furthest.
        best = max(short, key=lambda n: (max(short[n]["stock_success"], 0.15), short[n]["steps"]))
        results.rival(best, seeds[0], patience, ours)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}, report (default: all)")
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks"))
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    parser.add_argument("--only", default="", help="text in the commands to run")
    parser.add_argument("--patience", type=float, default=20, help="the best peer's time, in ours")
    parser.add_argument("--peer-python", default=".venv-peers/bin/python")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - {*PARTS, "report"}:
        parser.error(f"no part is named {min(unknown)}")

    results = Results(arguments.out, use_two_cores(), arguments.peer_python)
    for part in arguments.parts or PARTS:
        if part in TASKS:
            for seed in arguments.seeds:
                results.ours(part, seed)
        elif part == "peers":
            measure_peers(results, arguments.seeds, arguments.patience)
        elif part == "speed":
            for repeat, (name, case) in itertools.product(range(3), speed.CASES.items()):
                if arguments.only in name and (case.theirs or not repeat):
                    for library in ("afterwit", "stable_baselines3")[: 1 + bool(case.theirs)]:
                        results.speed(name, library, repeat)
        elif part == "hindsight":
            hindsight.measure(results, arguments.seeds[:3], arguments.only)
        elif part in robustness.PARTS:
            for name, job in robustness.jobs(part, arguments.seeds[:3]).items():
                if arguments.only in name:
                    results.once({"part": part, "name": name}, job)
        elif part == "ppo-speed":
            # In turns, so that a drift in the machine's speed hits all alike.
            turns = itertools.product(range(2), ppo_speed.LAYOUTS, ppo_speed.NAMES)
            for repeat, layout, name in turns:
                results.ppo_speed(name, layout, repeat)
        elif part == "sampling":
            for name, prioritised in {"uniform": False, "prioritised": True}.items():
                results.once({"part": part, "name": name}, partial(sampling.measure, prioritised))
        elif part in learning.PARTS:
            learning.measure(results, part, arguments.seeds[:3], arguments.only)
    print(report.tables(results.all))
    bit_flipping.plot(results.all, arguments.out / "bit-flipping.png")


if __name__ == "__main__":
    main()
