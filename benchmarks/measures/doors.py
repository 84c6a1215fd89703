"""Each feature through each interface, beside a floor: the least that a plain script must do.

A door is a whole process, timed in CPU seconds with its children. `{n}` is the size of the input.
"""

import compileall
import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.tasks import ROOT, Task

_ROWS = 200  # Of each log.
_READ = "import glob, pandas; logs = [*map(pandas.read_csv, glob.glob('logs/*/progress.csv'))]\n"
# A panel for each five seeds.
_DRAW = """
from matplotlib.figure import Figure
side = int((len(logs) // 5 or 1) ** 0.5 + 0.99)
figure = Figure((3.4 * side, 2.6 * side))
for first in range(0, len(logs), 5):
    median = pandas.concat(logs[first : first + 5]).groupby('total/steps').median()
    figure.add_subplot(side, side, first // 5 + 1).plot(median)
figure.savefig('a.png', dpi=200)
"""
# Steps a stock env. Importing afterwit only mends Gymnasium-Robotics.
_FETCH = """
import afterwit, gymnasium, gymnasium_robotics, numpy
env = gymnasium.make('FetchPush-v4'); env.reset(seed=0)
steps = [env.step(env.action_space.sample())[0]['observation'] for _ in range(50 * {n})]
"""
# Acts in NumPy, makes as many Adam updates of two layers of 64, and draws a curve.
_LEARN = """
import gymnasium, jax, numpy, optax
from matplotlib.figure import Figure
env, adam = gymnasium.make('CartPole-v1'), optax.adam(1e-3)
weights = [numpy.ones(shape, 'f4') for shape in ((4, 64), (64, 64), (64, 2))]
def net(w, x, xp): return xp.tanh(xp.tanh(x @ w[0]) @ w[1]) @ w[2]
seen = env.reset(seed=0)[0]
for _ in range({n}):
    seen, _, *ends, _ = env.step(int(net(weights, seen, numpy).argmax()))
    seen = env.reset()[0] if any(ends) else seen
def update(_, both):
    loss = lambda w: net(w, jax.numpy.ones((%d, 4)), jax.numpy).var()
    change, state = adam.update(jax.grad(loss)(both[0]), both[1])
    return optax.apply_updates(both[0], change), state
jax.block_until_ready(jax.lax.fori_loop(0, {n} // %d, update, (weights, adam.init(weights))))
Figure().subplots().figure.savefig('a.png')
"""
_A2C = "a2c CartPole-v1 --steps 2000"
_IN_ONE_PROCESS = (
    "for seed in range(%s): afterwit.train('a2c', 'CartPole-v1', steps=2000, seed=seed)"
)
_RL = {"ppo2": ("ppo", 512, 128), "deepq": ("dqn", 32, 1)}  # With batch size, and steps an update.

