"""The command that searches settings."""

import argparse
import json

import afterwit
from afterwit.cli import flags
from afterwit.cli import parser as shared
from afterwit.core.errors import printable


def sweep(parser: shared.Parser, arguments: list[str]) -> int:
    """Search settings with Optuna, and rerun the best on fresh seeds."""
    parser.usage = "afterwit sweep ALG ENV --space FILE --trials N [--SETTING VALUE ...]"
    parser.argument_default = argparse.SUPPRESS
    add = parser.add_argument
    add("algorithm", metavar="ALG", help="as for train")
    add("env", metavar="ENV", help=shared.ENV)
    add("--space", metavar="FILE", required=True, help="a TOML file of the settings to search")
    add("--trials", metavar="N", help="how many trials there are in all [20]")
    add("--seeds", metavar="N", help="on how many fresh seeds the best trial is rerun [3]")
    add("--out", metavar="DIR", help="the sweep's folder [runs/sweep-ALG-ENV]")
    add("--cores", metavar="N", help="how many trials run at once [one for each free core]")
    shared.add_measure(parser)
    shared.add_env_kwargs(parser)
    shared.add_eval_env(parser)
    shared.add_trust(parser)
    shared.add_quiet(parser)
    parser.epilog = "Any other flag of train, such as --steps, holds for every trial."
    flags.add_any_settings(parser, arguments)
    found = afterwit.sweep(**flags.parse(parser, arguments))

    from afterwit.tools.table.table_formats import render

    print(printable(f"Best settings, in {found.dir / 'best.json'}: {json.dumps(found.best)}"))
    print(f"On fresh seeds:\n{render(found.table, 'text')}", end="")
    return 0
