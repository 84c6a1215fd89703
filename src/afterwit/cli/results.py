"""The commands that show and compare results."""

import argparse
from pathlib import Path

import afterwit
from afterwit.cli import flags
from afterwit.cli.parser import add_measure, add_trust
from afterwit.core import settings
from afterwit.core.errors import InputError, printable


def plot(parser: argparse.ArgumentParser, arguments: list[str]) -> int:
    """Draw learning curves over seeds."""
    parser.argument_default = argparse.SUPPRESS
    add = parser.add_argument
    add("dirs", metavar="DIR", nargs="+", help="a run folder, or a folder with runs under it")
    add(
        "--out",
        metavar="FILE",
        default="curves.png",
        help="the .png, .svg or .pdf to write [curves.png]",
    )
    add("--x", metavar="steps|time|epochs", help="the x axis [steps, if the logs have them]")
    add("--y", metavar="success|return|KEY", help="or any column; the y axis [success, if logged]")
    add(
        "--average",
        metavar="median|mean",
        help="over seeds, draw the median with quartiles, or the mean with its error [median]",
    )
    add(
        "--smooth",
        metavar="SHARE",
        help="width of the moving average, as a share of each run [0.05]",
    )
    add("--one-panel", action="store_true", help="put all envs on one panel")
    add("--title", metavar="TEXT", help="a heading for the figure")
    options = flags.parse(parser, arguments)
    afterwit.plot(**options)
    print(f"Curves: {options['out']}")
    return 0


def table(parser: argparse.ArgumentParser, arguments: list[str]) -> int:
    """Compare variants over seeds, with intervals."""
    parser.argument_default = argparse.SUPPRESS
    add = parser.add_argument
    add("dirs", metavar="DIR", nargs="+", help="a run folder, or a folder with runs under it")
    add("--format", choices=["text", "csv", "markdown", "latex"], help="of the output [text]")
    add("--out", metavar="FILE", help="also write the table to a .txt, .csv, .md or .tex file")
    add_measure(parser)
    add("--target", metavar="SCORE", help="count the steps to this score [0.9 for success]")
    add("--baseline", metavar="LABEL", help="the variant to compare the others with [the first]")
    add("--info-keys", metavar="A,B", help="info keys to add as columns [those of the runs]")
    add("--aggregate", action="store_true", help="give each variant one row, over all envs")
    options = flags.parse(parser, arguments)

    from afterwit.tools.table.table_formats import render

    form = options.pop("format", "text")
    print(render(afterwit.table(**options), form), end="")
    return 0


def bench(parser: argparse.ArgumentParser, arguments: list[str]) -> int:
    """Train a suite of tasks over seeds, and score it."""
    parser.argument_default = argparse.SUPPRESS
    add = parser.add_argument
    add("suite", metavar="SUITE", nargs="?", help="a suite's name from --list, or a TOML file")
    add("--list", action="store_true", help="show the suites, or SUITE's tasks, and train nothing")
    add("--out", metavar="DIR", help="where the runs are kept [runs/bench-SUITE]")
    add("--algorithm", metavar="A,B", help="algorithms to train in place of the suite's")
    add("--steps", metavar="N", help="env steps of each run, in place of the suite's budgets")
    add("--seeds", metavar="N", help="number of seeds, in place of the suite's")
    add(
        "--only",
        metavar="A,B",
        help="run only the envs whose ids contain one of these; * is a wildcard",
    )
    add("--cores", metavar="N", help="how many cores to use [the free ones]")
    add(
        "--compare",
        metavar="PATH",
        help="compare with an earlier benchmark's folder or scores.json",
    )
    add("--tolerance", metavar="SHARE", help="how much of an earlier score may be lost [0.05]")
    add_trust(parser)
    options = flags.parse(parser, arguments)
    suite, is_listing = options.pop("suite", None), options.pop("list", False)

    from afterwit.tools import suites

    if suite is None:
        if options or not is_listing:
            raise InputError("Name a suite or a TOML file; afterwit bench --list shows the suites.")
        for name, table in suites.shipped().items():
            print(f"{name:21}{table['description']}")
        return 0
    changes = {key: options.pop(key) for key in options.keys() & {"algorithm", "steps", "seeds"}}
    tasks = suites.read_suite(suite, changes, options.pop("only", "").replace(",", " ").split())
    if is_listing:
        for name in options:
            raise InputError(f"{name} would have no effect, because --list trains nothing.")
        for task in tasks:
            limit = task.settings.get("max_seconds")
            budget = f"{task.steps:,} steps" + (f" or {limit} seconds" if limit else "")
            print(printable(f"{task.name} on {task.env}: {task.seeds} x {budget}"))
        return 0
    if "tolerance" in options and "compare" not in options:
        raise InputError("tolerance would have no effect, because there is no --compare.")

    from afterwit.tools.bench import BenchSettings, run, usual_folder

    suites.check_code(suite, tasks, trust=options.get("trust", False))
    out = Path(options.get("out", usual_folder(suite)))
    compare = Path(options["compare"]) if "compare" in options else None
    return 0 if run(tasks, out, compare, settings.build(BenchSettings, options)) else 1
