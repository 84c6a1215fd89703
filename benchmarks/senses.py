"""Trains `her` on the tasks in sense_tasks.py, and scores its last policy on 200 fresh episodes.

The two camera Fetch tasks need OpenGL; with no display, set MUJOCO_GL to egl or osmesa.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import pandas as pd

import afterwit
from benchmarks import sense_tasks, suite

_PRIVILEGED = {"critic_only": ("observation", "achieved_goal")}
_MICROWAVE = {"env_kwargs": {"tasks_to_complete": ["microwave"]}}
# The env, the budget and any other settings.
TASKS: dict[str, tuple[Any, int, dict[str, Any]]] = {
    "pixel-goals": ("PixelGoals-v0", 6000, {}),
    "pixel-point": ("PixelPoint-v0", 8000, {"critic_only": ["achieved_goal"]}),
    "camera-reach": ("CameraReach-v0", 20_000, _PRIVILEGED),
    "camera-push": ("CameraPush-v0", 150_000, _PRIVILEGED),
    "first-step-goal": ("FirstStepGoal-v0", 8000, {"network": "lstm"}),
    "push-vector": (sense_tasks.push_vector, 24_000, {}),
    "microwave": ("FrankaKitchen-v1", 300_000, _MICROWAVE),
}


def measure(task: str, seed: int, steps: int | None, runs: Path) -> dict[str, Any]:
    (env, budget, settings), out = TASKS[task], runs / f"{task}-{seed}"
    settings = settings | {"steps": steps or budget, "eval_episodes": 0, "quiet": True}
    if out.exists():
        run = afterwit.resume(out, env=env, quiet=True)
    else:
        run = afterwit.train("her", env, out=out, seed=seed, **settings)
    seconds = round(pd.read_csv(out / "progress.csv")["total/seconds"].iloc[-1])
    score = afterwit.evaluate(run.policy, env, episodes=200, env_kwargs=settings.get("env_kwargs"))
    row = {"task": task, "seed": seed, "steps": run.steps, "seconds": seconds}
    return row | {"success": score.success_rate}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.senses", description=__doc__)
    parser.add_argument("tasks", nargs="+", choices=TASKS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[101, 102, 103])
    parser.add_argument("--steps", type=int, help="in place of the task's own budget")
    parser.add_argument("--runs", type=Path, help="where to keep runs, which then resume")
    parser.add_argument("--out", type=Path, default=Path("senses.csv"))
    arguments = parser.parse_args()
    for task in arguments.tasks:
        for seed in arguments.seeds:
            with tempfile.TemporaryDirectory() as folder:
                row = measure(task, seed, arguments.steps, arguments.runs or Path(folder))
            suite.add_row(arguments.out, row)


if __name__ == "__main__":
    main()
