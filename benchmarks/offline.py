"""Learns from the logs that `benchmarks.offline_data` writes, and adds CSV rows of the scores.

The mazes and the cube need `pip install ogbench`.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

import afterwit
from afterwit.envs.goal_in_info import GoalInInfo
from benchmarks import offline_data
from benchmarks.suite import add_row

_CUBE, _TOLERANCE = slice(19, 22), 0.4  # Its position in an observation, in units of 10 cm.


class CubeAsGoal(gym.ObservationWrapper):
    """The goal is the cube's position alone, which is easier than OGBench's whole observation."""

    def __init__(self) -> None:
        super().__init__(GoalInInfo(gym.make("ogbench:cube-single-v0")))
        goal = gym.spaces.Box(-np.inf, np.inf, (3,), float)
        whole = self.env.observation_space["achieved_goal"]
        self.observation_space = gym.spaces.Dict(
            observation=whole, achieved_goal=goal, desired_goal=goal
        )

    def observation(self, seen: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {"observation": seen["achieved_goal"]} | {k: v[_CUBE] for k, v in seen.items()}

    def compute_reward(self, achieved: np.ndarray, desired: np.ndarray, info: Any) -> np.ndarray:
        return -1.0 * (np.linalg.norm(achieved - desired, axis=-1) > _TOLERANCE)


# The env, and the fresh episodes that score a policy: OGBench's are 50 for each of five tasks.
TASKS = {
    "pointmaze-medium-navigate": ("ogbench:pointmaze-medium-v0", 250),
    "pointmaze-large-navigate": ("ogbench:pointmaze-large-v0", 250),
    "cube-single-play": ("ogbench:cube-single-v0", 250),
    "cube-single-play/position": (CubeAsGoal, 250),
    "fetch-500": ("FetchPickAndPlace-v4", 200),
    "fetch-50": ("FetchPickAndPlace-v4", 200),
}


def measure(task: str, seed: int, settings: dict[str, Any], folder: Path) -> dict[str, Any]:
    (env, episodes), name = TASKS[task], task.removesuffix("/position")
    data: Any = folder / f"{name}.npz"
    if not data.exists():
        offline_data.generate(name, folder)
    if env is CubeAsGoal:
        data = dict(np.load(data))
        seen = data["observations"]
        data["observations"] = {"observation": seen, "achieved_goal": seen[:, _CUBE]}
    tests = {} if "until_success" in settings else {"eval_episodes": 0, "validation_share": 0}
    chosen, start = {"algorithm": "iql"} | tests | settings, time.process_time()
    with tempfile.TemporaryDirectory() as out:
        run = afterwit.train(env=env, data=data, seed=seed, out=out, quiet=True, **chosen)
    return {
        "task": task,
        "settings": " ".join(f"{name}={value}" for name, value in settings.items()),
        "seed": seed,
        "steps": run.steps,
        "cpu_seconds": round(time.process_time() - start),
        "success": afterwit.evaluate(run.policy, env, episodes=episodes).success_rate,
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.offline", description=__doc__)
    parser.add_argument("tasks", nargs="+", choices=TASKS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[101, 102, 103])
    parser.add_argument("--settings", type=json.loads, default={}, help='as {"algorithm": "bc"}')
    parser.add_argument("--data", type=Path, default=Path("runs/data"))
    parser.add_argument("--out", type=Path, default=Path("offline.csv"))
    arguments = parser.parse_args()
    for task in arguments.tasks:
        for seed in arguments.seeds:
            add_row(arguments.out, measure(task, seed, arguments.settings, arguments.data))


if __name__ == "__main__":
    main()
