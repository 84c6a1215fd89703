"""The pictures of the README and the docs. Most are drawn from the results alone."""

import tempfile
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, NullFormatter
from PIL import Image, ImageDraw

import afterwit
from benchmarks import tasks
from benchmarks.results import Row


def metaworld(rows: Sequence[Row], runs: Path, path: Path) -> None:
    """Our curves beside TD-MPC2's published points, with the tuning tasks first."""
    chosen = [*tasks.select(["metaworld"], "tuning"), *tasks.select(["metaworld"], "held-out")]
    figure, lines = Figure((13, 7.2), layout="constrained"), {}
    for axes, task in zip(
        figure.subplots(5, 10, sharex=True, sharey=True).flat, chosen, strict=True
    ):
        for run in _runs(rows, task.name):
            curve, last = np.reshape(run["curve"], (-1, 2)).T, run["figures"]
            (lines["afterwit, sparse reward: each seed's tests"],) = axes.plot(*curve, "C0", lw=1)
            (lines[f"its last policy, on {task.episodes} fresh episodes"],) = axes.plot(
                last["steps"], last["success"], "C0o", ms=4, zorder=3
            )
        for run in _runs(rows, task.name, "steps=500000"):
            (lines["afterwit after 500k steps"],) = axes.plot(
                run["figures"]["steps"], run["figures"]["success"], "C0D", ms=4, zorder=3
            )
        (lines["TD-MPC2, dense reward, v2 tasks (Hansen et al.)"],) = axes.plot(
            *_published(task), "C1s--", ms=3.5, lw=1
        )
        axes.set_title(textwrap.fill(task.name.partition("/")[2], 21), size=7)
        if task.split == "tuning":
            axes.set_facecolor("0.93")
        axes.set(xscale="log", xlim=(3e3, 1.5e6), ylim=(-0.06, 1.06), xticks=[1e4, 1e5, 1e6])
        axes.xaxis.set(major_formatter=EngFormatter(sep=""), minor_formatter=NullFormatter())
        axes.tick_params(labelsize=7)
    _require(len(lines) > 1, "metaworld")
    figure.supxlabel("Env steps, on a log scale. The recipe was tuned on the grey tasks.", size=10)
    figure.supylabel("Success", size=10)
    figure.legend(lines.values(), lines, loc="outside upper center", ncols=4, frameon=False)
    figure.savefig(path, dpi=100)


def hard_tasks(rows: Sequence[Row], runs: Path, path: Path) -> None:
    chosen = [task for task in tasks.select(["hard"]) if _runs(rows, task.name)]
    _require(chosen, "hard")
    figure, lines = Figure((2.3 * len(chosen), 2.8), layout="constrained"), {}
    panels = figure.subplots(1, len(chosen), sharey=True, squeeze=False)
    for axes, task in zip(panels.flat, chosen, strict=True):
        for run in _runs(rows, task.name):
            curve, last = np.reshape(run["curve"], (-1, 2)).T, run["figures"]
            (lines["training episodes, with noise"],) = axes.plot(*curve, "C0", lw=1)
            (lines["the last policy"],) = axes.plot(last["steps"], last["success"], "C0o")
        if task.published:
            (lines["published"],) = axes.plot(*_published(task), "C1s--")
        axes.set(xlim=0, ylim=(-0.03, 1.03), xlabel="Steps")
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.set_title(task.env.rpartition(":")[2], size=9)
    figure.axes[0].set_ylabel("Success")
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=3)
    figure.savefig(path, dpi=100)


