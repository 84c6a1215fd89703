"""A sweep's study, and its trials. Several processes may take trials from one study."""

import contextlib
import errno
import functools
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import filelock
import optuna
import sqlalchemy
from optuna.storages.journal import JournalFileBackend
from optuna.trial import FrozenTrial, TrialState

from afterwit.core import files, sharing
from afterwit.core.errors import Error, InputError
from afterwit.logs.progress import UPDATES
from afterwit.logs.results import read_run
from afterwit.run.report import Callback, Report
from afterwit.tools import carrying_on, jobs
from afterwit.tools.cluster import Cluster
from afterwit.tools.curves import MEASURES, Curve, curve
from afterwit.tools.sweep.search import Search
from afterwit.training.runs import Run

STORAGE_ERRORS = (OSError, sqlalchemy.exc.OperationalError, optuna.exceptions.StorageInternalError)
_DATABASE, _JOURNAL = "study.db", "study.journal"
_TRIALS_BEFORE_PRUNING = 3
_SHARE_BEFORE_PRUNING = 0.25


def find_best(search: Search, where: jobs.Where) -> tuple[optuna.Study, FrozenTrial]:
    """Of two that end level, as success rates often do, the best is the one that rose sooner."""
    if isinstance(where, Cluster):
        study = _search_on_cluster(search, where)
    else:
        study = _search_here(search, where)
    if not (done := study.get_trials(states=[TrialState.COMPLETE])):
        # Once the cause is mended, the same command must have all of its trials again.
        study.set_user_attr("in_vain", len(study.trials))
        raise Error(f"No trial has finished. {study.trials[-1].user_attrs.get('error', '')}")
    choose = min if search.lower_is_better else max
    return study, choose(done, key=lambda trial: (trial.value, trial.user_attrs["mean"]))


def rerun(search: Search, best: FrozenTrial, where: jobs.Where) -> list[Path]:
    """Trains the best trial's settings on fresh seeds, and returns their folders."""
    name = f"trial-{best.number}"
    first = read_run(search.out / name, monitor=False).params["seed"] + 1
    own = {"label": name, **search.settings_of(best.params)}
    seeds = range(first, first + search.seeds)
    paths = {search.out / f"best-{name}" / f"seed-{n}": own | {"seed": n} for n in seeds}
    calls = {path: functools.partial(_rerun, search, path, own) for path, own in paths.items()}
    if isinstance(where, Cluster):
        _on_cluster({p: call for p, call in calls.items() if not (p / "done").exists()}, where)
    elif min(len(where), search.seeds) > 1:
        _in_processes([*calls.values()], where)
    for call in calls.values():
        call()
    return list(paths)


def _search_here(search: Search, cores: Sequence[int]) -> optuna.Study:
    study, storage = _open(search)

    def requeue() -> None:
        """What was cut short is resumed, once any worker of a killed sweep has saved it."""
        for trial in study.get_trials(states=[TrialState.RUNNING]):
            with filelock.FileLock(search.out / f"trial-{trial.number}" / ".lock"):
                storage.set_trial_state_values(_id(storage, trial.number), TrialState.WAITING)

    requeue()
    if (workers := min(len(cores), search.trials)) > 1:
        _in_processes([functools.partial(_take_trials, search)] * workers, cores)
        requeue()
    _take_trials(search)  # After other processes, only what a crash has left.
    return study


def _search_on_cluster(search: Search, cluster: Cluster) -> optuna.Study:
    """Each trial has a job, and draws its settings only as that starts."""
    if not (search.out / _JOURNAL).exists():  # SQLite is not safe on a network disk.
        with files.writing_whole(search.out / _JOURNAL) as file:
            if (search.out / _DATABASE).exists():
                old, new = _open(search)[1], _journal(Path(file.name))
                optuna.copy_study(from_study_name="sweep", from_storage=old, to_storage=new)
        (search.out / _DATABASE).unlink(missing_ok=True)
    study, _ = _open(search)
    for _ in range(len(study.trials), search.trials + study.user_attrs.get("in_vain", 0)):
        study.enqueue_trial({})
    due = [trial.number for trial in study.trials if not trial.state.is_finished()]
    calls = {search.out / f"trial-{n}": functools.partial(_take_trial, search, n) for n in due}
    _on_cluster(calls, cluster)
    for trial in study.trials:
        jobs.say(_in_words(search, trial), search.quiet or trial.number not in due)
    return study


def _rerun(search: Search, path: Path, own: dict[str, Any]) -> None:
    if not (path / "done").exists():
        _train(search, path, own, None)
        jobs.say(f"Seed {own['seed']} scored {_curve(search, path).final:.4g}.", search.quiet)
        (path / "done").touch()


def _in_processes(calls: Sequence[Callable[[], None]], cores: Sequence[int]) -> None:
    if all(faults := [fault for _, fault in jobs.run_jobs(list(map(jobs.Job, calls)), cores)]):
        raise faults[0]


def _on_cluster(calls: dict[Path, Any], cluster: Cluster) -> None:
    waiting = [jobs.Job(call, folder=path) for path, call in calls.items()]
    for path, fault in {job.folder: fault for job, fault in cluster.run(waiting) if fault}.items():
        raise Error(f"The same command resumes {path}, which failed: {fault}")


