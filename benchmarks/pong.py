"""Trains on Pong until the last 20 games average +18, and adds a row to a CSV file for each run."""

import argparse
import json
import time
from pathlib import Path
from typing import Any

import numpy as np

import afterwit
from benchmarks.suite import add_row

GAME, TARGET, GAMES = "PongNoFrameskip-v4", 18, 20
BUDGETS = {"ppo": 2_000_000, "dqn": 1_500_000}


def measure(algorithm: str, seed: int, settings: dict[str, Any], folder: Path) -> dict[str, Any]:
    out, start = folder / f"{algorithm}-{seed}", time.process_time()

    def score() -> float:
        games = (out / "0.monitor.csv").read_text().splitlines()[2:][-GAMES:]
        return round(float(np.mean([float(game.split(",")[0]) for game in games] or -21)), 1)

    def is_solved(report: afterwit.Report) -> bool:
        print(f"{report.steps} steps, {time.process_time() - start:.0f} s: {score()}", flush=True)
        return score() >= TARGET

    chosen = {"steps": BUDGETS[algorithm], "eval_interval": 20_000} | settings
    run = afterwit.train(
        algorithm, GAME, seed=seed, out=out, quiet=True, callback=is_solved, **chosen
    )
    return {
        "algorithm": algorithm,
        "settings": " ".join(f"{name}={value}" for name, value in settings.items()),
        "seed": seed,
        "steps": run.steps,
        "cpu_seconds": round(time.process_time() - start),
        "training_score": score(),
        "score": round(afterwit.evaluate(run.policy, episodes=10).mean_return, 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.pong", description=__doc__)
    parser.add_argument("algorithms", nargs="+", choices=BUDGETS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[101, 102])
    parser.add_argument("--settings", type=json.loads, default={}, help='as {"network": "cnn"}')
    parser.add_argument("--runs", type=Path, default=Path("runs/pong"))
    parser.add_argument("--out", type=Path, default=Path("pong.csv"))
    arguments = parser.parse_args()
    for algorithm in arguments.algorithms:
        for seed in arguments.seeds:
            add_row(arguments.out, measure(algorithm, seed, arguments.settings, arguments.runs))


if __name__ == "__main__":
    main()
