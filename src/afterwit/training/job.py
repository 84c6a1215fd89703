"""Carrying out a checked request on every rank: build the parts, restore them, run the loop."""

import contextlib
import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from afterwit.algorithms.learner import OptimiserSettings
from afterwit.config.algorithms import Algorithm
from afterwit.config.run_settings import RunSettings
from afterwit.core import code, sharing
from afterwit.core.errors import Error, InputError, describe
from afterwit.core.remarks import Remark
from afterwit.core.settings import Settings
from afterwit.core.spaces import Spaces
from afterwit.data.demonstrations import DemoSettings
from afterwit.drivers.host import HostDriver
from afterwit.drivers.off_policy import OffPolicyDriver
from afterwit.envs.make import EnvSource, register_again, versions
from afterwit.formats import folder, headers, trees, version_1, version_2
from afterwit.formats.checkpoint import Checkpoint
from afterwit.formats.policy import Policy
from afterwit.networks import runtime
from afterwit.ranks import launch
from afterwit.ranks.group import Group
from afterwit.run import env_choice, models
from afterwit.run.counters import Counters
from afterwit.run.loop import Loop
from afterwit.run.recorder import Recorder
from afterwit.run.report import Callback
from afterwit.run.robot_loops import RealTimeLoop, RobotLoop
from afterwit.run.saving import Saver
from afterwit.run.scoring import Score
from afterwit.training import changes, fine_tuning, logged_data, robots, schedules, views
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
class Resuming:
    changed: Mapping[str, Any]  # Old and new values.
    new_arguments: list[str] | None  # The names that `env_kwargs` changes, if it was given.
    rewinds: bool
    extends: bool  # It was given a budget again.
    may_unpickle: bool


