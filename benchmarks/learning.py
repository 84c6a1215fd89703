"""Whether the learners solve other envs. These count steps, so each core takes a run of its own."""

import functools
import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import afterwit
from afterwit.core.settings import whole_number
from benchmarks import bit_flipping, experts
from benchmarks.runs import TESTS, Result, Results

_MAZE = "PointMaze_UMaze-v3 --steps 100k --until-success 0.9"
_ENDING = """--env-kwargs '{"continuing_task": false}'"""
_LEARNERS = ("td3", "sac", "tqc")
_ON_POLICY = ("ppo", "a2c", "trpo", "acktr", "acer")
_WALKERS = ("HalfCheetah", "Hopper", "Walker2d")
_UNSOLVED = ("HandManipulateBlock-v1", "HandManipulateEgg-v1", "HandManipulatePen-v1")
_NOISES = ("--noise gaussian --noise-correlation 0", "--noise ou", "--parameter-noise 0.2")

# What follows `afterwit train`.
COMMANDS = {
    "goal-envs": [
        f"her {_MAZE}",
        f"her {_MAZE} {_ENDING}",
        f"sac {_MAZE} --hindsight future",
        f"sac {_MAZE} --hindsight future {_ENDING}",
        "her panda_gym:PandaReach-v3 --until-success 0.9",
    ],
    "learners": [
        *(f"{name} Pendulum-v1 --steps 20k --eval-episodes 0" for name in ("ddpg", *_LEARNERS)),
        *(f"{name} FetchReach-v4 --hindsight future --until-success 0.9" for name in _LEARNERS),
    ],
    "cartpole": [f"{name} CartPole-v1 --steps 150k --eval-episodes 0" for name in _ON_POLICY],
    "memory": [
        f"{name} toy_tasks:Recall-v0 --network lstm --steps 100k --until-success 0.95"
        for name in ("ppo", "a2c", "acer")
    ],
    "mujoco": [
        *(f"ppo {env}-v4 --eval-episodes 0" for env in _WALKERS),
        *(f"trpo {env}-v4 --eval-episodes 0" for env in ("HalfCheetah", "Walker2d")),
        "trpo Hopper-v4 --gamma 0.993 --eval-episodes 0",
        "acktr HalfCheetah-v4 --eval-episodes 0",
    ],
    "dqn-ddpg": [
        "dqn CartPole-v1 --eval-episodes 0",
        *(f"ddpg Pendulum-v1 --steps 20k --eval-episodes 0 {noise}" for noise in _NOISES),
    ],
    "bit-flipping": list(bit_flipping.RUNS),
    "imitation": [
        "bc Pendulum-v1 --demos pendulum.npz --steps 400k",
        "gail Pendulum-v1 --demos pendulum.npz --eval-episodes 0",
        "gail toy_envs:Point-v0 --demos point.npz --eval-episodes 0",
        "gail CartPole-v1 --demos pole.npz --eval-episodes 0",
        "gail Hopper-v4 --demos hopper.npz --eval-episodes 0",
        "gail HalfCheetah-v4 --demos cheetah.npz --eval-episodes 0",
        "gail CartPole-v1 --demos falling.npz --steps 50k --eval-episodes 0",
        "her FetchPickAndPlace-v4 --demos pick.npz --until-success 0.9",
    ],
    "rewards": [f"her {env} --steps 2k" for env in (*_UNSOLVED, "AntMaze_UMaze-v5")],
}
PARTS = ["forms", *COMMANDS]


def measure(results: Results, part: str, seeds: list[int], only: str) -> None:
    sys.path.append(str(TESTS))
    from point_forms import FORMS

    forms = [f"her point_forms:{form}-v0 --steps 30k --until-success 0.9" for form in FORMS]
    for name in experts.EXPERTS if part == "imitation" else ():
        if any(only in command and f"{name}.npz" in command for command in COMMANDS[part]):
            make = functools.partial(experts.make, name, results.folder)
            results.once({"part": "experts", "name": name}, make)
    results.side_by_side(
        (
            {"part": part, "name": command, "seed": seed},
            functools.partial(_run, part, command, seed, results.folder),
        )
        for seed in seeds
        for command in COMMANDS.get(part, forms)
        if only in command
    )


def _run(part: str, command: str, seed: int, folder: Path) -> Result:
    if part == "rewards":  # It watches the replay buffer, so it needs a process of its own.
        _, env, _, steps = command.split()
        start, check = time.perf_counter(), [sys.executable, "-m", "benchmarks.rewards"]
        counts = json.loads(subprocess.check_output([*check, env, steps, str(seed)]))
        seconds = round(time.perf_counter() - start)
        return {"steps": whole_number("steps", steps), "solved": True, "seconds": seconds, **counts}
    with tempfile.TemporaryDirectory() as out:
        train = [sys.executable, "-m", "afterwit", "train", *shlex.split(command), "--quiet"]
        start = time.perf_counter()
        code = subprocess.run(
            [*train, "--seed", str(seed), "--out", out],
            env={**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            cwd=folder,
            stdout=subprocess.DEVNULL,
        ).returncode
        seconds, policy = time.perf_counter() - start, afterwit.load(out)
        if code and policy.info["steps"] < policy.info["budget"]:
            raise RuntimeError(f"{command} failed")
        result = {"steps": policy.info["steps"], "solved": not code, "seconds": round(seconds)}
        if part in ("cartpole", "mujoco"):  # Baselines' measure: the last 100 training episodes.
            returns = np.loadtxt(Path(out) / "0.monitor.csv", delimiter=",", skiprows=2, usecols=0)
            result["training_return"] = round(float(returns[-100:].mean()), 1)
        score = afterwit.evaluate(
            policy, seed=1, episodes=20 if "-v4" in command and "Fetch" not in command else 100
        )
        return result | {"success": score.success_rate, "return": round(score.mean_return, 1)}
