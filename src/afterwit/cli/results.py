"""The commands that compare many runs."""

import json

import afterwit
from afterwit.cli.parser import CLUSTER, ENV, MEASURE, TRAINING, TRUST, Parser
from afterwit.core import sharing
from afterwit.core.errors import InputError, printable

_DIRS = "a run folder, or a folder with runs under it"


def plot(parser: Parser) -> None:
    """Draw learning curves over seeds."""
    parser.add("dirs DIR", _DIRS, nargs="+")
    parser.add("--out FILE", "the .png, .svg or .pdf to write [curves.png]")
    parser.add("--x steps|time|epochs|updates", "the x axis [steps, if the logs have them]")
    parser.add("--y success|return|KEY", "or any column; the y axis [success, if logged]")
    parser.add("--average median|mean", "with quartiles, or with the standard error [median]")
    parser.add("--smooth SHARE", "width of the moving average, as a share of each run [0.05]")
    parser.add("--one-panel", "put all envs on one panel")
    parser.add("--title TEXT", "a heading for the figure")
    options = parser.parse()
    afterwit.plot(out=(out := options.pop("out", "curves.png")), **options)
    print(printable(f"Curves: {out}"))


def table(parser: Parser) -> None:
    """Compare variants over seeds, with intervals."""
    forms = ["text", "csv", "markdown", "latex"]
    parser.add("dirs DIR", _DIRS, nargs="+")
    parser.add(f"--format {'|'.join(forms)}", "of the output [text]", choices=forms)
    parser.add("--out FILE", "also write the table to a .txt, .csv, .md or .tex file")
    parser.add_all(MEASURE)
    parser.add("--target SCORE", "count the steps to this score [0.9 for success]")
    parser.add("--baseline LABEL", "the variant to compare the others with [the first]")
    parser.add("--info-keys A,B", "info keys to add as columns [those of the runs]")
    parser.add("--aggregate", "give each variant one row, over all envs")
    options = parser.parse()

    from afterwit.tools.table.table_formats import render

    form = options.pop("format", "text")
    print(render(afterwit.table(**options), form), end="")


def bench(parser: Parser) -> None:
    """Train a suite of tasks over seeds, and score it."""
    parser.add("suite SUITE", "a suite's name from --list, or a TOML file", nargs="?")
    parser.add("--list", "show the suites, or SUITE's tasks, and train nothing")
    parser.add("--out DIR", "where the runs are kept [runs/bench-SUITE]")
    parser.add("--algorithm A,B", "algorithms to train in place of the suite's")
    parser.add("--steps N", "env steps of each run, in place of the suite's budgets")
    parser.add("--seeds N", "number of seeds, in place of the suite's")
    parser.add("--only A,B", "run only the envs whose ids contain one of these; * is a wildcard")
    parser.add("--cores N", "how many cores to use, or a cluster's jobs [the free ones]")
    parser.add("--compare PATH", "compare with an earlier benchmark's folder or scores.json")
    parser.add("--tolerance SHARE", "how much of an earlier score may be lost [0.05]")
    parser.add_all(TRUST | CLUSTER)
    options = parser.parse()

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


def sweep(parser: Parser) -> None:
    """Search settings with Optuna, and rerun the best on fresh seeds."""
    parser.usage = "afterwit sweep ALG ENV --space FILE --trials N [--SETTING VALUE ...]"
    parser.add("algorithm ALG", "as for train")
    parser.add("env ENV", ENV).required = False
    parser.add("--space FILE", "a TOML file of the settings to search", required=True)
    parser.add("--trials N", "how many trials there are in all [20]")
    parser.add("--seeds N", "on how many fresh seeds the best trial is rerun [3]")
    parser.add("--out DIR", "the sweep's folder [runs/sweep-ALG-ENV]")
    parser.add("--cores N", "how many trials run at once [one for each free core; 8 on a cluster]")
    parser.add_all(MEASURE | TRAINING | CLUSTER)
    parser.epilog = "Any other flag of train, such as --steps, holds for every trial."
    options = parser.parse(any_setting=True)
    found = afterwit.sweep(env=options.pop("env", None), **options)

    from afterwit.tools.table.table_formats import render

    best = json.dumps(sharing.shareable(found.best))
    print(printable(f"Best settings, in {found.dir / 'best.json'}: {best}"))
    print(f"On fresh seeds:\n{render(found.table, 'text')}", end="")
