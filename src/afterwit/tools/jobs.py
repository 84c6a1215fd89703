"""Running commands side by side, each on cores of its own."""

import contextlib
import dataclasses
import os
import signal
import subprocess
import time
from collections.abc import Callable, Generator, Sequence
from pathlib import Path

import psutil

from afterwit.core.cores import available
from afterwit.core.errors import InputError
from afterwit.core.interrupts import stop_requests

_BUSY_PERCENT = 50
_CAN_PIN = hasattr(os, "sched_setaffinity")


@dataclasses.dataclass(frozen=True)
class Job:
    command: Sequence[str]
    log: Path  # Gets all that the command prints.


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
) -> Generator[tuple[Job, int]]:
    """Yields each job with its exit code as it ends. Meanwhile, jobs may be taken off `waiting`.

    Ctrl-C or SIGTERM asks the running jobs to stop, waits for them and raises KeyboardInterrupt.
    """
    places = min(len(waiting), len(cores))
    free = [cores[place::places] for place in range(places)]
    running: dict[subprocess.Popen[bytes], tuple[Job, Sequence[int]]] = {}
    with stop_requests() as stop:
        try:
            while (waiting or running) and not stop.is_set():
                while waiting and free:
                    job, share = waiting.pop(0), free.pop(0)
                    running[_start(job, share)] = job, share
                time.sleep(0.05)
                meanwhile()
                for process in [p for p in running if p.poll() is not None and not stop.is_set()]:
                    job, share = running.pop(process)
                    free.append(share)
                    yield job, process.returncode
        finally:
            _stop(list(running))
    if stop.is_set():
        raise KeyboardInterrupt("Interrupted and saved. The same command carries on.")


def _start(job: Job, cores: Sequence[int]) -> subprocess.Popen[bytes]:
    with job.log.open("ab") as log, contextlib.ExitStack() as stack:
        if _CAN_PIN:
            # A child inherits this thread's cores, so it is pinned before it sizes a thread pool.
            stack.callback(os.sched_setaffinity, 0, os.sched_getaffinity(0))
            os.sched_setaffinity(0, cores)
        own_group = getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0)  # For Windows' Ctrl-Break.
        return subprocess.Popen(
            job.command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, creationflags=own_group
        )


def _stop(processes: Sequence[subprocess.Popen[bytes]]) -> None:
    try:
        for process in processes:
            # A run takes either as it does Ctrl-C, and saves. On Windows, SIGTERM kills outright.
            process.send_signal(getattr(signal, "CTRL_BREAK_EVENT", signal.SIGTERM))
        for process in processes:
            process.wait()
    finally:
        for process in processes:
            process.kill()  # Only a second Ctrl-C leaves any to kill.
