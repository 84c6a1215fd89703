"""Training several seeds, each into an ordinary run folder."""

import contextlib
import contextvars
import functools
import pickle
import sys
import tempfile
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import cloudpickle
import gymnasium as gym

from afterwit.algorithms.learner import Learner
from afterwit.config.run_settings import RunSettings
from afterwit.core import cores, interrupts
from afterwit.core.errors import Error, InputError, describe
from afterwit.core.settings import build, whole_number
from afterwit.drivers.compiled import batching
from afterwit.envs import jax_names
from afterwit.envs.make import EnvLike, EnvSource, register_again
from afterwit.formats import folder
from afterwit.networks import runtime
from afterwit.ranks import launch
from afterwit.tools import jobs
from afterwit.training.runs import PathLike, Run, train

MOST_SEEDS = 1000
_START = "import sys; sys.path[:] = sys.argv[2:]; from afterwit.tools import seeds; seeds.serve()"
Work = Callable[[], Run]
Tell = Callable[[Run], None]


def train_seeds(
    algorithm: str | Learner,
    env: EnvLike,
    *,
    seeds: Iterable[int],
    out: PathLike | None = None,
    quiet: bool = False,
    **options: Any,
) -> list[Run]:
    """Trains each of `seeds` into OUT/seed-K, and returns the runs in that order.

    On a JAX env the seeds run as one program. Otherwise each runs in a process of its own, as many
    at a time as there are cores, and each of those has its own copy of any callback.

    Args:
        algorithm: As for `train`.
        env: As for `train`, but not an env instance, which exists only once.
        seeds: Such as `range(8)`.
        out: The folder for the run folders; by default a new one under runs/.
        quiet: Print no line as each seed ends.
        **options: Any other arguments of `train`, but `seed`.
    """
    numbers, source = _checked(seeds), EnvSource(env)
    if "seed" in options:
        raise InputError("train_seeds takes seeds, so seed would have no effect.")
    if source.is_instance:
        raise InputError("seeds need copies of the env; pass a function that returns a new one.")
    if options.get("ranks") == launch.LAUNCHER:
        raise InputError("seeds cannot be trained under an MPI launcher; give each a job.")
    name = algorithm if isinstance(algorithm, str) else type(algorithm).__name__
    parent = Path(out) if out is not None else folder.create(None, name, source.id)
    works: list[Work] = []
    for seed in numbers:
        folder.require_free(path := parent / f"seed-{seed}")
        own: dict[str, Any] = {"seed": seed, "out": path, "quiet": True}
        works.append(functools.partial(train, algorithm, env, **options, **own))

    def tell(run: Run) -> None:
        ending = {None: "", True: ", solved", False: ", not solved"}[run.solved]
        if not quiet:
            print(f"{run.dir}: {run.steps:,} steps{ending}", file=sys.stderr)

    if not quiet:
        print(f"Training {len(works)} seeds in {parent}", file=sys.stderr)
    try:
        is_jax = jax_names.is_jax_id(env) if isinstance(env, str) else jax_names.is_jax_env(env)
        if is_jax and options.get("driver") != "host" and not options.get("ranks"):
            with contextlib.suppress(batching.NotCompiled):
                return _as_one_program(works, build(RunSettings, options).device, tell)
        return _in_processes(works, gym.registry.get(source.id or ""), tell)
    except KeyboardInterrupt:
        raise interrupts.Interrupted(
            f"Interrupted. Continue each run in {parent} with afterwit resume."
        ) from None
    finally:
        with contextlib.suppress(OSError):  # Bad input leaves no empty folder behind.
            if out is None:
                parent.rmdir()


def _checked(seeds: Iterable[int]) -> list[int]:
    if not isinstance(seeds, Iterable) or isinstance(seeds, str):
        raise InputError(f"seeds must be a list or a range, such as range(8), not {seeds!r}.")
    numbers = [
        whole_number("seed", one, least=0)
        for one, _ in zip(seeds, range(MOST_SEEDS + 1), strict=False)
    ]
    if not 0 < len(numbers) <= MOST_SEEDS or len(set(numbers)) < len(numbers):
        raise InputError(f"seeds must be from 1 to {MOST_SEEDS:,} different numbers.")
    return numbers


def _as_one_program(works: list[Work], device: str, tell: Tell) -> list[Run]:
    batch, failures = batching.SeedBatch(len(works)), list[BaseException]()

    def member(work: Work) -> Run | None:
        with batch.member():
            try:
                if not stop.is_set():
                    tell(run := work())
                    return run
            except BaseException as error:
                failures.append(error)
                stop.set()  # The others save and stop.
        return None

    with runtime.keeping_the_device(), runtime.one_blas_thread():
        runtime.start_jax(cores.for_learning(), device)
        with interrupts.stop_requests() as stop, ThreadPoolExecutor(len(works)) as pool:
            futures = [pool.submit(contextvars.copy_context().run, member, one) for one in works]
            runs = [future.result() for future in futures]
    if stop.is_set():
        raise failures[0] if failures else KeyboardInterrupt
    return [run for run in runs if run]


def _in_processes(works: list[Work], spec: Any, tell: Tell) -> list[Run]:
    """The user's script may have registered the env's `spec`, and the processes do not run it."""
    with tempfile.TemporaryDirectory(prefix="afterwit-") as scratch:
        files = [Path(scratch) / str(number) for number in range(len(works))]
        waiting = []
        for file, work in zip(files, works, strict=True):
            try:
                file.write_bytes(cloudpickle.dumps((spec, work)))
            except (TypeError, pickle.PicklingError) as error:
                raise InputError(
                    f"The env or an option cannot be sent to another process ({describe(error)})."
                ) from None
            command = [sys.executable, "-c", _START, str(file), *sys.path]
            waiting.append(jobs.Job(command, file.with_suffix(".log")))

        runs, said = {}, set[str]()
        ending = jobs.run_jobs(waiting, jobs.choose_cores(cores.available()))
        with contextlib.closing(ending):
            for job, code in ending:
                if (text := job.log.read_text(errors="replace")) not in said:
                    said.add(text)
                    print(text, end="", file=sys.stderr)
                if not (result := job.log.with_suffix(".result")).exists():
                    raise Error(f"The process of a seed ended with the code {code}.")
                if isinstance(outcome := pickle.loads(result.read_bytes()), BaseException):
                    raise outcome
                runs[job.log.with_suffix("")] = outcome
                tell(outcome)
        return [runs[file] for file in files]


def serve() -> None:
    """What the process of a seed runs. Any other error leaves its traceback in the log."""
    file = Path(sys.argv[1])
    spec, work = pickle.loads(file.read_bytes())
    if spec and spec.id not in gym.registry:
        register_again(spec)
    try:
        outcome = work()
    except (Error, KeyboardInterrupt) as error:
        outcome = error
    file.with_suffix(".result").write_bytes(cloudpickle.dumps(outcome))
