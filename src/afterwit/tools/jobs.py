"""Calls side by side, each in a process with cores of its own, for seeds, benchmarks and sweeps.

A call arrives on its process's stdin, so no secret lies on the disk or in a command line. The end
of that pipe asks it to save and stop, and the system ends the pipe if the parent is killed.
"""

import contextlib
import dataclasses
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
import warnings
from collections.abc import Callable, Generator, Iterable, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, TypeAlias

import cloudpickle
import gymnasium as gym
import psutil

from afterwit.core.cores import available
from afterwit.core.errors import Error, InputError, describe, printable
from afterwit.core.interrupts import stop_requests
from afterwit.envs.make import register_again
from afterwit.networks import runtime
from afterwit.tools.arguments import checked

if TYPE_CHECKING:
    from afterwit.tools.cluster import Cluster

Where: TypeAlias = "Sequence[int] | Cluster"  # These cores of this machine, or a cluster.
Packed = tuple[bytes, list[bytes]]  # A call, and the envs that are registered.

_BUSY_PERCENT = 50
_CAN_PIN = hasattr(os, "sched_setaffinity")
_WARNING = "afterwit: warning: "
# It reads before it imports much, or the parent would wait for it.
_START = (
    "import sys; sys.path[:] = sys.argv[1:]; import pickle; sent = pickle.load(sys.stdin.buffer); "
    "from afterwit.tools import jobs; jobs.serve(*sent)"
)


@dataclasses.dataclass(frozen=True, eq=False)
class Job:
    call: Callable[[], Any]
    log: Path | None = None  # Keeps what the call prints. Without one, that is shown.
    folder: Path = Path()  # The run that it trains, by which a cluster knows it again.
    request: Any = None  # As JSON, what would make it another job for the same folder.


def choose_cores(count: int | str | None) -> list[int]:
    """The `count` least busy cores; by default all that are free within any quota, or one."""
    most = checked("cores", count, int | None, least=1)
    measured = dict(enumerate(psutil.cpu_percent(0.2, percpu=True)))
    load = {c: measured.get(c, 0) for c in (os.sched_getaffinity(0) if _CAN_PIN else measured)}
    if most and most > len(load):
        raise InputError(f"cores must be at most {len(load)} on this machine, not {most}.")
    free = sum(percent < _BUSY_PERCENT for percent in load.values())
    return sorted(sorted(load, key=load.__getitem__)[: most or min(free, available()) or 1])


def run_jobs(waiting: list[Job], where: Where) -> Generator[tuple[Job, Any]]:
    """Yields each job as it ends, with its result or its error. Their warnings become ours.

    On this machine, jobs may be taken off `waiting`, and Ctrl-C or SIGTERM asks the running ones to
    stop, waits for them and raises KeyboardInterrupt. A cluster's jobs go on, and give no results.
    """
    return _run_here(waiting, where) if isinstance(where, Sequence) else where.run(waiting)


def in_words(where: Where) -> str:
    return f"on {len(where)} of the cores" if isinstance(where, Sequence) else "on the cluster"


def _run_here(waiting: list[Job], cores: Sequence[int]) -> Generator[tuple[Job, Any]]:
    places, running = min(len(waiting), len(cores)), dict[int, _Process]()
    with stop_requests() as stop, tempfile.TemporaryDirectory(prefix="afterwit-") as scratch:
        try:
            while (waiting or running) and not stop.is_set():
                for place in range(places):
                    if waiting and place not in running:
                        own = cores[place::places], Path(scratch, str(place))
                        turn = {runtime.PLACE: str(place)} if places > 1 else {}
                        running[place] = _Process(waiting.pop(0), *own, turn)
                time.sleep(0.05)
                for place, process in list(running.items()):
                    has_ended = process.poll() is not None
                    relay(process.job, process.said, quiet=bool(process.job.log))
                    if has_ended and not stop.is_set():
                        yield process.job, running.pop(place).outcome()
        finally:
            _stop(list(running.values()))
    if stop.is_set():
        raise KeyboardInterrupt("Interrupted and saved. The same command carries on.")


