"""Everything that a run writes: logs, policies, checkpoints and the display."""

import dataclasses
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from afterwit.core.steps import Episode
from afterwit.logs.curve import draw_curve
from afterwit.logs.display import Display
from afterwit.logs.monitor import Monitor
from afterwit.logs.progress import ProgressLog
from afterwit.networks.policy import Policy
from afterwit.training import folder
from afterwit.training.agent import Agent
from afterwit.training.checkpoint import Checkpoint
from afterwit.training.evaluation import Score
from afterwit.training.run_settings import RunSettings
from afterwit.training.tally import Tally


@dataclasses.dataclass
class Recorder:
    path: Path
    params: Mapping[str, Any]
    settings: RunSettings
    agent: Agent
    tally: Tally
    checkpoint: Checkpoint
    notices: list[str]  # Others add to it, and it is emptied as they are shown.
    quiet: bool

    def __enter__(self) -> "Recorder":
        self._clock_start = time.monotonic() - self.tally.seconds
        self.save()  # So that even a run killed in its first minute can be resumed.
        folder.write_params(self.path, self.params)
        self._monitor = Monitor(
            self.path / folder.MONITOR, self.params["env"], keep=self.tally.episodes
        )
        self._log = ProgressLog(self.path, self.settings.log_formats, self.tally.rows)
        self._display = Display(self.tally.steps, self.settings.steps, quiet=self.quiet)
        start = f"Resuming from {self.tally.steps:,} steps" if self.tally.steps else "Training"
        self.say(f"{start} in {self.path}")
        self._show_notices()
        return self

    def __exit__(self, *_: object) -> None:
        self._display.close()
        self._log.close()
        if self.tally.rows:
            title = f"{self.params['algorithm']} on {self.params['env'] or 'a custom env'}"
            draw_curve(self.path / folder.CURVE, self.tally.rows, title)

    def say(self, message: str) -> None:
        self._log.say(message)
        self._display.say(message)

    def cycle(self, episodes: list[Episode]) -> None:
        self._monitor.write(episodes, self._seconds())
        self._show_notices()
        self._display.advance(self.tally.steps)

    def report(self, test: Score | None) -> None:
        self._seconds()
        row = self.tally.next_row(test)
        self._log.write(row)
        self._display.report(row)
        self._save_policy(self.path / folder.MODEL)
        if test:
            merit = [test.success_rate or 0.0, test.mean_return]
            # A confirmed policy outranks one that was lucky in a short test.
            if self.tally.solved or self.tally.best is None or merit >= self.tally.best:
                self.tally.best = merit
                self._save_policy(self.path / folder.BEST)

    def keep_policy(self) -> None:
        (self.path / folder.POLICIES).mkdir(exist_ok=True)
        self._save_policy(self.path / folder.POLICIES / f"{self.tally.steps}.safetensors")

    def save_if_due(self) -> None:
        if time.monotonic() - self._last_save >= self.settings.checkpoint_seconds:
            self.save()

    def save(self) -> None:
        self._seconds()
        spaces = dataclasses.asdict(self.agent.policy()._actor.spaces)
        header = {"params": self.params, "tally": vars(self.tally), "spaces": spaces}
        self.checkpoint.save(self.agent, header)
        self._save_policy(self.path / folder.MODEL)
        self._last_save = time.monotonic()

    def _show_notices(self) -> None:
        while self.notices:
            self.say(self.notices.pop(0))

    def _seconds(self) -> float:
        self.tally.seconds = time.monotonic() - self._clock_start
        return self.tally.seconds

    def _save_policy(self, path: Path) -> None:
        labelled(self.agent, self.params, self.tally.steps).save(path)


def labelled(agent: Agent, params: Mapping[str, Any], steps: int) -> Policy:
    """The agent's policy, with how it was trained."""
    return dataclasses.replace(
        agent.policy(), info={**params, "steps": steps, "budget": params["steps"]}
    )