@dataclasses.dataclass(frozen=True)
class Job:
    """A run, in a form that can be sent to other ranks."""

    algorithm: Algorithm
    source: EnvSource
    eval_source: EnvSource | None
    settings: Settings
    about: Mapping[str, Any]
    path: Path | None
    callback: Callback | None
    quiet: bool
    notices: list[str]
    joins: bool = False  # A launcher's other processes, if any.
    resuming: Resuming | None = None

    def start(self) -> Run:
        if not (self.callback is None or callable(self.callback)):
            kind = type(self.callback).__name__
            raise InputError(f"callback must be a function of a Report, not {kind}.")
        ranks = self.settings[RunSettings].ranks
        sources = [self.source, *filter(None, [self.eval_source])]
        if ranks is None and (
            self.settings.is_on("control_rate") or any(s.is_instance for s in sources)
        ):
            ranks = 1
        # The user's script may have registered its id, and ranks do not run that script.
        specs = [gym.registry.get(source.id or "") for source in sources]

        def work(group: Group) -> Run:
            for spec in specs:
                if spec and spec.id not in gym.registry:
                    register_again(spec)
            try:
                with contextlib.ExitStack() as stack:
                    return self._run(stack, group)
            except Error as error:  # Gymnasium quotes an env's arguments.
                error.args = (sharing.without_secrets(error.args[0], self.about),)
                raise

        about = {name: v for name, v in self.about.items() if not name.endswith("env_function")}
        command = about, self.settings.savable(), self.path
        return launch.run(work, ranks, command, joins=self.joins)

    def _run(self, stack: contextlib.ExitStack, group: Group) -> Run:
        stack.enter_context(runtime.on_device(self.settings[RunSettings].device, group.local_rank))
        path, resuming, header = self.path, self.resuming, None
        rewinds, changed = (resuming.rewinds, resuming.changed) if resuming else (False, {})
        if path and group.leads and not resuming:
            folder.require_free(path)
        elif path and group.leads:
            stack.enter_context(folder.locked(path))
            if not folder.has_no_checkpoint(path):
                header = Checkpoint(path / folder.CHECKPOINT, rewind=rewinds).header()
        header = group.gather(header)[0]
        counters = Counters.of(header) if header else Counters(log_bytes=0)
        parts, logged = self._build(stack, group, counters, header)

        if not resuming and group.leads:
            path = folder.create(path, self.about["algorithm"], self.source.id)
            stack.enter_context(folder.locked(path))
            folder.require_free(path)  # Another process may have come first.
        path = group.gather(path)[0]
        assert path is not None
        checkpoint = Checkpoint(path / folder.CHECKPOINT, group, rewind=rewinds)
        if header and resuming:
            with headers.reading(path / folder.CHECKPOINT):
                _restore(parts, checkpoint, header, counters, resuming)
        if counters.has_callback and not self.callback:
            parts.notices.append(
                "This run had a callback, and goes on without it; to keep it, resume from Python "
                "with callback."
            )
        counters.has_callback = self.callback is not None

        private = self._params(parts, logged)
        if changed:
            private["changes"] = [*private.get("changes", []), {"steps": counters.steps, **changed}]
            parts.notices.append(Remark(f"Changed {changes.in_words(sharing.shareable(changed))}."))
        params, own, recorder = sharing.shareable(private), parts.settings[RunSettings], None
        if group.leads:
            sharing.remember_paths(private)
            folder.begin(path, params)
            if parts.driver.demonstrations and not header:
                parts.driver.demonstrations.save(path / folder.DEMOS)
            if logged and logged.is_copied and not header:
                logged.data.save(path / folder.DATA)
            source, hidden = self.source.viewed(parts.source.view), [private, str(path)]
            source = parts.source if logged or own.control_rate else source
            recorder = Recorder(
                path, params, own, counters, source, self.callback, self.quiet, hidden
            )
        playing = parts.driver, parts.collector, parts.test_envs, group
        loop = _loop_for(parts)(
            *playing,
            own,
            params,
            {name: private[name] for name in env_choice.NAMES if name in private},
            parts.source.view.places,
            counters,
            Saver(parts.driver, parts.collector, counters, group, params, path, checkpoint),
            parts.notices,
            recorder,
            parts.training_envs,
            parts.settings[OptimiserSettings].rate,
        )
        loop.run()
        solved = None if own.until_success is None else counters.solved
        ending = solved, group.leads, counters.confirmed, loop.stop_reason()
        return Run(loop.policy(), path, counters.steps, *ending)

    def _build(
        self, stack: contextlib.ExitStack, group: Group, counters: Counters, header: Any
    ) -> tuple[Parts, LoggedData | None]:
        """`header` is that of the checkpoint, if the run goes on from one."""
        settings, data = logged_data.with_samples(self.settings), None
        if (resuming := self.resuming) and self.path:
            if header:
                settings = self._with_budget(settings, header["params"]["steps"], counters)
            # A run's own copies make it independent of the originals.
            if header and settings[DemoSettings].demos and (self.path / folder.DEMOS).is_file():
                settings = settings.replace(demos=str(self.path / folder.DEMOS))
            data = None if "data" in resuming.changed else self.path / folder.DATA
            settings = settings if resuming.may_unpickle else settings.replace(unpickle_demos=False)
        settings = schedules.following(settings, counters)
        rate = None if self.source.env is logged_data.no_env else settings[RunSettings].control_rate

        def opened(one: EnvSource, rate: float | None) -> EnvSource:
            return fine_tuning.within_bounds(robots.opened(stack, one, rate).viewed(), self.about)

        if rate and self.eval_source and env_choice.is_same(self.eval_source.id, self.source.id):
            raise InputError(
                "With control_rate the env is built once, so tests cannot have another."
            )
        source, tested = opened(self.source, rate), self.eval_source
        tested = tested and opened(tested, rate if tested.is_instance else None)
        if logged := LoggedData.of(settings, source, self.about, data):
            source, settings = logged.source, logged.settings
            tested = tested and dataclasses.replace(tested, goal_in_info=source.goal_in_info)
        else:
            source = views.applied(source, settings)
        parts = Parts.build(stack, self.algorithm, source, settings, group, tested)
        recorded = logged or parts.driver.demonstrations
        parts.notices += [*self.notices, *(recorded.data.notes if recorded and not header else ())]
        if not header and self.about["init"] is not None:
            start = fine_tuning.load(self.about["init"], settings.values())
            fine_tuning.start_from(parts.driver, start, parts.settings, parts.notices)
            parts.collector.moments.start_from(start.info)
        for episode in () if header else parts.played:
            assert isinstance(parts.driver, HostDriver)
            parts.driver.observe(parts.collector.for_the_learner(episode).at((slice(None), None)))
            parts.driver.cut_episodes()
        parts.notices += parts.settings.notices()
        return parts, logged

    def _params(self, parts: Parts, logged: LoggedData | None) -> dict[str, Any]:
        """The settings as they were resolved, but for those that `_build` put stand-ins in."""
        own = {
            n: v for n, v in parts.settings.savable().items() if n not in self.algorithm.excluded
        }
        own |= vars(self.settings[DemoSettings])
        if own["schedule"] == code.UNSAVED:
            own["schedule"] = self.settings.savable()["schedule"]
        if demos := parts.driver.demonstrations:
            own["demos_checksum"] = demos.data.checksum()
        if places := parts.source.view.places:
            own["goal_places"] = places.saved
        return {**self.about, **own, "versions": versions(), **(logged.about if logged else {})}

    def _with_budget(self, settings: Settings, old: int, counters: Counters) -> Settings:
        assert self.resuming
        new, changed = settings[RunSettings].steps, self.resuming.changed
        if new != old:
            if new < counters.steps:
                raise InputError(
                    f"steps is the new total, and the run already has {counters.steps:,}."
                )
            counters.change_budget(old)
        counters.solved &= "until_success" not in changed
        counters.is_out_of_time &= "max_seconds" not in changed
        before = {**self.about, **{name: old for name, (old, _) in changed.items()}}
        before = {name: value for name, value in before.items() if value is not None}
        if not sharing.matches(env_choice.tested_on(before), env_choice.tested_on(self.about)):
            counters.best, counters.is_endless = None, False  # Earlier tests were of another task.
        if self.resuming.extends and new > counters.steps:
            if counters.solved:
                counters.solved, settings = False, settings.replace(until_success=None)
            if counters.is_out_of_time:
                counters.is_out_of_time, settings = False, settings.replace(max_seconds=None)
        return settings