def say(line: str, quiet: bool = False, file: IO[str] | None = None) -> None:
    with contextlib.suppress(OSError):  # A closed pipe must not cost the runs.
        if not quiet:
            print(printable(line), file=file or sys.stderr, flush=True)


def relay(job: Job, lines: Iterable[str], *, quiet: bool) -> None:
    where = f"{job.log.parent}: " if job.log else ""
    for line in lines:
        if line.startswith(_WARNING):
            warnings.warn(where + line.removeprefix(_WARNING).rstrip(), stacklevel=1)
        else:
            say(line.rstrip(), quiet)


def pack(job: Job) -> Packed:
    try:
        call, specs = cloudpickle.dumps(job.call), []
    except (TypeError, pickle.PicklingError) as error:
        raise InputError(
            f"The env or an option cannot be sent to another process ({describe(error)})."
        ) from None
    for spec in gym.registry.values():  # The user's script, which jobs do not run, may add any.
        with contextlib.suppress(Exception):
            specs.append(cloudpickle.dumps(spec))
    return call, specs


def perform(call: bytes, specs: Sequence[bytes]) -> Any:
    """In a process of its own, makes a packed call, and returns its result or an error of ours."""
    warnings.showwarning = lambda text, *_, **__: say(_WARNING + " ".join(str(text).split()))
    warnings.filterwarnings("ignore", ".*Overriding environment")
    work = pickle.loads(call)
    for spec in specs:
        with contextlib.suppress(Exception):  # If the job needs that id, it says so.
            register_again(pickle.loads(spec))
    try:
        return work()
    except (Error, KeyboardInterrupt) as error:
        return error


class _Process(subprocess.Popen[bytes]):
    def __init__(self, job: Job, cores: Sequence[int], scratch: Path, turn: dict[str, str]) -> None:
        packed, variables = pack(job), os.environ | turn
        self.job, self._result, log = job, scratch, job.log or scratch.with_suffix(".log")
        with log.open("ab") as said, scratch.open("wb") as result, contextlib.ExitStack() as stack:
            self.said = log.open(encoding="utf-8", errors="replace")
            self.said.seek(0, os.SEEK_END)
            if _CAN_PIN:
                # A child inherits this thread's cores, and sizes its thread pool by them.
                stack.callback(os.sched_setaffinity, 0, os.sched_getaffinity(0))
                os.sched_setaffinity(0, cores)
            command = [sys.executable, "-u", "-c", _START, *sys.path]
            super().__init__(
                command, stdin=subprocess.PIPE, stdout=result, stderr=said, env=variables
            )
        assert self.stdin
        with contextlib.suppress(OSError):  # Its exit code tells if it has gone.
            pickle.dump(packed, self.stdin)
            self.stdin.flush()

    def close(self) -> None:
        self.said.close()
        with contextlib.suppress(OSError):
            self.stdin.close()  # type: ignore[union-attr]

    def outcome(self) -> Any:
        self.close()
        if self.returncode or not (content := self._result.read_bytes()):
            return Error(f"A run's process ended with the code {self.returncode}.")
        return pickle.loads(content)


def _stop(processes: Sequence[_Process]) -> None:
    try:
        for process in processes:
            process.close()
        for process in processes:
            process.wait()
    finally:
        for process in processes:
            process.kill()  # Only a second Ctrl-C leaves any to kill.


def serve(call: bytes, specs: Sequence[bytes]) -> None:
    """What a job's process runs. An error that is not ours leaves its traceback in the log."""
    parent, result = os.dup(0), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)

    def watch() -> None:
        os.read(parent, 1)
        signal.raise_signal(signal.SIGTERM)  # A run takes it as it does Ctrl-C.

    threading.Thread(target=watch, daemon=True).start()
    outcome = perform(call, specs)
    with result:
        result.seek(0)  # Over anything that was printed as Python started.
        cloudpickle.dump(outcome, result)
