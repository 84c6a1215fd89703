"""Training several seeds, each into an ordinary run folder."""

import contextlib
import contextvars
import functools
import hashlib
import itertools
import json
import os
import re
import shlex
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from afterwit.algorithms.learner import Learner
from afterwit.config.run_settings import RunSettings
from afterwit.config.sources import read_config
from afterwit.core import code, cores, files, interrupts, sharing
from afterwit.core.errors import Error, InputError
from afterwit.core.settings import build, whole_number
from afterwit.drivers.compiled import batching
from afterwit.envs import jax_names
from afterwit.envs.make import EnvLike, EnvSource
from afterwit.formats import folder, headers
from afterwit.formats.checkpoint import Checkpoint
from afterwit.logs.results import read_object
from afterwit.networks import runtime
from afterwit.ranks import launch
from afterwit.run import models
from afterwit.run.counters import Counters
from afterwit.tools import carrying_on, jobs
from afterwit.tools.arguments import MOST_SEEDS
from afterwit.tools.cluster import Cluster
from afterwit.training.runs import PathLike, Run

_UNFINISHED = ".unfinished"  # Holds a digest of the call, until all of its seeds have ended.
_FINISHED = ".finished"  # A cluster's job leaves the digest there, with how its run ended.
Work = Callable[[], Run]
Tell = Callable[[Run], None]


def train_seeds(
    algorithm: str | Learner,
    env: EnvLike | None = None,
    *,
    seeds: Iterable[int],
    out: PathLike | None = None,
    quiet: bool = False,
    cluster: str | None = None,
    cluster_options: Mapping[str, Any] | None = None,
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
        cluster: "slurm" to train each seed in a job of its own; see docs/cluster.md.
        cluster_options: What each job asks for, such as `{"partition": "cpu", "time": 120}`.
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
    if out is None and cluster:  # The same command must find its jobs again.
        out = Path("runs", re.sub(r"[^\w.-]", "_", f"{name}-{env_id or 'env'}-{digest[:8]}"))
    slurm = Cluster.of(cluster, cluster_options, Path(out or ""), quiet)
    parent = folder.create(None, name, env_id) if out is None else Path(out)
    paths = {parent / f"seed-{seed}": options | {"seed": seed, "quiet": True} for seed in numbers}
    train = functools.partial(_train, algorithm, env, digest, slurm is not None)
    due = {p: functools.partial(train, p, own) for p, own in paths.items() if _is_due(p, digest)}
    is_new, has_begun = out is None or not parent.exists(), any(map(carrying_on.has_begun, paths))
    is_jax = jax_names.is_jax_id(env) if isinstance(env, str) else jax_names.is_jax_env(env)
    # The seeds of one program keep in step, and those that were cut short may not be.
    needs_processes = has_begun or options.get("driver") == "host" or options.get("ranks")
    runs = dict[Path, Run]()

    def tell(run: Run) -> None:
        runs[run.dir] = run
        ending = {None: "", True: ", solved", False: ", not solved"}[run.solved]
        jobs.say(f"{run.dir}: {run.steps:,} steps{ending}", quiet)

    try:
        if slurm:
            carrying_on.check(algorithm, env, options)
        folder.create(parent, name, env_id)
        jobs.say(f"{'Resuming' if has_begun else 'Training'} {len(paths)} seeds in {parent}", quiet)
        if slurm:
            _on_cluster([jobs.Job(work, None, path, digest) for path, work in due.items()], slurm)
        else:
            if is_jax and not needs_processes:
                with contextlib.suppress(batching.NotCompiled):
                    _as_one_program([*due.values()], build(RunSettings, options).device, tell)
            _in_processes([work for path, work in due.items() if path not in runs], tell)
    except KeyboardInterrupt:
        if slurm:
            raise
        where = f" with --out {shlex.quote(str(parent))}" * (out is None)
        raise interrupts.Interrupted(f"Interrupted. The same command{where} carries on.") from None
    finally:
        with contextlib.suppress(OSError):  # Bad input leaves no empty folder behind.
            if is_new:
                parent.rmdir()
    for path in paths:
        (path / _UNFINISHED).unlink(missing_ok=True)
        if path not in runs:
            tell(_finished_run(path, options))
    return [runs[path] for path in paths]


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


def _is_due(path: Path, digest: str) -> bool:
    """Only a call that was cut short may take up its runs; a finished one may be of older code.

    A cluster's runs finish while no call is there, so the same call always takes those up.
    """
    if (path / folder.MODEL).exists() and read_object(path / _FINISHED).get("digest") == digest:
        return False
    if not (path / _UNFINISHED).exists() or files.read_text(path / _UNFINISHED) != digest:
        folder.require_free(path)
    return True


def _train(
    algorithm: Any, env: Any, digest: str, is_remote: bool, path: Path, options: Mapping[str, Any]
) -> Run:
    _is_due(path, digest)  # Another call may have come while this one waited for its turn.
    files.write_whole(folder.create(path, "", None) / _UNFINISHED, digest.encode())
    try:
        run = carrying_on.train(algorithm, env, path, options)
    finally:
        with contextlib.suppress(OSError):
            if not (path / folder.PARAMS).exists():
                (path / _UNFINISHED).unlink()
                path.rmdir()
    if is_remote:
        ending = {"digest": digest, "solved": run.solved, "stop_reason": run.stop_reason}
        files.write_whole(path / _FINISHED, json.dumps(ending).encode())
    return run


def _finished_run(path: Path, options: Mapping[str, Any]) -> Run:
    """Its code is named by the call, and never by the folder."""
    asked = {**(read_config(Path(options["config"])) if options.get("config") else {}), **options}
    with headers.reading(path):
        header, ending = (
            Checkpoint(path / folder.CHECKPOINT).header(),
            read_object(path / _FINISHED),
        )
        own = {"network": asked["network"]} if code.is_function(asked.get("network")) else {}
        own |= {"task": asked.get("task")} if header["params"].get("goal_places") else {}
        counters = Counters.of(header)
        outcome = ending["solved"], True, counters.confirmed, ending["stop_reason"]
    return Run(models.load(path, **own), path, counters.steps, *outcome)


def _on_cluster(waiting: list[jobs.Job], cluster: Cluster) -> None:
    """One seed's failure leaves the others' jobs be."""
    faults = {job.folder: fault for job, fault in cluster.run(waiting) if fault}
    for path, fault in faults.items():
        kind = InputError if isinstance(fault, InputError) else Error
        raise kind(f"{len(faults)} of the seeds failed, such as {path}: {fault}")


def _as_one_program(works: list[Work], device: str, tell: Tell) -> None:
    batch, failures = batching.SeedBatch(len(works)), list[BaseException]()

    def member(work: Work) -> None:
        with batch.member():
            try:
                if not stop.is_set():
                    tell(work())
            except BaseException as error:
                failures.append(error)
                stop.set()  # The others save and stop.

    with runtime.on_device(device), runtime.one_blas_thread():
        runtime.start_jax(cores.available())
        with interrupts.stop_requests() as stop, ThreadPoolExecutor(len(works)) as pool:
            for done in [pool.submit(contextvars.copy_context().run, member, w) for w in works]:
                done.result()
    if stop.is_set():
        raise failures[0] if failures else KeyboardInterrupt


def _in_processes(works: list[Work], tell: Tell) -> None:
    chosen = jobs.choose_cores(cores.available()) if works else []
    with contextlib.closing(jobs.run_jobs(list(map(jobs.Job, works)), chosen)) as endings:
        for _, outcome in endings:
            if isinstance(outcome, BaseException):
                raise outcome
            tell(outcome)
