"""One log file as a data frame. Every whole row is kept, and what is not is warned about."""

import collections
import contextlib
import csv
import io
import itertools
import json
import math
import re
import warnings
from collections.abc import Collection
from pathlib import Path
from typing import Any

import pandas as pd

from afterwit.core.errors import printable
from afterwit.core.files import latest, read_text
from afterwit.logs import cells, columns

_SEPARATORS = ",;\t"
_NEVER_FALL = {"t", *columns.STEPS, *columns.SECONDS}
_LINES_NAMED = 5
_MARKED_LINES = 10_000  # So many lines with a decimal mark decide which it is.
_BLANK = _SEPARATORS + ' "\x1a'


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
        text = read_text(latest(path))
        lines = text.split("\n")
        self._unended = len(lines)  # The last line is empty, unless its writer has not ended it.
        if "\0" in text:  # A writer leaves such a hole when another process empties the file.
            holes = [number for number, line in enumerate(lines, 1) if "\0" in line]
            self._faults["dropped NUL bytes, which stand where rows were"] = holes
            lines = [line.rpartition("\0")[2] for line in lines]
        self._lines = {number: line for number, line in enumerate(lines, 1) if line.strip(_BLANK)}

    def warn(self) -> None:
        for fault, numbers in self._faults.items():
            named = ", ".join(map(str, numbers[:_LINES_NAMED]))
            more = f" and {len(numbers) - _LINES_NAMED} more" * (len(numbers) > _LINES_NAMED)
            lines = "lines" if len(numbers) > 1 else "line"
            message = f"{self._path}, {lines} {named}{more}: {fault}."
            warnings.warn(printable(message), stacklevel=3)

    def json_rows(self) -> pd.DataFrame:
        rows = []
        for number, line in self._lines.items():
            row = _json_object(line)
            if row is None:
                self._faults["dropped a line that is no whole JSON object"].append(number)
            elif self._required and "t_start" in row and not self.header:
                self.header = row
            elif self._has_required(number, row):
                rows.append(
                    {self._usual_case(key): math.nan if v is None else v for key, v in row.items()}
                )
        return pd.DataFrame(rows, columns=None if rows else list(self._required))

    def csv_rows(self) -> pd.DataFrame:
        head = list(itertools.islice(self._lines.values(), 50))
        # Counted by line, and the comma loses a tie, as it may be a decimal mark.
        separator = max(_SEPARATORS, key=lambda s: (sum(s in line for line in head), s != ","))
        widest = max((len(_split(line, separator)) for line in head[:9]), default=0)
        names = self._take_names(separator, widest)
        comma = '"' if separator == "," else ","  # Between commas, a cell with one is quoted.
        marked = (line for line in self._lines.values() if "." in line or comma in line)
        rows = (_split(line, separator) for line in itertools.islice(marked, _MARKED_LINES))
        mark = cells.decimal_mark(itertools.chain.from_iterable(rows), separator)
        plain = self._take_plain(names, separator, mark)
        frame = self._line_by_line(names, separator, mark)
        frame = pd.concat([plain, frame] if len(frame) else [plain]).sort_index()
        typed = {name: self._typed(frame[name]) for name in names}
        return pd.DataFrame(typed).reset_index(drop=True)

    def _take_plain(self, names: list[str], separator: str, mark: str) -> pd.DataFrame:
        """Removes the lines of bare numbers, and has pandas read them, which is far faster.

        pandas alone would pad a row that is cut short, and let a stray quote swallow many.
        """
        fraction = "" if mark == separator else f"(?:[{mark}][0-9]+)?"
        cell = f"(?:-?[0-9]+{fraction}(?:e[-+]?[0-9]+)?|True|False)"
        pattern = (cell if name in self._required else f"(?:{cell}|nan)?" for name in names)
        is_plain = re.compile(separator.join(pattern)).fullmatch
        # The last two stay, since the one shows whether the other is cut short.
        numbers = [n for n in list(self._lines)[:-2] if is_plain(self._lines[n])]
        if not numbers:
            return pd.DataFrame(columns=names, dtype=float)
        text = "\n".join(map(self._lines.pop, numbers)).replace("True", "1").replace("False", "0")
        form = {"sep": separator, "decimal": "." if mark == separator else mark, "dtype": float}
        return pd.read_csv(io.BytesIO(text.encode()), names=names, **form).set_axis(numbers)

    def _line_by_line(self, names: list[str], separator: str, mark: str) -> pd.DataFrame:
        rows: dict[int, dict[str, Any]] = {}
        previous: dict[str, Any] = {}
        for number, line in self._lines.items():
            texts = _split(line, separator)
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
        return pd.DataFrame(list(rows.values()), index=list(rows), columns=names)

    def _take_names(self, separator: str, widest: int) -> list[str]:
        """Removes the lines up to and including that of the columns' names."""
        for number in list(self._lines):
            line = self._lines[number]
            names = list(map(self._usual_case, _split(line, separator)))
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

    def _usual_case(self, name: str) -> str:
        """A user's own column, such as Steps, keeps its name."""
        return name.lower() if name.lower() in (*self._required, *columns.LOWER_CASE) else name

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
        if column.dtype != float:
            is_text = column.map(lambda cell: isinstance(cell, str)).astype(bool)
            if 2 * is_text.sum() > column.count():
                return column.infer_objects()
            for number in column.index[is_text]:
                self._faults[f"dropped a value of {column.name} that is no number"].append(number)
            column = column.mask(is_text).astype(float)
        is_count = column.name in ("l", "epoch", *columns.STEPS)
        is_whole = is_count and ((column % 1 == 0) & (column.abs() < 2**53)).all()
        return column.astype("int64") if is_whole else column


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
