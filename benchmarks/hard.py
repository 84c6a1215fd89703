"""Trains `her --preset hard`, and adds a row to a CSV file for each run.

Runs are kept under runs/hard, so the same command carries on one that was stopped.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import pandas as pd

import afterwit
from benchmarks.suite import add_row

# Each task's env, and the most steps that it is meant to need.
TASKS = {
    "slide": ("FetchSlide-v4", 600_000),
    "maze": ("PointMaze_Large-v3", 300_000),
    "ant": ("AntMaze_UMaze-v5", 1_000_000),
    "block": ("HandManipulateBlockRotateZ-v1", 2_000_000),
    "stack": ("panda_gym:PandaStack-v3", 2_000_000),
    "egg": ("HandManipulateEggRotate-v1", 2_000_000),
}
_EPISODES, _CUBE = 200, 0.04


def measure(task: str, seed: int, steps: int | None, folder: Path) -> dict[str, Any]:
    env, steps = TASKS[task][0], steps or TASKS[task][1]
    if (out := folder / f"{task}-{steps}-{seed}").exists():
        run = afterwit.resume(out, env=env)
    else:
        # The curve is of training episodes, so that no steps go to tests.
        logs = {"eval_episodes": 0, "eval_interval": steps // 20}
        run = afterwit.train("her", env, preset="hard", steps=steps, seed=seed, out=out, **logs)
    progress = pd.read_csv(out / "progress.csv")
    return {
        "task": task,
        "seed": seed,
        "steps": run.steps,
        "seconds": round(progress["total/seconds"].iloc[-1]),
        "success": afterwit.evaluate(run.policy, env, episodes=_EPISODES).success_rate,
        "stacked": really_stacked(run.policy, env) if task == "stack" else "",
        "curve": json.dumps(progress["train/success_rate"].round(2).tolist(), separators=(" ", "")),
    }


def really_stacked(policy: afterwit.Policy, name: str) -> float:
    """The share of episodes that end with the second cube at rest on the first."""
    stacked = 0
    with gym.make(name) as env:
        for seed in range(_EPISODES):
            seen, has_ended = env.reset(seed=seed)[0], False
            while not has_ended:
                before = seen["achieved_goal"]
                seen, _, terminated, truncated, _ = env.step(policy.act(seen))
                has_ended = terminated or truncated
            lower, upper = seen["achieved_goal"].reshape(2, 3)
            is_on_top = (np.abs(upper - lower - [0, 0, _CUBE]) < np.r_[0.5, 0.5, 0.1] * _CUBE).all()
            stacked += is_on_top and np.allclose(before, seen["achieved_goal"], atol=_CUBE / 20)
    return stacked / _EPISODES


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.hard", description=__doc__)
    parser.add_argument("tasks", nargs="+", choices=TASKS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[101, 102])
    parser.add_argument("--steps", type=int, help="in place of each task's budget")
    parser.add_argument("--runs", type=Path, default=Path("runs/hard"))
    parser.add_argument("--out", type=Path, default=Path("hard.csv"))
    arguments = parser.parse_args()
    for task in arguments.tasks:
        for seed in arguments.seeds:
            add_row(arguments.out, measure(task, seed, arguments.steps, arguments.runs))


if __name__ == "__main__":
    main()
