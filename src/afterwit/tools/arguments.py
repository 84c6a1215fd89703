"""What the tools check before they begin."""

import dataclasses
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from afterwit.core.errors import InputError, describe
from afterwit.core.settings import build, setting, whole_number

if TYPE_CHECKING:  # It imports JAX, which table does without.
    from afterwit.formats.policy import Policy

PolicyLike: TypeAlias = "Policy | str | os.PathLike[str]"
MOST_SEEDS = 1000


def checked(name: str, value: Any, kind: Any, **limits: Any) -> Any:
    """An argument, read as a setting of that type and range is: from Python, or from text."""
    record = dataclasses.make_dataclass("Argument", [(name, kind, setting(None, "", **limits))])
    return getattr(build(record, {name: value}), name)


def count(name: str, value: Any, most: int) -> int:
    if (number := whole_number(name, value, least=1)) > most:
        raise InputError(f"{name} must be at most {most:,}, not {number:,}.")
    return number


def as_json(user: str, values: Any) -> Any:
    """With NumPy's numbers and arrays as Python's, and paths as text."""

    def plain(value: Any) -> Any:
        if isinstance(value, range) and not value[100_000:]:
            return list(value)
        return value.tolist() if hasattr(value, "tolist") else os.fspath(value)

    try:
        return json.loads(json.dumps(values, default=plain))
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(
            f"{user} takes only what JSON can hold; name code as module:name ({describe(error)})."
        ) from None


def output_file(name: str, value: str | os.PathLike[str], suffixes: Sequence[str]) -> Path:
    """Holding to the suffix also keeps a slip from overwriting a model."""
    path = Path(value)
    if path.suffix.lower() not in suffixes:
        raise InputError(f"{name} must end in {' or '.join(suffixes)}, not {str(value)!r}.")
    try:
        if path.is_dir():
            raise InputError(f"{name} must be a file, but {path} is a folder.")
        if not path.parent.is_dir():
            raise InputError(f"Cannot write {path}, because there is no folder {path.parent}.")
    except OSError as error:
        raise InputError(f"Cannot write {path} ({describe(error)}).") from None
    return path
