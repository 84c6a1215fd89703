"""The command that searches settings."""

import json

import afterwit
from afterwit.cli import flags
from afterwit.cli.parser import ENV, Parser, add_measure, add_training
from afterwit.core import sharing
from afterwit.core.errors import printable


def sweep(parser: Parser, arguments: list[str]) -> int:
    """Search settings with Optuna, and rerun the best on fresh seeds."""
    parser.usage = "afterwit sweep ALG ENV --space FILE --trials N [--SETTING VALUE ...]"
    add = parser.add
    add("algorithm ALG", "as for train")
    add("env ENV", ENV).required = False
    add("--space FILE", "a TOML file of the settings to search", required=True)
    add("--trials N", "how many trials there are in all [20]")
    add("--seeds N", "on how many fresh seeds the best trial is rerun [3]")
    add("--out DIR", "the sweep's folder [runs/sweep-ALG-ENV]")
    add("--cores N", "how many trials run at once [one for each free core]")
    add_measure(parser)
    add_training(parser)
    parser.epilog = "Any other flag of train, such as --steps, holds for every trial."
    flags.add_any_settings(parser, arguments)
    options = flags.parse(parser, arguments)
    found = afterwit.sweep(env=options.pop("env", None), **options)

    from afterwit.tools.table.table_formats import render

    best = json.dumps(sharing.shareable(found.best))
    print(printable(f"Best settings, in {found.dir / 'best.json'}: {best}"))
    print(f"On fresh seeds:\n{render(found.table, 'text')}", end="")
    return 0
