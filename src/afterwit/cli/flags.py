"""Flags made from the settings' own names, types and descriptions."""

import argparse
import dataclasses
import functools
import inspect
import re
import typing
from typing import Any, Literal

from afterwit.cli.parser import Parser
from afterwit.config import learner_fields
from afterwit.config.algorithms import find
from afterwit.config.sources import preset_values
from afterwit.core import settings

_DOZEN = 12
_FORMATTER = functools.partial(argparse.HelpFormatter, max_help_position=29)


def add_settings(parser: Parser) -> None:
    """Adds the settings of the algorithm that the command line names. Values stay text."""
    called = _first_positional(parser) or "her"
    algorithm = find(called)
    preset = preset_values(called, algorithm, None, None, {})
    # GAIL takes the flags of either optimiser, and the run refuses those of the other.
    others = find(called, {"optimiser": "ppo"}).records if called == "gail" else ()
    own = learner_fields.record(algorithm)
    records = (own, *algorithm.records, *others)
    groups: dict[str, Any] = {}
    taken = {*algorithm.excluded, *(action.dest for action in parser.actions.values())}
    for record in records:
        heading = inspect.cleandoc(record.__doc__ or "").partition("\n")[0]
        for field in dataclasses.fields(record):
            if field.name not in taken:
                taken.add(field.name)
                if heading not in groups:
                    groups[heading] = parser.add_argument_group(heading)
                _add_flag(parser, groups[heading], field, preset.get(field.name, field.default))
    parser.epilog = f"The defaults in [brackets] are {called}'s. Some adapt to the env."
    if "sizing" in algorithm.names:
        parser.epilog += " On a goal task, sizing fits some to the env."
    parser.add_argument("--help-all", action="help", help="show every flag and setting, by topic")
    parser.formatter_class = _FORMATTER
    if {"-h", "--help"} & set(parser.words):
        rules = settings.rules_of(records)
        main = [name for name in rules if rules[name].get("main")]
        # A user's own fields come first, and the learner's most particular ones fill the dozen.
        rest = settings.rules_of([*algorithm.learner.records[::-1], *records])
        _show_short_help(parser, called, [*settings.names(own)[: _DOZEN // 2], *main, *rest])


def _show_short_help(parser: Parser, called: str, wanted: list[str]) -> None:
    shown = {a.dest: a for a in parser.actions.values() if a.help != argparse.SUPPRESS}
    main = [name for name in dict.fromkeys(wanted) if name in shown][:_DOZEN]
    short = Parser([], usage=parser.usage, formatter_class=_FORMATTER, add_help=False)
    title = f"The main settings of {called}; some [defaults] adapt to the env"
    group = short.add_argument_group(title)
    for action in (shown[name] for name in ("algorithm", "env", "out", "preset", *main)):
        text = re.sub(r"\. .*(?= \[)", ".", action.help or "")  # Its first sentence.
        form: dict[str, Any] = {"metavar": action.metavar, "nargs": action.nargs}
        group.add_argument(*action.option_strings or [action.dest], help=text, **form)
    group.add_argument("--help-all", action="help", help=shown["help_all"].help)
    short.print_help()
    short.exit()


def _add_flag(parser: Parser, group: Any, field: "dataclasses.Field[Any]", default: Any) -> None:
    description, name = field.metadata["help"], field.name.replace("_", "-")
    if default is None:
        shown = "auto" if "auto " in description.lower() else "none"
    else:
        shown = ",".join(map(str, default)) if isinstance(default, tuple) else str(default).lower()
    text = f"{description} [{shown or 'none'}]".replace("%", "%%")
    kinds = (field.type, *typing.get_args(field.type))  # It may also be None.
    choices = (typing.get_args(k) for k in kinds if typing.get_origin(k) is Literal)
    metavar = "|".join(
        next(choices, ["TEXT" if str in kinds or field.metadata["or_function"] else "N"])
    )
    if typing.get_origin(field.type) is tuple:
        metavar = "A,B"
    elif len(metavar) > 80:
        text = text.replace(". ", f". It is one of {metavar.replace('|', ', ')}. ", 1)
        metavar = "NAME"
    text = argparse.SUPPRESS if field.metadata.get("found") else text
    shared: dict[str, Any] = {"dest": field.name, "default": argparse.SUPPRESS, "group": group}
    if field.type in (bool, bool | None):
        parser.add_argument(f"--{name}", nargs="?", const=True, metavar="BOOL", help=text, **shared)
        parser.add_argument(f"--no-{name}", action="store_false", help=argparse.SUPPRESS, **shared)
    else:
        parser.add_argument(f"--{name}", metavar=metavar, help=text, **shared)


def _first_positional(parser: Parser) -> str | None:
    """Found before the settings' flags exist, all of which take a value but for --no-NAME."""
    bare = [flag for flag, action in parser.actions.items() if action.nargs == 0]
    is_value = False
    for word in parser.words:
        flag = word.replace("_", "-")
        if not is_value and not word.startswith("-"):
            return word
        is_bare = flag in (*bare, "--", "--help-all") or flag.startswith("--no-") or "=" in flag
        is_value = flag.startswith("--") and not is_bare
    return None
