"""What is measured, and the file that keeps the results."""

import csv
import dataclasses
import json
import os
import queue
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import afterwit
from afterwit.core.files import write_whole
from afterwit.formats.checkpoint import Checkpoint
from benchmarks.measure import stock_success, time_command
from benchmarks.peer import PEERS

Result = dict[str, Any]
TESTS = Path(__file__).parents[1] / "tests"  # The toy tasks and the fault suite live there.

TASKS = {
    "reach": ("FetchReach-v4", 0.9),
    "push": ("FetchPush-v4", 0.9),
    "pick": ("FetchPickAndPlace-v4", 0.9),
    "slide": ("FetchSlide-v4", 0.7),
}
PAPER = "paper-8-workers"
RIVALS = [*PEERS, PAPER]
_PAPER_FLAGS = (
    "--preset paper --num-envs 16 --batch-size 2048 --eval-interval 8000 --eval-episodes 10"
)


class Results:
    def __init__(self, folder: Path, machine: str, peer_python: str) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self._file, self._machine, self._peer_python = folder / "results.json", machine, peer_python
        self._lock = threading.Lock()
        self.all: list[Result] = json.loads(self._file.read_text()) if self._file.exists() else []

    def ours(self, task: str, seed: int) -> Result:
        key = {"part": task, "name": "afterwit", "seed": seed}
        return self.once(key, lambda: _time_afterwit(task, seed, "", None))

    def rival(self, name: str, seed: int, times: float, our_seconds: float) -> Result:
        def measure() -> Result:
            if name == PAPER:
                return _time_afterwit("push", seed, _PAPER_FLAGS, times * our_seconds)
            with tempfile.TemporaryDirectory() as folder:
                out = Path(folder) / "result.json"
                command = [self._peer_python, "-m", "benchmarks.peer", name, str(seed), str(out)]
                timing = time_command(command, times * our_seconds)
                return {**dataclasses.asdict(timing), **json.loads(out.read_text())}

        return self.once({"part": "peers", "name": name, "seed": seed, "times": times}, measure)

    def ppo_speed(self, name: str, layout: tuple[int, int], repeat: int) -> Result:
        key = {"part": "ppo-speed", "name": name, "layout": list(layout), "repeat": repeat}
        return self.once(key, lambda: self._rate(name, "ppo_speed", name, *layout))

    def speed(self, case: str, library: str, repeat: int) -> Result:
        key = {"part": "speed", "name": case, "library": library, "repeat": repeat}
        return self.once(key, lambda: self._rate(library, "speed", case, library))

    def _rate(self, library: str, module: str, *arguments: object) -> Result:
        python = sys.executable if library in ("simulator", "afterwit") else self._peer_python
        command = [python, "-W", "ignore", "-m", f"benchmarks.{module}", *map(str, arguments)]
        printed = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
        return {"steps_per_second": round(float(printed.split()[-1]))}

    def side_by_side(self, jobs: Iterable[tuple[Result, Callable[[], Result]]]) -> None:
        free_cores: queue.SimpleQueue[int] = queue.SimpleQueue()
        for core in os.sched_getaffinity(0):
            free_cores.put(core)

        def run(key: Result, measure: Callable[[], Result]) -> None:
            os.sched_setaffinity(0, [core := free_cores.get()])  # This thread's, and its child's.
            try:
                self.once(key, measure)
            finally:
                free_cores.put(core)

        with ThreadPoolExecutor(free_cores.qsize()) as pool:
            list(pool.map(lambda job: run(*job), jobs))

    def once(self, key: Result, measure: Callable[[], Result]) -> Result:
        for result in self.all:
            if key.items() <= result.items():
                return result
        result = {**key, "machine": self._machine, **measure()}
        print({name: value for name, value in result.items() if name != "curve"}, flush=True)
        with self._lock:
            self.all.append(result)
            write_whole(
                self._file, ("[\n" + ",\n".join(map(json.dumps, self.all)) + "\n]\n").encode()
            )
        return result


def _train_command(task: str, seed: int, out: str, flags: str) -> list[str]:
    train = [sys.executable, "-m", "afterwit", "train", "her", TASKS[task][0], "--quiet"]
    return [*train, "--seed", str(seed), "--out", out, *flags.split()]


def _time_afterwit(task: str, seed: int, flags: str, limit_seconds: float | None) -> Result:
    env_id, target = TASKS[task]
    with tempfile.TemporaryDirectory() as out:
        command = _train_command(task, seed, out, f"--until-success {target} {flags}")
        timing = time_command(command, limit_seconds)
        policy = afterwit.load(out)
        rows = list(csv.DictReader((Path(out) / "progress.csv").read_text().splitlines()))
        solved = Checkpoint(Path(out) / "checkpoint").header()["tally"]["solved"]
    # The log's clock starts after the imports, and the curve must end when the command does.
    start_up = max(0, timing.seconds - float(rows[-1]["total/seconds"])) if solved else 0
    columns = ("total/steps", "total/seconds", "test/success_rate")
    points = ([float(row[column]) for column in columns] for row in rows)
    return {
        **dataclasses.asdict(timing),
        "steps": policy.info["steps"],
        "solved": solved,
        "stock_success": stock_success(policy.act, env_id),
        "curve": [[int(n), round(t + start_up, 1), rate] for n, t, rate in points],
    }
