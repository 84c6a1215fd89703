"""The few measures that the public interface cannot give. They alone follow afterwit's insides."""

import dataclasses
import json
import shutil
import statistics
import subprocess
import sys
import time
import timeit
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import afterwit
from benchmarks.tasks import Task

_CHECKED_ROWS = 256  # Of each sample.


def rewards(task: Task, seed: int, folder: Path) -> dict[str, Any]:
    """Whether the transitions that a run learns from are what the env itself would have paid.

    It is for envs that never terminate, and keep one goal through an episode.
    """
    from afterwit.algorithms.her import Hindsight

    transitions, counts = Hindsight.transitions, np.zeros(3, int)
    reward = afterwit.make_env(task.env).get_wrapper_attr("compute_reward")

    def checked(sampler, steps, goals, relabelled, rng):
        batch = transitions(dataclasses.replace(sampler, bonuses=()), steps, goals, relabelled, rng)
        pursued = np.where(relabelled[:, None], goals, steps.before("desired_goal"))
        lengths = np.minimum(sampler.replay.n_step, steps.steps_left())
        later = [steps.later(np.minimum(t, lengths - 1)) for t in range(lengths.max())]
        achieved = np.stack([one.after("achieved_goal") for one in later], axis=1)
        for row, (goal, length) in enumerate(zip(pursued[:_CHECKED_ROWS], lengths, strict=False)):
            paid = [float(reward(one.copy(), goal.copy(), {})) for one in achieved[row, :length]]
            pairs = (
                (batch.reward[row], sum(sampler.gamma**t * one for t, one in enumerate(paid))),
                (batch.discount[row], sampler.gamma**length),
                (batch.observation.desired_goal[row], goal),
                (batch.next_observation.desired_goal[row], goal),
                (batch.next_observation.achieved_goal[row], achieved[row, length - 1]),
            )
            is_wrong = not all(np.allclose(*pair, atol=1e-5) for pair in pairs)
            counts[:] += 1, relabelled[row], is_wrong
        return batch

    with mock.patch.object(Hindsight, "transitions", checked):
        _train(task, seed, folder)
    figures = dict(zip(("checked", "relabelled", "wrong"), counts.tolist(), strict=True))
    return figures | {"ok": int(figures["checked"] > 0 and not figures["wrong"])}


def sampling(task: Task, seed: int, folder: Path) -> dict[str, Any]:
    """The median time to draw a batch of 256, once a short run's steps fill its buffer."""
    from afterwit.replay.buffer import ReplayBuffer

    with mock.patch.object(ReplayBuffer, "add", autospec=True, side_effect=ReplayBuffer.add) as add:
        _train(task, seed, folder)
    for _ in range(task.settings["buffer_size"] // task.steps):
        for call in add.call_args_list:
            ReplayBuffer.add(*call.args, **call.kwargs)
    buffer, rng = add.call_args.args[0], np.random.default_rng(seed)
    seconds = _seconds(lambda: buffer.sample(rng, 20, 256, 0), 200)
    return {"ms_a_batch": round(1000 * seconds / 20, 3)}


def checkpoints(task: Task, seed: int, folder: Path) -> dict[str, Any]:
    """The second save after learning starts: its time, and its share of that since the first."""
    from afterwit.run.saving import Saver

    saves, save = [], Saver.save

    def timed(saver: Saver) -> None:
        start = time.perf_counter()
        save(saver)
        saves.append((start, time.perf_counter()))

    def has_two(report: afterwit.Report) -> bool:
        if report.steps < task.settings["learning_starts"]:
            saves.clear()
        return len(saves) > 1

    with mock.patch.object(Saver, "save", timed):
        _train(task, seed, folder, callback=has_two)
    (_, began), (start, end) = saves[:2]
    return {"seconds": round(end - start, 2), "share": round((end - start) / (end - began), 4)}


def shipped_suites(task: Task, seed: int, folder: Path) -> dict[str, Any]:
    """Builds and steps every env of the suites of `afterwit bench`."""
    from afterwit.tools.suites import read_suite, shipped

    names = {entry.env for suite in shipped() for entry in read_suite(suite, {})}
    for name in sorted(names):
        with afterwit.make_env(name) as env:
            env.reset(seed=seed)
            env.step(env.action_space.sample())
    return {"envs": len(names)}


def sums(task: Task, seed: int, folder: Path) -> dict[str, Any]:
    """Microseconds for a sum over ranks."""
    mpiexec = shutil.which("mpiexec", path=Path(sys.executable).parent) or "mpiexec"
    command = [mpiexec, "-n", str(task.options["ranks"]), sys.executable, "-m", __name__]
    return json.loads(subprocess.check_output(command))


def _sums_on_a_rank() -> None:
    from afterwit.ranks.mpi import MPIGroup

    (group := MPIGroup()).take_own_cores()  # Before JAX starts its threads.
    import jax

    from afterwit.maths.allreduce import AllReduce

    her, cnn = np.ones(26_000, "f4"), np.ones(1_700_000, "f4")  # The sizes of their gradients.
    compiled = jax.jit(AllReduce(group.total).mean)
    seconds = {
        "us_one_number": _seconds(lambda: group.total(her[:1]), 300),
        "us_her": _seconds(lambda: group.total(her), 300),
        "us_her_compiled": _seconds(lambda: compiled(her).block_until_ready(), 300),
        "us_cnn": _seconds(lambda: group.total(cnn), 20),
    }
    if group.leads:
        print(json.dumps({name: round(1e6 * one) for name, one in seconds.items()}))


def _seconds(call: Any, repeats: int) -> float:
    return statistics.median(timeit.repeat(call, number=1, repeat=repeats))


def _train(task: Task, seed: int, folder: Path, **more: Any) -> None:
    settings = task.arguments | more
    afterwit.train(task.algorithm, task.env, seed=seed, out=folder, quiet=True, **settings)


if __name__ == "__main__":
    _sums_on_a_rank()