def success_against_time(rows: Sequence[Row], runs: Path, path: Path) -> None:
    """The peer's long run on Push, and our runs on one core."""
    ours = [run["figures"] for run in _runs(rows, "peers/afterwit")]
    peer = _runs(rows, "peers/sbx-sac-long")
    _require(ours and peer, "peers/afterwit peers/sbx-sac-long")
    figure, axes = _one_panel(7.5, xlabel="Minutes on one core", title="FetchPush-v4")
    points = np.array([(run["seconds"] / 60, 100 * run["success"]) for run in ours])
    axes.plot(*points.T, "o", label=f"afterwit after {ours[0]['steps']:,} steps, {len(ours)} seeds")
    seconds, rates = np.transpose(peer[0]["curve"])
    smooth = np.convolve(rates, np.full(10, 100 / 10), "valid")
    axes.plot(seconds[9:] / 60, smooth, label="SBX's SAC with HER, mean of ten tests")
    axes.axhline(90, c="0.6", lw=0.8, ls="--")
    axes.set_xlim(0)
    axes.legend(frameon=False, loc="center right")
    figure.savefig(path)


def bit_flipping(rows: Sequence[Row], runs: Path, path: Path) -> None:
    """Figure 1 of Andrychowicz et al. (arXiv 1707.01495)."""
    figure, axes = _one_panel(5.5, xlabel="Bits", xlim=(0, 52))
    for hindsight, label in (("future", "DQN with hindsight"), ("none", "DQN")):
        points = [
            (task.settings["env_kwargs"]["bits"], 100 * run["figures"]["success"])
            for task in tasks.select([f"bit-flipping/{hindsight}-*"])
            for run in _runs(rows, task.name)
        ]
        _require(points, "bit-flipping")
        bits, rates = np.transpose(points)
        sizes = np.unique(bits)
        (line,) = axes.plot(sizes, [np.median(rates[bits == n]) for n in sizes], label=label)
        axes.plot(bits, rates, "o", c=line.get_color(), alpha=0.5)
    axes.legend(frameon=False, loc="center right")
    figure.savefig(path)


def her_and_ddpg(rows: Sequence[Row], runs: Path, path: Path) -> None:
    """This is what `afterwit plot` makes of the runs' own folders."""
    _require((runs / "hindsight").exists(), "hindsight")
    afterwit.plot(runs / "hindsight", path)


_MAZE = """
############
#....#....g#
#.##.#.#.#.#
#......#...#
#.####.###.#
#..#.#.....#
##.#.#.#.###
#r.#...#...#
############"""


def frontier(rows: Sequence[Row], runs: Path, path: Path) -> None:
    """Trains in a maze, and shows the goals that the curriculum chose."""
    from afterwit.additions import curriculum

    cells, steps, choices = (
        np.array(list(map(list, _MAZE.split()))),
        (5000, 15000, 30000, 60000),
        [],
    )

    def recorded(practice: afterwit.Practice, rng: np.random.Generator) -> np.ndarray:
        goal = curriculum.frontier(practice, rng)
        choices.append((practice.steps, goal, practice.past_achieved_goals(3000)))
        return goal

    maze = [[{"#": 1, ".": 0}.get(cell, cell) for cell in row] for row in _MAZE.split()]
    settings = {"preset": "hard", "steps": steps[-1], "eval_episodes": 0, "num_envs": 2}
    settings |= {"env_kwargs": {"maze_map": maze}, "curriculum": recorded}
    with tempfile.TemporaryDirectory() as out:
        afterwit.train("her", "PointMaze_Large-v3", out=out, **settings)

    figure, (height, width) = Figure((10, 2.3), layout="constrained"), cells.shape
    for axes, first, last in zip(figure.subplots(1, 4), (0, *steps), steps, strict=False):
        _, goals, reached = zip(*(one for one in choices if first < one[0] <= last), strict=True)
        extent = -width / 2, width / 2, -height / 2, height / 2
        axes.imshow(cells == "#", cmap="Greys", vmax=1.6, extent=extent)
        axes.scatter(*reached[-1].T, s=1, label="reached")
        axes.scatter(*np.transpose(goals), s=14, label="chosen by the curriculum")
        for mark, shape, label in (("r", "s", "start"), ("g", "*", "the env's goal")):
            ((row, column),) = np.argwhere(cells == mark)
            place = column + 0.5 - width / 2, height / 2 - row - 0.5
            axes.scatter(*place, c="black", marker=shape, label=label)
        axes.set(title=f"{last:,} steps", xticks=[], yticks=[])
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4)
    figure.savefig(path, dpi=100)


