"""What a person sees of a run: a progress bar on a terminal, plain lines anywhere else."""

import datetime
import math
import time

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from afterwit.logs.progress import STEPS, Row


class Display:
    def __init__(self, steps: int, total: int, *, quiet: bool, seconds: float = math.inf) -> None:
        """The run has made `steps` of its `total`, and may go on for `seconds`."""
        self._total, self._seconds = total, seconds
        self._first_steps, self._first_time = steps, time.monotonic()
        self._score = "no score yet"
        self._console = Console(stderr=True, quiet=quiet, highlight=False, markup=False)
        self._bar = Progress(
            BarColumn(bar_width=None),
            TextColumn("{task.description}"),
            console=self._console,
            auto_refresh=False,  # A drawing thread would compete with the simulation.
            disable=quiet or not self._console.is_terminal,
        )
        self._task = self._bar.add_task("starting", total=total, completed=steps)
        self._last_drawn = 0.0
        if not self._bar.disable:
            self._bar.start()

    def advance(self, steps: int) -> None:
        if time.monotonic() - self._last_drawn > 0.25:
            self._last_drawn = time.monotonic()
            self._draw(steps)

    def report(self, row: Row) -> None:
        for key in ("test/success_rate", "test/mean_return", "train/mean_return"):
            if key in row:
                is_rate = key.endswith("rate")
                self._score = f"success {row[key]:.0%}" if is_rate else f"return {row[key]:.1f}"
                break
        self._draw(int(row[STEPS]))
        if self._bar.disable:
            self.say(self._status(int(row[STEPS])))

    def say(self, message: str) -> None:
        self._console.print(message, soft_wrap=True, emoji=False)

    def close(self) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def _draw(self, steps: int) -> None:
        self._bar.update(self._task, completed=steps, description=self._status(steps), refresh=True)

    def _status(self, steps: int) -> str:
        elapsed = max(time.monotonic() - self._first_time, 1e-3)
        speed = max(steps - self._first_steps, 1) / elapsed
        seconds_left = max(min((self._total - steps) / speed, self._seconds - elapsed, 1e9), 0)
        left = datetime.timedelta(seconds=round(seconds_left))
        return f"{steps:,}/{self._total:,} steps  {speed:,.0f}/s  {self._score}  {left} left"
