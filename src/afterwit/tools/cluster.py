"""Running jobs as Slurm arrays, which outlive the command that submitted them.

Each array has a folder in the user's cache, where nobody else can read or write. It lists the
array's jobs, and holds their output, their errors, and their pickled calls until they end.
"""

import contextlib
import dataclasses
import hashlib
import json
import math
import os
import shlex
import shutil
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Generator, Mapping, Sequence
from pathlib import Path
from typing import Any

import filelock

from afterwit.core import files, interrupts, sharing
from afterwit.core.errors import Error, InputError, describe, require_packages, unknown
from afterwit.tools import jobs
from afterwit.tools.arguments import as_json, checked
from afterwit.tools.job_view import JobView

_LIST = "jobs.json"
_LONGEST_ARRAY = 1000  # Slurm's own default.
_MOST_REQUEUES = 100  # A time limit that is too short for any progress must not loop for ever.
_LONGEST_PAUSE = 30  # Seconds between two questions to Slurm, which a whole cluster shares.
_DISK_LAG = 90  # Seconds for which a network disk may hide a file that another machine wrote.
_ENDED = "BOOT_FAIL CANCELLED COMPLETED DEADLINE FAILED NODE_FAIL OUT_OF_MEMORY PREEMPTED TIMEOUT"
_ALIASES = {"timeout_min": "time", "name": "job_name"}
_OPTIONS = (
    "account additional_parameters array_parallelism comment constraint cpus_per_task dependency "
    "exclude exclusive gpus_per_node gres job_name mail_type mail_user mem mem_gb mem_per_cpu "
    "mem_per_gpu nodelist partition qos setup signal_delay_s time wckey"
)


@dataclasses.dataclass
class _Entry:
    """A job's place in an array, and what Slurm last said of it."""

    array: Path
    index: int
    request: str
    id: str = ""
    state: str = "UNKNOWN"
    reason: str = ""

    def has_reported(self) -> bool:
        return _report(self.array, self.index).exists()

    def is_live(self) -> bool:
        return self.state not in _ENDED.split() and not self.has_reported()

    def log(self) -> Path:
        return self.array / f"{self.index}.log"

    def fault(self) -> Error | None:
        if not self.has_reported():
            return Error(f"Its job ended with no result ({self.state}); see {self.log()}")
        is_refusal, message = json.loads(files.read_text(_report(self.array, self.index)))
        return None if message is None else (InputError if is_refusal else Error)(message)


