"""Training several seeds, each into an ordinary run folder."""

import contextlib
import contextvars
import functools
import hashlib
import itertools
import json
import os
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from afterwit.algorithms.learner import Learner
from afterwit.config.run_settings import RunSettings
from afterwit.config.sources import read_config
from afterwit.core import code, cores, files, interrupts, sharing
from afterwit.core.errors import InputError
from afterwit.core.settings import build, whole_number
from afterwit.drivers.compiled import batching
from afterwit.envs import jax_names
from afterwit.envs.make import EnvLike, EnvSource
from afterwit.formats import folder
from afterwit.networks import runtime
from afterwit.ranks import launch
from afterwit.tools import carrying_on, jobs
from afterwit.tools.arguments import MOST_SEEDS
from afterwit.training.runs import PathLike, Run

_UNFINISHED = ".unfinished"  # Holds a digest of the call, until all of its seeds have ended.
Work = Callable[[], Run]
Tell = Callable[[Run], None]


def train_seeds(
    algorithm: str | Learner,
    env: EnvLike | None = None,
    *,
    seeds: Iterable[int],
    out: PathLike | None = None,
    quiet: bool = False,
    **options: Any,
) -> list[Run]:
    """Trains each of `seeds` into OUT/seed-K, and returns the runs in that order.

    On a JAX env the seeds run as one program. Otherwise each runs in a process of its own, as many
    at a time as there are cores, and each of those has its own copy of any callback. If it is cut
    short, the same call with the same `out` carries on.

    Args:
        algorithm: As for `train`.
        env: As for `train`, but not an env instance, which exists only once.
        seeds: Such as `range(8)`.
        out: The folder for the run folders; by default a new one under runs/.
        quiet: Print no line as each seed ends.
        **options: Any other arguments of `train`, but `seed`.
    """
    numbers, source = _checked(seeds), None if env is None else EnvSource(env)
    if "seed" in options:
        raise InputError("train_seeds takes seeds, so seed would have no effect.")
    if source and source.is_instance:
        raise InputError("seeds need copies of the env; pass a function that returns a new one.")
    if options.get("ranks") == launch.LAUNCHER:
        raise InputError("seeds cannot be trained under an MPI launcher; give each a job.")
    name = algorithm if isinstance(algorithm, str) else type(algorithm).__name__
    digest = _digest(algorithm, env, options)
    env_id = source.id if source else None
    parent = folder.create(None, name, env_id) if out is None else Path(out)
    paths = {parent / f"seed-{seed}": options | {"seed": seed, "quiet": True} for seed in numbers}
    train = functools.partial(carrying_on.train, algorithm, env)
    works: list[Work] = [functools.partial(train, path, own) for path, own in paths.items()]
    is_new, has_begun = out is None or not parent.exists(), any(map(carrying_on.has_begun, paths))
    is_jax = jax_names.is_jax_id(env) if isinstance(env, str) else jax_names.is_jax_env(env)
    # The seeds of one program keep in step, and those that were cut short may not be.
    needs_processes = has_begun or options.get("driver") == "host" or options.get("ranks")

    def tell(run: Run) -> None:
        ending = {None: "", True: ", solved", False: ", not solved"}[run.solved]
        jobs.say(f"{run.dir}: {run.steps:,} steps{ending}", quiet)

    try:
        with _marked(list(paths), digest):
            verb = "Resuming" if has_begun else "Training"
            jobs.say(f"{verb} {len(works)} seeds in {parent}", quiet)
            if is_jax and not needs_processes:
                with contextlib.suppress(batching.NotCompiled):
                    return _as_one_program(works, build(RunSettings, options).device, tell)
            return _in_processes(works, tell)
    except KeyboardInterrupt:
        where = f" with --out {shlex.quote(str(parent))}" * (out is None)
        raise interrupts.Interrupted(f"Interrupted. The same command{where} carries on.") from None
    finally:
        with contextlib.suppress(OSError):  # Bad input leaves no empty folder behind.
            if is_new:
                parent.rmdir()


def _checked(seeds: Iterable[int]) -> list[int]:
    if not isinstance(seeds, Iterable) or isinstance(seeds, str):
        raise InputError(f"seeds must be a list or a range, such as range(8), not {seeds!r}.")
    first = itertools.islice(seeds, MOST_SEEDS + 1)
    numbers = [whole_number("seed", one, least=0) for one in first]
    if not 0 < len(numbers) <= MOST_SEEDS or len(set(numbers)) < len(numbers):
        raise InputError(f"seeds must be from 1 to {MOST_SEEDS:,} different numbers.")
    return numbers


def _digest(algorithm: Any, env: Any, options: Mapping[str, Any]) -> str:
    """The same whenever a script or a command makes the same call."""

    def text(value: Any) -> str:
        if isinstance(value, np.ndarray | np.generic):
            return files.checksum({"": np.asarray(value)})
        return str(value) if isinstance(value, os.PathLike) else code.identity(value)

    config = read_config(Path(options["config"])) if options.get("config") else None
    call = [algorithm, env, config, {**options, "callback": None, "trust": None}]
    plain = sharing.shareable(json.loads(json.dumps(call, default=text, skipkeys=True)))
    return hashlib.sha256(json.dumps(plain, sort_keys=True).encode()).hexdigest()


@contextlib.contextmanager
def _marked(paths: list[Path], digest: str) -> Iterator[None]:
    """Only a call that was cut short may take up its runs; a finished one may be of older code."""
    for path in paths:
        if not (path / _UNFINISHED).exists() or files.read_text(path / _UNFINISHED) != digest:
            folder.require_free(path)
    has_finished = False
    try:
        for path in paths:
            files.write_whole(folder.create(path, "", None) / _UNFINISHED, digest.encode())
        yield
        has_finished = True
    finally:
        for path in paths:
            with contextlib.suppress(OSError):
                if has_finished or not (path / folder.PARAMS).exists():
                    (path / _UNFINISHED).unlink()
                    path.rmdir()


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


def _in_processes(works: list[Work], tell: Tell) -> list[Run]:
    runs, chosen = {}, jobs.choose_cores(cores.available())
    with contextlib.closing(jobs.run_jobs(list(map(jobs.Job, works)), chosen)) as endings:
        for job, outcome in endings:
            if isinstance(outcome, BaseException):
                raise outcome
            runs[job.call] = outcome
            tell(outcome)
    return [runs[work] for work in works]
