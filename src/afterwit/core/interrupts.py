"""Turning Ctrl-C and SIGTERM into a request to stop at the end of the cycle."""

import contextlib
import math
import shlex
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from afterwit.core import code


class Interrupted(KeyboardInterrupt):
    """Raised once the run has been saved."""

    @classmethod
    def of(cls, folder: Path, steps: int, params: Mapping[str, Any]) -> "Interrupted":
        how = f"afterwit resume {shlex.quote(str(folder))}"
        unsaved: Sequence[str] = [name for name, value in params.items() if value == code.UNSAVED]
        if unsaved := [*["env"] * (params["env"] is None), *unsaved]:
            how = f"afterwit.resume({str(folder)!r}, {'=..., '.join(unsaved)}=...)"
        return cls(f"Interrupted and saved at {steps:,} steps. Continue with: {how}")


@contextlib.contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """Yields an event that the first signal sets. A later Ctrl-C stops at once, without saving."""
    requested, first = threading.Event(), math.inf

    def handle(number: int, _: object) -> None:
        nonlocal first
        # Launchers often deliver one signal twice, and that must not cost the save.
        if number == signal.SIGINT and time.monotonic() - first > 1:
            raise KeyboardInterrupt
        first = min(first, time.monotonic())
        requested.set()

    with handling_stop_signals(handle):
        yield requested


@contextlib.contextmanager
def handling_stop_signals(handle: Callable[[int, Any], None]) -> Iterator[None]:
    on_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if on_main_thread else ()
    previous = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
