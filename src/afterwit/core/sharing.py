"""Keeping secrets, and the paths of this machine, out of the files that people share.

A secret is stored nowhere. A path is noted in the user's cache, and so comes back on their machine.
"""

import contextlib
import hashlib
import os
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from afterwit.core.errors import InputError

WITHHELD = "<withheld>"
_SECRET_WORD = (
    r"(token|secrets?|pass(word|wd|phrase|code)|(api|access|private|licen[cs]e|ssh|sign\w*)_?keys?"
    r"|(^|_)(pwd|credentials?|creds|o?auth|authori[sz]ation|bearer|cookies?|webhook|dsn|jwt)"
    r"|^(pass|sig|signature)$)"
)
_SECRET_NAME = re.compile(rf"{_SECRET_WORD}(_|$)(?!(file|path|dir|mode|type|method)$)")
_SECRET_TEXT = re.compile(
    r"(sk-|[sr]k_(live|test)_|hf_[A-Za-z]{20}|gh[pousr]_|github_pat_|glpat-|xox[abprs]-|AKIA|AIza"
    r"|eyJ[\w-]+\.|Bearer |Basic \S+$|-----BEGIN|https://(hooks\.slack\.com|discord\.com/api/web))"
)
_RANDOM_TEXT = re.compile(r"\d.*\d.*\d|[^\W_]{24}")  # Unlike the key of an observation.
_LOGIN = re.compile(r"(?<=://)([^\s/:@]+:(?!\d+/)\S+|[^\s/]+)(?=@)")
_ASSIGNMENT = re.compile(r"(?<![\w-])([\w-]+)=([^\s&;,'\"]+)")  # As in a URL's query.
_PATH = re.compile(
    r"(?:(?<![^\s=:,;'\"(\[])|(?<=://)/?)(?:(?:/[\w.~@+-]+){2,}|(?:[A-Z]:[\\/]|\\\\\w)[^\s'\"]*)"
)
_PATH_MARK = re.compile(r"<path ([0-9a-f]{10})>")
# Settings that name a key of an observation or of info, which may be such as /robot/pose.
_OF_AN_ENVS_KEYS = {"success_key", "achieved_goal", "desired_goal", "tip", "info_keys"}


def shareable(values: Any, name: str = "") -> Any:
    """A copy with a placeholder for each secret and absolute path, at any depth."""

    def shared(value: Any, key: str) -> Any:
        return value if key in _OF_AN_ENVS_KEYS else _without_path(_without_secret(value, key))

    return _mapped(shared, values, name)


def remember_paths(values: Any) -> None:
    """So that `restored` knows them."""
    for _, value in _leaves(_mapped(_without_secret, values, "")):
        if (shared := _without_path(value)) is not value:
            with contextlib.suppress(OSError, RuntimeError):  # There may be no home to write to.
                note = cache_folder() / "paths" / _PATH_MARK.findall(shared)[0]
                if not note.exists() or note.read_bytes() != os.fsencode(value):
                    note.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                    note.write_bytes(os.fsencode(value))


def restored(values: Any) -> Any:
    """A copy with the paths that were withheld on this machine put back."""

    def path(value: Any, _: str) -> Any:
        if isinstance(value, str) and (found := _PATH_MARK.match(value)):
            with contextlib.suppress(OSError, RuntimeError):
                return os.fsdecode((cache_folder() / "paths" / found[1]).read_bytes()) or value
        return value

    return _mapped(path, values, "")


def withheld(values: Any) -> list[str]:
    """The names of the placeholders in `values`, such as robot.token."""
    texts = ((name, value) for name, value in _leaves(values) if isinstance(value, str))
    return [name for name, text in texts if WITHHELD in text or _PATH_MARK.match(text)]


def require_whole(values: Mapping[str, Any], argument: str | None = None) -> None:
    """Asks for what was withheld. It is to be given by its own name, or within `argument`."""
    if names := ", ".join(dict.fromkeys(withheld(values))):
        where = f" in {argument} (--{argument.replace('_', '-')})" if argument else ""
        raise InputError(
            f"This needs {names} again{where}: a secret is never saved, and a path only on the "
            "machine that trained."
        )


def matches(saved: Any, given: Any) -> bool:
    """Whether the two are equal as JSON, apart from what was withheld of the first."""
    if isinstance(saved, Mapping) and isinstance(given, Mapping):
        return saved.keys() == given.keys() and all(matches(saved[n], given[n]) for n in saved)
    if isinstance(saved, list | tuple) and isinstance(given, list | tuple):
        return len(saved) == len(given) and all(map(matches, saved, given))
    if isinstance(saved, str) and withheld(saved):
        return saved in (WITHHELD, shareable(given)) or bool(_PATH_MARK.match(saved))
    return bool(saved == given)


def without_secrets(text: str, values: Any) -> str:
    """For a message that may quote `values`."""
    for (_, value), (_, shared) in zip(
        _leaves(values), _leaves(_mapped(_without_secret, values, "")), strict=True
    ):
        if isinstance(shared, str) and shared != value and len(str(value)) > 3:
            text = text.replace(str(value), shared)
    return _LOGIN.sub(WITHHELD, text)


def scrubbed(text: str, values: Any) -> str:
    """For a line of a log: without the secrets in `values`, and without any absolute path."""
    text = without_secrets(text, values)
    for _, value in _leaves(values):  # These may have spaces in them.
        if (shared := _without_path(value)) is not value:
            text = text.replace(value, shared)
    return _PATH.sub(lambda found: str(_without_path(found[0])), text)


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "afterwit"


def _words(name: str) -> str:
    return re.sub(r"[\W_]+", "_", re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name)).strip("_").lower()


def _without_secret(value: Any, name: str) -> Any:
    if type(value) is int and value > 999 and re.search(f"{_SECRET_WORD}$", _words(name)):
        return WITHHELD
    if not isinstance(value, str) or not value:
        return value
    is_key = _words(name).endswith("key") and _RANDOM_TEXT.search(value)
    if is_key or _SECRET_NAME.search(_words(name)) or _SECRET_TEXT.match(value):
        return WITHHELD
    value = _ASSIGNMENT.sub(lambda pair: f"{pair[1]}={_without_secret(pair[2], pair[1])}", value)
    return _LOGIN.sub(WITHHELD, value)


def _without_path(value: Any) -> Any:
    if not isinstance(value, str) or not (re.match(r"/[^/]", value) or _PATH.search(value)):
        return value
    name = f"/{Path(value).name}" if os.path.isfile(value) else ""  # noqa: PTH113 (It never raises.)
    return f"<path {hashlib.sha256(value.encode(errors='replace')).hexdigest()[:10]}>{name}"


def _mapped(function: Callable[[Any, str], Any], value: Any, name: str) -> Any:
    """`function` gets each value with its name. All that is within a secret has that one's name."""
    is_secret = isinstance(value, Mapping | list | tuple) and _SECRET_NAME.search(_words(name))
    if isinstance(value, Mapping):
        return {k: _mapped(function, v, name if is_secret else str(k)) for k, v in value.items()}
    if type(value) in (list, tuple):  # In a command line, a flag names the word after it.
        names = [name, *(v if isinstance(v, str) and v[:2] == "--" else name for v in value)]
        return type(value)(_mapped(function, v, n) for v, n in zip(value, names, strict=False))
    return function(value, name)


def _leaves(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, Mapping):
        for key, inner in value.items():
            yield from _leaves(inner, f"{name}.{key}" if name else str(key))
    elif type(value) in (list, tuple):
        for inner in value:
            yield from _leaves(inner, name)
    else:
        yield name, value
