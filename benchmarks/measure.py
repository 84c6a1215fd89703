"""Timing whole commands in stock steps, and scoring policies on stock Gymnasium."""

import contextlib
import dataclasses
import io
import os
import platform
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym
import psutil

_STOCK_STEPS = 1000


@dataclasses.dataclass(frozen=True)
class Timing:
    seconds: float
    stock_step_ms: float  # The mean of a measurement before the command and one after it.
    peak_memory_mb: int
    cores_busy: float


def stock_steps(seconds: float, stock_step_ms: float) -> float:
    """A time in a unit that carries over between machines."""
    return 1000 * seconds / stock_step_ms


def stock_env(env_id: str) -> gym.Env[Any, Any]:
    with contextlib.redirect_stderr(io.StringIO()):
        import gymnasium_robotics  # noqa: F401
    return gym.make(env_id)


def stock_step_ms() -> float:
    """One random step of stock FetchPush-v4 on one core, resets included."""
    env = stock_env("FetchPush-v4")
    env.action_space.seed(0)
    env.reset(seed=0)
    start = time.perf_counter()
    for _ in range(_STOCK_STEPS):
        if env.step(env.action_space.sample())[3]:
            env.reset()
    return 1000 * (time.perf_counter() - start) / _STOCK_STEPS


def stock_success(
    act: Callable[[Any], Any], env_id: str, episodes: int = 100, first_seed: int = 2**31
) -> float:
    """Success on the last step. By default, over episodes that no run has trained or tested on."""
    env, successes = stock_env(env_id), 0.0
    for episode in range(episodes):
        (observation, _), truncated = env.reset(seed=first_seed + episode), False
        while not truncated:
            observation, _, _, truncated, info = env.step(act(observation))
        successes += float(info["is_success"])
    return successes / episodes


def time_command(command: Sequence[str], limit_seconds: float | None = None) -> Timing:
    """Runs a command with an empty compilation cache. At the limit it gets SIGTERM."""
    before = stock_step_ms()
    with tempfile.TemporaryDirectory() as cache:
        start, peak, busy, end = time.perf_counter(), 0, 0.0, None
        child = psutil.Popen(command, env={**os.environ, "JAX_COMPILATION_CACHE_DIR": cache})
        while child.poll() is None:
            with contextlib.suppress(psutil.Error):
                peak = max(peak, child.memory_info().rss)
                if end is None:
                    busy = sum(child.cpu_times()[:2])
            if limit_seconds and end is None and time.perf_counter() - start > limit_seconds:
                end = time.perf_counter()
                child.terminate()
            time.sleep(0.1)
        seconds = (end or time.perf_counter()) - start
    if child.returncode not in (0, 1) and end is None:  # 1 is a budget that ended unsolved.
        raise subprocess.CalledProcessError(child.returncode, command)
    stock = (before + stock_step_ms()) / 2
    return Timing(round(seconds, 1), round(stock, 3), peak // 10**6, round(busy / seconds, 2))


def use_two_cores() -> str:
    """Confines this process and its children to two cores, and describes the machine."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return f"{next(names, platform.machine())}, {len(os.sched_getaffinity(0))} cores"