def _journal(path: Path) -> Any:
    return optuna.storages.JournalStorage(JournalFileBackend(str(path)))


def _id(storage: Any, number: int) -> Any:
    study_id = storage.get_study_id_from_name("sweep")
    return storage.get_trial_id_from_study_id_trial_number(study_id, number)


def _open(search: Search) -> tuple[optuna.Study, Any]:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    if (search.out / _JOURNAL).exists():
        storage = _journal(search.out / _JOURNAL)
    else:
        url = sqlalchemy.URL.create("sqlite", database=str(search.out / _DATABASE))
        storage = optuna.storages.RDBStorage(url.render_as_string())
    study = optuna.create_study(
        storage=storage,
        study_name="sweep",
        pruner=optuna.pruners.MedianPruner(_TRIALS_BEFORE_PRUNING),
        direction="minimize" if search.lower_is_better else "maximize",
        load_if_exists=True,
    )
    return study, storage


def _take_trials(search: Search) -> None:
    study, _ = _open(search)
    while True:
        with filelock.FileLock(search.out / "study.lock"):
            number, waiting = len(study.trials), study.get_trials(states=[TrialState.WAITING])
            if not waiting and number - study.user_attrs.get("in_vain", 0) >= search.trials:
                return
            study.sampler = _sampler(search, waiting[0].number if waiting else number)
            trial = study.ask(search.distributions())
        _run_trial(search, study, trial)


def _take_trial(search: Search, number: int) -> None:
    study, storage = _open(search)
    if not study.trials[number].state.is_finished():
        study.sampler = _sampler(search, number)
        storage.set_trial_state_values(trial_id := _id(storage, number), TrialState.RUNNING)
        trial = optuna.Trial(study, trial_id)
        for name, one in search.distributions().items():  # One that resumes keeps its values.
            kind = type(one).__name__.removesuffix("Distribution").lower()
            getattr(trial, f"suggest_{kind}")(name, **vars(one))
        _run_trial(search, study, trial)


def _sampler(search: Search, number: int) -> Any:
    """A seed for each trial, so that a sweep that is carried on does not repeat its draws."""
    seed = (int(search.settings.get("seed", 0)) * 1_000_003 + number) % 2**32
    return optuna.samplers.TPESampler(seed=seed)


def _run_trial(search: Search, study: optuna.Study, trial: optuna.Trial) -> None:
    path, settings = search.out / f"trial-{trial.number}", search.settings_of(trial.params)

    def prunes(report: Report) -> bool:
        epoch, info = int(report.row["epoch"]), report.policy.info
        if epoch in study.trials[trial.number].intermediate_values:
            return False
        with contextlib.suppress(InputError):  # No episode may have ended yet.
            trial.report(_curve(search, path).final, epoch)
        done = report.steps if info["budget"] else report.row[UPDATES]
        spent = done / (info["budget"] or info["updates"])
        return bool(_SHARE_BEFORE_PRUNING <= spent < 1 and trial.should_prune())

    try:
        run = _train(search, path, {"label": path.name, **settings}, prunes)
        scores = _curve(search, path)
    except Error as error:  # Such as a loss that became NaN, or settings that clash.
        if _is_the_machines(error):
            raise  # The trial stays under way, and the same command resumes it.
        trial.set_user_attr("error", sharing.scrubbed(str(error), search.options(settings)))
        study.tell(trial, state=TrialState.FAIL)
    else:
        trial.set_user_attr("mean", float(scores.y.mean()))
        if run.stop_reason == "callback":
            trial.set_user_attr("steps", run.steps)
            study.tell(trial, state=TrialState.PRUNED)
        else:
            study.tell(trial, scores.final)
    jobs.say(_in_words(search, study.trials[trial.number]), search.quiet)


def _in_words(search: Search, trial: FrozenTrial) -> str:
    if trial.state == TrialState.COMPLETE:
        outcome = f"scored {trial.value:.4g}"
    elif trial.state == TrialState.PRUNED:
        outcome = f"was pruned at {trial.user_attrs.get('steps', 0):,} steps"
    else:
        outcome = f"failed ({trial.user_attrs.get('error')})"
    shown = json.dumps(sharing.shareable(search.settings_of(trial.params)))
    return f"Trial {trial.number} {outcome}: {shown}"


def _train(search: Search, path: Path, own: dict[str, Any], callback: Callback | None) -> Run:
    options = search.options(own) | {"callback": callback, "quiet": True}
    return carrying_on.train(search.algorithm, search.env, path, options)


def _curve(search: Search, path: Path) -> Curve:
    run, wanted = read_run(path), [search.y] if search.y else MEASURES
    for found in filter(None, (curve(run, "steps", y) for y in wanted)):
        return found
    raise InputError(f"{path} has not logged {' or '.join(wanted)}.")


def _is_the_machines(error: BaseException | None) -> bool:
    """Whether a full disk or the like is behind it. A file that is not there is the trial's."""
    if isinstance(error, OSError) and error.errno not in (None, errno.ENOENT):
        return True
    return error is not None and _is_the_machines(error.__cause__ or error.__context__)