@dataclasses.dataclass(frozen=True)
class Cluster:
    options: dict[str, Any]  # Those of submitit's SlurmExecutor.
    out: Path
    quiet: bool

    @classmethod
    def of(
        cls, name: str | None, options: Any, out: Path, quiet: bool = False, cores: Any = None
    ) -> "Cluster | None":
        """From a command's arguments. At most `cores` jobs run at once."""
        if name is None:
            if options is not None:
                raise InputError("cluster_options would have no effect, as there is no cluster.")
            return None
        if name != "slurm":
            raise unknown("cluster", str(name), ["slurm"])
        own = _checked({} if options is None else options)
        if cores is not None:
            own.setdefault("array_parallelism", checked("cores", cores, int, least=1))
        require_packages("A cluster", "submitit")
        for program in ("sbatch", "scontrol", "squeue", "srun"):
            if not shutil.which(program):
                raise InputError(f"cluster is slurm, but this machine has no {program}.")
        return cls(own, out, quiet)

    def run(self, waiting: Sequence[jobs.Job]) -> Generator[tuple[jobs.Job, Error | None]]:
        """Submits the jobs that are not in the queue, and yields each with its error as it ends."""
        home = sharing.cache_folder().absolute() / "cluster"
        try:
            home.mkdir(parents=True, exist_ok=True)
            home.chmod(0o700)
        except OSError as error:
            raise InputError(f"Could not create {home} ({describe(error)}).") from None
        home /= hashlib.sha256(bytes(self.out.resolve())).hexdigest()[:16]
        home.mkdir(exist_ok=True)
        # A signal waits, since an array that is half submitted would lack its calls.
        with interrupts.stop_requests() as stop:
            with filelock.FileLock(home / ".lock"):
                self._submit_missing(home, waiting)
                known = _entries(home)
            watched = {job: known[_key(job)] for job in waiting}
            try:
                yield from self._watch(watched, stop)
            finally:
                _remove_spent_calls([*known.values()])
        if watched:
            ids = sorted({entry.id.partition("_")[0] for entry in watched.values()})
            raise interrupts.Interrupted(
                "The jobs go on, and the same command reattaches. To stop them: "
                + " ".join(["scancel", *ids])
            )

    def _submit_missing(self, home: Path, waiting: Sequence[jobs.Job]) -> None:
        known, missing = _entries(home), []
        _update(list(known.values()))
        for job in waiting:
            if not ((entry := known.get(_key(job))) and entry.is_live()):
                missing.append(job)
                if entry and entry.has_reported() and (fault := entry.fault()):
                    jobs.say(f"{job.folder} starts again. It had failed: {fault}", self.quiet)
            elif entry.request != _request(job):
                raise InputError(
                    f"Job {entry.id} trains {job.folder} with other arguments; cancel it, or "
                    "choose another out."
                )
        for start in range(0, len(missing), _LONGEST_ARRAY):
            self._submit(home / str(time.time_ns()), missing[start : start + _LONGEST_ARRAY])
        kept = len(waiting) - len(missing)
        jobs.say(f"Jobs submitted: {len(missing)}. Already in the queue: {kept}.", self.quiet)

    def _submit(self, array: Path, members: Sequence[jobs.Job]) -> None:
        # Or its import would close the log handlers of the user's program.
        os.environ.setdefault("SUBMITIT_LOG_LEVEL", "NOCONFIG")
        import submitit

        packed, options = [jobs.pack(job) for job in members], self.options
        # With no srun, the run is the batch script itself. So Slurm waits for it to save.
        python = f"exec {shlex.quote(sys.executable)}"
        executor = submitit.SlurmExecutor(array, max_pickle_size_gb=math.inf, python=python)
        flags = {"requeue": True, "signal": f"B:USR2@{options['signal_delay_s']}"}
        flags["output"] = array / ("%a.log" if members[1:] else "0.log")
        path = os.pathsep.join(os.path.abspath(one) for one in sys.path)  # noqa: PTH100
        own = {
            "additional_parameters": flags | options["additional_parameters"],
            "setup": ["trap '' USR2", *options["setup"], f"export PYTHONPATH={shlex.quote(path)}"],
        }
        executor.update_parameters(**options | own, use_srun=False, stderr_to_stdout=True)
        array.mkdir()
        listed = [[_key(job), _request(job)] for job in members]
        files.write_whole(array / _LIST, json.dumps(listed).encode())
        try:
            with contextlib.redirect_stderr(None):  # It prints what its error says.
                executor.map_array(_serve, [array] * len(packed), range(len(packed)), packed)
        except (RuntimeError, OSError) as error:
            shutil.rmtree(array)
            raise Error(f"Slurm did not take the jobs ({describe(error)}).") from None

    def _watch(
        self, watched: dict[jobs.Job, _Entry], stop: threading.Event
    ) -> Generator[tuple[jobs.Job, Error | None]]:
        """Takes each job off `watched` as it ends."""
        start, gone = time.monotonic(), dict[jobs.Job, float]()
        with JobView(self.quiet) as view:
            while watched and not stop.is_set():
                try:
                    _update(list(watched.values()))
                except Error as error:  # The jobs outlast a restart of Slurm's controller.
                    jobs.say(f"{error} Trying again.", self.quiet)
                now, ended = time.monotonic(), {}
                for job, entry in watched.items():
                    is_hidden = entry.state == "COMPLETED" and not entry.has_reported()
                    if entry.is_live():
                        view.note(job.folder, entry.id, entry.state.lower(), entry.reason)
                    elif not is_hidden or now - gone.setdefault(job, now) > _DISK_LAG:
                        ended[job] = fault = entry.fault()
                        view.note(job.folder, entry.id, "failed" if fault else "done", fault)
                view.show()
                for job, fault in ended.items():
                    log = watched.pop(job).log()
                    with contextlib.suppress(OSError):
                        jobs.relay(job, log.read_text("utf-8", "replace").splitlines(), quiet=True)
                    yield job, fault
                pause = min(1 + (now - start) / 60, _LONGEST_PAUSE)
                while watched and not stop.is_set() and time.monotonic() < now + pause:
                    time.sleep(0.1)


def _checked(given: Any) -> dict[str, Any]:
    """It takes the names of submitit's AutoExecutor too."""
    if not isinstance(given, Mapping):
        raise InputError(f'cluster_options must be like {{"partition": "cpu"}}, not {given!r}.')
    options: dict[str, Any] = {"job_name": "afterwit", "time": 60, "wckey": None}
    options |= {"setup": [], "additional_parameters": {}}
    for key, value in as_json("cluster_options", dict(given)).items():
        name = key.replace("-", "_").removeprefix("slurm_")
        if (name := _ALIASES.get(name, name)) not in _OPTIONS.split():
            raise unknown("cluster option", key, [*_OPTIONS.split(), *_ALIASES])
        if name == "mem_gb":
            name, value = "mem", f"{round(1024 * checked(key, value, float, least=0))}M"
        elif name in ("array_parallelism", "cpus_per_task", "signal_delay_s"):
            value = checked(key, value, int, least=1)
        kind: Any = {"setup": list, "additional_parameters": dict}.get(name, str | int)
        if not isinstance(value, kind) or (kind is list and set(map(type, value)) - {str}):
            wanted = {list: "a list of shell commands", dict: "sbatch's flags with their values"}
            raise InputError(f"{key} must be {wanted.get(kind, 'text or a whole number')}.")
        options[name] = value
    minutes = options["time"] if isinstance(options["time"], int) else 60
    return {"signal_delay_s": min(90, 15 * minutes) or 90} | options


