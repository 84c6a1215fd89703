"""Training runs: how long they take, and how well their last policy does."""

import importlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

import afterwit
from benchmarks.measures import data, stock
from benchmarks.tasks import CHECKPOINT, Task

_CURVE_POINTS = 25


def train(task: Task, seed: int, folder: Path) -> dict[str, Any]:
    """Times the whole of `afterwit train`, and scores the policy that it saves.

    A stopped run in `folder` is resumed, and then has no times.

    Options:
        neutral: Train under an id that says nothing, so that no default can follow from it.
        stock: Score by a plain loop on stock Gymnasium, and not by `afterwit.evaluate`.
        must_solve: Count it as a failure if the budget ends before `until_success` is met.
        extras: The names of further figures, which are this module's functions of the logs.
    """
    env, settings = task.env, data.arguments(task) | {"seed": seed, "out": folder}
    if task.options.get("neutral"):
        os.environ["BENCHMARK_ENV"], env = env, "benchmarks.envs.neutral:Task-v0"
    before = stock.step_seconds() if task.timed else 0
    start, resumes = time.perf_counter(), (folder / CHECKPOINT).is_file()
    new = command("train", task.algorithm, env, "--quiet", **settings)
    child = subprocess.Popen(command("resume", folder, "--quiet") if resumes else new)
    _, status, usage = os.wait4(child.pid, 0)
    seconds, child.returncode = time.perf_counter() - start, os.waitstatus_to_exitcode(status)
    times = {"seconds": round(seconds, 1), "cpu_seconds": round(sum(usage[:2]), 1)}
    figures = {} if resumes else times
    if task.timed:  # The machine's speed drifts, so it is measured on both sides of the run.
        figures["stock_steps"] = round(2 * seconds / (before + stock.step_seconds()))
        figures["peak_mb"] = usage.ru_maxrss * 1024 // 10**6

    logs = afterwit.load_results(folder)
    if not logs or (child.returncode and not _has_missed_its_target(logs[0], child.returncode)):
        raise SystemExit(f"afterwit train ended with the code {child.returncode}.")
    policy = afterwit.load(logs[0].dirname)
    figures["steps"] = policy.info["steps"]
    if "until_success" in settings:
        figures["ok" if task.options.get("must_solve") else "solved"] = int(not child.returncode)
    figures |= {name: _EXTRAS[name](task, logs) for name in task.options.get("extras", ())}
    return figures | _score(task, policy, task.env) | {"curve": _curve(logs[0], task.curve)}


def on_a_vector(task: Task, seed: int, folder: Path) -> dict[str, Any]:
    """Trains on a ready-made vector of stock envs, which the command line cannot name."""

    def vector() -> gym.vector.VectorEnv:
        return gym.vector.SyncVectorEnv([lambda: stock.make(task.env)] * task.options["envs"])

    return _in_python(task, seed, folder, vector)


def example(task: Task, seed: int, folder: Path) -> dict[str, Any]:
    """Trains as a file of examples/ does."""
    own = importlib.import_module(f"examples.{task.options['file']}")
    run = own.train(seed=seed, out=folder, quiet=True, **task.arguments)
    figures = {"steps": run.steps, "curve": _curve(afterwit.load_results(folder)[0], task.curve)}
    return figures | _score(task, run.policy, getattr(own, "lift", None))


def until_return(task: Task, seed: int, folder: Path) -> dict[str, Any]:
    """Stops once the mean return of the last training episodes reaches the target."""

    def recent_return() -> float:
        returns = afterwit.load_results(folder)[0].monitor.get("r", ())
        return (
            round(float(np.mean(returns[-task.options["last"] :])), 1) if len(returns) else np.nan
        )

    def is_solved(_: afterwit.Report) -> bool:
        return recent_return() >= task.options["target"]

    figures = _in_python(task, seed, folder, task.env, callback=is_solved)
    return figures | {"training_return": recent_return()}


def command(*words: Any, **settings: Any) -> list[str]:
    """An `afterwit` command, with the settings as flags."""

    def text(value: Any) -> str:
        if isinstance(value, list):
            return ",".join(map(str, value))
        return json.dumps(value) if isinstance(value, dict | bool) else str(value)

    flags = (f"--{name.replace('_', '-')}={text(value)}" for name, value in settings.items())
    return [sys.executable, "-m", "afterwit", *map(str, words), *flags]


def _in_python(task: Task, seed: int, folder: Path, env: Any, **more: Any) -> dict[str, Any]:
    start, more = time.perf_counter(), task.arguments | more
    run = afterwit.train(task.algorithm, env, seed=seed, out=folder, quiet=True, **more)
    figures = {"steps": run.steps, "seconds": round(time.perf_counter() - start, 1)}
    return figures | _score(task, run.policy, env)


def _has_missed_its_target(log: afterwit.Result, code: int) -> bool:
    """That is a result, but it has the same exit code as a crash."""
    if code != 1 or log.params.get("until_success") is None or log.progress.empty:
        return False
    return log.progress["total/steps"].iloc[-1] >= log.params["steps"]


def _score(task: Task, policy: afterwit.Policy, env: Any) -> dict[str, Any]:
    if not task.episodes:
        return {}
    if task.options.get("stock"):
        return {"success": stock.success(policy.act, env, task.episodes)}
    kwargs = task.settings.get("env_kwargs")
    score = afterwit.evaluate(policy, env, episodes=task.episodes, env_kwargs=kwargs)
    success = score.success_rate and round(score.success_rate, 4)
    return {"success": success, "return": round(score.mean_return, 2)}


def _curve(log: afterwit.Result, column: str) -> list[tuple[int, float]]:
    """Each point is the mean of the rows since the one before."""
    if column not in log.progress:
        return []
    points = log.progress[["total/steps", column]].dropna().to_numpy(float)
    parts = (part for part in np.array_split(points, _CURVE_POINTS) if len(part))
    return [(int(part[-1, 0]), round(part[:, 1].mean(), 2)) for part in parts]


def training_return(task: Task, logs: list[afterwit.Result]) -> float:
    """Baselines' measure: the mean of the last 100 training episodes."""
    return round(logs[0].monitor["r"].tail(100).mean(), 2)


def steps_per_second(task: Task, logs: list[afterwit.Result]) -> int:
    """Over all seeds, and from the first row of the logs on, which leaves compiling out."""
    first, last = logs[0].progress[["total/steps", "total/seconds"]].to_numpy()[[0, -1]]
    steps, seconds = last - first
    return round(len(logs) * steps / seconds)


def stacked(task: Task, logs: list[afterwit.Result]) -> float:
    """The share of episodes that meet the goal at their end, with a stack that stands alone."""
    policy, count = afterwit.load(logs[0].dirname), 0
    with gym.make(task.env) as env:
        for seed in range(task.episodes):
            seen, has_ended = env.reset(seed=seed)[0], False
            while not has_ended:
                seen, _, _, has_ended, info = env.step(policy.act(seen))
            count += bool(info["is_success"]) and env.get_wrapper_attr("stands_alone")()
    return count / task.episodes


_EXTRAS = {one.__name__: one for one in (training_return, steps_per_second, stacked)}
