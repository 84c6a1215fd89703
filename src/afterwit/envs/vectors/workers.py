"""Envs in subprocesses, which hand their steps over in shared memory.

A worker is a new interpreter: forking after JAX has started can deadlock, and multiprocessing's
spawn would run the user's script again.
"""

import contextlib
import mmap
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection, Pipe
from typing import Any

import cloudpickle
import gymnasium as gym
import numpy as np

from afterwit.core.errors import Error, InputError, describe
from afterwit.core.spaces import Spaces
from afterwit.core.steps import Array, Observation
from afterwit.envs.make import Env, EnvSource, register_again, single, time_limit
from afterwit.envs.vectors.vector import GymVector, Outcome

_SECONDS_TO_CLOSE = 3
_START = (
    "import sys; sys.path[:] = sys.argv[3:]; "
    "from afterwit.envs.vectors import workers; workers.serve()"
)


class WorkerVector:
    """A `Vector` whose results are those of `GymVector`."""

    borrowed = resets_late = False

    def __init__(
        self,
        source: EnvSource,
        like: Env,
        size: int,
        workers: int,
        keep_info: bool,
        mask: str = "none",
    ) -> None:
        """`like` is a copy of the env, which is only looked at."""
        if not hasattr(os, "killpg"):  # Nor can a process there inherit file descriptors.
            raise InputError("Env workers do not run on Windows; set workers to 0, or use WSL.")
        self.spaces, self.time_limit = Spaces.of(like, mask), time_limit(like)
        # The user's script may have registered its id, and workers do not run that script.
        spec = gym.registry.get(like.unwrapped.spec.id) if like.unwrapped.spec else None
        self.size, self.threads = size, 1
        self._workers: list[tuple[subprocess.Popen[bytes], Connection[Any, Any]]] = []
        try:
            recipe = cloudpickle.dumps((source, spec))
        except Exception as error:
            raise InputError(f"The env cannot be sent to workers ({describe(error)}).") from None
        with tempfile.TemporaryFile() as file:  # It has no name, so nothing can be left behind.
            self._shared = _Shared(self.spaces, size, file.fileno())
            try:
                for index in range(workers):
                    connection = self._start(file.fileno())
                    connection.send((recipe, size, range(index, size, workers), keep_info, mask))
                for index in range(workers):
                    self._answer(index)
            except BaseException:
                self.close()
                raise

    def reset(self, envs: Sequence[int], seeds: Sequence[int], ended: bool = False) -> Observation:
        self._shared.seeds[envs] = seeds
        self._ask("reset", envs)
        return self._shared.observation.at(envs)

    def step(self, envs: Sequence[int], actions: Array) -> Outcome:
        rows = np.array(envs)
        self._shared.actions[rows] = actions
        infos = self._ask("step", envs)
        columns = [column[rows] for column in self._shared.results]
        return Outcome(self._shared.observation.at(rows), *columns, infos[rows])  # type: ignore[call-arg]

    def apply(self, function: Callable[[Any, int], Any]) -> list[Any]:
        return list(self._ask(function, range(self.size)))

    def close(self) -> None:
        for _, connection in self._workers:
            connection.close()
        for process, _ in self._workers:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_SECONDS_TO_CLOSE)
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)  # With any simulator that it has started.
            process.wait()
        self._workers = []

    def _start(self, memory: int) -> "Connection[Any, Any]":
        ours, theirs = Pipe()
        with theirs:
            handles = (theirs.fileno(), memory)
            command = [sys.executable, "-c", _START, *map(str, handles), *sys.path]
            # In a session of its own, it is spared the Ctrl-C that asks the run to save.
            process = subprocess.Popen(
                command, pass_fds=handles, start_new_session=True, env=_environment()
            )
        self._workers.append((process, ours))
        return ours

    def _ask(self, method: str | Callable[..., Any], envs: Sequence[int]) -> Array:
        shares: dict[int, list[int]] = {}
        for env in envs:
            shares.setdefault(env % len(self._workers), []).append(env)
        for index, share in shares.items():
            with contextlib.suppress(OSError):  # Waiting for the answer will say what happened.
                self._workers[index][1].send((method, share))
        infos = np.full(self.size, None)
        for index, share in shares.items():
            if (answer := self._answer(index)) is not None:
                infos[share] = answer
        return infos

    def _answer(self, index: int) -> Any:
        process, connection = self._workers[index]
        try:
            # A simulator that the worker started may hold the pipe open after the worker's death.
            while not connection.poll(1):
                if process.poll() is not None:
                    raise EOFError
            answer = connection.recv()
        except (EOFError, OSError):
            code = process.wait()
            names = {-number: f"signal {number.name}" for number in signal.Signals}
            how = names.get(code, f"exit code {code}")
            raise Error(f"Env worker {index} died with {how}.") from None
        if isinstance(answer, Error):
            raise answer
        return answer


