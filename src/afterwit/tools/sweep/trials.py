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
from optuna.trial import FrozenTrial, TrialState

from afterwit.core import sharing
from afterwit.core.errors import Error, InputError
from afterwit.logs.progress import UPDATES
from afterwit.logs.results import read_run
from afterwit.run.report import Callback, Report
from afterwit.tools import carrying_on, jobs
from afterwit.tools.curves import MEASURES, Curve, curve
from afterwit.tools.sweep.search import Search
from afterwit.training.runs import Run

STORAGE_ERRORS = (OSError, sqlalchemy.exc.OperationalError, optuna.exceptions.StorageInternalError)
_TRIALS_BEFORE_PRUNING = 3
_SHARE_BEFORE_PRUNING = 0.25


def find_best(search: Search, cores: Sequence[int]) -> tuple[optuna.Study, FrozenTrial]:
    """Of two that end level, as success rates often do, the best is the one that rose sooner."""
    study, storage = _open(search)

    def requeue() -> None:
        """What was cut short is resumed, once any worker of a killed sweep has saved it."""
        for trial in study.get_trials(states=[TrialState.RUNNING]):
            with filelock.FileLock(search.out / f"trial-{trial.number}" / ".lock"):
                key = storage.get_study_id_from_name("sweep"), trial.number
                trial_id = storage.get_trial_id_from_study_id_trial_number(*key)
                storage.set_trial_state_values(trial_id, TrialState.WAITING)

    requeue()
    if (workers := min(len(cores), search.trials)) > 1:
        _in_processes([functools.partial(_take_trials, search)] * workers, cores)
        requeue()
    _take_trials(search)  # After other processes, only what a crash has left.
    if not (done := study.get_trials(states=[TrialState.COMPLETE])):
        # Once the cause is mended, the same command must have all of its trials again.
        study.set_user_attr("in_vain", len(study.trials))
        raise Error(f"No trial has finished. {study.trials[-1].user_attrs.get('error', '')}")
    choose = min if search.lower_is_better else max
    return study, choose(done, key=lambda trial: (trial.value, trial.user_attrs["mean"]))


def rerun(search: Search, best: FrozenTrial, cores: Sequence[int]) -> list[Path]:
    """Trains the best trial's settings on fresh seeds, and returns their folders."""
    name = f"trial-{best.number}"
    first = read_run(search.out / name, monitor=False).params["seed"] + 1
    own = {"label": name, **search.settings_of(best.params)}
    seeds = range(first, first + search.seeds)
    paths = {n: search.out / f"best-{name}" / f"seed-{n}" for n in seeds}
    calls = [functools.partial(_rerun, search, paths[n], own | {"seed": n}) for n in seeds]
    if min(len(cores), search.seeds) > 1:
        _in_processes(calls, cores)
    for call in calls:
        call()
    return list(paths.values())


def _rerun(search: Search, path: Path, own: dict[str, Any]) -> None:
    if not (path / "done").exists():
        _train(search, path, own, None)
        jobs.say(f"Seed {own['seed']} scored {_curve(search, path).final:.4g}.", search.quiet)
        (path / "done").touch()


def _in_processes(calls: Sequence[Callable[[], None]], cores: Sequence[int]) -> None:
    if all(faults := [fault for _, fault in jobs.run_jobs(list(map(jobs.Job, calls)), cores)]):
        raise faults[0]


def _open(search: Search) -> tuple[optuna.Study, Any]:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    url = sqlalchemy.URL.create("sqlite", database=str(search.out / "study.db"))
    study = optuna.create_study(
        storage=(storage := optuna.storages.RDBStorage(url.render_as_string())),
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
            # A seed for each trial, so that a sweep that is carried on does not repeat its draws.
            seed = (int(search.settings.get("seed", 0)) * 1_000_003 + number) % 2**32
            study.sampler = optuna.samplers.TPESampler(seed=seed)
            trial = study.ask(search.distributions())
        _run_trial(search, study, trial)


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
        reason = sharing.scrubbed(str(error), search.options(settings))
        trial.set_user_attr("error", reason)
        study.tell(trial, state=TrialState.FAIL)
        outcome = f"failed ({reason})"
    else:
        trial.set_user_attr("mean", float(scores.y.mean()))
        if run.stop_reason == "callback":
            study.tell(trial, state=TrialState.PRUNED)
            outcome = f"was pruned at {run.steps:,} steps"
        else:
            study.tell(trial, scores.final)
            outcome = f"scored {scores.final:.4g}"
    shown = json.dumps(sharing.shareable(settings))
    jobs.say(f"Trial {trial.number} {outcome}: {shown}", search.quiet)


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
