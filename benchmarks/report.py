"""Tables from measured results."""

import statistics
from collections.abc import Iterable, Sequence

from benchmarks import learning, ppo_speed, robustness, sampling
from benchmarks.measure import stock_steps
from benchmarks.runs import TASKS, Result

_COLUMNS = [
    "Solved",
    "Steps",
    "Seconds",
    "Stock step, ms",
    "Stock steps",
    "Stock success",
    "Cores busy",
    "Peak MB",
]


def tables(results: Sequence[Result]) -> str:
    ours = []
    for task, (env_id, target) in TASKS.items():
        runs = _of(results, task)
        ours += [[f"{env_id}, {target:.0%}", run["seed"], *_cells(run)] for run in runs]
        if runs:
            ours.append(["", "**median**", *(f"**{cell}**" for cell in _cells(*runs))])
    peers = [[run["name"], f"{run['times']:g}x", *_cells(run)] for run in _of(results, "peers")]
    parts = [
        "; ".join(sorted({result["machine"] for result in results})),
        _table(["Task", "Seed", *_COLUMNS], ours),
        _table(["Peer", "Time allowed", *_COLUMNS], peers),
        _table(
            ["Replay", *(f"ms at {size:,} rows" for size in sampling.SIZES)],
            [[run["name"], *run["ms"]] for run in _of(results, "sampling")],
        ),
        _speed_table(_of(results, "ppo-speed")),
        *(_learning_table(_of(results, part)) for part in learning.PARTS),
        *(
            _plain_table(_of(results, part))
            for part in ("speed", "experts", "hindsight", *robustness.PARTS)
        ),
    ]
    return "\n\n".join(filter(None, parts))


def _of(results: Sequence[Result], part: str) -> list[Result]:
    return [result for result in results if result["part"] == part]


def _learning_table(runs: Sequence[Result]) -> str:
    """A row for each command, with a figure for each seed in every cell."""
    columns = {
        "Steps": lambda run: f"{run['steps'] / 1000:g}k" + ("" if run["solved"] else " (unsolved)"),
        "Seconds": lambda run: str(run["seconds"]),
        "Score": _score,
    }
    if runs and "training_return" in runs[0]:
        columns["Last 100 training episodes"] = lambda run: f"{run['training_return']:.0f}"
    rows = []
    for name in sorted({run["name"] for run in runs}):
        seeds = sorted((run for run in runs if run["name"] == name), key=lambda run: run["seed"])
        rows.append([f"`{name}`", *(", ".join(map(cell, seeds)) for cell in columns.values())])
    return _table(["`afterwit train`", *columns], rows)


def _plain_table(runs: Sequence[Result]) -> str:
    def figures(run: Result) -> str:
        return "; ".join(
            f"{k}: {v}" for k, v in run.items() if k not in ("part", "name", "machine")
        )

    return _table(["Measurement", "Figures"], [[run["name"], figures(run)] for run in runs])


def _speed_table(runs: Sequence[Result]) -> str:
    """Each cell has a figure for each repeat."""

    def cell(name: str, layout: tuple[int, int]) -> str:
        rates = [
            r["steps_per_second"] for r in runs if (r["name"], *r["layout"]) == (name, *layout)
        ]
        return "; ".join(f"{rate:,}" for rate in rates)

    layouts = ppo_speed.LAYOUTS if runs else ()
    rows = [[*layout, *(cell(name, layout) for name in ppo_speed.NAMES)] for layout in layouts]
    return _table(["Envs", "Workers", *ppo_speed.NAMES], rows)


def _score(run: Result) -> str:
    if "wrong_rewards" in run:
        return f"{run['wrong_rewards']} wrong"
    return f"{run['return']:.0f}" if run["success"] is None else f"{run['success']:.0%}"


def _cells(*runs: Result) -> list[str]:
    """One run's figures, or the medians of several."""

    def median(name: str) -> float:
        return statistics.median(run[name] for run in runs)

    solved = sum(run["solved"] for run in runs)
    stock = statistics.median(stock_steps(run["seconds"], run["stock_step_ms"]) for run in runs)
    return [
        f"{solved} of {len(runs)}" if len(runs) > 1 else "yes" if solved else "no",
        f"{median('steps'):,.0f}",
        f"{median('seconds'):.0f}",
        f"{median('stock_step_ms'):.2f}",
        f"{round(stock, -2):,.0f}",
        f"{median('stock_success'):.0%}",
        f"{median('cores_busy'):.2f}",
        f"{median('peak_memory_mb'):.0f}",
    ]


def _table(header: Sequence[str], rows: Sequence[Iterable[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows] if rows else []
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)
