"""The afterwit command. It only parses and prints; values are checked where Python's are."""

import argparse
import contextlib
import errno
import io
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any, TextIO

import afterwit
from afterwit.cli import policies, results, runs
from afterwit.cli.parser import Parser
from afterwit.core.errors import InputError, printable, unknown

_COMMANDS: dict[str, Callable[[Parser], int | None]] = {
    "train": runs.train,
    "resume": runs.resume,
    "check": runs.check,
    "eval": policies.evaluate,
    "play": policies.play,
    "record": policies.record,
    "export": policies.export,
    "plot": results.plot,
    "table": results.table,
    "bench": results.bench,
    "sweep": results.sweep,
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns the exit code: 0 done, 1 failed, 2 bad input, 130 interrupted."""
    with (
        contextlib.redirect_stdout(_Outlet(sys.stdout)),
        contextlib.redirect_stderr(_Outlet(sys.stderr)),
        warnings.catch_warnings(),
    ):
        warnings.showwarning = lambda message, *_, **__: _complain(f"warning: {message}")
        try:
            return _dispatch(list(sys.argv[1:] if arguments is None else arguments))
        except afterwit.Error as error:
            _complain(f"error: {error}")
            return 2 if isinstance(error, InputError) else 1
        except KeyboardInterrupt as interruption:
            print(printable(str(interruption)) or "Interrupted.", file=sys.stderr)
            return 130


class _Outlet:
    """A stream whose reader may go, as `head` does. The command then does its work in silence."""

    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream or io.StringIO()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
            self._stream.flush()  # Or it would fail later, as Python exits.
        except OSError as error:
            if error.errno not in (errno.EPIPE, errno.EINVAL):  # The second is Windows'.
                raise
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())
        return len(text)


def _dispatch(arguments: list[str]) -> int:
    if arguments and not arguments[0].startswith("-"):
        name, *rest = arguments
        if name not in _COMMANDS:
            raise unknown("command", name, _COMMANDS)
        command = _COMMANDS[name]
        return command(Parser(rest, prog=f"afterwit {name}", description=command.__doc__)) or 0
    parser = Parser(
        arguments,
        prog="afterwit",
        usage="afterwit COMMAND ...",
        description="Hindsight Experience Replay in minutes on two cores.\n\ncommands:\n"
        + "\n".join(f"  {name:8}{command.__doc__}" for name, command in _COMMANDS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=afterwit.__version__)
    parser.parse_args(arguments)
    parser.print_help()
    return 2


def _complain(message: str) -> None:
    print(printable(f"afterwit: {message}"), file=sys.stderr)
