"""Training a suite's tasks over seeds, carrying on from what a folder holds, and scoring them."""

import contextlib
import functools
import json
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from afterwit.core import sharing
from afterwit.core.errors import Error, InputError
from afterwit.core.files import append, write_whole
from afterwit.formats import folder
from afterwit.logs.display import Display
from afterwit.logs.progress import STEPS
from afterwit.logs.results import read_object, read_run
from afterwit.tools import carrying_on, scores
from afterwit.tools.arguments import checked
from afterwit.tools.cluster import Cluster
from afterwit.tools.jobs import Job, Where, choose_cores, in_words, run_jobs, say
from afterwit.tools.plot import plot
from afterwit.tools.suites import Task, check_code, read_suite
from afterwit.tools.table import table

_ASKED = "bench-settings.json"
_FIGURE, _OUTPUT = "curves.png", "output.txt"
Runs = Mapping[Path, tuple[Task, int]]  # With their seeds.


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
    tolerance: float = 0.05,
    trust: bool = False,
    cluster: str | None = None,
    cluster_options: Mapping[str, Any] | None = None,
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
        cores: How many cores to use; by default the free ones. On a cluster, how many jobs.
        compare: An earlier benchmark's folder, or its scores.json.
        tolerance: The share of an earlier score that may be lost.
        trust: Run code and pickles that came with the suite or its runs.
        cluster: "slurm" to train each run in a job of its own; see docs/cluster.md.
        cluster_options: What each job asks for, such as `{"partition": "cpu", "time": 120}`.
    """
    tasks = read_suite(suite, {"algorithm": algorithm, "steps": steps, "seeds": seeds}, only)
    tolerance, trust = (
        checked("tolerance", tolerance, float, least=0),
        checked("trust", trust, bool),
    )
    if not isinstance(suite, Mapping):
        check_code(Path(suite), tasks, trust=trust)
    name = "suite" if isinstance(suite, Mapping) else Path(suite).stem.lower()
    out = Path(f"runs/bench-{name}" if out is None else out)
    earlier = [] if compare is None else scores.load(Path(compare))
    asked = {(task.env, task.name, task.steps) for task in tasks}
    if compare is not None and asked.isdisjoint(one.task for one in earlier):
        raise InputError(f"{compare} has no score for any of these envs, algorithms and steps.")
    runs = {out / task.folder(seed): (task, seed) for task in tasks for seed in range(task.seeds)}
    due = [path for path, (task, _) in runs.items() if not _is_finished(task, path)]
    if slurm := Cluster.of(cluster, cluster_options, out, cores=cores):
        for task in tasks:
            carrying_on.check(task.algorithm, task.env, task.options())
    where = slurm or choose_cores(cores)
    with folder.locked(folder.create(out, "bench", None)):
        _say(f"Runs to train: {len(due)} of {len(runs)}, in {out}, {in_words(where)}.")
        failed = _train(due, runs, where, trust)
        finished = [path for path in runs if path not in failed]
        found = []
        for task in tasks:
            own = [read_run(path) for path in finished if runs[path][0] is task]
            if one := scores.Scores.of(task, own):
                found.append(one)
            else:
                _say(f"{task.name} on {task.env} has no score.")
        if not found:
            raise Error("No run has a score.")
        scores.save(found, out / scores.FILE)
        plot(finished, out / _FIGURE)
    _say(f"\n{scores.table(found, earlier, tolerance)}")
    _say(f"Scores: {out / scores.FILE}\nCurves: {out / _FIGURE}")
    if failed or len(found) < len(tasks):
        raise Error(f"A run in {out} failed or has no score.")
    if any(one.is_worse_than(one.among(earlier), tolerance) for one in found):
        raise Error(f"A score in {out} regressed.")
    return table(finished)


def _is_finished(task: Task, path: Path) -> bool:
    """Refuses a run that is not the task's."""
    if not carrying_on.has_begun(path):
        return False
    saved = sharing.shareable(read_object(path / _ASKED)) if (path / _ASKED).exists() else None
    if saved != sharing.shareable(task.settings):
        raise InputError(f"{path} was not trained with these settings; choose another out.")
    run = read_run(path, monitor=False)
    done = run.progress[STEPS].max() if STEPS in run.progress else 0
    limit = run.params.get("max_seconds")
    if done and limit and run.progress["total/seconds"].max() >= limit:
        return True
    if done >= task.steps != run.params.get("steps"):
        raise InputError(f"{path} is past {task.steps:,} steps; choose another out.")
    return bool(done >= task.steps)


def _train(due: Sequence[Path], runs: Runs, where: Where, trust: bool) -> set[Path]:
    """Returns the folders of the runs that did not finish."""
    waiting, refusals, unfinished = list[Job](), [], set(due)
    for path in due:
        task, seed = runs[path]
        folder.create(path, task.algorithm, task.env)
        asked = sharing.shareable(task.settings)
        call = functools.partial(_run, task, asked, seed, path, trust)
        waiting.append(Job(call, path / _OUTPUT, path, [task.algorithm, task.steps, asked]))
    with contextlib.closing(run_jobs(waiting, where)) as endings:
        for job, outcome in endings:
            task, _ = runs[path := job.folder]
            if not isinstance(outcome, BaseException):
                unfinished.remove(path)
                _say(f"[{len(runs) - len(unfinished)}/{len(runs)}] {path}")
                continue
            _say(f"Failed, see {job.log}: {outcome}")
            append(path / _OUTPUT, sharing.scrubbed(f"{outcome}\n", task.options()))
            if isinstance(outcome, InputError) and not carrying_on.has_begun(path):
                refusals.append(outcome)  # The task's other seeds would be refused alike.
                waiting[:] = [one for one in waiting if runs[one.folder][0] is not task]
    if refusals and len(unfinished) == len(runs):
        raise refusals[0]
    return unfinished


def _run(task: Task, asked: Any, seed: int, path: Path, trust: bool) -> None:
    """It is quiet so that its notices are warnings, which reach the terminal. Its log gets all."""
    Display.heeds_quiet = False
    _is_finished(task, path)  # Another command may have come while this job waited.
    write_whole(path / _ASKED, json.dumps(asked).encode())
    options = task.options() | {"seed": seed, "trust": trust, "quiet": True}
    carrying_on.train(task.algorithm, task.env, path, options, task.steps)


def _say(text: str) -> None:
    say(text, file=sys.stdout)
