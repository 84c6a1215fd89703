"""The afterwit command. It only parses and prints; values are checked where Python's are."""

import argparse
import json
import sys
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

import afterwit
from afterwit.cli import flags, results
from afterwit.core.errors import InputError, describe, unknown

_ENV = "a Gymnasium id, or module:Id"
_MODEL = "a run folder, a model file, or the env id of a shipped policy"


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would break when a later release adds a flag.
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message[0].upper()}{message[1:]}; see {self.prog} --help.")


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns the exit code: 0 done, 1 failed, 2 bad input, 130 interrupted."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _complain(f"warning: {message}")
            return _dispatch(list(sys.argv[1:] if arguments is None else arguments))
    except afterwit.Error as error:
        _complain(f"error: {error}")
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt as interruption:
        print(str(interruption) or "Interrupted.", file=sys.stderr)
        return 130


def _dispatch(arguments: list[str]) -> int:
    commands = {"train": _train, "resume": _resume, "eval": _evaluate, "check": _check}
    commands |= {"plot": results.plot, "bench": results.bench}
    if arguments and not arguments[0].startswith("-"):
        name, *rest = arguments
        if name not in commands:
            raise unknown("command", name, commands)
        command = commands[name]
        return command(_Parser(prog=f"afterwit {name}", description=command.__doc__), rest)
    parser = _Parser(
        prog="afterwit",
        usage="afterwit COMMAND ...",
        description="Hindsight Experience Replay in minutes on two cores.\n\ncommands:\n"
        + "\n".join(f"  {name:8}{command.__doc__}" for name, command in commands.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=afterwit.__version__)
    parser.parse_args(arguments)
    parser.print_help()
    return 2


def _train(parser: _Parser, arguments: list[str]) -> int:
    """Train an algorithm on an env."""
    parser.usage = "afterwit train ALG ENV [--SETTING VALUE ...]"
    parser.add_argument("algorithm", metavar="ALG", help=flags.algorithms())
    parser.add_argument("env", metavar="ENV", help=_ENV)
    parser.add_argument("--out", metavar="DIR", help="the run folder (default: new, under runs/)")
    parser.add_argument("--preset", metavar="NAME", help="a named set of settings, such as paper")
    parser.add_argument("--config", metavar="FILE", help="settings in TOML, or a params.json")
    parser.add_argument("--init", metavar="MODEL", help=f"start from the weights of {_MODEL}")
    _add_env_kwargs(parser)
    _add_quiet(parser)
    flags.add_settings(parser, arguments)
    options = flags.parse(parser, arguments)
    return _conclude(afterwit.train(options.pop("algorithm"), options.pop("env"), **options))


def _resume(parser: _Parser, arguments: list[str]) -> int:
    """Continue a run from its checkpoint."""
    parser.add_argument("dir", metavar="DIR", help="the run folder")
    parser.add_argument("--steps", metavar="N", help="a new total budget")
    _add_quiet(parser)
    options = flags.parse(parser, arguments)
    return _conclude(afterwit.resume(options.pop("dir"), **options))


def _evaluate(parser: _Parser, arguments: list[str]) -> int:
    """Score a policy without exploration."""
    parser.add_argument("model", metavar="MODEL", help=_MODEL)
    parser.add_argument("--env", help="default: the env that it was trained on")
    _add_env_kwargs(parser)
    parser.add_argument("--episodes", metavar="N", default=100, help="default: 100")
    parser.add_argument("--seed", metavar="S", default=0, help="default: 0")
    parser.add_argument("--network", metavar="MODULE:NAME", help="if it was trained with your own")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    options = flags.parse(parser, arguments)
    as_json = options.pop("json")
    score = afterwit.evaluate(options.pop("model"), **options)
    if as_json:
        names = ["episodes", "dropped_episodes", "mean_length", "mean_return", "return_interval"]
        names += ["success_rate", "success_interval", "any_step_success_rate"]
        print(json.dumps({name: getattr(score, name) for name in names}))
        return 0
    print(f"episodes  {score.episodes}")
    if score.dropped_episodes:
        print(f"dropped   {score.dropped_episodes} more, whose simulation blew up")
    if score.success_rate is not None:
        print(f"success   {_with_interval(score.success_rate, score.success_interval, '.1%')}")
        print(f"          on the last step; {score.any_step_success_rate:.1%} on any step")
    print(f"return    {_with_interval(score.mean_return, score.return_interval, '.2f')}")
    return 0


def _check(parser: _Parser, arguments: list[str]) -> int:
    """Say whether an env will train, and how to mend it if not."""
    parser.add_argument("env", metavar="ENV", help=_ENV)
    _add_env_kwargs(parser)
    options = flags.parse(parser, arguments)
    checkup = afterwit.check(options.pop("env"), **options)
    warned = any(finding.verdict == "warning" for finding in checkup.findings)
    outlook = "It will run, but see the warnings." if warned else "It will train."
    print(f"{checkup}\n\n{outlook if checkup.ok else 'Mend the failures first.'}")
    return 0 if checkup.ok else 1


def _add_env_kwargs(parser: _Parser) -> None:
    parser.add_argument(
        "--env-kwargs", metavar="JSON", type=_json_object, help="arguments for gymnasium.make"
    )


def _add_quiet(parser: _Parser) -> None:
    parser.add_argument("--quiet", action="store_true", help="show no progress")


def _json_object(text: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise argparse.ArgumentTypeError(f"not JSON ({describe(error)})") from None
    if not isinstance(value, dict):
        raise argparse.ArgumentTypeError('expected an object, such as {"max_episode_steps": 100}')
    return value


def _conclude(run: "afterwit.Run") -> int:
    target = run.policy.info["until_success"]
    if run.solved is None:
        print(f"Trained for {run.steps:,} steps.")
    elif run.solved:
        print(f"Reached {100 * target:g}% success after {run.steps:,} steps.")
    else:
        print(
            f"The budget ended at {run.steps:,} steps without reaching {100 * target:g}% success."
        )
    print(f"Model: {run.dir / 'model.safetensors'}\nCurve: {run.dir / 'curve.png'}")
    return 1 if run.solved is False else 0


def _with_interval(value: float, interval: tuple[float, float] | None, form: str) -> str:
    around = f"  (95% interval {interval[0]:{form}} to {interval[1]:{form}})" if interval else ""
    return f"{value:{form}}{around}"


def _complain(message: str) -> None:
    print(f"afterwit: {message}", file=sys.stderr)