_SIDE, _FRAMES, _FRAME_RATE = 170, 44, 12.5
_ARM = {"distance": 1.35, "azimuth": 145, "elevation": -25, "lookat": (1.3, 0.75, 0.55)}
_HAND = {"distance": 0.5, "azimuth": 55, "elevation": -25, "lookat": (1.0, 0.92, 0.14)}
_ABOVE = {"distance": 16, "azimuth": 90, "elevation": -80, "lookat": (0, 0, 0)}


def robots(rows: Sequence[Row], runs: Path, path: Path) -> None:
    """The shipped robots' policies, side by side."""
    from afterwit.logs.video import Video

    films = [
        _film("FetchPush-v4", "Push", _ARM),
        _film("FetchPickAndPlace-v4", "Pick and place", _ARM),
        _film("FetchSlide-v4", "Slide", _ARM | {"distance": 1.9}),
        _film("HandManipulateBlockRotateZ-v1", "Turn a block", _HAND),
        _film("AntMaze_UMaze-v5", "Walk a maze", _ABOVE, seeds=(14,), stride=4),
    ]
    with Video(path, _FRAME_RATE) as video:
        for panels in zip(*films, strict=True):
            video.add(np.hstack(panels))


def _film(name: str, label: str, camera: Any, seeds: Any = (0, 1), stride: int = 2) -> list[Any]:
    from afterwit.envs import rendering
    from afterwit.envs.make import EnvSource

    policy, frames = afterwit.load(name), []
    # Drawn at twice the size and reduced, which smooths the edges.
    source = EnvSource(name, {"width": 2 * _SIDE, "height": 2 * _SIDE})
    with rendering.opened(source, "rgb_array") as env:
        robot = getattr(env.unwrapped, "ant_env", env.unwrapped)
        robot.mujoco_renderer.default_cam_config = camera
        model = robot.model
        model.geom_rgba[model.body_mocapid[model.geom_bodyid] >= 0, 3] = 0  # Fetch's crosshair.
        if robot is not env.unwrapped:  # A chequered floor would hide the ant.
            model.geom("floor").matid, model.geom("floor").rgba = -1, (0.15, 0.3, 0.45, 1)
        for seed in seeds:
            observation, _ = env.reset(seed=seed)
            for _ in range(_FRAMES // len(seeds)):
                picture = Image.fromarray(rendering.frame(env)).reduce(2)
                style = {"font_size": 13, "stroke_width": 1, "stroke_fill": "black"}
                ImageDraw.Draw(picture).text((6, _SIDE - 20), label, "white", **style)
                frames.append(np.asarray(picture))
                for _ in range(stride):
                    observation, *_ = env.step(policy.act(observation))
    return frames


PICTURES = {
    "metaworld.png": metaworld,
    "hard-tasks.png": hard_tasks,
    "success-against-time.png": success_against_time,
    "bit-flipping.png": bit_flipping,
    "her-and-ddpg.png": her_and_ddpg,
    "frontier.png": frontier,
    "robots.gif": robots,
}


def _runs(rows: Sequence[Row], task: str, overrides: str = "") -> list[Row]:
    """The last run of each seed, on however many cores."""
    own = (row for row in rows if (row["task"], row["overrides"]) == (task, overrides))
    return list({row["seed"]: row for row in own}.values())


def _published(task: tasks.Task) -> tuple[list[float], list[float]]:
    steps = [float(text.replace("k", "e3").replace("M", "e6")) for text in task.published]
    return steps, list(task.published.values())


def _one_panel(width: float, **labels: Any) -> tuple[Figure, Any]:
    figure = Figure(figsize=(width, 3.3), dpi=120, layout="constrained")
    axes = figure.subplots()
    axes.set(ylabel="Success, %", ylim=(-4, 104), **labels)
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _require(found: object, names: str) -> None:
    if not found:
        raise SystemExit(f"There is nothing to draw; first: python -m benchmarks run {names}")
