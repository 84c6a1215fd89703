"""Learning on a simulator that is held to the wall clock. No hardware is used."""

import time
from pathlib import Path
from typing import Any
from unittest import mock

import gymnasium as gym
import numpy as np

import afterwit
from afterwit.drivers.off_policy import OffPolicyDriver
from benchmarks.envs import clock
from benchmarks.tasks import Task


def train(task: Task, seed: int, folder: Path) -> dict[str, Any]:
    """The policy of each row of the logs is scored afterwards, off the clock and unassisted.

    Options:
        reset_seconds: What a reset takes.
        demos: So many are recorded from the stand-in for a person, who then also takes over.
    """

    def make() -> gym.Env:
        return afterwit.make_env(task.env, env_kwargs=task.options.get("env_kwargs"))

    settings, env, rng = task.arguments, make(), np.random.default_rng(seed)
    if count := task.options.get("demos"):
        settings["demos"] = folder / "demos.npz"
        afterwit.record(clock.Picker(rng), env, out=settings["demos"], episodes=count, seed=seed)
        env = clock.Operator(env, rng)
    robot = clock.OnTheClock(env, settings["control_rate"], task.options["reset_seconds"])
    policies, handed_over, own = [], [], OffPolicyDriver.explorer

    def explorer(driver: OffPolicyDriver, cycle: int) -> Any:
        if robot.started and driver.updates:
            handed_over.append(time.monotonic())
        return own(driver, cycle)

    def keep(report: afterwit.Report) -> None:
        policies.append((time.monotonic() - robot.started, report.policy))

    out = folder / "run"
    with mock.patch.object(OffPolicyDriver, "explorer", explorer):
        run = afterwit.train(
            task.algorithm, robot, seed=seed, out=out, quiet=True, callback=keep, **settings
        )
    logs = afterwit.load_results(out)[0].progress
    figures = {
        "steps": run.steps,
        "seconds": round(time.monotonic() - robot.started, 1),
        "longest_wait_ms": round(1000 * max(robot.waits), 1),
        "usual_wait_ms": round(1000 * float(np.quantile(robot.waits, 0.99)), 1),
        "missed_periods": int((np.array(robot.waits) > 1 / settings["control_rate"]).sum()),
        "oldest_weights_ms": round(1000 * np.diff(handed_over).max()),
        "robot_steps": len(robot.waits),
        "updates_per_step": round(logs["train/updates_per_step"].iloc[-1], 1),
    }
    for seconds, policy in policies if task.episodes else ():
        if afterwit.evaluate(policy, make, episodes=10, seed=1).success_rate < 0.7:
            continue
        figures["success"] = afterwit.evaluate(policy, make, episodes=task.episodes).success_rate
        if figures["success"] >= 0.9:
            figures |= {
                "minutes_to_90": round(seconds / 60, 1),
                "steps_to_90": policy.info["steps"],
            }
            break
    if count and policies:
        afterwit.record(policy, make, out=folder / "own.npz", episodes=count)
        figures["change_ratio"] = round(_change(folder / "own.npz") / _change(settings["demos"]), 2)
    return figures


def _change(path: Path) -> float:
    """The mean distance from one action to the next."""
    with np.load(path) as arrays:
        episodes = np.split(arrays["actions"], np.cumsum(arrays["lengths"])[:-1])
    return float(abs(np.concatenate([np.diff(one, axis=0) for one in episodes])).mean())
