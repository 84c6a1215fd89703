"""The faults that a user can fix."""

import difflib
import importlib.util
import re
from collections.abc import Iterable
from typing import Any

# What a terminal obeys or XML forbids: controls, changes of direction and what is no character.
_UNPRINTABLE = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


class Error(Exception):
    """A fault that the user can fix. The command prints it and exits with 1."""

    def __str__(self) -> str:
        return printable(super().__str__())


class InputError(Error, ValueError):
    """A bad argument, setting or file. The command prints it and exits with 2."""


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """Builds the error for a name that does not exist, suggesting the nearest that does."""
    by_lower_case = {option.lower(): option for option in known if option != name}
    nearest = difflib.get_close_matches(name.lower(), by_lower_case, n=1)
    if nearest:
        return InputError(f"Unknown {kind} {name!r}; did you mean {by_lower_case[nearest[0]]!r}?")
    if 0 < len(by_lower_case) <= 10:
        return InputError(f"Unknown {kind} {name!r}; choose from {', '.join(by_lower_case)}.")
    return InputError(f"Unknown {kind} {name!r}.")


def require_packages(user: str, *packages: str) -> None:
    if missing := " ".join(one for one in packages if not importlib.util.find_spec(one)):
        raise InputError(f"{user} needs an extra package; run: pip install {missing}")


def printable(text: str) -> str:
    """Spells out control characters, so that text from a file stays text."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def no_formula(cell: Any) -> Any:
    """For a CSV file. A spreadsheet would run text that starts like a formula."""
    return re.sub(r"^(?=\s*[=+@-]|[\t\r])", "'", cell) if isinstance(cell, str) else cell


def describe(error: BaseException) -> str:
    """Another library's exception on one line, to quote inside a sentence of ours."""
    text = " ".join(str(error).split()).rstrip(".")
    return f"{type(error).__name__}: {text[:300]}" if text else type(error).__name__
