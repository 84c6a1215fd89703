"""Long checks that a run repeats, survives and stays small."""

import contextlib
import os
import signal
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import psutil

import afterwit
from benchmarks.compare import largest_difference
from benchmarks.measures import data
from benchmarks.measures.training import command
from benchmarks.tasks import Task


def repeats(task: Task, seed: int, folder: Path) -> dict[str, Any]:
    """Two runs that share no compiled code end alike, and one then goes on learning on the CPU."""
    one, other, settings = folder / "one", folder / "other", data.arguments(task) | {"seed": seed}
    for out in (one, other):
        with tempfile.TemporaryDirectory() as cache:
            train = command("train", task.algorithm, task.env, out=out, **settings)
            subprocess.run(train, env=os.environ | {"JAX_COMPILATION_CACHE_DIR": cache}, check=True)
    difference = largest_difference(one, other)
    subprocess.run(command("resume", one, steps=2 * task.steps, device="cpu"), check=True)
    has_learned = largest_difference(one, other) > 0
    return {"difference": difference, "ok": int(difference == 0 and has_learned)}


def kills(task: Task, seed: int, folder: Path) -> dict[str, Any]:
    """SIGKILL at random moments of a run that saves after every cycle, so that many hit a save."""
    whole, cut, in_a_write = folder / "whole", folder / "cut", 0
    train = command("train", task.algorithm, task.env, seed=seed, **task.arguments)
    resume = command("resume", cut)
    subprocess.run([*train, "--out", whole], check=True)
    delays = np.random.default_rng(seed).uniform(0, 0.06, task.options["kills"])
    for delay in delays:
        start = time.time()
        _kill_after_a_row(resume if cut.exists() else [*train, "--out", cut], delay)
        in_a_write += any(path.stat().st_ctime > start for path in cut.rglob("*.partial"))
    subprocess.run(resume, check=True)
    is_same = largest_difference(whole, cut) == 0 and _logged(whole) == _logged(cut)
    return {"kills": len(delays), "in_a_write": in_a_write, "ok": int(is_same)}


def _kill_after_a_row(words: list[Any], delay: float) -> None:
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as child:
        next((line for line in child.stdout if b" steps " in line and b" left" in line), None)
        time.sleep(delay)
        workers = psutil.Process(child.pid).children(recursive=True)
        child.kill()
    if child.returncode != -signal.SIGKILL:
        raise SystemExit(f"The run ended with the code {child.returncode} before all its kills.")
    for worker in psutil.wait_procs(workers, timeout=20)[1]:
        with contextlib.suppress(psutil.NoSuchProcess):
            if worker.status() != psutil.STATUS_ZOMBIE:
                raise SystemExit("A worker outlived its run.")


def _logged(folder: Path) -> tuple[str, str]:
    (log,) = afterwit.load_results(folder)
    return log.progress.drop(columns="total/seconds").to_csv(), log.monitor[["r", "l"]].to_csv()


def memory(task: Task, seed: int, folder: Path) -> dict[str, Any]:
    """The curve is of resident megabytes."""
    curve = []

    def note(report: afterwit.Report) -> None:
        curve.append((report.steps, psutil.Process().memory_info().rss // 10**6))

    more = {"seed": seed, "out": folder, "quiet": True, "callback": note}
    afterwit.train(task.algorithm, task.env, **task.arguments, **more)
    return {"first_mb": curve[0][1], "last_mb": curve[-1][1], "curve": curve}
