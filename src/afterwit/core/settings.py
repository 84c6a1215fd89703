"""Typed settings: frozen dataclasses whose fields carry their description and their range."""

import copy
import dataclasses
import functools
import math
import numbers
import operator
import os
import typing
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from decimal import Decimal, InvalidOperation
from typing import Any, Literal, TypeVar

from afterwit.core import code
from afterwit.core.errors import InputError, unknown
from afterwit.core.rules import SPARSE, Need, is_off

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
    **rules: Any,
) -> T:
    """Declares a field of a settings record. With `or_function`, it also takes the user's code."""
    limits = {"at least": least, "above": above, "at most": most, "below": below}
    return dataclasses.field(
        default=default,
        metadata={
            "help": description,
            "or_function": or_function,
            "limits": {word: limit for word, limit in limits.items() if limit is not None},
            **vars(Rules(**rules)),
        },
    )


@dataclasses.dataclass
class Rules:
    """What `setting` also takes."""

    needs: Sequence[Need] = ()  # To have an effect.
    resolves: str | None = None  # The automatic setting that it decides, unless that is given.
    has_off: bool = True  # Whether 0, false, none or empty switches it off, which is never in vain.
    # Whether a resumed run must keep it. With "switch" it may change, but not to or from off.
    fixed: bool | Literal["switch"] = False
    # What runs did before it existed, if not the default.
    before: Any = dataclasses.field(default_factory=lambda: dataclasses.MISSING)
    main: bool = False  # The short help shows it.
    found: bool = False  # It records what a run has found out, and no help shows it.
    on_host: bool = False  # While it is on, a run cannot be compiled.


def rules_of(records: Iterable[Any]) -> dict[str, Mapping[str, Any]]:
    return {f.name: f.metadata for record in records for f in dataclasses.fields(record)}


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
        defaulted: Collection[str] = (),
    ) -> None:
        """`asked` names what the user chose, and `defaulted` what no source did."""
        self._records: dict[type, Any] = {record: build(record, values) for record in records}
        self.rules, self._given = rules_of(self._records), self.values()
        for name in values.keys() - self.rules.keys():
            raise unknown("setting", name, self.rules)
        self._asked = {
            n for n in asked if not (self.rules[n]["has_off"] and is_off(self._given[n]))
        }
        self.defaulted = frozenset(defaulted)
        self._facts: dict[str, Any] = {}
        self._ignored: dict[str, str] = {}

    def __getitem__(self, record: type[T]) -> T:
        if (own := self.get(record)) is None:
            raise KeyError(record)
        return own

    def __iter__(self) -> Iterator[Any]:
        return iter(self._records.values())

    def get(self, record: type[T]) -> T | None:
        """A subclass of a record gives some of its settings other ranges or descriptions."""
        return self._records.get(record) or next((o for o in self if isinstance(o, record)), None)

    def values(self) -> dict[str, Any]:
        return {n: getattr(one, n) for one in self._records.values() for n in names(one)}

    def savable(self) -> dict[str, Any]:
        return {name: code.UNSAVED if code.is_object(v) else v for name, v in self.values().items()}

    def replace(self, **changes: Any) -> "Settings":
        new, values = self.knowing(), self.values() | changes
        for name in changes.keys() - self.rules.keys():
            raise unknown("setting", name, self.rules)
        changed = (record for record in self._records if changes.keys() & names(record))
        new._records = self._records | {record: build(record, values) for record in changed}
        return new

    def knowing(self, **facts: Any) -> "Settings":
        """With more of what the settings' needs ask about the run."""
        new = copy.copy(self)
        new._facts, new._ignored = self._facts | facts, dict(self._ignored)
        return new

    def is_on(self, name: str) -> bool:
        """False also if the run has no such setting."""
        return not is_off(self.values().get(name))

    def was_asked(self, name: str) -> bool:
        return name in self._asked

    def needing(self, need: Need) -> list[str]:
        """Those that are on, and have this among their needs."""
        values = self.values()
        return [
            n for n, own in self.rules.items() if need in own["needs"] and not is_off(values[n])
        ]

    def switched_off(self, *names: str) -> "Settings":
        values = self.values()
        return self.replace(
            **{n: type(values[n])() if isinstance(values[n], int | float) else None for n in names}
        )

    def ignore(self, reason: str, *names: str) -> None:
        """For what a run finds out that no field's needs can say."""
        self._ignored |= dict.fromkeys(names, reason)

    def unused(self) -> dict[str, str]:
        """The settings that have no effect in this combination, and why."""
        run, reasons = self.values() | self._facts, dict[str, str]()
        for own in self:
            for name, rules in rules_of([own]).items():
                unmet = [need.unmet(own, run) for need in rules["needs"] if need is not SPARSE]
                if self._given.get(rules["resolves"]) is not None:
                    unmet.append(f"{rules['resolves']} is set")
                if reason := next(filter(None, unmet), None):
                    reasons[name] = reason
        return reasons | self._ignored

    def notices(self) -> list[str]:
        """A line for each unused setting that the user chose."""
        unused = self.unused().items()
        return [
            f"{name} has no effect, because {why}." for name, why in unused if name in self._asked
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
        rest = functools.reduce(operator.or_, options[:-1])
        return None if absent else _convert(name, rest, value)
    if kind in (int | tuple[int, ...], float | tuple[float, ...]):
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
