"""The parser, and the arguments that several commands take."""

import argparse
import json
from typing import Any, NoReturn

from afterwit.core.errors import InputError, describe

ENV = "a Gymnasium id, or module:Id to import your own module first"
MODEL = "a run folder, a model file, or the env id of a shipped policy"


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        self.actions: dict[str, argparse.Action] = {}  # By flag, or by a positional's name.
        # An abbreviation that works today would break when a later release adds a flag.
        super().__init__(allow_abbrev=False, **options)

    def add_argument(self, *names: str, group: Any = None, **options: Any) -> argparse.Action:
        add = group.add_argument if group else super().add_argument
        action: argparse.Action = add(*names, **options)
        self.actions |= dict.fromkeys(names, action)
        return action

    def add(self, usage: str, text: str, **options: Any) -> argparse.Action:
        """Takes "--out DIR", "dir DIR", or a switch, "--quiet". Defaults are left to Python."""
        name, _, metavar = usage.partition(" ")
        options |= {"metavar": metavar} if metavar else {"action": "store_true"}
        return self.add_argument(name, help=text, default=argparse.SUPPRESS, **options)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message[0].upper()}{message[1:]}; see {self.prog} --help.")


def add_env_kwargs(parser: Parser) -> None:
    parser.add("--env-kwargs JSON", "arguments for gymnasium.make, as JSON", type=json_object)


def add_training(parser: Parser) -> None:
    add_env_kwargs(parser)
    parser.add("--eval-env ENV", "the env of tests [the training env]")
    text = "arguments for the env of tests, on top of --env-kwargs if it has the same id"
    parser.add("--eval-env-kwargs JSON", text, type=json_object)
    add_trust(parser)
    parser.add("--quiet", "print no progress while training")


def add_measure(parser: Parser) -> None:
    text = "what is scored, which may be an info key or any column [success, if logged]"
    parser.add("--y success|return|KEY", text)
    parser.add("--lower-is-better", "as for a distance")


def add_trust(parser: Parser) -> None:
    parser.add("--trust", "run the code and pickles that a file names, even if they came with it")


def json_object(text: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise argparse.ArgumentTypeError(f"not JSON ({describe(error)})") from None
    if not isinstance(value, dict):
        raise argparse.ArgumentTypeError('expected an object, such as {"max_episode_steps": 100}')
    return value
