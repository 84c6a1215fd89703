"""Draws docs/frontier.png, the curriculum's goals in a maze: python -m benchmarks.frontier"""

import tempfile
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import afterwit
from afterwit.additions.curriculum import frontier

MAZE = [
    "############",
    "#....#....g#",
    "#.##.#.#.#.#",
    "#......#...#",
    "#.####.###.#",
    "#..#.#.....#",
    "##.#.#.#.###",
    "#r.#...#...#",
    "############",
]
STEPS = (5_000, 15_000, 30_000, 60_000)


def practise() -> list[tuple[int, np.ndarray, np.ndarray]]:
    """For each choice of a goal: the steps so far, that goal, and some places that were reached."""
    choices = []

    def recorded(practice: afterwit.Practice, rng: np.random.Generator) -> np.ndarray:
        goal = frontier(practice, rng)
        choices.append((practice.steps, goal, practice.past_achieved_goals(3000)))
        return goal

    cells = [[{"#": 1, ".": 0}.get(cell, cell) for cell in row] for row in MAZE]
    kwargs = {"maze_map": cells}
    options = {"preset": "hard", "steps": STEPS[-1], "eval_episodes": 0, "num_envs": 2}
    with tempfile.TemporaryDirectory() as out:
        afterwit.train(
            "her", "PointMaze_Large-v3", env_kwargs=kwargs, curriculum=recorded, out=out, **options
        )
    return choices


def draw(choices: list[tuple[int, np.ndarray, np.ndarray]]) -> Figure:
    cells, figure = np.array(list(map(list, MAZE))), Figure((10, 2.3), layout="constrained")
    height, width = cells.shape
    for axes, first, last in zip(figure.subplots(1, 4), (0, *STEPS), STEPS, strict=False):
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
    return figure


if __name__ == "__main__":
    draw(practise()).savefig(Path(__file__).parents[1] / "docs" / "frontier.png", dpi=100)
