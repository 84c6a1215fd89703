"""The parser, and the flags that several commands take."""

import argparse
import json
from collections.abc import Mapping
from typing import Any, NoReturn

from afterwit.config import stable_baselines3
from afterwit.core.errors import InputError, describe, unknown

ENV = "a Gymnasium id, or module:Id to import your own module first"
MODEL = "a run folder, a model file, or the env id of a shipped policy"
ENV_KWARGS = {"--env-kwargs JSON": "arguments for gymnasium.make, as JSON"}
TRUST = {"--trust": "run the code and pickles that a file names, even if they came with it"}
TRAINING = {
    **ENV_KWARGS,
    "--eval-env ENV": "the env of tests [the training env]",
    "--eval-env-kwargs JSON": "for the env of tests, on top of --env-kwargs if it has the same id",
    **TRUST,
    "--quiet": "print no progress while training",
}
CLUSTER = {
    "--cluster slurm": "train each run in a job of an array; the same command reattaches",
    "--cluster-options JSON": 'what each job asks for, as in {"partition": "cpu", "time": 120}',
}
MEASURE = {
    "--y success|return|KEY": "what is scored, or an info key or any column [success, if logged]",
    "--lower-is-better": "as for a distance",
}


class Parser(argparse.ArgumentParser):
    def __init__(self, words: list[str], **options: Any) -> None:
        self.words = words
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
        options |= {"type": _json_object} if metavar == "JSON" else {}
        return self.add_argument(name, help=text, default=argparse.SUPPRESS, **options)

    def add_all(self, flags: Mapping[str, str]) -> None:
        for usage, text in flags.items():
            self.add(usage, text)

    def parse(self, *, any_setting: bool = False) -> dict[str, Any]:
        """Takes --batch_size for --batch-size, and suggests the nearest to an unknown flag.

        `any_setting` is for a command that learns its algorithm later, and checks the names then.
        """
        spelled = []
        for word in self.words:
            if word.startswith("--") and word != "--":
                given, equals, value = word.partition("=")
                if (flag := given.replace("_", "-")) not in self.actions:
                    if not (any_setting and flag.strip("-")):
                        raise self._unknown(given)
                    self._add_hidden(flag)
                word = flag + equals + value
            spelled.append(word)
        options, extra = self.parse_known_args(spelled)
        if extra:
            self.error(f"unexpected argument {extra[0]!r}")
        return vars(options)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message[0].upper()}{message[1:]}; see {self.prog} --help.")

    def _add_hidden(self, flag: str) -> None:
        name = flag.removeprefix("--no-").lstrip("-").replace("-", "_")
        form: dict[str, Any] = {"nargs": "?", "const": True}
        form = {"action": "store_false"} if flag.startswith("--no-") else form
        self.add_argument(
            flag, dest=name, help=argparse.SUPPRESS, default=argparse.SUPPRESS, **form
        )

    def _unknown(self, flag: str) -> InputError:
        known = {action.dest for action in self.actions.values()}
        hint = "gamma" in known and stable_baselines3.hint(flag[2:].replace("-", "_"), known)
        return hint or unknown("setting", flag, (name for name in self.actions if name[0] == "-"))


def _json_object(text: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise argparse.ArgumentTypeError(f"not JSON ({describe(error)})") from None
    if not isinstance(value, dict):
        raise argparse.ArgumentTypeError('expected an object, such as {"max_episode_steps": 100}')
    return value