def _loop_for(parts: Parts) -> type[Loop]:
    own, envs = parts.settings[RunSettings], parts.collector.vector
    if own.control_rate and own.steps and isinstance(parts.driver, OffPolicyDriver):
        return RealTimeLoop
    return RobotLoop if envs.borrowed and envs.size == 1 else Loop


def _restore(
    parts: Parts,
    checkpoint: Checkpoint,
    header: Mapping[str, Any],
    counters: Counters,
    resuming: Resuming,
) -> None:
    collector, changed = parts.collector, resuming.changed
    Spaces.from_json(header["spaces"]).require_same(collector.vector.spaces)
    try:
        state = checkpoint.restore(parts.driver.replay)
        state.setdefault("envs/assisted", np.zeros(collector.vector.size, int))  # It came later.
        optional: tuple[str, ...] = version_1.OPTIONAL if header["version"] == 1 else ()
        optional += version_2.OPTIONAL if header["version"] <= 2 else ()
        trees.restore(parts.driver, state, optional)
        collector.started, collector.dropped = counters.episodes_started, counters.episodes_dropped
        trees.restore(collector, state, optional, "envs")
    except InputError:
        raise
    except (KeyError, ValueError) as error:
        what = changes.in_words(sharing.shareable(changed))
        what = f"the change of {what}" if changed else "this env"
        raise InputError(f"The checkpoint does not fit {what} ({describe(error)}).") from None
    new = resuming.new_arguments or ()
    counters.env_changes = [one for one in counters.env_changes if one[1] not in new]
    with collector.moments.held():
        faults = dict.fromkeys(parts.training_envs._restore(counters.env_changes))
    for fault in faults:
        said = f"What the callback did to the envs cannot be done again: {fault}"
        if resuming.new_arguments is None:
            raise InputError(f"{said} To go on without it, pass env_kwargs, even if empty.")
        parts.notices.append(said)
    reason = collector.resume_episodes()
    if "envs/counts" not in state and collector.started:
        reason = "The checkpoint holds no episodes under way"
    if reason:
        if collector.vector.borrowed and collector.vector.size == 1:
            parts.driver.store_running_episodes()
        parts.driver.abandon_episodes()
        parts.notices.append(
            f"{reason}, so the run goes on with new episodes, and will differ from one that "
            "never stopped."
        )
    parts.notices += models.version_changes(header["params"])
