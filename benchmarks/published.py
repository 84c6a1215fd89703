"""Reruns Baselines' MuJoCo table with `--preset baselines`. Each run adds a row to a CSV file."""

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import afterwit
from benchmarks.suite import add_row

# Baselines' mean return of the last 100 training episodes, after 1M steps on the v2 tasks.
PUBLISHED = {
    "HalfCheetah-v4": {"ppo2": 1669, "trpo": 1290},
    "Hopper-v4": {"ppo2": 2316, "trpo": 1913},
    "InvertedDoublePendulum-v4": {"ppo2": 7103, "trpo": 6732},
    "InvertedPendulum-v4": {"ppo2": 809, "trpo": 905},
    "Reacher-v4": {"ppo2": -6.71, "trpo": -4.82},
    "Swimmer-v4": {"ppo2": 111, "trpo": 95},
    "Walker2d-v4": {"ppo2": 3425, "trpo": 2343},
}
ALGORITHMS = ("ppo2", "trpo")


def measure(algorithm: str, env: str, seed: int, settings: dict[str, Any]) -> dict[str, Any]:
    chosen = {"preset": "baselines", "steps": 1_000_000, "eval_episodes": 0} | settings
    with tempfile.TemporaryDirectory() as folder:
        afterwit.train(algorithm, env, seed=seed, out=folder, quiet=True, **chosen)
        returns = np.loadtxt(Path(folder, "0.monitor.csv"), delimiter=",", skiprows=2, usecols=0)
    return {
        "algorithm": algorithm,
        "env": env,
        "settings": " ".join(f"{name}={value}" for name, value in settings.items()),
        "seed": seed,
        "return": round(float(returns[-100:].mean()), 2),
        "published": PUBLISHED[env][algorithm],
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.published", description=__doc__)
    parser.add_argument("--algorithms", nargs="+", choices=ALGORITHMS, default=ALGORITHMS)
    parser.add_argument("--envs", nargs="+", choices=PUBLISHED, default=list(PUBLISHED))
    parser.add_argument("--seeds", type=int, nargs="+", default=[101, 102, 103])
    parser.add_argument("--settings", type=json.loads, default={}, help='as {"gamma": 0.9}')
    parser.add_argument("--out", type=Path, default=Path("published.csv"))
    arguments = parser.parse_args()
    for seed in arguments.seeds:
        for env in arguments.envs:
            for algorithm in arguments.algorithms:
                add_row(arguments.out, measure(algorithm, env, seed, arguments.settings))


if __name__ == "__main__":
    main()
