"""Running one piece of work on every rank: those of the user's launcher, or ones started here."""

import contextlib
import importlib.util
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import threading
import time
import traceback
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import cloudpickle
import psutil

from afterwit.core.errors import Error, InputError, describe
from afterwit.core.interrupts import Interrupted, handling_stop_signals
from afterwit.ranks.group import ALONE, Group

if TYPE_CHECKING:
    from afterwit.ranks.mpi import MPIGroup

T = TypeVar("T")

_LAUNCHED = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")
_LAUNCHERS = ("hydra_pmi_proxy", "mpiexec", "mpirun", "orted", "prted", "prterun", "slurmstepd")
# As the value of `ranks`: as many as the launcher has started, if there is one.
LAUNCHER = "launcher"
_INSTALL = "pip install mpi4py mpich"
_START = "import sys; sys.path[:] = sys.argv[3:]; from afterwit.ranks import launch; launch.serve()"
# Open MPI otherwise refuses more ranks than cores. Version 4 reads the first, and 5 the others.
_OVERSUBSCRIBE = {
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
}


def run(work: Callable[[Group], T], ranks: int | None, identity: object, *, joins: bool) -> T:
    """Returns rank 0's result. With no `ranks`, it `joins` a launcher's processes if it can.

    It cannot if their `identity` differs, as it does when each task trains a seed of its own.
    """
    launched = launchers_size()
    if (ranks or launched) == 1:
        return work(ALONE)
    if ranks is None and not (joins and _has_mpi()):
        how = f"run: {_INSTALL}" if joins else f"set ranks to {launched}"
        warnings.warn(f"Each task of the launcher trains alone; to join them, {how}", stacklevel=4)
        return work(ALONE)
    if not _has_mpi():
        raise InputError(f"ranks needs extra packages; run: {_INSTALL}")
    if ranks and launched == 1:
        return _start_ranks(work, ranks)
    if ranks not in (None, launched):
        raise InputError(f"ranks is {ranks}, but the launcher started {launched} processes.")
    group = _join(launched)
    if len(set(group.gather(repr(identity)))) > 1:
        if ranks:
            raise InputError("Every rank must be given the same command.")
        return work(ALONE)
    return _guarded(work, group, _print)


def is_launchers_child() -> bool:
    """Then every task runs this command, once. Inside a script, the others may never come."""
    with contextlib.suppress(psutil.Error):
        return launchers_size() > 1 and psutil.Process(os.getppid()).name().startswith(_LAUNCHERS)
    return False


def read_params(read: Callable[[], dict[str, Any]], path: Path) -> dict[str, Any]:
    """Under a launcher, the ranks that do not see a run's folder get what rank 0 has read."""
    if launchers_size() == 1 or not _has_mpi():
        return read()
    params = read() if path.exists() else None
    if params is not None and params.get("ranks", 1) == 1:
        return params
    return _join(launchers_size()).gather(params)[0] or read()


def _has_mpi() -> bool:
    return importlib.util.find_spec("mpi4py") is not None


def launchers_size() -> int:
    return next((int(os.environ[name]) for name in _LAUNCHED if name in os.environ), 1)


def _join(launched: int) -> "MPIGroup":
    try:
        from afterwit.ranks.mpi import MPIGroup
    except (ImportError, RuntimeError) as error:
        raise InputError(f"MPI did not load ({describe(error)}); run: {_INSTALL}") from None
    if (group := MPIGroup()).size != launched:
        raise InputError(
            f"The launcher started {launched} processes, but MPI sees {group.size}; use the "
            "mpiexec of the MPI that mpi4py loads or srun --mpi=pmi2 (for Open MPI, pmix), or "
            "pass --ranks 1 to train each alone."
        )
    return group


def _guarded(
    work: Callable[[Group], T], group: "MPIGroup", tell: Callable[[int, BaseException], None]
) -> T:
    try:
        group.take_own_cores()
        return work(group)
    except Interrupted:  # All ranks have stopped together.
        raise
    except BaseException as error:
        try:
            tell(group.rank, error)
        finally:
            group.abort(2 if isinstance(error, InputError) else 1)


