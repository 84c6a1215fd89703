"""Everything that a run writes but its checkpoints: logs, policies, clips and the display."""

import contextlib
import dataclasses
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from afterwit.config.run_settings import RunSettings
from afterwit.core import sharing
from afterwit.core.errors import Error, InputError, printable
from afterwit.core.remarks import Remark
from afterwit.core.steps import Episode
from afterwit.envs.make import EnvSource
from afterwit.envs.vectors.training_envs import TrainingEnvs
from afterwit.formats import folder
from afterwit.formats.policy import Policy
from afterwit.logs.curve import draw_curve
from afterwit.logs.display import Display
from afterwit.logs.monitor import Monitor
from afterwit.logs.progress import STEPS, ProgressLog, Row
from afterwit.run.clips import Clips
from afterwit.run.counters import Counters
from afterwit.run.report import Callback, Report
from afterwit.run.scoring import Score


@dataclasses.dataclass
class Recorder:
    """Only rank 0 has one."""

    path: Path
    params: Mapping[str, Any]
    settings: RunSettings
    counters: Counters
    source: EnvSource
    callback: Callback | None
    quiet: bool
    private: Any  # What the run was given. Its secrets and paths stay out of the logs.

    def __enter__(self) -> "Recorder":
        counters, formats = self.counters, self.settings.log_formats
        self._monitor = Monitor(
            self.path / folder.MONITOR,
            self.params["env"],
            played=counters.episodes,
            info_keys=self.settings.info_keys,
        )
        self._said: set[str] = set()
        self._log = ProgressLog(self.path, formats, counters.rows, counters.log_bytes, self.params)
        self._display = self._new_display()
        self._clips = Clips(self.source, self.path / folder.VIDEOS, self.settings.video_length)
        done = f"{counters.steps:,} steps" if counters.steps else f"{counters.updates:,} updates"
        start = f"Resuming from {done}" if counters.steps or counters.updates else "Training"
        self.say(f"{start} in {self.path}")
        if missing := self._monitor.missing:
            self.notify(
                f"{folder.MONITOR} lacks {missing:,} of the {counters.episodes:,} episodes so far."
            )
        return self

    def _new_display(self) -> Display:
        counters, updates = self.counters, self.params.get("updates") or 0
        is_offline = updates > 0 and not counters.steps
        return Display(
            *((counters.updates, updates) if is_offline else (counters.steps, self.settings.steps)),
            quiet=self.quiet,
            seconds=(self.settings.max_seconds or np.inf) - counters.seconds,
            may_end_early=self.settings.until_success is not None,
            unit="updates" if is_offline else "steps",
        )

    def __exit__(self, failure: object, *_: object) -> None:
        self._display.close()
        self._log.close()
        self._clips.close()
        if self.counters.rows:
            unnamed = "logged data" if self.params.get("without_env") else "a custom env"
            title = f"{self.params['algorithm']} on {self.params['env'] or unnamed}"
            with contextlib.suppress(*[Error] if failure else []):  # The first error says more.
                draw_curve(self.path / folder.CURVE, self.counters.rows, title)

    def say(self, message: str) -> None:
        self._log.say(printable(sharing.scrubbed(message, self.private)))
        self._display.say(sharing.without_secrets(message, self.private))

    def notify(self, notice: str, topic: str | None = None) -> None:
        """Says what even a quiet run must not keep to itself, and only once for each `topic`."""
        if topic not in self._said:
            self._said |= {topic} if topic else set()
            self.say(notice)
            if self.quiet and not isinstance(notice, Remark):
                warnings.warn(sharing.without_secrets(notice, self.private), stacklevel=1)

    def cycle(self, episodes: list[Episode], notices: Iterable[str]) -> None:
        self._monitor.write(episodes, self.counters.seconds)
        for notice in notices:
            self.notify(notice)
        if any(one.assisted for one in episodes):
            self.notify(
                "A person took over. The run stores their actions, and counts no assisted "
                "episode as a success.",
                "takeover",
            )
        if self.counters.steps and self._display.unit != "steps":  # Fine-tuning has begun.
            self._display.close()
            self._display = self._new_display()
        self._display.advance(self.counters.steps or self.counters.updates)
        self.counters.log_bytes = self._log.text_bytes

    def report(self, row: Row, policy: Policy, latest: Score | None) -> None:
        self._log.write(row)
        self._display.report(row, (latest.mean_length, latest.terminated_share) if latest else None)
        for topic, remark in latest.remarks.items() if latest else ():
            if "test/episode" in row:  # Blow-ups are shown at every test.
                self.notify(f"In this test, {remark}", None if "dropped" in topic else topic)
        if (score := self.counters.confirmed) and (interval := score.success_interval):
            self.say(
                f"Confirmed {score.success_rate:.1%} success over {score.episodes:,} new "
                f"episodes (95% interval {interval[0]:.1%} to {interval[1]:.1%})."
            )
        self.counters.log_bytes = self._log.text_bytes
        policy.save(self.path / folder.MODEL)
        phase = "test" if self.settings.eval_episodes else "train"
        if f"{phase}/mean_return" in row:
            merit = [row.get(f"{phase}/success_rate", 0.0), row[f"{phase}/mean_return"]]
            # A confirmed policy outranks one that was lucky in a short test.
            if self.counters.solved or self.counters.best is None or merit >= self.counters.best:
                self.counters.best = merit
                policy.save(self.path / folder.BEST)
        elif self.counters.best is None:  # The time limit may leave a run with no test at all.
            policy.save(self.path / folder.BEST)

    def call_back(self, policy: Policy, envs: TrainingEnvs) -> bool:
        """Logs what the callback adds to the last row, and returns whether it has asked to stop."""
        if self.callback is None:
            return False
        row = self.counters.rows[-1]
        report = Report(int(row[STEPS]), dict(row), policy, self.path, envs)
        answer, added = self.callback(report), dataclasses.replace(report, row={})
        for name in (name for name in report.row if name not in row):
            try:
                added.log(name, report.row[name])
            except InputError as error:
                self.notify(f"An entry of report.row is not logged. {error}", str(name))
        if added.row:
            self.counters.rows[-1] = {**row, **added.row}
            self._log.extend_last_row(added.row)
        if stops := answer is True or answer is np.True_:
            self.say(
                f"Stopped at {report.steps:,} steps, because the callback returned True. Unlike "
                "in Stable-Baselines3, that means stop; return nothing to go on."
            )
        self.counters.log_bytes = self._log.text_bytes
        return stops

    def film(self, policy: Policy) -> None:
        if notice := self._clips.record(policy, self.counters.position):
            self.notify(notice)

    def save_policy(self, policy: Policy) -> None:
        folder.make(self.path / folder.POLICIES)
        policy.save(self.path / folder.POLICIES / f"{self.counters.position}.safetensors")
