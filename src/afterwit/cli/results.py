"""The commands that show and compare results."""

import afterwit
from afterwit.cli import flags
from afterwit.cli.parser import Parser, add_measure, add_trust
from afterwit.core.errors import InputError, printable

_DIRS = "a run folder, or a folder with runs under it"


def plot(parser: Parser, arguments: list[str]) -> int:
    """Draw learning curves over seeds."""
    add = parser.add
    add("dirs DIR", _DIRS, nargs="+")
    add("--out FILE", "the .png, .svg or .pdf to write [curves.png]")
    add("--x steps|time|epochs|updates", "the x axis [steps, if the logs have them]")
    add("--y success|return|KEY", "or any column; the y axis [success, if logged]")
    add("--average median|mean", "the median with quartiles, or the mean with its error [median]")
    add("--smooth SHARE", "width of the moving average, as a share of each run [0.05]")
    add("--one-panel", "put all envs on one panel")
    add("--title TEXT", "a heading for the figure")
    options = flags.parse(parser, arguments)
    afterwit.plot(out=(out := options.pop("out", "curves.png")), **options)
    print(printable(f"Curves: {out}"))
    return 0


def table(parser: Parser, arguments: list[str]) -> int:
    """Compare variants over seeds, with intervals."""
    add, forms = parser.add, ["text", "csv", "markdown", "latex"]
    add("dirs DIR", _DIRS, nargs="+")
    add(f"--format {'|'.join(forms)}", "of the output [text]", choices=forms)
    add("--out FILE", "also write the table to a .txt, .csv, .md or .tex file")
    add_measure(parser)
    add("--target SCORE", "count the steps to this score [0.9 for success]")
    add("--baseline LABEL", "the variant to compare the others with [the first]")
    add("--info-keys A,B", "info keys to add as columns [those of the runs]")
    add("--aggregate", "give each variant one row, over all envs")
    options = flags.parse(parser, arguments)

    from afterwit.tools.table.table_formats import render

    form = options.pop("format", "text")
    print(render(afterwit.table(**options), form), end="")
    return 0


def bench(parser: Parser, arguments: list[str]) -> int:
    """Train a suite of tasks over seeds, and score it."""
    add = parser.add
    add("suite SUITE", "a suite's name from --list, or a TOML file", nargs="?")
    add("--list", "show the suites, or SUITE's tasks, and train nothing")
    add("--out DIR", "where the runs are kept [runs/bench-SUITE]")
    add("--algorithm A,B", "algorithms to train in place of the suite's")
    add("--steps N", "env steps of each run, in place of the suite's budgets")
    add("--seeds N", "number of seeds, in place of the suite's")
    add("--only A,B", "run only the envs whose ids contain one of these; * is a wildcard")
    add("--cores N", "how many cores to use [the free ones]")
    add("--compare PATH", "compare with an earlier benchmark's folder or scores.json")
    add("--tolerance SHARE", "how much of an earlier score may be lost [0.05]")
    add_trust(parser)
    options = flags.parse(parser, arguments)

    from afterwit.tools import suites

    if options == {"list": True}:
        for name, table in suites.shipped().items():
            print(f"{name:21}{table['description']}")
    elif "suite" not in options:
        raise InputError("Name a suite or a TOML file; afterwit bench --list shows the suites.")
    elif options.pop("list", False):
        changes = {key: options.pop(key, None) for key in ("algorithm", "steps", "seeds")}
        tasks = suites.read_suite(options.pop("suite"), changes, options.pop("only", ()))
        for name in options:
            raise InputError(f"{name} would have no effect, because --list trains nothing.")
        for task in tasks:
            limit = task.settings.get("max_seconds")
            budget = f"{task.steps:,} steps" + (f" or {limit} seconds" if limit else "")
            print(printable(f"{task.name} on {task.env}: {task.seeds} x {budget}"))
    elif "tolerance" in options and "compare" not in options:
        raise InputError("tolerance would have no effect, because there is no --compare.")
    else:
        afterwit.bench(**options)
    return 0
