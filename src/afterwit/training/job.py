"""Carrying out a checked request on every rank: build the parts, restore them, run the loop."""

import contextlib
import dataclasses
import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium as gym

from afterwit.algorithms.learner import OptimiserSettings
from afterwit.config.algorithms import Algorithm
from afterwit.config.run_settings import RunSettings
from afterwit.core import code
from afterwit.core.errors import InputError, describe
from afterwit.core.settings import Settings
from afterwit.core.spaces import Spaces
from afterwit.data.demonstrations import DemoSettings
from afterwit.envs.make import EnvSource, register_again, versions
from afterwit.formats import folder, headers, trees, version_1
from afterwit.formats.checkpoint import Checkpoint
from afterwit.formats.policy import Policy
from afterwit.ranks import launch
from afterwit.ranks.group import Group
from afterwit.run import eval_env as eval_envs
from afterwit.run import models
from afterwit.run.counters import Counters
from afterwit.run.loop import Loop
from afterwit.run.recorder import Recorder
from afterwit.run.report import Callback
from afterwit.run.saving import Saver
from afterwit.run.scoring import Score
from afterwit.training import changes, fine_tuning, logged_data, schedules
from afterwit.training.logged_data import LoggedData
from afterwit.training.parts import Parts


@dataclasses.dataclass(frozen=True)
class Run:
    """A finished run.

    Attributes:
        policy: The latest policy.
        dir: The run folder.
        steps: The env steps that it has learned from.
        solved: Whether it reached `until_success`; None if that was not set.
        leads: False in the processes of an MPI launcher that are not rank 0.
        confirmed: The score of the new episodes that confirmed `until_success`.
        stop_reason: What ended it: "steps", "until_success", "max_seconds", "patience" or
            "callback".
    """

    policy: Policy
    dir: Path
    steps: int
    solved: bool | None
    leads: bool = True
    confirmed: Score | None = None
    stop_reason: str = "steps"


