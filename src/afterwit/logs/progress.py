"""One row per report, in the formats of Baselines' logger."""

import contextlib
import csv
import io
import json
import math
import os
import re
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from afterwit.core.errors import Error, InputError, describe, no_formula
from afterwit.core.files import append, latest, rewrite
from afterwit.logs.trackers import TRACKERS, Log
from afterwit.logs.trackers import require_formats as require_formats

Row = Mapping[str, float]
Format = Literal["csv", "log", "json", "tensorboard", "wandb", "mlflow"]
STEPS = "total/steps"
UPDATES = "total/offline_updates"
VALIDATION_LOSSES = ("train/validation_loss", "train/validation_cloning_loss")  # bc's and iql's.


def require_column_name(name: str) -> None:
    """Such a name needs no quoting, and no spreadsheet takes it for a formula."""
    if not (isinstance(name, str) and re.fullmatch(r"\w[\w ./:()%-]{0,199}", name)):
        raise InputError(f"A logged name must be like distance or mine/level, not {name!r:.100}.")


class ProgressLog:
    def __init__(
        self,
        folder: Path,
        formats: Collection[Format],
        rows: Sequence[Row],
        text_bytes: int | None = None,
        params: Mapping[str, Any] | None = None,
    ) -> None:
        """Opens the logs with the `rows` of a resumed run, and its bytes of text; later ones go."""
        text = latest(folder / "log.txt")
        self.text_bytes = text.stat().st_size if text.exists() else 0
        if text_bytes is not None and text_bytes < self.text_bytes:
            os.truncate(text, text_bytes)
            self.text_bytes = text_bytes
        self.rows = list(rows)
        self._folder = folder
        self._formats = formats
        self._columns: list[str] = []
        self._rewrite()
        self._trackers: dict[str, Log] = {}
        self._opened = contextlib.ExitStack()
        steps = int(rows[-1].get(STEPS, 0)) if rows else 0
        for name in (name for name in TRACKERS if name in formats):
            try:
                self._opened.enter_context(_forgiving(name))
                tracker = TRACKERS[name](folder, params or {}, steps)
                self._trackers[name] = self._opened.enter_context(tracker)
            except Exception as error:
                self.close()
                raise Error(f"Could not start the {name} log ({describe(error)}).") from error

    def write(self, row: Row) -> None:
        self.rows.append(row)
        if "csv" in self._formats:
            if row.keys() <= set(self._columns):
                append(self._folder / "progress.csv", self._csv_line(row))
            else:
                self._rewrite_csv()
        if "json" in self._formats:
            append(self._folder / "progress.json", _json_line(row))
        self._announce(row)

    def extend_last_row(self, values: Row) -> None:
        self.rows[-1] = {**self.rows[-1], **values}
        self._rewrite()
        self._announce(values)

    def say(self, message: str) -> None:
        if "log" in self._formats:
            append(self._folder / "log.txt", message + "\n")
            self.text_bytes += len(message.encode()) + 1

    def close(self) -> None:
        self._opened.close()

    def _announce(self, values: Row) -> None:
        """To the formats that take a row in parts."""
        for name, log in self._trackers.items():
            with _forgiving(name):
                log(values, int(self.rows[-1][STEPS]))
        self.say(table(values))

    def _rewrite(self) -> None:
        if "csv" in self._formats:
            self._rewrite_csv()
        if "json" in self._formats:
            rewrite(self._folder / "progress.json", "".join(map(_json_line, self.rows)).encode())

    def _rewrite_csv(self) -> None:
        """New keys become new columns at the right, and earlier rows are padded."""
        self._columns = list(dict.fromkeys(key for row in self.rows for key in sorted(row)))
        lines = [csv_line(self._columns, "\n"), *map(self._csv_line, self.rows)]
        rewrite(self._folder / "progress.csv", "".join(lines if self.rows else []).encode())

    def _csv_line(self, row: Row) -> str:
        return csv_line((row.get(column, "") for column in self._columns), "\n")


@contextlib.contextmanager
def _forgiving(tracker: str) -> Iterator[None]:
    """A server that is down must not cost the run."""
    try:
        yield
    except Exception as error:
        warnings.warn(f"Could not write the {tracker} log ({describe(error)}).", stacklevel=1)


def table(row: Row) -> str:
    cells = {key: f"{v}" if isinstance(v, int) else f"{v:.3g}" for key, v in sorted(row.items())}
    left, right = max(map(len, cells)), max(map(len, cells.values()))
    rule = "-" * (left + right + 7)
    return "\n".join([rule, *(f"| {k:<{left}} | {v:<{right}} |" for k, v in cells.items()), rule])


def csv_line(cells: Iterable[Any], ending: str = "\r\n") -> str:
    text = io.StringIO()
    csv.writer(text).writerow(map(no_formula, cells))
    return text.getvalue().removesuffix("\r\n") + ending


def _json_line(row: Row) -> str:
    return json.dumps({key: v if math.isfinite(v) else None for key, v in row.items()}) + "\n"
