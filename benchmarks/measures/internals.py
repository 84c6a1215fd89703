"""The few measures that the public interface cannot give. They alone follow afterwit's insides."""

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
    from afterwit.config.algorithms import ALGORITHMS

    transitions, counts = Hindsight.transitions, np.zeros(3, int)
    reward = afterwit.make_env(task.env).get_wrapper_attr("compute_reward")

    def checked(sampler, steps, goals, relabelled, rng):
        batch, take = transitions(sampler, steps, goals, relabelled, rng), steps.storage.take
        n_step, gamma = sampler.replay.n_step, sampler.gamma
        for index, row in enumerate(steps.rows[:_CHECKED_ROWS]):
            goal = goals[index] if relabelled[index] else take("desired_goal", row)
            length = min(n_step, int(take("steps_left", row)))
            achieved = take("achieved_goal", row + 1 + np.arange(length))
            paid = [float(reward(one.copy(), goal.copy(), {})) for one in achieved]
            pairs = (
                (batch.reward[index], sum(gamma**t * one for t, one in enumerate(paid))),
                (batch.discount[index], gamma**length),
                (batch.observation.desired_goal[index], goal),
                (batch.next_observation.desired_goal[index], goal),
                (batch.next_observation.achieved_goal[index], achieved[-1]),
            )
            is_wrong = not all(np.allclose(*pair, atol=1e-5) for pair in pairs)
            counts[:] += 1, relabelled[index], is_wrong
        return batch

    no_bonus = {name: 0 for name in ALGORITHMS["her"].names if name.endswith("_bonus")}
    with mock.patch.object(Hindsight, "transitions", checked):
        _train(task, seed, folder, **no_bonus)
    figures = dict(zip(("checked", "relabelled", "wrong"), counts.tolist(), strict=True))
    return figures | {"ok": int(figures["checked"] > 0 == figures["wrong"])}


def sampling(task: Task, seed: int, folder: Path) -> dict[str, Any]:
    """The median time to draw a batch of 256 from a buffer that is full of one episode."""
    from afterwit.config.algorithms import ALGORITHMS
    from afterwit.core.settings import Settings
    from afterwit.envs import trial
    from afterwit.envs.goals import goals_of
    from afterwit.networks.inputs import InputSettings, Preprocessor
    from afterwit.networks.settings import NetworkSettings
    from afterwit.training.build import replay_buffer

    played = trial.play(afterwit.make_env(task.env), 0, 50, 50)
    settings = Settings(ALGORITHMS["her"].records, task.settings)
    inputs = Preprocessor(played.spaces, settings[InputSettings], settings[NetworkSettings])
    goals = goals_of(played, afterwit.GoalTask(), [])
    replay = replay_buffer(settings, inputs, goals, task.settings["buffer_size"])
    while replay.storage.end < task.settings["buffer_size"]:
        replay.add(played.steps.at((slice(None), None)))
    rng = np.random.default_rng(seed)
    seconds = _seconds(lambda: replay.sample(rng, 20, 256, 0), 200)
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
