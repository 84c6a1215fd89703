"""Several seeds' runs as one program.

Each seed is an ordinary run on a thread of its own. The threads take turns, and each gives up its
turn only where it would run its cycles. On a CPU it then runs them on a core of its own. Elsewhere,
once all have got there, their cycles run together.
"""

import contextlib
import contextvars
import dataclasses
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from typing import Any

from afterwit.core import cores
from afterwit.drivers.compiled.program import Plan, Program, devices
from afterwit.networks import compiling

_current = contextvars.ContextVar["SeedBatch | None"]("seed_batch", default=None)
current = _current.get


class NotCompiled(Exception):
    """A run of a batch needs the host driver."""


@dataclasses.dataclass
class _Request:
    program: Program
    constants: Any
    arguments: tuple[Any, Any]
    plans: Sequence[Plan]
    result: Future[Any] = dataclasses.field(default_factory=Future)


class SeedBatch:
    def __init__(self, size: int) -> None:
        self._running, self._turn = size, threading.Condition(threading.Lock())
        self._waiting: list[_Request] = []
        self._cores = threading.Semaphore(cores.available())
        # Probing an env can give seeds different constants, and then they need several programs.
        self._programs: list[tuple[Any, Program]] = []

    @contextlib.contextmanager
    def member(self) -> Iterator[None]:
        """Goes around each seed's whole run."""
        with self._turn:
            _current.set(self)
            try:
                yield
            finally:
                self._running -= 1
                self._run_if_all_wait()

    def run(self, program: Program, constants: Any, state: Any, storage: Any, plans: Any) -> Any:
        if not is_vectorised():
            program = self._shared(constants, program)
            self._turn.release()
            try:
                with self._cores:
                    return program.run(state, storage, plans)
            finally:
                self._turn.acquire()
        self._waiting.append(request := _Request(program, constants, (state, storage), plans))
        self._run_if_all_wait()
        self._turn.wait_for(request.result.done)
        return request.result.result()

    def _run_if_all_wait(self) -> None:
        if len(self._waiting) < self._running:
            return
        while self._waiting:
            first = self._waiting[0]
            alike = [one for one in self._waiting if one.constants == first.constants]
            self._waiting = [one for one in self._waiting if one.constants != first.constants]
            program = self._shared(first.constants, first.program.for_seeds(len(alike)))
            try:
                results = program.run_seeds([one.arguments for one in alike], first.plans)
                for request, result in zip(alike, results, strict=True):
                    request.result.set_result(result)
            except Exception as error:
                for request in alike:
                    request.result.set_exception(error)
        self._turn.notify_all()

    def _shared(self, constants: Any, own: Program) -> Program:
        if all(key != constants for key, _ in self._programs):
            self._programs.append((constants, own))
        return next(program for key, program in self._programs if key == constants)


def is_vectorised() -> bool:
    """A CPU gains nothing from `vmap`, so its cores each run the one program for a seed."""
    return not compiling.on_cpu() or len(devices()) > 1
