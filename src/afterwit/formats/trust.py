"""Which of the code that a model, a config, a suite or any other file names may be imported.

What the user wrote or installed is imported, and announced. What came with the file needs `trust`.
"""

import contextlib
import hashlib
import json
import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from afterwit.core import code, sharing
from afterwit.core.errors import InputError, printable
from afterwit.formats import folder
from afterwit.goals.task import names_code

# In any other entry, text with a colon names code.
_PLAIN_TEXT = {"label", "info_keys", "data", "demos", "init", "config", "start_states"}
_PLAIN_TEXT |= {"success_key", "goal_places"}
_CONSENTS = ("unpickle_demos", "trust")
_ENTRY_POINT = re.compile(r"([\w.]+):[\w./-]+")


def check(file: Path, values: Mapping[str, Any], *, trust: bool, env: Any = None) -> None:
    """Refuses or announces each module that a file's `values` name. The user has named `env`.

    A value may be a list of choices, and arguments for an env may be JSON text.
    """
    for name in () if trust else _CONSENTS:
        if values.get(name) not in (None, False, [False]):
            raise InputError(
                f"{file} sets {name}, which can run any code; to allow it, pass --trust."
            )
    chosen, named = set(_modules({"env": env})), dict.fromkeys(_modules(values))
    # An env may import what an argument names, but such text may as well be no module's name.
    arguments = [value for name, value in values.items() if _holds_arguments(name)]
    for module in named | dict.fromkeys(_entry_points(arguments)):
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
            is_env = module in _modules({"env": values.get("env")})
            also = f", or --env {values['env']}" if is_env else ""
            raise InputError(
                f"{file} names the module {module!r}, which {doubt}. Importing it can run any "
                f"code; if you trust it, pass --trust (in Python, trust=True){also}."
            )
        if place:
            notice = f"afterwit: importing {module} from {place}, which {file} names."
            with contextlib.suppress(OSError):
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
    return sharing.cache_folder() / "own-modules" / hashlib.sha256(bytes(place)).hexdigest()


def _holds_arguments(name: str) -> bool:
    return name.endswith(("env_kwargs", "learner_fields"))


def _modules(values: Mapping[str, Any]) -> Iterator[str]:
    for name, value in values.items():
        if name not in _PLAIN_TEXT and name != "changes" and not _holds_arguments(name):
            for text in (text for text in _texts(value) if names_code(text)):
                yield (text.rpartition if name.endswith("env") else text.partition)(":")[0]


def _entry_points(arguments: Any) -> Iterator[str]:
    for text in _texts(arguments):
        if found := _ENTRY_POINT.fullmatch(text):
            yield found[1]
        elif text.lstrip().startswith("{"):
            with contextlib.suppress(ValueError, RecursionError):  # Its reader refuses these.
                yield from _entry_points(json.loads(text))


def _texts(value: Any) -> Iterator[str]:
    waiting = [value]
    while waiting:
        if isinstance(value := waiting.pop(), Mapping | list | tuple):
            waiting += value.values() if isinstance(value, Mapping) else value
        elif isinstance(value, str):
            yield value
