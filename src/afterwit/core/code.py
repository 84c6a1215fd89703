"""Importing the user's own code by name."""

import importlib
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any, cast

from afterwit.core.errors import InputError, describe

# Stands in saved settings for a function that was passed as an object, and so must be passed again.
UNSAVED = "function"


def import_module(name: str) -> ModuleType:
    """The working folder is importable, as it is for `python script.py`."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        return importlib.import_module(name)
    except Exception as error:
        raise InputError(f"Could not import the module {name!r} ({describe(error)}).") from error


def is_function(value: Any) -> bool:
    """Whether this is a function, or names one as module:name."""
    return callable(value) or (isinstance(value, str) and ":" in value)


def function(value: Any) -> Callable[..., Any]:
    found = value
    if isinstance(value, str):
        module, _, name = value.partition(":")
        found = import_module(module)
        for part in name.split("."):
            found = getattr(found, part, None)
    if not callable(found):
        raise InputError(f"{value} is not a function.")
    return cast(Callable[..., Any], found)
