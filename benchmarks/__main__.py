"""Measures afterwit and its peers on the tasks of benchmarks/tasks.toml.

A TASK is a group, such as fetch, or a name with any wildcards, such as 'metaworld/pick*'.
"""

import argparse
import dataclasses
import os
import sys
import tempfile
from pathlib import Path

from benchmarks import compare, pictures, results, runner, tasks
from benchmarks.measures import ablation


def list_tasks(arguments: argparse.Namespace) -> None:
    """Print the tasks."""
    for task in tasks.select(arguments.tasks or ["*"], arguments.split):
        settings = (f"{name}={value}" for name, value in task.arguments.items())
        print(f"{task.name:40}", *filter(None, [task.algorithm, task.env]), *settings)


def run(arguments: argparse.Namespace) -> int:
    """Make the runs that have no row for this commit, and print the tasks' table."""
    if arguments.set and not arguments.results:
        raise SystemExit("--set needs --results, a file for the rows of this variant.")
    if bad := [pair for pair in arguments.set if "=" not in pair]:
        raise SystemExit(f"--set takes NAME=VALUE, not {bad[0]}.")
    runs = []
    for task in tasks.select(arguments.tasks, arguments.split):
        task = dataclasses.replace(task, timed=task.timed and not arguments.untimed)
        seeds = dict.fromkeys(arguments.seeds or task.seeds)
        runs += [(turn, task.overridden(arguments.set), seed) for turn, seed in enumerate(seeds)]
    # The tasks take turns, so that a drift in the machine's speed hits all alike.
    runs.sort(key=lambda one: one[0])
    out = arguments.results or results.FILE
    folder = arguments.runs / out.stem
    passed = runner.run([one[1:] for one in runs], out, folder, arguments.jobs)
    table(arguments)
    return 0 if passed else 1


def table(arguments: argparse.Namespace) -> None:
    """Print the tasks' latest results in Markdown."""
    rows = results.read(arguments.results or results.FILE)
    chosen = tasks.select(arguments.tasks, arguments.split)
    print(results.summary(rows, chosen))
    if effects := ablation.effects(rows, chosen):
        print(f"\n{effects}")


def draw(arguments: argparse.Namespace) -> None:
    """Draw a picture of the docs."""
    file, name = arguments.results or results.FILE, arguments.picture
    pictures.PICTURES[name](results.read(file), arguments.runs / file.stem, arguments.to / name)


def compare_weights(arguments: argparse.Namespace) -> None:
    """Print how far the weights of short runs differ between a commit and the working tree."""
    compare.show(arguments.commit, tasks.select([f"short/{c}" for c in arguments.cases or "*"]))


def gpu(arguments: argparse.Namespace) -> int:
    """Check that every algorithm repeats and resumes on a GPU, and time a few tasks there."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # The runs share the GPU.
    chosen, passed = tasks.select(arguments.tasks or ["short", "gpu-*"]), True
    on_device = {"device": arguments.device}
    chosen = [dataclasses.replace(task, settings=on_device | task.settings) for task in chosen]
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch, "gpu.csv")
        for timed, jobs in ((False, max(1, len(os.sched_getaffinity(0)) * 2 // 3)), (True, 1)):
            runs = [(task, task.seeds[0]) for task in chosen if task.timed == timed]
            passed &= runner.run(runs, out, Path(scratch), jobs)
        print(results.summary(results.read(out), chosen))
    return 0 if passed else 1


def main(words: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    commands, made = parser.add_subparsers(required=True), {}
    functions = {"list": list_tasks, "run": run, "table": table, "draw": draw}
    for name, function in (functions | {"compare": compare_weights, "gpu": gpu}).items():
        made[name] = commands.add_parser(name, help=function.__doc__, description=function.__doc__)
        made[name].set_defaults(function=function)

    def add(names: str, flag: str, text: str | None, **more: object) -> None:
        for name in names.split():
            made[name].add_argument(flag, help=text, **more)

    add("run table", "tasks", "a group, or GROUP/NAME with any wildcards", nargs="+")
    add("list gpu", "tasks", "a group, or GROUP/NAME with any wildcards", nargs="*")
    add("list run table", "--split", "keep only these tasks", choices=("tuning", "held-out"))
    add("run table draw", "--results", "the CSV file [benchmarks/results.csv]", type=Path)
    add(
        "run draw", "--runs", "where runs are kept [runs/benchmarks]", type=Path, default=tasks.RUNS
    )
    add("run", "--seeds", "in place of each task's own", type=int, nargs="+")
    add(
        "run",
        "--set",
        "NAME=VALUE of a setting, or of episodes",
        nargs="+",
        action="extend",
        default=[],
    )
    add("run", "--jobs", "runs side by side, each on cores of its own [1]", type=int, default=1)
    add("run", "--untimed", "reuse compiled code, and give no stock steps", action="store_true")
    add("draw", "picture", None, choices=pictures.PICTURES)
    add("draw", "--to", "the folder to write it in [docs]", type=Path, default=tasks.ROOT / "docs")
    add("compare", "commit", "what the working tree is compared with")
    add("compare", "cases", "names in the group short [all]", nargs="*")
    add("gpu", "--device", "cpu tries the check itself [gpu]", default="gpu")
    arguments = parser.parse_args(words)
    return arguments.function(arguments) or 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