def _key(job: jobs.Job) -> str:
    return str(job.folder.resolve())


def _request(job: jobs.Job) -> str:
    return hashlib.sha256(json.dumps(job.request, sort_keys=True).encode()).hexdigest()


def _report(array: Path, index: int) -> Path:
    return array / f"{index}.json"


def _entries(home: Path) -> dict[str, _Entry]:
    """The latest job of each run folder."""
    return {
        key: _Entry(file.parent, index, request)
        for file in sorted(home.glob(f"*/{_LIST}"))
        for index, (key, request) in enumerate(json.loads(files.read_text(file)))
    }


def _update(entries: Sequence[_Entry]) -> None:
    """An array is known by its script's folder. Slurm uses ids again, and may keep no accounts."""
    found = {}
    for line in _slurm("squeue --me --all --array --states=all -h -o %i|%T|%r|%o").splitlines():
        job_id, state, reason, script = [*line.split("|", 3), "", "", ""][:4]
        found[Path(script).parent.name, job_id.partition("_")[2] or "0"] = job_id, state, reason
    for entry in entries:
        # Slurm forgets a job some minutes after its end.
        said = found.get((entry.array.name, str(entry.index)), (entry.id, "COMPLETED", ""))
        entry.id, entry.state, entry.reason = *said[:2], said[2].removeprefix("None")


def _remove_spent_calls(entries: Sequence[_Entry]) -> None:
    """A job removes its own, unless it was killed or never started."""
    with contextlib.suppress(Error):
        _update(entries)
        live = {entry.array for entry in entries if entry.is_live()}
        for array in {entry.array for entry in entries} - live:
            for call in array.glob("*.pkl"):
                call.unlink(missing_ok=True)


def _slurm(command: str) -> str:
    # The user's defaults for squeue could hide jobs, which would then be submitted twice.
    variables = {name: v for name, v in os.environ.items() if not name.startswith("SQUEUE_")}
    done = subprocess.run(command.split(), env=variables, capture_output=True, errors="replace")
    if done.returncode:
        raise Error(f"{command.split()[0]} failed ({' '.join(done.stderr.split())}).")
    return done.stdout


def _serve(array: Path, index: int, packed: jobs.Packed) -> None:
    """What a job runs. Slurm sends USR2 before the time limit, and TERM as it takes the job off."""
    from submitit import JobEnvironment

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Until the run has its own.
    signal.signal(signal.SIGUSR2, lambda *_: signal.raise_signal(signal.SIGTERM))
    try:
        fault = jobs.perform(*packed)
    except KeyboardInterrupt as interruption:
        fault = interruption
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        fault = Error(f"{describe(error)}; see {array / f'{index}.log'}")
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if isinstance(fault, BaseException):
        jobs.say(str(fault))
        try:
            if _requeues(JobEnvironment().job_id, isinstance(fault, KeyboardInterrupt)):
                return
        except Error as error:
            fault = fault if isinstance(fault, Error) else error
    JobEnvironment().paths.submitted_pickle.unlink(missing_ok=True)
    report = isinstance(fault, InputError), str(fault) if isinstance(fault, Error) else None
    files.write_whole(_report(array, index), json.dumps(report).encode())


def _requeues(job_id: str, is_interrupted: bool) -> bool:
    """Whether the job is left to Slurm. Its signal may have reached a simulator before the run."""
    said = _slurm(f"squeue --states=all -h -j {job_id} -O State,PreemptTime,Reason")
    state, preempted_at, reason = said.split(maxsplit=2)
    if state == "RUNNING" and not is_interrupted:
        return False
    # Otherwise the user has cancelled it, or Slurm is requeueing it already.
    if state == "RUNNING" or preempted_at != "N/A" or reason.startswith("TimeLimit"):
        if int(os.environ.get("SLURM_RESTART_COUNT", 0)) >= _MOST_REQUEUES:
            raise Error(f"Its job was requeued {_MOST_REQUEUES} times; give it more time.")
        try:
            _slurm(f"scontrol requeue {job_id}")
        except Error:
            if state == "RUNNING":
                raise
    return True
