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
from collections.abc import Callable, Generator, Sequence
from pathlib import Path
from typing import IO, Any

import cloudpickle
import gymnasium as gym
import psutil

from afterwit.core.cores import available
from afterwit.core.errors import Error, InputError, describe, printable
from afterwit.core.interrupts import stop_requests
from afterwit.envs.make import register_again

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
    log: Path  # Gets all that the call prints.


def choose_cores(count: int | None) -> list[int]:
    """The `count` least busy cores; by default all that are free within any quota, or one."""
    measured = dict(enumerate(psutil.cpu_percent(0.2, percpu=True)))
    load = {c: measured.get(c, 0) for c in (os.sched_getaffinity(0) if _CAN_PIN else measured)}
    if count is not None and count > len(load):
        raise InputError(f"cores must be at most {len(load)} on this machine, not {count}.")
    free = sum(percent < _BUSY_PERCENT for percent in load.values())
    return sorted(sorted(load, key=load.__getitem__)[: count or min(free, available()) or 1])


def run_jobs(
    waiting: list[Job], cores: Sequence[int], meanwhile: Callable[[], None] = lambda: None
) -> Generator[tuple[Job, Any]]:
    """Yields each job as it ends, with its result or its error. Jobs may be taken off `waiting`.

    Ctrl-C or SIGTERM asks the running jobs to stop, waits for them and raises KeyboardInterrupt.
    """
    places = min(len(waiting), len(cores))
    free = [cores[place::places] for place in range(places)]
    running: dict[subprocess.Popen[bytes], tuple[Job, Sequence[int], IO[bytes]]] = {}
    with stop_requests() as stop:
        try:
            while (waiting or running) and not stop.is_set():
                while waiting and free:
                    job, share = waiting.pop(0), free.pop(0)
                    result: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115
                    running[_start(job, share, result)] = job, share, result
                time.sleep(0.05)
                ended = [process for process in running if process.poll() is not None]
                meanwhile()
                for process in () if stop.is_set() else ended:
                    job, share, result = running.pop(process)
                    free.append(share)
                    yield job, _outcome(process, result)
        finally:
            _stop(list(running))
    if stop.is_set():
        raise KeyboardInterrupt("Interrupted and saved. The same command carries on.")


@contextlib.contextmanager
def relaying(log: Path) -> Generator[Callable[[], None]]:
    """Yields a `meanwhile` that shows what jobs add to `log`. Their warnings become ours."""

    def relay() -> None:
        for line in lines:
            if line.startswith(_WARNING):
                warnings.warn(line.removeprefix(_WARNING).rstrip(), stacklevel=1)
            else:
                say(line.rstrip())

    with log.open("a+", encoding="utf-8", errors="replace") as lines:
        yield relay


def say(line: str, quiet: bool = False) -> None:
    with contextlib.suppress(OSError):  # A closed pipe must not cost the runs.
        if not quiet:
            print(printable(line), file=sys.stderr)


def _start(job: Job, cores: Sequence[int], result: IO[bytes]) -> subprocess.Popen[bytes]:
    try:
        call, specs = cloudpickle.dumps(job.call), []
    except (TypeError, pickle.PicklingError) as error:
        raise InputError(
            f"The env or an option cannot be sent to another process ({describe(error)})."
        ) from None
    for spec in gym.registry.values():  # The user's script, which jobs do not run, may add any.
        with contextlib.suppress(Exception):
            specs.append(cloudpickle.dumps(spec))
    with job.log.open("ab") as log, contextlib.ExitStack() as stack:
        if _CAN_PIN:
            # A child inherits this thread's cores, so it is pinned before it sizes a thread pool.
            stack.callback(os.sched_setaffinity, 0, os.sched_getaffinity(0))
            os.sched_setaffinity(0, cores)
        command = [sys.executable, "-u", "-c", _START, *sys.path]
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=result, stderr=log)
    assert process.stdin
    with contextlib.suppress(OSError):  # Its exit code tells if it has gone.
        pickle.dump((call, specs), process.stdin)
        process.stdin.flush()
    return process


def _outcome(process: subprocess.Popen[bytes], result: IO[bytes]) -> Any:
    _stop([process])
    with result:
        result.seek(0)
        if process.returncode or not (content := result.read()):
            return Error(f"A run's process ended with the code {process.returncode}.")
    return pickle.loads(content)


def _stop(processes: Sequence[subprocess.Popen[bytes]]) -> None:
    try:
        for pipe in filter(None, (process.stdin for process in processes)):
            with contextlib.suppress(OSError):
                pipe.close()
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
    warnings.showwarning = lambda text, *_, **__: say(_WARNING + " ".join(str(text).split()))
    warnings.filterwarnings("ignore", ".*Overriding environment")
    work = pickle.loads(call)
    for spec in specs:
        with contextlib.suppress(Exception):  # If the job needs that id, it says so.
            register_again(pickle.loads(spec))
    try:
        outcome = work()
    except (Error, KeyboardInterrupt) as error:
        outcome = error
    with result:
        result.seek(0)  # Over anything that was printed as Python started.
        cloudpickle.dump(outcome, result)