# "command" and "run" are words for afterwit and for Baselines' run. The others are Python.
FEATURES = {
    "help": {"command": "train her --help", "floor": "import gymnasium"},
    "table": {
        "command": "table logs",
        "python": "afterwit.table('logs')",
        "floor": _READ + "pandas.concat(logs).describe()",
    },
    "plot": {
        "command": "plot logs",
        "python": "afterwit.plot('logs', 'a.png')",
        "baselines": "from afterwit.baselines.common import plot_util as p\n"
        "xy = lambda run: (run.progress['total/steps'], run.progress['test/success_rate'])\n"
        "p.plot_results(p.load_results('logs'), xy_fn=xy, split_fn=lambda _: '',"
        " average_group=True)[0].savefig('a.png')",
        "floor": _READ + _DRAW,
    },
    "eval": {
        "command": "eval FetchPush-v4 --episodes {n}",
        "python": "afterwit.evaluate('FetchPush-v4', episodes={n})",
        "floor": _FETCH,
    },
    "record": {
        "command": "record FetchPush-v4 --episodes {n} --out out.npz",
        "python": "afterwit.record('FetchPush-v4', out='out.npz', episodes={n})",
        "floor": _FETCH + "numpy.savez_compressed('out.npz', steps)",
    },
    "check": {
        "command": "check FetchPush-v4",
        "python": "afterwit.check('FetchPush-v4')",
        "floor": _FETCH,
    },
    "export": {
        "command": "export FetchPush-v4 --out out.onnx",
        "python": "afterwit.export('FetchPush-v4', 'out.onnx')",
        "floor": "import jax, onnx; jax.make_jaxpr(jax.numpy.tanh)(0.0)",
    },
    **{
        old: {
            "command": f"train {new} CartPole-v1 --preset baselines --steps {{n}}"
            " --eval-episodes 0",
            "python": f"afterwit.train({new!r}, 'CartPole-v1', preset='baselines', steps={{n}},"
            " eval_episodes=0)",
            "run": f"--alg={old} --env=CartPole-v1 --num_timesteps={{n}} --log_path=out",
            "floor": _LEARN % (batch, period),
        }
        for old, (new, batch, period) in _RL.items()
    },
    "seeds": {
        "command": f"train {_A2C} --seeds {{n}}",
        "python": "afterwit.train_seeds('a2c', 'CartPole-v1', steps=2000, seeds=range({n}))",
        "floor": _IN_ONE_PROCESS % "{n}",
    },
    "bench": {
        "command": "bench suite.toml --seeds {n}",
        "python": "afterwit.bench('suite.toml', seeds={n})",
        "floor": _IN_ONE_PROCESS % "{n}",
    },
    "sweep": {
        "command": f"sweep {_A2C} --space space.toml --trials {{n}} --seeds 1",
        "python": "afterwit.sweep('a2c', 'CartPole-v1', 'space.toml', {n}, seeds=1, steps=2000)",
        "floor": _IN_ONE_PROCESS % "{n} + 1",
    },
}


def through(task: Task, seed: int, folder: Path) -> dict[str, Any]:
    """Times the feature that the task's name starts with. `worst` is a multiple of the floor.

    Options:
        n: The size of the input: logs, episodes, steps or runs.
        warm: Run the first door once beforehand, so that what it compiles is cached.
    """
    doors, size = FEATURES[task.name.split("/")[1].split("-")[0]], task.options.get("n", 1)
    compileall.compile_dir(ROOT / "src", quiet=1)  # As installing does, and has for the floors.
    _write_inputs(folder, size if "logs" in doors["command"] else 0, seed)
    if task.options.get("warm"):
        _seconds("command", doors["command"].format(n=size), folder)
    seconds = {door: _seconds(door, text.format(n=size), folder) for door, text in doors.items()}
    slowest = max(taken for door, taken in seconds.items() if door != "floor")
    return seconds | {"worst": round(slowest / seconds["floor"], 2)}


def _seconds(door: str, text: str, folder: Path) -> float:
    modules = {"command": "afterwit", "run": "afterwit.baselines.run"}
    words = ["-c", "import afterwit\n" * ("afterwit." in text) + text]
    words = ["-m", modules[door], *text.split()] if door in modules else words
    for left in (*folder.glob("out*"), *folder.glob("runs")):
        shutil.rmtree(left) if left.is_dir() else left.unlink()
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    variables = os.environ | {"MPLBACKEND": "agg"}
    subprocess.run([sys.executable, *words], cwd=folder, env=variables, check=True)
    return round(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(before[:2]), 2)


def _write_inputs(folder: Path, logs: int, seed: int) -> None:
    (folder / "suite.toml").write_text('algorithm = "a2c"\nsteps = 2000\nenvs = ["CartPole-v1"]')
    (folder / "space.toml").write_text("gamma = { low = 0.9, high = 0.999 }")
    for number, scores in enumerate(np.random.default_rng(seed).random((logs, _ROWS))):
        (run := folder / "logs" / f"her-{number}").mkdir(parents=True)
        about = f'"algorithm": "her", "env": "Task{number // 5}-v0", "seed": {number % 5}'
        (run / "params.json").write_text(f"{{{about}}}")
        rows = (f"{1000 * (row + 1)},{score:.2f}\n" for row, score in enumerate(scores))
        (run / "progress.csv").write_text("total/steps,test/success_rate\n" + "".join(rows))
