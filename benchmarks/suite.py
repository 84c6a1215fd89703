"""Trains `her` on goal tasks under ids that say nothing, and adds a row to a CSV file for each run.

No setting or rule is tuned on a held-out task. One that decides anything joins those for tuning.
"""

import argparse
import csv
import dataclasses
import importlib
import json
import tempfile
import time
from pathlib import Path
from typing import Any

import gymnasium as gym

import afterwit
from benchmarks import robots

# A name's stock id, unless it is one of our robots, and its budget.
FOR_TUNING = {
    "push": ("gymnasium_robotics:FetchPush-v4", 16_000),
    "pick": ("gymnasium_robotics:FetchPickAndPlace-v4", 24_000),
    "slide": ("gymnasium_robotics:FetchSlide-v4", 250_000),
    "hand": ("gymnasium_robotics:HandReach-v3", 60_000),
    "maze": ("gymnasium_robotics:PointMaze_UMaze-v3", 20_000),
    "parking": ("highway_env:parking-v0", 25_000),
    "arm-reach": (None, 10_000),
    "arm-push": (None, 15_000),
    "arm-find": (None, 30_000),
    "push-dense": ("gymnasium_robotics:FetchPushDense-v4", 24_000),
    "pick-dense": ("gymnasium_robotics:FetchPickAndPlaceDense-v4", 33_000),
    "panda-pick": ("panda_gym:PandaPickAndPlace-v3", 40_000),
}
HELD_OUT = {
    "panda-joints": ("panda_gym:PandaReachJoints-v3", 10_000),
    "panda-push": ("panda_gym:PandaPush-v3", 25_000),
    "panda-push-joints": ("panda_gym:PandaPushJoints-v3", 40_000),
    "crank": (None, 30_000),
    "tray": (None, 20_000),
}
TASKS = FOR_TUNING | HELD_OUT
_EPISODES = 200


def neutral_id(task: str) -> str:
    name = f"Task{list(TASKS).index(task)}-v0"
    if stock := TASKS[task][0]:
        module, stock = stock.split(":")
        importlib.import_module(module)
        spec = gym.registry[stock]
    else:
        limit = robots.TASKS[task].steps
        spec = gym.envs.registration.EnvSpec(
            name, robots.Robot, kwargs={"task": task}, max_episode_steps=limit
        )
    gym.registry[name] = dataclasses.replace(spec, id=name)
    return name


def measure(task: str, seed: int, settings: dict[str, Any]) -> dict[str, Any]:
    env, start = neutral_id(task), time.process_time()
    chosen = {"steps": TASKS[task][1], "eval_episodes": 0} | settings
    with tempfile.TemporaryDirectory() as folder:
        run = afterwit.train("her", env, seed=seed, out=folder, quiet=True, **chosen)
    return {
        "task": task,
        "held_out": task in HELD_OUT,
        "settings": " ".join(f"{name}={v}" for name, v in settings.items() if name != "steps"),
        "seed": seed,
        "steps": run.steps,
        "cpu_seconds": round(time.process_time() - start),
        "success": afterwit.evaluate(run.policy, env, episodes=_EPISODES).success_rate,
    }


def add_row(out: Path, row: dict[str, Any]) -> None:
    print(row, flush=True)
    with out.open("a", newline="") as file:
        writer = csv.DictWriter(file, list(row), lineterminator="\n")
        if not file.tell():
            writer.writeheader()
        writer.writerow(row)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.suite", description=__doc__)
    parser.add_argument("tasks", nargs="*", help=f"of {', '.join(TASKS)} (default: all)")
    parser.add_argument("--seeds", type=int, nargs="+", default=[101, 102, 103])
    parser.add_argument("--settings", type=json.loads, default={}, help='as {"preset": "paper"}')
    parser.add_argument("--out", type=Path, default=Path("suite.csv"))
    arguments = parser.parse_args()
    if unknown := set(arguments.tasks) - set(TASKS):
        parser.error(f"no task is named {min(unknown)}")
    for task in arguments.tasks or TASKS:
        for seed in arguments.seeds:
            add_row(arguments.out, measure(task, seed, arguments.settings))


if __name__ == "__main__":
    main()
