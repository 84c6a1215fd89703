"""Makes the runs that a results file lacks, each in a new process on cores of its own."""

import dataclasses
import hashlib
import importlib
import json
import os
import platform
import queue
import re
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks import results
from benchmarks.tasks import CHECKPOINT, ROOT, Task

PEER_PYTHON = ROOT / ".venv-peers/bin/python"
# A commit of results or docs changes no figure, so a stopped benchmark carries on after one.
_MEASURED = (
    "src",
    "constraints.txt",
    *(f"benchmarks/{n}" for n in ("tasks.toml", "envs", "measures")),
)


def run(runs: Sequence[tuple[Task, int]], out: Path, folder: Path, jobs: int) -> bool:
    """Appends each run's row to `out` as it ends. False if any run failed, now or earlier."""
    cores, lock = sorted(os.sched_getaffinity(0)), threading.Lock()
    if not 1 <= jobs <= len(cores):
        raise SystemExit(f"--jobs must be from 1 to {len(cores)}, the cores that there are.")
    free: queue.SimpleQueue[list[int]] = queue.SimpleQueue()
    for first in range(jobs):
        free.put(cores[first::jobs])

    def once(task: Task, seed: int) -> bool:
        count = min(task.cores, len(cores) // jobs)
        # The commit is read for each run, because the checkout may move during a long benchmark.
        key = dict(
            zip(results.KEY, (commit(), task.name, task.overrides, count, seed), strict=True)
        )
        with lock:
            done = [row["figures"] for row in results.read(out) if key.items() <= row.items()]
        if done and (not task.timed or "stock_steps" in done[-1]):
            return bool(done[-1].get("ok", True))
        label = " ".join(filter(None, [task.name, task.overrides, f"seed {seed}"]))
        own = free.get()
        try:
            os.sched_setaffinity(0, own[:count])  # This thread's, and so its children's.
            figures = _in_new_process(task, seed, folder / _run_name(task, seed))
        except subprocess.CalledProcessError as error:
            print(f"{label} failed:\n{error.stdout[-3000:]}", file=sys.stderr, flush=True)
            return False
        finally:
            free.put(own)
        with lock:
            results.append(out, key | {"machine": _machine()} | figures)
        shown = (f"{name}={v}" for name, v in figures.items() if name != "curve" and v is not None)
        print(f"{label}:", *shown, file=sys.stderr, flush=True)
        return bool(figures.get("ok", True))

    with ThreadPoolExecutor(jobs) as pool:
        passed = list(pool.map(lambda one: once(*one), runs))
    return all(passed)


def commit() -> str:
    """The last commit that changed what is measured, and a digest of any edits since."""

    def git(*arguments: str) -> bytes:
        return subprocess.check_output(["git", *arguments, "--", *_MEASURED], cwd=ROOT)

    new = git("ls-files", "--others", "--exclude-standard", "-z").decode().split("\0")[:-1]
    edits = git("diff", "HEAD") + b"".join((ROOT / name).read_bytes() for name in new)
    return git("log", "-1", "--format=%H").decode()[:7] + (f"+{_digest(edits)}" if edits else "")


def variables(source: Path = ROOT / "src") -> dict[str, str]:
    """The environment of a process that imports afterwit from `source`."""
    paths = filter(None, [str(source), str(ROOT), os.environ.get("PYTHONPATH")])
    return os.environ | {"PYTHONPATH": os.pathsep.join(paths)}


def _run_name(task: Task, seed: int) -> str:
    variant = f"-{_digest(task.overrides.encode())}" if task.overrides else ""
    return f"{task.name}{variant}-{seed}"


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:6]


def _in_new_process(task: Task, seed: int, folder: Path) -> dict[str, Any]:
    stamp = folder.with_name(f"{folder.name}.commit")  # It is there until the run has its figures.
    is_stopped = stamp.is_file() and stamp.read_text() == commit()
    can_resume = task.measure == "training.train" and (folder / CHECKPOINT).is_file()
    if task.timed or not (is_stopped and can_resume):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        stamp.write_text(commit())
    python = PEER_PYTHON if task.measure.startswith("peers.") else sys.executable
    if not Path(python).exists():
        raise subprocess.CalledProcessError(1, python, f"It needs {python}; run make peers.")
    with tempfile.TemporaryDirectory() as scratch:
        answer, cache = Path(scratch, "figures.json"), {"JAX_COMPILATION_CACHE_DIR": scratch}
        job = json.dumps([dataclasses.asdict(task), seed, str(folder.resolve()), str(answer)])
        subprocess.run(
            [python, "-m", "benchmarks.runner", job],
            env=variables() | (cache if task.timed else {}),
            cwd=ROOT,
            check=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        stamp.unlink()
        return json.loads(answer.read_text())


def measure_of(task: Task) -> Any:
    module, function = task.measure.split(".")
    return getattr(importlib.import_module(f"benchmarks.measures.{module}"), function)


def _machine() -> str:
    found = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return found[1] if found else platform.machine()


if __name__ == "__main__":  # The new process.
    fields, seed, folder, answer = json.loads(sys.argv[1])
    task = Task(**fields)
    Path(answer).write_text(json.dumps(measure_of(task)(task, seed, Path(folder))))
