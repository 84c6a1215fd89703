"""Typed settings: frozen dataclasses whose fields carry their description and their range."""

import dataclasses
import math
import numbers
import os
import typing
from collections.abc import Collection, Iterable, Iterator, Mapping
from decimal import Decimal, InvalidOperation
from typing import Any, Literal, TypeVar

from afterwit.core import code, tracing
from afterwit.core.errors import InputError, unknown

T = TypeVar("T")

_SUFFIXES = {"k": 10**3, "m": 10**6}
_SWITCHES = {"true": True, "on": True, "yes": True, "false": False, "off": False, "no": False}
_LARGEST_COUNT = 10**18  # Fits the 64-bit integers that counts are stored in.


def setting(
    default: T,
    description: str,
    *,
    least: float | None = None,
    above: float | None = None,
    most: float | None = None,
    below: float | None = None,
    or_function: bool = False,
) -> T:
    """Declares a field of a settings record. With `or_function`, it also takes the user's code."""
    limits = {"at least": least, "above": above, "at most": most, "below": below}
    return dataclasses.field(
        default=default,
        metadata={
            "help": description,
            "or_function": or_function,
            "limits": {word: limit for word, limit in limits.items() if limit is not None},
        },
    )


def names(record: Any) -> list[str]:
    """The names of a record's settings."""
    return [field.name for field in dataclasses.fields(record)]


def build(record: type[T], values: Mapping[str, Any]) -> T:
    """Makes a record from those of `values` that are its own, as Python values or as text."""
    checked = {}
    for field in dataclasses.fields(record):  # type: ignore[arg-type]
        if field.name not in values:
            continue
        name, value = field.name, values[field.name]
        if field.metadata["or_function"] and value == code.UNSAVED:
            raise InputError(f"{name} was a function, which is not saved; pass it again.")
        if not (field.metadata["or_function"] and code.is_function(value)):
            value = _convert(name, field.type, value)
        for item in value if isinstance(value, tuple) else () if value is None else [value]:
            _check_limits(name, item, field.metadata["limits"])
        checked[name] = value
    return record(**checked)


class Settings:
    """The records of one run. No two have a setting of the same name."""

    def __init__(
        self,
        records: Iterable[type],
        values: Mapping[str, Any],
        asked: Collection[str] = (),
        idle: Mapping[str, str] | None = None,
        defaulted: Collection[str] = (),
    ) -> None:
        """`asked` names what the user chose, and `defaulted` what no source did.

        `idle` says why some settings have no effect.
        """
        self._asked, self._idle, self.defaulted = asked, dict(idle or {}), frozenset(defaulted)
        self._records: dict[type, Any] = {record: build(record, values) for record in records}
        for name in values.keys() - self.values().keys():
            raise unknown("setting", name, self.values())

    def __getitem__(self, record: type[T]) -> T:
        """In compiled code its real values are traced. To branch on one, ask `values`."""
        own = self._records.get(record) or self._subclass(record)
        return tracing.traced(typing.cast(T, own))

    def _subclass(self, record: type) -> Any:
        """A subclass of a record gives some of its settings other ranges or descriptions."""
        for own in self._records.values():
            if isinstance(own, record):
                return own
        raise KeyError(record)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._records.values())

    def get(self, record: type[T]) -> T | None:
        return self._records.get(record)

    def values(self) -> dict[str, Any]:
        return {n: getattr(one, n) for one in self._records.values() for n in names(one)}

    def savable(self) -> dict[str, Any]:
        return {name: code.UNSAVED if code.is_object(v) else v for name, v in self.values().items()}

    def replace(self, **changes: Any) -> "Settings":
        values = self.values() | changes
        return Settings(self._records, values, self._asked, self._idle, self.defaulted)

    def was_asked(self, name: str) -> bool:
        return name in self._asked

    def mark_idle(self, reason: str, *names: str) -> None:
        self._idle |= dict.fromkeys(names, reason)

    def idle(self) -> dict[str, str]:
        """The settings that have no effect in this combination, and why."""
        records = (one for one in self._records.values() if hasattr(one, "idle"))
        return {name: why for one in records for name, why in one.idle().items()} | self._idle

    def notices(self) -> list[str]:
        """A line for each idle setting that the user chose."""
        idle = self.idle().items()
        return [
            f"{name} has no effect, because {why}." for name, why in idle if name in self._asked
        ]


def whole_number(name: str, value: Any, *, least: int | None = None) -> int:
    """Reads 200000, 2e5 and "200k" alike."""
    text = str(value).strip().lower()
    factor = _SUFFIXES.get(text[-1:], 1)
    try:
        number = Decimal(text[:-1] if factor > 1 else text)
    except InvalidOperation:
        number = Decimal("nan")
    if number.is_finite() and number.copy_abs() > _LARGEST_COUNT // factor:
        raise InputError(f"{name} must be at most {_LARGEST_COUNT:.0e}, not {value!r}.")
    if not number.is_finite() or (number * factor) % 1:
        raise InputError(f"{name} must be a whole number such as 2000, 2e3 or 2k, not {value!r}.")
    count = int(number * factor)
    _check_limits(name, count, {} if least is None else {"at least": least})
    return count


def _convert(name: str, kind: Any, value: Any) -> Any:
    if kind is Any:  # Its record checks it.
        return value
    options = typing.get_args(kind)
    if type(None) in options:
        words = {"none", "auto"} - set(typing.get_args(options[0]))  # Unless it is a choice.
        absent = value is None or str(value).lower() in words
        return None if absent else _convert(name, options[0], value)
    if kind == int | tuple[int, ...]:
        is_list = isinstance(value, list | tuple) or bool(set(str(value).strip()) & set(", ["))
        return _convert(name, options[is_list], value)
    if typing.get_origin(kind) is Literal:
        if value not in options:
            raise unknown(name, str(value), options)
        return value
    if typing.get_origin(kind) is tuple:
        items = value.strip("[]").replace(",", " ").split() if isinstance(value, str) else value
        if not isinstance(items, list | tuple):
            raise InputError(f"{name} must be a list, not {value!r}.")
        return tuple(_convert(name, options[0], item) for item in items)
    if kind is bool:
        if str(value).lower() not in _SWITCHES:
            raise InputError(f"{name} must be true or false, not {value!r}.")
        return _SWITCHES[str(value).lower()]
    if kind is str:
        if not isinstance(value, str | os.PathLike):
            raise InputError(f"{name} must be text or a path, not {value!r}.")
        return str(value)
    if kind is int:
        return whole_number(name, value)
    return _real_number(name, value)


def _real_number(name: str, value: Any) -> float:
    readable = isinstance(value, str | numbers.Real) and not isinstance(value, bool)
    try:
        number = float(value) if readable else math.nan
    except (ValueError, OverflowError):
        number = math.nan
    if not math.isfinite(number):
        raise InputError(f"{name} must be a finite number, not {value!r}.")
    return number


def _check_limits(name: str, value: Any, limits: Mapping[str, float]) -> None:
    holds = {
        "at least": lambda limit: value >= limit,
        "above": lambda limit: value > limit,
        "at most": lambda limit: value <= limit,
        "below": lambda limit: value < limit,
    }
    if not all(holds[word](limit) for word, limit in limits.items()):
        wanted = " and ".join(f"{word} {limit:,}" for word, limit in limits.items())
        raise InputError(f"{name} must be {wanted}, not {value:,}.")
