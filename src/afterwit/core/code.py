"""Importing the user's own code by name, and telling one piece of it from another."""

import contextlib
import dataclasses
import functools
import importlib.machinery
import importlib.util
import inspect
import re
import sys
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, cast

from afterwit.core import sharing
from afterwit.core.errors import InputError, describe

# Stands in saved settings for a function that was passed as an object, and so must be passed again.
UNSAVED = "function"
_PACKAGES = {"pybullet_envs_gymnasium": "pybullet-envs-gymnasium"}  # Shipped suites name these.


def import_module(name: str) -> ModuleType:
    """The working folder is importable, as it is for `python script.py`."""
    place = locate(name)
    if name in _PACKAGES and not place:
        raise InputError(f"This env needs an extra package; run: pip install {_PACKAGES[name]}")
    # Only if it is needed, or an installed package's optional imports would be looked for there.
    if place and place.parent == Path.cwd().resolve() and str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        return importlib.import_module(name)
    except Exception as error:
        raise InputError(f"Could not import the module {name!r} ({describe(error)}).") from error


def locate(name: str) -> Path | None:
    """The file or folder of the top-level module that `import_module` would run. Runs nothing."""
    top = name.partition(".")[0]
    local = importlib.machinery.PathFinder.find_spec(top, [str(Path.cwd())])
    try:
        spec = importlib.util.find_spec(top)
    except (ImportError, ValueError):
        return None
    # A folder with no __init__.py yields to a later module, and merges with a later folder.
    spec = spec if spec and (spec.origin or not local) else local
    if spec is None or not (spec.has_location or spec.submodule_search_locations):
        return None
    place = Path(next(iter(spec.submodule_search_locations or [str(spec.origin)])))
    return place.parent.resolve() / place.name


def is_function(value: Any) -> bool:
    """Whether this is a function or a record of them, or names one as module:name."""
    return is_object(value) or (isinstance(value, str) and ":" in value)


def is_object(value: Any) -> bool:
    return callable(value) or dataclasses.is_dataclass(value)


def lookup(reference: str) -> Any:
    """What module:name names, or None."""
    module, _, name = reference.partition(":")
    found: Any = import_module(module)
    for part in name.split("."):
        found = getattr(found, part, None)
    return found


def function(value: Any) -> Callable[..., Any]:
    found = lookup(value) if isinstance(value, str) else value
    if not callable(found):
        raise InputError(f"{value} is not a function.")
    return cast(Callable[..., Any], found)


def identity(maker: Any) -> str:
    """NAME#DIGEST of an env function or instance. The seeds of one experiment have the same."""
    named = maker.func if isinstance(maker, functools.partial) else maker
    kind = named if hasattr(named, "__name__") else type(getattr(named, "unwrapped", named))
    digest = zlib.crc32(ascii(sharing.shareable(_facts(maker, 10))).encode())
    return f"{kind.__name__.strip('<>')}#{digest:08x}"


def _facts(value: Any, depth: int) -> Any:
    """What decides the env that `value` builds or is: no address, line number or file name."""
    import numpy as np  # Help does without it.

    if isinstance(value, int | float | str | None):
        return value
    if isinstance(value, np.ndarray | np.generic) and value.size <= 100:
        value = value.ravel().tolist()
    elif isinstance(value, functools.partial):
        value = value.func, value.args, value.keywords
    elif isinstance(value, CodeType):
        value = value.co_code.hex(), value.co_names, value.co_consts
    elif inspect.ismethod(value):
        value = value.__func__, value.__self__
    elif isinstance(value, FunctionType) and "-packages" not in value.__code__.co_filename:
        seen = {n: v.default for n, v in inspect.signature(value).parameters.items()}
        with contextlib.suppress(ValueError):  # A variable may have no value yet.
            variables = inspect.getclosurevars(value)
            seen |= {**variables.globals, **variables.nonlocals}
        value = value.__code__, seen
    elif isinstance(value, type | FunctionType | ModuleType):
        return value.__name__
    elif not isinstance(value, Mapping | list | tuple):
        # An object mostly keeps its arguments under their names, as a wrapper keeps its env.
        own, arguments = getattr(value, "__dict__", {}), list[str]()
        with contextlib.suppress(TypeError, ValueError):
            arguments += inspect.signature(type(value)).parameters
        is_record = type(value).__name__.endswith("Namespace")
        value = {n: v for n, v in own.items() if is_record or n.lstrip("_") in arguments} | {
            "": type(value)
        }
    if not depth or len(value) > 1000:
        return None
    if not isinstance(value, Mapping):
        return [_facts(item, depth - 1) for item in value]
    kept = {str(n): v for n, v in value.items() if not re.search("seed|rank", str(n), re.I)}
    return {name: _facts(kept[name], depth - 1) for name in sorted(kept)}
