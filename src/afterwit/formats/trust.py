"""Which of the code that a model, a checkpoint, a config or a suite names may be imported.

What the user wrote or installed is imported, and announced. What came with the file needs `trust`.
"""

import contextlib
import hashlib
import os
import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from afterwit.core import code
from afterwit.core.errors import InputError, printable
from afterwit.formats import folder

_FUNCTIONS = ("network", "hindsight", "learner", "task", "schedule", "curriculum")
_ENTRY_POINT = re.compile(r"([\w.]+):[\w./-]+")


def check(file: Path, values: Mapping[str, Any], *, trust: bool, env: Any = None) -> None:
    """Refuses or announces each module that `values` name. The user has named `env`."""
    chosen = set(_modules({"env": env}))
    named = dict.fromkeys(_modules(values))
    # An env may import what an argument names, but such text may as well be no module's name.
    for module in named | dict.fromkeys(_entry_points(values.get("env_kwargs"))):
        if module in chosen:
            continue
        place = None if module in sys.modules else code.locate(module)
        package, *inner = module.split(".")
        if module in named and (package in sys.stdlib_module_names or "__main__" in inner):
            doubt = "is a program or a part of Python"
        elif place and _came_with(file, place):
            doubt = f"seems to have come with it ({place})"
        else:
            doubt = None
        if doubt and not trust:
            also = f", or --env {values['env']}" if module in _modules(values, ()) else ""
            raise InputError(
                f"{file} names the module {module!r}, which {doubt}. Importing it can run any "
                f"code; if you trust it, pass --trust (in Python, trust=True){also}."
            )
        if place:
            notice = f"afterwit: importing {module} from {place}, which {file} names."
            print(printable(notice), file=sys.stderr)


def remember(values: Mapping[str, Any]) -> None:
    """Notes the modules that the user trains with, so that a model may be kept beside them."""
    for module in _modules(values):
        if (place := code.locate(module)) and place.parent in _working_folders():
            with contextlib.suppress(OSError, RuntimeError):  # There may be no home to write to.
                _mark(place).parent.mkdir(parents=True, exist_ok=True)
                _mark(place).touch()


def _came_with(file: Path, place: Path) -> bool:
    """`place` is a top-level module's file, or a top-level package's folder."""
    home = file.parent.resolve()
    if home.name in (folder.POLICIES, folder.CHECKPOINT):
        home = home.parent
    is_run = any((home / n).exists() for n in (folder.PARAMS, folder.MODEL, folder.CHECKPOINT))
    if is_run and place == home:
        return True
    # A TOML file beside a module is how people lay out a project of their own.
    is_beside = place.parent == home and (is_run or file.suffix.lower() != ".toml")
    is_near = is_beside or home.is_relative_to(place)
    return is_near and place.parent in _working_folders() and not _mark(place).exists()


def _working_folders() -> set[Path]:
    """Importable by default. Any other folder is so because the user has installed or listed it."""
    return {Path.cwd().resolve(), Path(sys.path[0]).resolve()}


def _mark(place: Path) -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return cache / "afterwit" / "own-modules" / hashlib.sha256(bytes(place)).hexdigest()


def _modules(values: Mapping[str, Any], functions: tuple[str, ...] = _FUNCTIONS) -> Iterator[str]:
    if isinstance(env := values.get("env"), str) and (module := env.rpartition(":")[0]):
        yield module
    for name in functions:
        if isinstance(value := values.get(name), str) and ":" in value:
            yield value.partition(":")[0]


def _entry_points(kwargs: Any) -> Iterator[str]:
    waiting = [kwargs]
    while waiting:
        value = waiting.pop()
        if isinstance(value, Mapping | list):
            waiting += value.values() if isinstance(value, Mapping) else value
        elif isinstance(value, str) and (found := _ENTRY_POINT.fullmatch(value)):
            yield found[1]
