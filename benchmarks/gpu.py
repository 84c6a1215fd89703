"""Checks afterwit on a GPU, and times it there. `make gpu-check` runs it.

    python -m benchmarks.gpu [CASE...]

Each case is trained twice on the GPU, in two processes that share no compilation cache. The two
must end with the same weights, and one must then go on training on the CPU. The timed runs come
last, one at a time.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import afterwit
from afterwit.core import cores
from benchmarks.compare import CASES, largest_difference

_DEMOS = {"demos": "demos.npz", "steps": 512}
_GAME = "BreakoutNoFrameskip-v4"
CHECKED = CASES | {
    "ddpg": ("ddpg", *CASES["td3"][1:]),
    "bc": ("bc", "FetchReach-v4", _DEMOS),
    "gail": ("gail", "FetchReach-v4", CASES["ppo"][2] | _DEMOS),
    "ppo-atari": ("ppo", _GAME, CASES["ppo"][2]),
    "dqn-atari": ("dqn", _GAME, CASES["dqn"][2] | {"buffer_size": 2000}),
    "her-jax": ("her", "jax/PlanarPusher-v0", CASES["her"][2]),
    "sac-jax": ("sac", "jax/PlanarPusher-v0", CASES["sac"][2]),
    "dqn-jax": ("dqn", "jax/BitFlipping-v0", CASES["dqn"][2] | {"hindsight": "future"}),
    "ppo-jax": ("ppo", "jax/BitFlipping-v0", CASES["ppo"][2]),
    # Warp adds up in no fixed order, so only MJX's JAX back end can repeat a seed.
    "her-mjx": ("her", "jax/ArmPush-v0", CASES["her"][2] | {"env_kwargs": {"backend": "jax"}}),
    "iql": ("iql", "FetchReach-v4", {"data": _DEMOS["demos"], "updates": 100, "steps": 600}),
}
_WIDE = {"num_envs": 2048, "batch_size": 4096, "updates_per_step": 0.004, "hidden": 256}
_WIDE |= {"learning_starts": 100_000, "eval_interval": 409_600, "eval_episodes": 50}
_WIDE |= {"steps": 4_096_000, "save_interval": 0}
_SEEDS = {"hindsight": "future", "env_kwargs": {"bits": 20}, "steps": 60_000}
TIMED = {
    "time-push": ("her", "FetchPush-v4", {"until_success": 0.9}),
    "time-push-cpu": ("her", "FetchPush-v4", {"until_success": 0.9, "device": "cpu"}),
    "time-atari": ("ppo", _GAME, {"steps": 40_960, "eval_interval": 10_240}),
    "time-mjx": ("her", "jax/ArmPush-v0", _WIDE),  # On Warp.
    "time-one-seed": ("dqn", "jax/BitFlipping-v0", _SEEDS),
    "time-16-seeds": ("dqn", "jax/BitFlipping-v0", _SEEDS | {"seeds": range(16)}),
}
_LONGEST = 150  # Seconds for one process.


def call(folder: Path, function: str, *arguments: str, **options: Any) -> None:
    """Calls a function of afterwit in a new process, whose compilation cache is empty."""
    code = f"import afterwit; afterwit.{function}(*{arguments!r}, **{options!r})"
    with tempfile.TemporaryDirectory() as cache:
        subprocess.run(
            [sys.executable, "-c", code],
            cwd=folder,
            env=os.environ | {"JAX_COMPILATION_CACHE_DIR": cache},
            check=True,
            capture_output=True,
            text=True,
            timeout=_LONGEST,
        )


def check(folder: Path, name: str, device: str) -> dict[str, Any]:
    algorithm, env, settings = CHECKED[name]
    settings = {"eval_episodes": 0, "device": device} | settings
    for out in (name, f"{name}-again"):
        call(folder, "train", algorithm, env, out=out, **settings)
    difference = largest_difference(folder / name, folder / f"{name}-again")
    call(folder, "resume", name, steps=2 * settings["steps"], device="cpu")
    has_learned = largest_difference(folder / name, folder / f"{name}-again") > 0
    return {"ok": difference == 0 and has_learned, "repeat_difference": difference}


def measure(folder: Path, name: str, device: str) -> dict[str, Any]:
    """The rate is that after the first row of the logs, and so leaves compiling out."""
    algorithm, env, settings = TIMED[name]
    start = time.perf_counter()
    settings = {"device": device, "log_formats": ["json"]} | settings
    function = "train_seeds" if "seeds" in settings else "train"
    call(folder, function, algorithm, env, out=name, **settings)
    seconds, logs = time.perf_counter() - start, sorted((folder / name).rglob("progress.json"))
    first, *_, last = map(json.loads, logs[0].read_text().splitlines())
    steps, time_taken = (last[key] - first[key] for key in ("total/steps", "total/seconds"))
    success = last.get("test/success_rate")
    return {
        "ok": (success or 0) >= settings.get("until_success", 0),
        "seconds": round(seconds, 1),
        "steps": last["total/steps"],
        "steps_per_second": round(len(logs) * steps / time_taken),
        "success": success,
    }


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("cases", nargs="*", default=[*CHECKED, *TIMED])
    parser.add_argument("--device", default="gpu", help="cpu tries the check itself")
    arguments = parser.parse_args()
    if arguments.device == "gpu":
        subprocess.run(["nvidia-smi", "--list-gpus"], check=True)

    def report(name: str) -> bool:
        try:
            result = (check if name in CHECKED else measure)(folder, name, arguments.device)
        except subprocess.SubprocessError as error:
            result = {"ok": False, "error": str(getattr(error, "stderr", None) or error)[-1000:]}
        print(f"{name:20}{json.dumps(result)}", flush=True)
        return bool(result["ok"])

    start, at_once = time.perf_counter(), max(1, cores.available() * 2 // 3)
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(at_once) as pool:
        folder = Path(scratch)
        if {"bc", "gail", "iql"} & set(arguments.cases):
            afterwit.record("FetchReach-v4", out=folder / _DEMOS["demos"], episodes=10)
        passed = list(pool.map(report, [name for name in arguments.cases if name in CHECKED]))
        passed += map(report, [name for name in arguments.cases if name not in CHECKED])
    print(f"{sum(passed)} of {len(passed)} passed in {time.perf_counter() - start:.0f} seconds.")
    return 0 if all(passed) else 1


if __name__ == "__main__":
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Leave the GPU to the runs.
    sys.exit(main())
