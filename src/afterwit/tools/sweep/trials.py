"""A sweep's worker, which takes trials or reruns until none is left. Several may share a folder.

A run belongs to whoever holds its lock. The system frees that if the worker is killed, and the next
worker resumes the run.
"""

import contextlib
import dataclasses
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import filelock
import optuna
import sqlalchemy
from optuna.trial import TrialState

from afterwit.config import algorithms
from afterwit.core import tracing
from afterwit.core.errors import Error, InputError
from afterwit.formats import folder
from afterwit.logs.results import read_run
from afterwit.run.report import Report
from afterwit.tools.curves import MEASURES, Curve, curve
from afterwit.tools.sweep.search_space import Space
from afterwit.training import runs

_TRIALS_BEFORE_PRUNING = 3
_SHARE_BEFORE_PRUNING = 0.25


@dataclasses.dataclass
class Search:
    algorithm: str
    env: str
    entries: dict[str, Any]  # Of the space.
    settings: dict[str, Any]  # Shared by all trials.
    y: str | None
    lower_is_better: bool
    out: str
    trials: int
    seeds: int

    def space(self) -> Space:
        records = algorithms.find(self.algorithm, self.settings).records
        return Space(self.entries, set(tracing.real_values(records)))


class Worker:
    def __init__(self, search: Search, say: Callable[[str], None]) -> None:
        self._search, self._say, self._space = search, say, search.space()
        self._out, self._parent = Path(search.out), os.getppid()
        self._is_child = __name__ == "__main__"
        self._seed = int(search.settings.get("seed", 0))
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        url = sqlalchemy.URL.create("sqlite", database=str(self._out / "study.db"))
        self._storage = optuna.storages.RDBStorage(url.render_as_string())
        self.study = optuna.create_study(
            storage=self._storage,
            study_name="sweep",
            pruner=optuna.pruners.MedianPruner(_TRIALS_BEFORE_PRUNING),
            direction="minimize" if search.lower_is_better else "maximize",
            load_if_exists=True,
        )

    def run_trials(self) -> None:
        while True:
            with contextlib.ExitStack() as claim:
                with filelock.FileLock(self._out / "study.lock"):
                    trial = self._next_trial(claim)
                if trial is None:
                    return
                self._run_trial(trial)

    def best(self) -> optuna.trial.FrozenTrial:
        """Of two that end level, as success rates often do, the one that got there sooner."""
        if not (done := self.study.get_trials(states=[TrialState.COMPLETE])):
            reasons = (trial.user_attrs.get("error", "") for trial in self.study.trials[::-1])
            raise Error(f"No trial has finished. {next(reasons, '')}")
        choose = min if self._search.lower_is_better else max
        return choose(done, key=lambda trial: (trial.value, trial.user_attrs["mean"]))

    def reruns(self) -> dict[Path, dict[str, Any]]:
        """The folders and the settings of the best trial on fresh seeds."""
        best = self.best()
        first = read_run(self._folder(best.number), monitor=False).params["seed"] + 1
        settings = {"label": f"trial-{best.number}", **self._space.settings(best.params)}
        return {
            self._out / f"best-trial-{best.number}" / f"seed-{seed}": settings | {"seed": seed}
            for seed in range(first, first + self._search.seeds)
        }

    def run_reruns(self) -> None:
        for path, settings in self.reruns().items():
            with contextlib.ExitStack() as claim:
                if self._claim(path, claim) and not (path / "done").exists():
                    self._train(path, settings, lambda _: False)
                    self._say(f"Seed {settings['seed']} scored {self._curve(path).final:.4g}.")
                    (path / "done").touch()

    def _next_trial(self, claim: contextlib.ExitStack) -> optuna.Trial | None:
        for old in self.study.get_trials(states=[TrialState.RUNNING]):
            # Its owner may have ended it since the list was made.
            if self._claim(self._folder(old.number), claim):
                trial_id = self._storage.get_trial_id_from_study_id_trial_number(
                    self._storage.get_study_id_from_name("sweep"), old.number
                )
                if self._storage.get_trial(trial_id).state == TrialState.RUNNING:
                    if old.params.keys() == self._space.distributions.keys():
                        return optuna.Trial(self.study, trial_id)
                    self.study.tell(old.number, state=TrialState.FAIL)  # Killed as it was drawn.
        if (number := len(self.study.trials)) >= self._search.trials:
            return None
        # A seed for each trial, so that a sweep that is carried on does not repeat its draws.
        seed = (self._seed * 1_000_003 + number) % 2**32
        self.study.sampler = optuna.samplers.TPESampler(seed=seed)
        self._claim(self._folder(number), claim)
        return self.study.ask(self._space.distributions)

    def _run_trial(self, trial: optuna.Trial) -> None:
        path, settings = self._folder(trial.number), self._space.settings(trial.params)

        def prunes(report: Report) -> bool:
            if (epoch := int(report.row["epoch"])) in self.study.trials[
                trial.number
            ].intermediate_values:
                return False
            with contextlib.suppress(InputError):  # No episode may have ended yet.
                trial.report(self._curve(path).final, epoch)
            spent = report.steps / report.policy.info["budget"]
            return bool(_SHARE_BEFORE_PRUNING <= spent < 1 and trial.should_prune())

        try:
            run = self._train(path, {"label": f"trial-{trial.number}", **settings}, prunes)
            scores = self._curve(path)
        except Error as error:  # Such as a loss that became NaN, or settings that clash.
            trial.set_user_attr("error", str(error))
            self.study.tell(trial, state=TrialState.FAIL)
            outcome = f"failed ({error})"
        else:
            trial.set_user_attr("mean", float(scores.y.mean()))
            if run.stop_reason == "callback":
                self.study.tell(trial, state=TrialState.PRUNED)
                outcome = f"was pruned at {run.steps:,} steps"
            else:
                self.study.tell(trial, scores.final)
                outcome = f"scored {scores.final:.4g}"
        self._say(f"Trial {trial.number} {outcome}: {json.dumps(settings)}")

    def _train(
        self, path: Path, settings: dict[str, Any], stops: Callable[[Report], bool]
    ) -> runs.Run:
        def callback(report: Report) -> bool:
            if self._is_child and os.getppid() != self._parent:
                raise SystemExit("The sweep was killed.")
            return stops(report)

        search = self._search
        if (path / folder.PARAMS).exists():
            return runs.resume(
                path,
                env=search.env,
                callback=callback,
                quiet=True,
                trust=search.settings.get("trust", False),
            )
        shared = search.settings | settings | _merged_kwargs(search.settings, settings)
        return runs.train(
            search.algorithm, search.env, out=path, callback=callback, quiet=True, **shared
        )

    def _curve(self, path: Path) -> Curve:
        run, wanted = read_run(path), [self._search.y] if self._search.y else MEASURES
        for found in filter(None, (curve(run, "steps", y) for y in wanted)):
            return found
        raise InputError(f"{path} has not logged {' or '.join(wanted)}.")

    def _folder(self, number: int) -> Path:
        return self._out / f"trial-{number}"

    def _claim(self, path: Path, claim: contextlib.ExitStack) -> bool:
        path.mkdir(parents=True, exist_ok=True)
        try:  # The sweep itself waits, for the workers of a killed one stop at their next row.
            claim.enter_context(
                filelock.FileLock(path / ".claim").acquire(blocking=not self._is_child)
            )
        except filelock.Timeout:
            return False
        return True


def _merged_kwargs(shared: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    """A choice of env_kwargs goes on top of those that all trials share."""
    if "env_kwargs" not in own:
        return {}
    return {"env_kwargs": {**(shared.get("env_kwargs") or {}), **own["env_kwargs"]}}


if __name__ == "__main__":
    worker = Worker(Search(**json.loads(sys.argv[2])), lambda line: print(line, flush=True))
    getattr(worker, sys.argv[1])()