class _Shared:
    """The same arrays in every process, with a row for each env."""

    def __init__(self, spaces: Spaces, size: int, file: int) -> None:
        numbers, flags = np.zeros(size), np.zeros(size, bool)
        actions = np.zeros((size, *spaces.action_shape), spaces.action_dtype)
        likes = [np.zeros(size, np.int64), actions, *spaces.zeros(size, dtype=np.float64)]
        likes += [numbers, flags, flags, numbers, flags]
        offsets = np.cumsum([0, *(-(-like.nbytes // 64) * 64 for like in likes)]).tolist()
        os.ftruncate(file, offsets[-1])
        memory = mmap.mmap(file, offsets[-1])
        self.seeds, self.actions, *rest = (
            np.ndarray(like.shape, like.dtype, memory, offset)
            for like, offset in zip(likes, offsets, strict=False)
        )
        self.observation, self.results = Observation(*rest[:4]), rest[4:]


def serve() -> None:
    """A worker's life. It ends when the pipe closes, as it also does if the run is killed."""
    # A scheduler signals every process, and the run needs its workers to finish the cycle.
    signal.signal(signal.SIGTERM, lambda *_: None)
    threading.Thread(target=_die_with, args=[os.getppid()], daemon=True).start()
    connection: Connection[Any, Any] = Connection(int(sys.argv[1]))
    with contextlib.suppress(EOFError, ConnectionError), contextlib.ExitStack() as stack:
        recipe, size, own, keep_info, mask = connection.recv()
        with _errors_sent_to(connection):
            source, spec = cloudpickle.loads(recipe)
            if spec and ":" not in (source.id or ""):  # Or its module registers it.
                register_again(spec)
            envs = [single(stack.enter_context(source.opened()), "workers") for _ in own]
            vector = GymVector(envs, keep_info, mask=mask)
            shared = _Shared(vector.spaces, size, int(sys.argv[2]))
            connection.send(None)
        while True:
            method, share = connection.recv()
            with _errors_sent_to(connection):
                local, rows, infos = [own.index(env) for env in share], np.array(share), None
                if callable(method):
                    answers = (method(envs[own.index(env)], env) for env in share)
                    connection.send(np.fromiter(answers, object))
                    continue
                if method == "reset":
                    results = [*vector.reset(local, shared.seeds[rows].tolist())]
                else:
                    observation, *others, infos = vector.step(local, shared.actions[rows])
                    results = [*observation, *others]
                for column, values in zip((*shared.observation, *shared.results), results):  # noqa: B905
                    column[rows] = values
                connection.send(infos if infos is not None and (keep_info or infos.any()) else None)


def _environment() -> dict[str, str]:
    """A worker has one core's work, and is no rank: with a launcher's variables it can hang."""
    kept = {n: v for n, v in os.environ.items() if not n.startswith(("OMPI_", "PMI_", "PMIX_"))}
    return {"OMP_NUM_THREADS": "1", **kept}


def _die_with(parent: int) -> None:
    """For an env that is stuck in a step when the run is killed."""
    while os.getppid() == parent:
        time.sleep(1)
    time.sleep(_SECONDS_TO_CLOSE)
    os.killpg(0, signal.SIGKILL)  # Its own session's processes.


@contextlib.contextmanager
def _errors_sent_to(connection: "Connection[Any, Any]") -> Iterator[None]:
    try:
        yield
    except Error as error:
        connection.send(error)
    except Exception as error:
        trace = "".join(traceback.format_tb(error.__traceback__)).rstrip()
        connection.send(Error(f"An env worker failed ({describe(error)}), at:\n{trace}"))
