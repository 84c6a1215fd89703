"""Measures what each addition of `her` is worth, on tasks of the goal suite.

Seeds differ by more than most additions do, so every run serves several of them. Each run of a
task has a seed of its own and up to five additions off. Each addition is off in five runs, and
each pair in one. Five more runs have the whole recipe, and least squares parts the effects.

With `--without`, it scores one variant on a few seeds. No run in the CSV file is made again.
"""

import argparse
import csv
import statistics
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import afterwit
from benchmarks import suite

STEPS = {"arm-reach": 3200, "arm-push": 6400, "push": 16_000, "pick": 20_000}
OFF = {
    "movement_bonus": 0,
    "novelty_bonus": 0,
    "approach_bonus": 0,
    "logistic_critic": False,
    "prediction_weight": 0,
    "closeness_bonus": 0,
    "noise_bursts": 0,
    "real_goal_share": 0,
    "swap_met_goals": 0,
    "goal_jitter": 0,
    "relative_goals": False,
    "goal_direction": False,
    "magnify_inputs": False,
    "critic_norm": False,
    "activation": "relu",
    "output_scale": 1,
    "weight_decay": 0,
    "learning_rate_end": 1,
    "actor_share": 1,
    "test_network": "online",
    "noise_correlation": 0,
    "overlap": False,
}
# Without this, too little is learned for the others to show, so it is not in the design.
ALONE = {"movement_share": 0}
# These are off by default, on some tasks or all, so the whole recipe has to switch them on.
SWITCHED_ON = {"swap_met_goals": 0.7, "magnify_inputs": True}
_FOR_OBJECTS, _FOR_BODIES = list(OFF)[:5], list(OFF)[5:7]  # Sizing has them off elsewhere.
_BODIES = ("arm-reach",)
_LINE, _POINTS = (3, 6, 7, 12, 14), 21  # Its shifts are the lines of a projective plane.
_WHOLE_RUNS = 5

Row = dict[str, Any]


def additions(task: str) -> list[str]:
    return [name for name in OFF if name not in (_FOR_OBJECTS if task in _BODIES else _FOR_BODIES)]


def design(task: str) -> list[list[str]]:
    """What is off in the run of each seed. Each task pairs the additions with other points."""
    points = np.random.default_rng(list(STEPS).index(task)).permutation(_POINTS)
    placed = dict(zip(additions(task), points, strict=False))
    lines = [
        [n for n, at in placed.items() if (at + by) % _POINTS in _LINE] for by in range(_POINTS)
    ]
    return [[]] * _WHOLE_RUNS + lines


def score(task: str, seed: int, without: list[str]) -> float:
    """The mean success in tests after three quarters of the budget and after all of it."""
    settings = {name: value for name, value in SWITCHED_ON.items() if name in additions(task)}
    settings |= {name: (OFF | ALONE)[name] for name in without}
    settings |= {"steps": STEPS[task], "eval_interval": STEPS[task] * 3 // 4, "eval_episodes": 48}
    with tempfile.TemporaryDirectory() as out:
        afterwit.train("her", suite.neutral_id(task), seed=seed, out=out, quiet=True, **settings)
        tests = read(Path(out) / "progress.csv")[-2:]
    return round(statistics.mean(float(test["test/success_rate"]) for test in tests), 3)


def read(path: Path) -> list[Row]:
    return list(csv.DictReader(path.read_text().splitlines() if path.exists() else []))


def effects(rows: list[Row]) -> str:
    """A table of each addition's worth in points of success, with its standard error."""
    scores = {(r["task"], int(r["seed"]), r["without"]): 100 * float(r["score"]) for r in rows}
    fits: dict[str, dict[str, tuple[float, float]]] = {name: {} for name in OFF}
    for task in STEPS:
        runs, names = design(task), additions(task)
        scored = [scores[task, seed, " ".join(run)] for seed, run in enumerate(runs)]
        terms = np.array([[1, *(-(name in run) for name in names)] for run in runs], float)
        worth, squares, *_ = np.linalg.lstsq(terms, scored)
        variances = squares / (len(runs) - len(worth)) * np.diag(np.linalg.inv(terms.T @ terms))
        for name, *fit in zip(names, worth[1:], variances[1:], strict=True):
            fits[name][task] = fit[0], fit[1]
    lines = []
    for name, fit in fits.items():
        mean, variance = np.mean(list(fit.values()), axis=0)
        error = (variance / len(fit)) ** 0.5
        cells = [f"{fit[task][0]:+.0f}" if task in fit else "" for task in STEPS]
        lines.append((-mean, f"| `{name}` | {' | '.join(cells)} | {mean:+.0f} ± {error:.0f} |"))
    head = [f"| Addition | {' | '.join(STEPS)} | Mean |", "|---" * (len(STEPS) + 2) + "|"]
    return "\n".join(head + [line for _, line in sorted(lines)])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.ablation", description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=STEPS, default=list(STEPS))
    parser.add_argument("--without", nargs="*", choices=[*OFF, *ALONE])
    parser.add_argument("--seeds", type=int, nargs="+", default=range(30, 35), help="of --without")
    parser.add_argument("--out", type=Path, default=Path("ablation.csv"))
    arguments = parser.parse_args()
    is_design = arguments.without is None
    for task in arguments.tasks:
        alone = [(seed, arguments.without) for seed in arguments.seeds]
        for seed, without in enumerate(design(task)) if is_design else alone:
            key = {"task": task, "seed": str(seed), "without": " ".join(without)}
            if not any(key.items() <= row.items() for row in read(arguments.out)):
                suite.add_row(arguments.out, key | {"score": score(task, seed, without)})
    if is_design and len(arguments.tasks) == len(STEPS):
        print(effects(read(arguments.out)))


if __name__ == "__main__":
    main()
