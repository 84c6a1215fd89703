"""The long fault suite, and what checkpoints, long runs and ranks cost."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import psutil

import afterwit
from benchmarks import scaling
from benchmarks.runs import TESTS, Result

_SMALL = "--hidden 16 --num-envs 2 --eval-interval 200 --eval-episodes 1 --checkpoint-seconds 0"
_REPLAY = "--cycle-length 13 --batch-size 32 --learning-starts 80 --buffer-size 1100"
_KILLED = {
    "her": f"toy_envs:Point-v0 {_REPLAY} --prioritised-replay",
    "sac": f"Pendulum-v1 {_REPLAY} --workers 1",
    "dqn": f"CartPole-v1 {_REPLAY} --frame-stack 2 --parameter-noise",
    "ppo": "Pendulum-v1 --rollout-length 16 --epochs 2 --minibatches 2",
    "acer": "CartPole-v1 --rollout-length 10 --learning-starts 80 --buffer-size 500",
}
_KILLS_EACH = 20
_PING = """
import json, time, numpy as np
from afterwit.ranks.mpi import MPIGroup
import jax
from afterwit.maths.allreduce import AllReduce
group = MPIGroup()
group.take_own_cores()
def microseconds(call, repeats=300):
    call()
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    return round((time.perf_counter() - start) / repeats * 1e6)
her, cnn = np.ones(26_000, "f4"), np.ones(1_700_000, "f4")
compiled = jax.jit(AllReduce(group.total).mean)
costs = {
    "one number": microseconds(lambda: group.total(her[:1])),
    "HER's gradient": microseconds(lambda: group.total(her)),
    "the same from compiled code": microseconds(lambda: compiled(her).block_until_ready()),
    "cnn's gradient": microseconds(lambda: group.total(cnn), 20),
}
if group.leads:
    print(json.dumps(costs))
"""


def kills(algorithm: str) -> Result:
    """SIGKILL at random moments of a run that saves after every cycle, so that many hit a save."""
    sys.path.append(str(TESTS))
    import faults
    from runs import logged, weights

    command = f"train {algorithm} {_KILLED[algorithm]} {_SMALL} --steps 12k".split()
    with tempfile.TemporaryDirectory() as name:
        whole, cut, in_a_save = Path(name, "whole"), Path(name, "cut"), 0
        assert faults.finish(*command, "--out", whole)[0] == 0
        for delay in np.random.default_rng(0).uniform(0, 0.06, _KILLS_EACH):
            start = time.time()
            assert faults.kill_once(command, cut, delay), "the run ended before all its kills"
            in_a_save += any(path.stat().st_ctime > start for path in cut.rglob("*.partial"))
        assert faults.finish("resume", cut)[0] == 0
        is_same = (weights(cut), logged(cut)) == (weights(whole), logged(whole))
    return {"kills": _KILLS_EACH, "in a write": in_a_save, "same weights and logs": is_same}


def memory() -> Result:
    """Resident megabytes after each lap of the buffer."""
    laps: list[int] = []
    with tempfile.TemporaryDirectory() as out:
        afterwit.train(
            "dqn",
            "CartPole-v1",
            out=out,
            quiet=True,
            steps=300_000,
            buffer_size=30_000,
            eval_interval=30_000,
            checkpoint_seconds=2,
            prioritised_replay=True,
            callback=lambda _: laps.append(psutil.Process().memory_info().rss // 10**6),
        )
    return {"MB": laps}


def checkpoints() -> Result:
    """DQN's Atari preset, which has the largest state and rows, with 200,000 rows in replay."""
    from afterwit.run.saving import Saver

    saves, save = [], Saver.save

    def timed(saver: Saver) -> None:
        if not saves and (buffer := saver.driver.replay):  # As after a long run.
            buffer.append(
                {
                    n: np.zeros_like(v, shape=(200_000, *v.shape[1:]))
                    for n, v in buffer.export(np.arange(1)).items()
                }
            )
            saver.take_snapshot(saver.snapshot.policy)
        start = time.perf_counter()
        save(saver)
        saves.append((start, time.perf_counter()))

    Saver.save = timed  # type: ignore[method-assign]
    with tempfile.TemporaryDirectory() as out:
        small = {"learning_starts": 200, "eval_interval": 500, "quiet": True}
        afterwit.train(
            "dqn", "BreakoutNoFrameskip-v4", out=out, callback=lambda _: len(saves) > 1, **small
        )
    Saver.save = save  # type: ignore[method-assign]
    (_, began), (start, end) = saves[:2]
    return {
        "seconds a save": round(end - start, 2),
        "share": round((end - start) / (end - began), 4),
    }


def communication(ranks: int) -> Result:
    """Microseconds for a sum over ranks."""
    return json.loads(_on_ranks(ranks, "-c", _PING))


def joined(ranks: int) -> Result:
    return {"updates equal": _on_ranks(ranks, str(TESTS / "ranks" / "joined.py")).count("equal: ")}


def push(seed: int) -> Result:
    with tempfile.TemporaryDirectory() as out:
        start = time.perf_counter()
        run = afterwit.train(
            "her", "FetchPush-v4", out=out, quiet=True, seed=seed, ranks=2, until_success=0.9
        )
    return {"steps": run.steps, "solved": run.solved, "seconds": round(time.perf_counter() - start)}


def _on_ranks(ranks: int, *arguments: str) -> str:
    mpiexec = shutil.which("mpiexec", path=str(Path(sys.executable).parent)) or "mpiexec"
    variables = {**os.environ, "PYTHONPATH": os.pathsep.join([str(TESTS), *sys.path])}
    command = [mpiexec, "-n", str(ranks), sys.executable, *arguments]
    return subprocess.run(
        command, env=variables, check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def jobs(part: str, seeds: list[int]) -> dict[str, Callable[[], Result]]:
    if part == "faults":
        return {f"kills, {name}": lambda name=name: kills(name) for name in _KILLED}
    if part == "costs":
        return {"memory": memory, "checkpoints": checkpoints}
    return {
        **{f"communication, {n} ranks": lambda n=n: communication(n) for n in (2, 4)},
        "model of scaling": lambda: scaling.model(communication(2)),
        **{f"joined batch, {n} ranks": lambda n=n: joined(n) for n in (3, 4)},
        **{f"push, 2 ranks, seed {seed}": lambda seed=seed: push(seed) for seed in seeds},
    }


PARTS = ("faults", "costs", "ranks")