def _print(rank: int, error: BaseException) -> None:
    print(f"afterwit: error: {_for_the_user(rank, error)}", file=sys.stderr, flush=True)
    time.sleep(0.2)  # Launchers drop output that is on its way when they are told to abort.


def _for_the_user(rank: int, error: BaseException) -> Error:
    if isinstance(error, InputError):
        return error
    if isinstance(error, Error):
        return Error(f"Rank {rank}: {error}")
    notes = getattr(error, "__notes__", [])
    trace = "".join([*traceback.format_tb(error.__traceback__), *notes]).rstrip()
    return Error(f"Rank {rank} failed ({describe(error)}), at:\n{trace}")


def _start_ranks(work: Callable[[Group], T], ranks: int) -> T:
    """The work goes to them, and its outcome comes back, in a folder of this user's alone."""
    beside_python = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    if (mpiexec := shutil.which("mpiexec", path=beside_python)) is None:
        raise InputError(f"ranks needs mpiexec; run: {_INSTALL}")
    # After an abort, a rank can outlive mpiexec for a moment, and write while the folder goes.
    with tempfile.TemporaryDirectory(prefix="afterwit-", ignore_cleanup_errors=True) as name:
        folder, asked_to_stop = Path(name), threading.Event()
        try:
            (folder / "work").write_bytes(cloudpickle.dumps(work))
        except Exception as error:
            raise InputError(f"The run cannot be sent to ranks ({describe(error)}).") from None

        def pass_on(number: int, _: object) -> None:
            asked_to_stop.set()
            try:
                os.kill(int((folder / "leader").read_text()), number)
            except (OSError, ValueError):  # It has not started yet, so there is nothing to save.
                launcher.terminate()

        command = [mpiexec, "-n", str(ranks), sys.executable, "-c", _START, name, str(os.getpid())]
        # Inside a Slurm job, it would spread them over the job's machines, and wait on srun.
        variables = {name: v for name, v in os.environ.items() if not name.startswith("SLURM_")}
        # In a session of its own, it is spared the Ctrl-C on which it would kill the ranks.
        launcher = subprocess.Popen(
            [*command, *sys.path],
            stdin=subprocess.DEVNULL,
            start_new_session=True,
            env={**_OVERSUBSCRIBE, **variables},
        )
        with handling_stop_signals(pass_on):
            code = launcher.wait()
        for file in sorted(folder.glob("outcome-*"), key=lambda file: file.stat().st_mtime_ns):
            with contextlib.suppress(EOFError, pickle.UnpicklingError):  # Its rank was ended.
                if isinstance(outcome := pickle.loads(file.read_bytes()), BaseException):
                    raise outcome
                return outcome  # type: ignore[no-any-return]
        had_started = (folder / "leader").exists()
    if asked_to_stop.is_set():
        raise KeyboardInterrupt
    if not had_started:
        raise Error(f"{mpiexec} could not start {ranks} ranks (code {code}); nothing was trained.")
    raise Error(
        f"A rank died, and mpiexec ended with code {code}. If the run had saved a checkpoint, "
        "afterwit resume continues from it."
    )


def serve() -> None:
    """The life of a rank that `_start_ranks` has started."""
    folder, parent = Path(sys.argv[1]), psutil.Process(int(sys.argv[2]))
    threading.Thread(target=_die_with, args=[parent, folder], daemon=True).start()

    def tell(rank: int, outcome: Any) -> None:
        is_failure = isinstance(outcome, BaseException) and not isinstance(outcome, Interrupted)
        content = cloudpickle.dumps(_for_the_user(rank, outcome) if is_failure else outcome)
        (folder / f"outcome-{rank}").write_bytes(content)

    try:
        group = _join(launchers_size())
    except InputError as error:
        return tell(os.getpid(), error)
    if group.leads:
        (folder / "leader").write_text(str(os.getpid()))
    try:
        outcome = _guarded(lambda g: pickle.loads((folder / "work").read_bytes())(g), group, tell)
    except Interrupted as interruption:
        outcome = interruption
    if group.leads:
        tell(0, outcome)


def _die_with(parent: psutil.Process, folder: Path) -> None:
    with contextlib.suppress(psutil.Error):
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.2)
    shutil.rmtree(folder, ignore_errors=True)
    psutil.Process().kill()
