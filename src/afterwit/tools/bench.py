"""Training a suite's tasks over seeds, carrying on from what a folder holds, and scoring them."""

import contextlib
import dataclasses
import json
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from rich.console import Console

from afterwit.core.errors import Error, InputError, printable
from afterwit.core.files import read_text, write_whole
from afterwit.core.settings import build, setting
from afterwit.formats import folder
from afterwit.logs.progress import STEPS
from afterwit.logs.results import read_run
from afterwit.tools import scores
from afterwit.tools.jobs import Job, choose_cores, run_jobs
from afterwit.tools.plot import plot
from afterwit.tools.suites import Task, check_code, read_suite
from afterwit.tools.table import table

_ASKED = "bench-settings.json"
_OUTPUT = "output.txt"
_FIGURE = "curves.png"
_BAD_INPUT = 2


@dataclasses.dataclass(frozen=True)
class BenchSettings:
    """Benchmark"""

    cores: int | None = setting(None, "How many cores to use; by default the free ones.", least=1)
    tolerance: float = setting(
        0.05, "Share of an earlier score that may be lost without a warning.", least=0
    )
    trust: bool = setting(False, "Run code and pickles that came with the suite or its runs.")


def bench(
    suite: str | os.PathLike[str] | Mapping[str, Any],
    out: str | os.PathLike[str] | None = None,
    *,
    algorithm: str | Sequence[str] | None = None,
    steps: int | str | None = None,
    seeds: int | None = None,
    only: str | Sequence[str] = (),
    cores: int | None = None,
    compare: str | os.PathLike[str] | None = None,
    tolerance: float = BenchSettings.tolerance,
    trust: bool = False,
) -> pd.DataFrame:
    """Trains a suite over seeds, and returns the `table` of its runs. The same call carries on.

    It raises `Error` if a run failed or a score regressed.

    Args:
        suite: A shipped suite's name, a TOML file, or a dict of what that would hold.
        out: Where the runs are kept; by default runs/bench-SUITE.
        algorithm: One or several, in place of the suite's.
        steps: The budget of each run, in place of the suite's.
        seeds: How many seeds, in place of the suite's.
        only: Keep the envs whose ids contain one of these.
        cores: How many cores to use; by default the free ones.
        compare: An earlier benchmark's folder, or its scores.json.
        tolerance: The share of an earlier score that may be lost.
        trust: Run code and pickles that came with the suite or its runs.
    """
    given = {"algorithm": algorithm, "steps": steps, "seeds": seeds}
    changes = {name: value for name, value in given.items() if value is not None}
    suite = suite if isinstance(suite, Mapping) else os.fspath(suite)
    tasks = read_suite(suite, changes, only.split(",") if isinstance(only, str) else only)
    settings = build(BenchSettings, {"cores": cores, "tolerance": tolerance, "trust": trust})
    if isinstance(suite, str):
        check_code(suite, tasks, trust=trust)
    path = usual_folder(suite if isinstance(suite, str) else "suite") if out is None else Path(out)
    if not run(tasks, path, None if compare is None else Path(compare), settings):
        raise Error(f"A run in {path} failed or has no score, or a score regressed.")
    return table([path / task.folder(seed) for task in tasks for seed in range(task.seeds)])


def usual_folder(suite: str) -> Path:
    return Path(f"runs/bench-{Path(suite).stem.lower()}")


