"""What the tools that take a policy and write a file check before they begin."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from afterwit.core.errors import InputError, describe

if TYPE_CHECKING:  # It imports JAX, which table does without.
    from afterwit.formats.policy import Policy

PolicyLike: TypeAlias = "Policy | str | os.PathLike[str]"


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
