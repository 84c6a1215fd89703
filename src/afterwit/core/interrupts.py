"""Turning signals into a request to stop, and the places where long work heeds it."""

import contextlib
import contextvars
import math
import os
import shlex
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from afterwit.core import code
from afterwit.core.errors import Error, printable

_ECHO_SECONDS = 1  # Launchers often deliver one signal twice, and that must not cost the save.
_ENDING = [getattr(signal, n) for n in ("SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, n)]
_must_stop = contextvars.ContextVar[Callable[[], bool]]("must_stop", default=lambda: False)
# A thread hears no signal, so it heeds those of the context that it was given.
_outer_request = contextvars.ContextVar[threading.Event | None]("outer_request", default=None)
if hasattr(os, "register_at_fork"):  # Or the signals of a forked simulator would count as ours.
    os.register_at_fork(after_in_child=lambda: signal.set_wakeup_fd(-1))


class Interrupted(KeyboardInterrupt):
    """Raised once the run has been saved."""


class Abandoned(BaseException):
    """Unwinds work that was asked to stop. It is no Exception, so that nothing swallows it."""


def check() -> None:
    """Long work calls this between its steps. In an update, every rank must call it alike."""
    if _must_stop.get()():
        raise Abandoned


@contextlib.contextmanager
def abandoning_if(must_stop: Callable[[], bool]) -> Iterator[None]:
    """Says what `check` asks on this thread."""
    token = _must_stop.set(must_stop)
    try:
        yield
    finally:
        _must_stop.reset(token)


@contextlib.contextmanager
def exit_as_error() -> Iterator[None]:
    """Goes around an env's code, whose exit would pass for a finished command."""
    try:
        yield
    except SystemExit as error:
        raise Error(f"The env called sys.exit({error.code!r}).") from error


def how_to_resume(folder: Path, steps: int, params: Mapping[str, Any]) -> str:
    how = f"afterwit resume {shlex.quote(str(folder))}"
    needs_env = params["env"] is None and not params.get("without_env")
    # The run folder has a copy of data that came as arrays.
    own = [name for name, value in params.items() if value == code.UNSAVED and name != "data"]
    if unsaved := ["env"] * needs_env + own:
        how = f"afterwit.resume({str(folder)!r}, {'=..., '.join(unsaved)}=...)"
    return printable(f"saved at {steps:,} steps. Continue with: {how}")


@contextlib.contextmanager
def stop_requests(on_request: Callable[[], None] = lambda: None) -> Iterator[threading.Event]:
    """Yields an event that the first signal sets. A later one stops at once, without saving."""
    outer = None if _on_main_thread() else _outer_request.get()
    requested, first = outer or threading.Event(), math.inf

    def handle(number: int, _: object) -> None:
        nonlocal first
        if number == signal.SIGINT and time.monotonic() - first > _ECHO_SECONDS:
            raise KeyboardInterrupt
        if first == math.inf:
            first = time.monotonic()
            requested.set()
            on_request()

    token = _outer_request.set(requested)
    try:
        with handling_stop_signals(handle), _ending_on_a_second_signal():
            yield requested
    finally:
        _outer_request.reset(token)


@contextlib.contextmanager
def handling_stop_signals(handle: Callable[[int, Any], None]) -> Iterator[None]:
    numbers = [signal.SIGINT, *_ending_signals()] if _on_main_thread() else []
    previous = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


@contextlib.contextmanager
def _ending_on_a_second_signal() -> Iterator[None]:
    """On a thread, because Python runs no handler while an env hangs in compiled code."""
    if not _on_main_thread():
        yield
        return
    (heard, sent), ending = socket.socketpair(), _ending_signals()

    def watch() -> None:
        first = math.inf
        while number := heard.recv(1)[0]:
            if number in ending and time.monotonic() - first > _ECHO_SECONDS:
                os._exit(128 + number)
            if number in (signal.SIGINT, *ending):
                first = min(first, time.monotonic())

    with heard, sent:
        sent.setblocking(False)
        previous, watcher = signal.set_wakeup_fd(sent.fileno()), threading.Thread(target=watch)
        watcher.start()
        try:
            yield
        finally:
            signal.set_wakeup_fd(previous)
            sent.send(b"\0")
            watcher.join()


def _ending_signals() -> list[int]:
    """Under nohup, a hang-up stays ignored."""
    return [n for n in _ENDING if n == signal.SIGTERM or signal.getsignal(n) != signal.SIG_IGN]


def _on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
