"""One view of a cluster's jobs: a live table on a terminal, and the rows that changed elsewhere."""

import collections
import contextlib
import sys
import warnings
from pathlib import Path
from typing import Self

from rich.console import Console
from rich.live import Live
from rich.text import Text

from afterwit.core.errors import Error, printable
from afterwit.logs.progress import STEPS, UPDATES
from afterwit.logs.results import read_run
from afterwit.tools.jobs import say

_SCORES = {
    "test/success_rate": "success {:.0%}",
    "test/mean_return": "return {:.4g}",
    "train/mean_return": "return {:.4g}",
}
_FIRST = ("failed", "running")  # A terminal may have fewer lines than there are jobs.


class JobView:
    def __init__(self, quiet: bool) -> None:
        self._rows, self._quiet = dict[Path, tuple[str, str]](), quiet
        console = Console(stderr=True, quiet=quiet)
        self._is_live = console.is_interactive and not quiet
        self._live = Live(console=console, auto_refresh=False, redirect_stdout=sys.stdout.isatty())

    def __enter__(self) -> Self:
        if self._is_live:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    def note(self, folder: Path, job_id: str, state: str, remark: object) -> None:
        cells = f"{job_id:11} {state:10}", str(folder), _progress(folder), str(remark or "")
        row = state, printable("  ".join(filter(None, cells)))
        if self._rows.get(folder) != row:
            self._rows[folder] = row
            say(row[1], self._quiet or self._is_live)

    def show(self) -> None:
        if self._is_live:
            rows = sorted(self._rows.values(), key=lambda row: (*_FIRST, row[0]).index(row[0]))
            counts = collections.Counter(state for state, _ in rows)
            heading = ", ".join(f"{count} {state}" for state, count in counts.items())
            self._live.update(Text("\n".join([heading, *(text for _, text in rows)])), refresh=True)


def _progress(folder: Path) -> str:
    # The run may not have begun, or may be halfway through a row.
    with contextlib.suppress(OSError, Error, LookupError), warnings.catch_warnings(action="ignore"):
        run = read_run(folder, monitor=False)
        row = run.progress.iloc[-1].dropna()
        done = f"{row[STEPS]:,.0f}/{run.params['steps']:,} steps"
        if not row[STEPS]:
            done = f"{row[UPDATES]:,.0f} updates"
        scores = [form.format(row[key]) for key, form in _SCORES.items() if key in row]
        return "  ".join([done, *scores[:1]])
    return ""
