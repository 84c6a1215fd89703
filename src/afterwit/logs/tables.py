"""One log file as a data frame. Every whole row is kept, and what is not is warned about."""

import collections
import contextlib
import csv
import json
import math
import re
import warnings
from collections.abc import Collection
from pathlib import Path
from typing import Any

import pandas as pd

from afterwit.core.errors import InputError, describe
from afterwit.logs import cells, columns

_SEPARATORS = ",;\t"
_NEVER_FALL = {"t", *columns.STEPS, *columns.SECONDS}
_LINES_NAMED = 5


def read_text(path: Path) -> str:
    """A file's text, with every kind of line end as a line feed."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"Could not read {path} ({describe(error)}).") from None
    encoding = "utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
    return re.sub(r"\r{0,2}\n|\r", "\n", content.decode(encoding, errors="replace"))


def read_table(path: Path, required: Collection[str] = ()) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Returns the rows of a CSV or JSON-lines file, and a monitor's opening JSON object.

    A row counts only if it has a number in each of the `required` columns.
    """
    file = _LogFile(path, required)
    frame = file.json_rows() if path.suffix == ".json" else file.csv_rows()
    file.warn()
    return frame, file.header


class _LogFile:
    def __init__(self, path: Path, required: Collection[str]) -> None:
        self.header: dict[str, Any] = {}
        self._path, self._required = path, required
        self._faults: dict[str, list[int]] = collections.defaultdict(list)
        self._lines: dict[int, str] = {}
        lines = read_text(path).split("\n")
        self._unended = len(lines)  # This line is empty, unless its writer has not ended it.
        for number, line in enumerate(lines, 1):
            # A writer leaves such a hole when another process empties the file under it.
            if "\0" in line:
                self._faults["dropped NUL bytes, which stand where rows were"].append(number)
            line = line.rpartition("\0")[2]
            if line.strip(_SEPARATORS + ' "\x1a'):
                self._lines[number] = line

    def warn(self) -> None:
        for fault, numbers in self._faults.items():
            named = ", ".join(map(str, numbers[:_LINES_NAMED]))
            more = f" and {len(numbers) - _LINES_NAMED} more" * (len(numbers) > _LINES_NAMED)
            lines = "lines" if len(numbers) > 1 else "line"
            warnings.warn(f"{self._path}, {lines} {named}{more}: {fault}.", stacklevel=3)

    def json_rows(self) -> pd.DataFrame:
        rows = []
        for number, line in self._lines.items():
            row = _json_object(line)
            if row is None:
                self._faults["dropped a line that is no whole JSON object"].append(number)
            elif self._required and "t_start" in row and not self.header:
                self.header = row
            elif self._has_required(number, row):
                rows.append({key: math.nan if v is None else v for key, v in row.items()})
        return pd.DataFrame(rows, columns=None if rows else list(self._required))

    def csv_rows(self) -> pd.DataFrame:
        samples = list(self._lines.values())[:50]
        # Counted by line, and the comma loses a tie, as it may be a decimal mark.
        separator = max(_SEPARATORS, key=lambda s: (sum(s in line for line in samples), s != ","))
        names = self._take_names(separator)
        split = {number: _split(line, separator) for number, line in self._lines.items()}
        mark = cells.decimal_mark((cell for row in split.values() for cell in row), separator)
        rows: dict[int, dict[str, Any]] = {}
        previous: dict[str, Any] = {}
        for number, texts in split.items():
            row = {name: cells.value(text, mark) for name, text in zip(names, texts, strict=False)}
            is_text = str in map(type, row.values()) and not any(map(_is_number, row.values()))
            if is_text or texts[0].startswith(("# ", "#{")):
                self._faults["dropped a line of text, such as a second header"].append(number)
            elif any(texts[len(names) :]):
                self._faults[f"dropped a row of more than {len(names)} cells"].append(number)
            elif self._is_cut_short(number, names, row, previous):
                self._faults["dropped a row that is cut short"].append(number)
            elif self._has_required(number, row):
                rows[number] = previous = row
        if self._unended in rows:
            doubt = "kept a row with no line end, though its last cell may be cut short"
            self._faults[doubt].append(self._unended)
        frame = pd.DataFrame(list(rows.values()), index=list(rows), columns=names)
        return pd.DataFrame({n: self._typed(frame[n]) for n in names}).reset_index(drop=True)

    def _take_names(self, separator: str) -> list[str]:
        """Removes the lines up to and including that of the columns' names."""
        widest = max((len(_split(s, separator)) for s in list(self._lines.values())[:9]), default=0)
        for number, line in list(self._lines.items()):
            names = _split(line, separator)
            names = [name.lower() if name.lower() in self._required else name for name in names]
            while names and not names[-1]:
                names.pop()
            is_text = [isinstance(cells.value(name, ","), str) for name in names if name]
            if not self._required and not any(is_text):
                self._faults["the columns' names are lost, so they are numbered"].append(number)
                return [f"column {n}" for n in range(1, len(_split(line, separator)) + 1)]
            del self._lines[number]
            if line.lstrip('" ').startswith("#") and "{" in line:
                # A spreadsheet splits the object at its commas, and quotes the pieces.
                self.header = _json_object(line) or _json_object(",".join(names)) or {}
                if not self.header:
                    self._faults["dropped a header that is no whole JSON object"].append(number)
            elif set(self._required) <= set(names) and len(is_text) >= min(widest, 2):
                return _distinct(names)
            elif not line.lower().startswith("sep="):
                wanted = ", ".join(self._required) or "the columns"
                self._faults[f"dropped what is not under a line naming {wanted}"].append(number)
        return list(self._required)

    def _is_cut_short(
        self, number: int, names: list[str], row: dict[str, Any], previous: dict[str, Any]
    ) -> bool:
        if len(row) < len(names):
            return number == self._unended or not self._required
        last, before = row[names[-1]], previous.get(names[-1])
        if number != self._unended or not _is_number(before):
            return False
        return not _is_number(last) or (names[-1] in _NEVER_FALL and last < before)

    def _has_required(self, number: int, row: dict[str, Any]) -> bool:
        for name in self._required:
            cell = row.get(name)
            # An episode whose return is NaN still took its steps.
            if not (_is_number(cell) or (name == "r" and isinstance(cell, float))):
                self._faults[f"dropped a row with no number for {name}"].append(number)
                return False
        return True

    def _typed(self, column: pd.Series) -> pd.Series:
        """Numbers, and whole ones if they all are; or text, if most cells are."""
        is_text = column.map(lambda cell: isinstance(cell, str)).astype(bool)
        if 2 * is_text.sum() > column.count():
            return column
        for number in column.index[is_text]:
            self._faults[f"dropped a value of {column.name} that is no number"].append(number)
        numbers = column.mask(is_text).astype(float)
        is_count = column.name in ("l", "epoch", *columns.STEPS)
        is_whole = ((numbers % 1 == 0) & (numbers.abs() < 2**53)).all()
        return numbers.astype("int64") if is_count and is_whole else numbers


def _split(line: str, separator: str) -> list[str]:
    """Each line is read alone, so that a stray quote cannot swallow those after it."""
    texts = line.split(separator)
    if '"' in line:
        with contextlib.suppress(csv.Error):
            texts = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return [text.strip() for text in texts]


def _distinct(names: list[str]) -> list[str]:
    return [
        name if name and name not in names[:index] else f"column {index + 1}"
        for index, name in enumerate(names)
    ]


def _json_object(line: str) -> dict[str, Any] | None:
    try:
        found: dict[str, Any] = json.loads(line[line.index("{") : line.rindex("}") + 1])
    except (ValueError, RecursionError):
        return None
    return found


def _is_number(cell: Any) -> bool:
    return isinstance(cell, int | float) and not math.isnan(cell)