def run(tasks: Sequence[Task], out: Path, compare: Path | None, settings: BenchSettings) -> bool:
    """Returns whether every run finished and no score regressed."""
    # So wide that no cell is ever folded or cut.
    console = Console(markup=False, highlight=False, emoji=False, width=10_000)
    earlier = [] if compare is None else scores.load(compare)
    if compare is not None and not any(one.is_for(task) for one in earlier for task in tasks):
        raise InputError(f"{compare} has no score for any of these envs, algorithms and steps.")
    runs = {out / task.folder(seed): (task, seed) for task in tasks for seed in range(task.seeds)}
    jobs = [
        job
        for path, (task, seed) in runs.items()
        if (job := _job(task, seed, path, settings.trust))
    ]
    cores = choose_cores(settings.cores)
    with folder.locked(folder.create(out, "bench", None)):
        console.print(f"Runs to train: {len(jobs)} of {len(runs)}, in {out}. Cores: {len(cores)}.")
        failed = _train(jobs, runs, cores, console)
        finished = [path for path in runs if path not in failed]
        found = []
        for task in tasks:
            own = [read_run(path) for path in finished if runs[path][0] is task]
            if one := scores.Scores.of(task, own):
                found.append(one)
            else:
                console.print(printable(f"{task.name} on {task.env} has no score."))
        if not found:
            raise Error("No run has a score.")
        scores.save(found, out / scores.FILE)
        plot(finished, out / _FIGURE)
    console.print("", scores.table(found, earlier, settings.tolerance), "")
    console.print(f"Scores: {out / scores.FILE}\nCurves: {out / _FIGURE}")
    pairs = [(one, one.among(earlier)) for one in found]
    regressed = any(old and new.is_worse_than(old, settings.tolerance) for new, old in pairs)
    return not failed and not regressed and len(found) == len(tasks)


def _job(task: Task, seed: int, path: Path, trust: bool = False) -> Job | None:
    """What takes a run to the end of its budget, unless it is there."""
    if (path / folder.PARAMS).exists() or (path / folder.CHECKPOINT).exists():
        if not (path / _ASKED).exists() or read_text(path / _ASKED) != _settings_text(task):
            raise InputError(f"{path} was not trained with these settings; choose another out.")
        run = read_run(path, monitor=False)
        done = run.progress[STEPS].max() if STEPS in run.progress else 0
        limit = run.params.get("max_seconds")
        if done and limit and run.progress["total/seconds"].max() >= limit:
            return None
        if done >= task.steps:
            if run.params.get("steps") != task.steps:
                raise InputError(f"{path} is past {task.steps:,} steps; choose another out.")
            return None
        arguments = ["resume", str(path.absolute())]
    else:
        flags = [f"--{name}={value}" for name, value in task.flags().items()]
        arguments = ["train", task.algorithm, task.env, f"--seed={seed}", f"--out={path}", *flags]
    arguments += ["--trust"] * trust
    command = [sys.executable, "-m", "afterwit", *arguments, f"--steps={task.steps}"]
    return Job(command, path / _OUTPUT)


def _train(
    jobs: Sequence[Job], runs: dict[Path, tuple[Task, int]], cores: Sequence[int], console: Console
) -> set[Path]:
    """Returns the folders of the runs that did not finish."""
    unfinished = {job.log.parent for job in jobs}
    for path in unfinished:
        task, _ = runs[path]
        folder.create(path, task.algorithm, task.env)
        write_whole(path / _ASKED, _settings_text(task).encode())
    waiting, refusals = list(jobs), []
    with contextlib.closing(run_jobs(waiting, cores)) as endings:
        for job, code in endings:
            path = job.log.parent
            if code == 0:
                unfinished.remove(path)
                console.print(f"[{len(runs) - len(unfinished)}/{len(runs)}] {path}")
                continue
            last_line = job.log.read_text(errors="replace").strip().rpartition("\n")[2]
            reason = printable(last_line.removeprefix("afterwit: error: "))
            console.print(f"Failed with exit code {code}, see {job.log}: {reason}")
            if code == _BAD_INPUT and not (path / folder.CHECKPOINT).exists():
                refusals.append(reason)  # The task's other seeds would be refused alike.
                waiting[:] = [j for j in waiting if runs[j.log.parent][0] is not runs[path][0]]
    if refusals and len(unfinished) == len(runs):
        raise InputError(refusals[0])
    return unfinished


def _settings_text(task: Task) -> str:
    return json.dumps(task.settings, sort_keys=True, default=str)