@dataclasses.dataclass(frozen=True)
class Job:
    """A run, in a form that can be sent to other ranks."""

    algorithm: Algorithm
    source: EnvSource
    settings: Settings
    about: Mapping[str, Any]
    path: Path | None
    callback: Callback | None
    quiet: bool
    joins: bool = False  # A launcher's other processes, if any.
    resumes: bool = False
    rewinds: bool = False
    extends: bool = False  # It was given a budget again.
    may_unpickle: bool = True
    eval_source: EnvSource | None = None
    changed: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # Old and new values.

    def start(self) -> Run:
        ranks = self.settings[RunSettings].ranks
        sources = [self.source, *filter(None, [self.eval_source])]
        if ranks is None and any(source.is_instance for source in sources):
            ranks = 1
        # The user's script may have registered its id, and ranks do not run that script.
        specs = [gym.registry.get(source.id or "") for source in sources]

        def work(group: Group) -> Run:
            for spec in specs:
                if spec and spec.id not in gym.registry:
                    register_again(spec)
            with contextlib.ExitStack() as stack:
                return self._run(stack, group)

        return launch.run(
            work, ranks, (self.about, self.settings.savable(), self.path), joins=self.joins
        )

    def _run(self, stack: contextlib.ExitStack, group: Group) -> Run:
        path, settings, header = self.path, logged_data.with_samples(self.settings), None
        if path is not None and group.leads:
            if not self.resumes:
                folder.require_free(path)
            else:
                stack.enter_context(folder.locked(path))
                if not folder.has_no_checkpoint(path):
                    header = Checkpoint(path / folder.CHECKPOINT, rewind=self.rewinds).header()
        if header := group.gather(header)[0]:
            counters = Counters(**header["tally"])
            settings = self._with_budget(settings, header["params"]["steps"], counters)
        else:
            counters = Counters(log_bytes=0)

        # A run's own copy of its demos makes it independent of the original, where that is seen.
        demos, copy = vars(settings[DemoSettings]), path and path / folder.DEMOS
        if header and copy and demos["demos"] and copy.is_file():
            settings = settings.replace(demos=str(copy))
        if not self.may_unpickle:
            settings = settings.replace(unpickle_demos=False)
        schedule = {"schedule": settings.savable()["schedule"]}
        settings = schedules.following(settings, counters)
        source, tested = self.source, self.eval_source
        kept = path / folder.DATA if path and self.resumes and "data" not in self.changed else None
        if logged := LoggedData.of(settings, source, self.about, kept):
            source, settings = logged.source, logged.settings
            tested = tested and dataclasses.replace(tested, goal_in_info=source.goal_in_info)
        parts = Parts.build(stack, self.algorithm, source, settings, group, tested)
        parts.notices += logged.data.notes if logged and not header else ()
        if not header and self.about["init"] is not None:
            start = load_init(self.about["init"], settings.values())
            fine_tuning.start_from(parts.driver, start, parts.settings, parts.notices)
            parts.collector.moments.start_from(start.info)
        parts.notices += (idle := parts.settings.notices())
        for notice in idle if self.quiet and group.leads else ():  # Never ignored in silence.
            warnings.warn(notice, stacklevel=1)
        if not self.resumes and group.leads:
            path = folder.create(path, self.about["algorithm"], self.source.id)
            stack.enter_context(folder.locked(path))
            folder.require_free(path)  # Another process may have come first.
        path = group.gather(path)[0]
        assert path is not None
        checkpoint = Checkpoint(path / folder.CHECKPOINT, group, rewind=self.rewinds)
        if header:
            with headers.reading(path / folder.CHECKPOINT):
                _restore(parts, checkpoint, header, counters, self.changed)

        own = {n: v for n, v in parts.settings.savable().items() if n not in self.algorithm.lacks}
        params = {**self.about, **own, **demos, **schedule, "versions": versions()}
        params |= logged.about if logged else {}
        if self.changed:
            params["changes"] = [
                *params.get("changes", []),
                {"steps": counters.steps, **self.changed},
            ]
            parts.notices.append(f"Changed {changes.in_words(self.changed)}.")
        own_settings, recorder = parts.settings[RunSettings], None
        if group.leads:
            folder.begin(path, params)
            if parts.driver.demonstrations and not header:
                parts.driver.demonstrations.save(path / folder.DEMOS)
            if logged and logged.is_copied and not header:
                logged.data.save(path / folder.DATA)
            recorder = Recorder(
                path, params, own_settings, counters, source, self.callback, self.quiet
            )
        playing = parts.driver, parts.collector, parts.test_envs, group
        loop = Loop(
            *playing,
            own_settings,
            params,
            counters,
            Saver(parts.driver, parts.collector, counters, group, params, path, checkpoint),
            parts.notices,
            recorder,
            parts.training_envs,
            parts.settings[OptimiserSettings].rate,
        )
        loop.run()
        solved = None if own_settings.until_success is None else counters.solved
        return Run(
            loop.policy(),
            path,
            counters.steps,
            solved,
            group.leads,
            counters.confirmed,
            loop.stop_reason(),
        )

    def _with_budget(self, settings: Settings, old: int, counters: Counters) -> Settings:
        new = settings[RunSettings].steps
        if new != old:
            if new < counters.steps:
                raise InputError(
                    f"steps is the new total, and the run already has {counters.steps:,}."
                )
            counters.change_budget(old)
        changed = self.changed.keys()
        counters.solved &= "until_success" not in changed
        counters.is_out_of_time &= "max_seconds" not in changed
        before = {**self.about, **{name: old for name, (old, _) in self.changed.items()}}
        if eval_envs.tested_on(before) != eval_envs.tested_on(self.about):
            counters.best = None  # Earlier tests were of another task.
        if "env_kwargs" in changed:
            counters.env_attributes = {}
        if self.extends and new > counters.steps:
            if counters.solved:
                counters.solved, settings = False, settings.replace(until_success=None)
            if counters.is_out_of_time:
                counters.is_out_of_time, settings = False, settings.replace(max_seconds=None)
        return settings


def _restore(
    parts: Parts,
    checkpoint: Checkpoint,
    header: Mapping[str, Any],
    counters: Counters,
    changed: Mapping[str, Any],
) -> None:
    collector = parts.collector
    Spaces.from_json(header["spaces"]).require_same(collector.vector.spaces)
    try:
        state = checkpoint.restore(parts.driver.replay)
        optional = version_1.OPTIONAL if header["version"] == 1 else ()
        trees.restore(parts.driver, state, optional)
        collector.started, collector.dropped = counters.episodes_started, counters.episodes_dropped
        trees.restore(collector, state, optional, "envs")
    except InputError:
        raise
    except (KeyError, ValueError) as error:
        what = f"the change of {changes.in_words(changed)}" if changed else "this env"
        raise InputError(f"The checkpoint does not fit {what} ({describe(error)}).") from None
    parts.training_envs._restore(counters.env_attributes)
    reason = collector.resume_episodes()
    if "envs/counts" not in state and collector.started:
        reason = "The checkpoint holds no episodes under way"
    if reason:
        parts.driver.abandon_episodes()
        parts.notices.append(
            f"{reason}, so the run goes on with new episodes, and will differ from one that "
            "never stopped."
        )
    parts.notices += models.version_changes(header["params"])


def load_init(model: str | os.PathLike[str], values: Mapping[str, Any]) -> Policy:
    network = values.get("network")
    return models.load(model, network=network if code.is_function(network) else None)
