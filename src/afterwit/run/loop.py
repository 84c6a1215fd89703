"""The one loop that trains every algorithm: collect, learn, report. Every rank runs it in step."""

import contextlib
import dataclasses
import math
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from afterwit.config.run_settings import RunSettings
from afterwit.core import interrupts
from afterwit.core.steps import Episode
from afterwit.drivers.collection import LONGEST_ENDLESS_TEST, Collector
from afterwit.drivers.driver import Cycle, Done, Driver
from afterwit.drivers.pending import PendingSteps
from afterwit.envs import masks
from afterwit.envs.places import Places
from afterwit.envs.vectors.training_envs import TrainingEnvs
from afterwit.envs.vectors.vector import Vector
from afterwit.formats import trees
from afterwit.formats.policy import Policy
from afterwit.ranks.group import Group
from afterwit.run import info_keys, scoring
from afterwit.run.counters import Counters
from afterwit.run.recorder import Recorder
from afterwit.run.saving import Saver, require_same_weights
from afterwit.run.scoring import Score
from afterwit.run.stopping import Stop
from afterwit.run.testing import test_policy


@dataclasses.dataclass
class Loop:
    driver: Driver
    collector: Collector
    test_envs: Vector | None
    group: Group
    settings: RunSettings
    params: Mapping[str, Any]  # As they are shared.
    env_arguments: Mapping[str, Any]  # With any secrets.
    places: Places | None
    counters: Counters
    saver: Saver
    notices: list[str]  # Others add to it, and it is emptied as they are shown.
    recorder: Recorder | None  # On rank 0.
    training_envs: TrainingEnvs
    learning_rate: Callable[[float], Any]  # At a share of the budget.

    def run(self) -> None:
        counters, self._start = self.counters, time.monotonic() - self.counters.seconds
        self._is_mid_cycle = self._has_noted_masks = False
        with contextlib.ExitStack() as stack:
            signalled = stack.enter_context(interrupts.stop_requests(self.group.alert))
            deadline = self._start + (self.settings.max_seconds or math.inf)
            self._stop = Stop(self.group, signalled, deadline)
            thread = stack.enter_context(ThreadPoolExecutor(1, "afterwit-learn"))
            self._run = Cycle(
                self.collector, counters, self.settings, self.learning_rate, self._stop, thread
            )
            self.saver.take_snapshot(self.policy())
            self.saver.save()  # So that even a run killed in its first minute can be resumed.
            stack.enter_context(self.recorder or contextlib.nullcontext())
            self._begin()
            with contextlib.suppress(interrupts.Abandoned):
                goes_on = counters.steps_before is None or self._after_cycle()
                while goes_on and not self._is_over():
                    self._cycle()
                    goes_on = self._after_cycle()
            self._finish()
        self._stop.raise_if_cut_short(
            interrupts.how_to_resume(self.saver.path, self.saver.saved_steps, self.params)
        )

    def policy(self) -> Policy:
        """The driver's after its last whole cycle, with how it was trained."""
        if self._is_mid_cycle:
            return self.saver.snapshot.policy
        about = {**self.params, "steps": self.counters.steps, "budget": self.params["steps"]}
        about |= {"offline_updates": self.counters.updates} if self.counters.updates else {}
        extras = trees.to_arrays(self.driver.model_extras())
        about |= self.collector.moments.info
        return Policy(self.driver.test_actor(), extras, about, self.env_arguments, self.places)

    def stop_reason(self) -> str:
        """The argument of `train` that ended the run."""
        reasons = {
            "until_success": self.counters.solved,
            "steps": self._is_spent(),
            "max_seconds": self.counters.is_out_of_time,
            "patience": self.driver.stop_reason,
        }
        return next((name for name, holds in reasons.items() if holds), "callback")

    def _begin(self) -> None:
        self._record([])

    def _cycle(self) -> None:
        self._is_mid_cycle, self.counters.updates_before = True, self.counters.updates
        self._record(*self._drive())
        self._is_mid_cycle, self.collector.pending = False, PendingSteps()

    def _drive(self) -> Done:
        return self.driver.cycle(self._run)

    def _save(self) -> None:
        self.saver.take_snapshot(self.policy())
        self.saver.save()

    def _is_over(self) -> bool:
        counters = self.counters
        is_cut = counters.is_out_of_time or counters.solved or bool(self.driver.stop_reason)
        return is_cut or self._is_spent()

    def _is_spent(self) -> bool:
        counters = self.counters
        return (
            counters.steps >= self.settings.steps
            and counters.updates >= self.driver.offline_updates
        )

    def _after_cycle(self) -> bool:
        """Does what the last cycle made due, and says whether the run may go on.

        The row comes last, so that whatever is abandoned before it can be done again on resuming.
        """
        counters, own = self.counters, self.settings
        self._keep_the_policy()
        if counters.has_passed(own.video_interval):
            with self._stop.playing_together():
                if self.recorder:
                    self.recorder.film(self.policy())
        is_report_due = self._is_report_due()
        is_stopped = is_report_due and self._report()
        counters.steps_before = None

        is_save_due = self.saver.is_due(own.checkpoint_seconds)
        is_snapshot_due = is_save_due or is_report_due or self._is_snapshot_due()
        # Clocks and signals differ between ranks, so they must agree on what follows.
        is_stopped |= self._stop.is_asked() or self._is_over()
        votes = self.group.gather((is_stopped, is_snapshot_due, is_save_due))
        is_stopped, is_snapshot_due, is_save_due = map(any, zip(*votes, strict=True))
        if is_snapshot_due and not is_stopped:
            self._save() if is_save_due else self.saver.take_snapshot(self.policy())
        return not is_stopped

    def _is_report_due(self) -> bool:
        counters = self.counters
        has_left_the_data = (
            counters.updates_before < counters.updates == self.driver.offline_updates
        )
        return (
            counters.has_passed(self.settings.eval_interval) or has_left_the_data or self._is_over()
        )

    def _is_snapshot_due(self) -> bool:
        return self.saver.snapshot.is_stale()

    def _keep_the_policy(self) -> None:
        if self.recorder and self.counters.has_passed(self.settings.save_interval):
            self.recorder.save_policy(self.policy())

    def _finish(self) -> None:
        counters = self.counters
        if self._is_mid_cycle:
            self.saver.abandon_cycle()
            counters.seconds = time.monotonic() - self._start
        else:
            self.saver.take_snapshot(self.policy())
        if any(self.group.gather(self._stop.is_out_of_time())):
            counters.is_out_of_time, counters.steps_before = True, None
            if counters.unreported_metrics:
                self._report(tests=False)
        self.saver.save()
        if self.recorder and self.driver.stop_reason:
            self.recorder.say(self.driver.stop_reason)
        if self.recorder and (dropped := counters.episodes_dropped):
            self.recorder.notify(f"Training episodes dropped as the simulation blew up: {dropped}")

    def _record(
        self, episodes: list[Episode], steps: int = 0, metrics: Mapping[str, float] | None = None
    ) -> None:
        """Adds what every rank has done to the counters, and has it logged."""
        self.collector.moments.merge()
        self.notices += self.collector.fail_fast.notices() if self.group.leads else []
        if not self._has_noted_masks and (
            said := masks.notices(self.collector.vector.spaces, episodes)
        ):
            self.notices += said
            self._has_noted_masks = True
        taken = self.notices[:]
        own = episodes, taken, steps, self.collector.started, self.collector.dropped
        each_episodes, notices, *counts = zip(*self.group.gather(own), strict=True)
        steps, self.counters.episodes_started, self.counters.episodes_dropped = map(sum, counts)
        episodes = self._with_info_keys([one for theirs in each_episodes for one in theirs])
        del self.notices[: len(taken)]  # A robot may have added one meanwhile.
        self.counters.seconds = time.monotonic() - self._start
        if metrics is not None:
            self.counters.add_cycle(steps, episodes, metrics)
        if self.recorder:
            self.recorder.cycle(episodes, dict.fromkeys(one for said in notices for one in said))

    def _with_info_keys(self, episodes: list[Episode]) -> list[Episode]:
        keys = self.settings.info_keys
        for key, notice in info_keys.missing([one.info for one in episodes], keys).items():
            if self.recorder:
                self.recorder.notify(f"{notice} Its cell is then left empty.", key)
        return info_keys.reduced(episodes, keys)

    def _report(self, tests: bool = True) -> bool:
        policy, counters = self.policy(), self.counters
        require_same_weights(policy, self.group)
        tested, values = scoring.noting_values(policy)
        score = self._score(tested) if tests else None
        values = [value for theirs in self.group.gather(values) for value in theirs]
        counters.seconds = time.monotonic() - self._start
        latest = score or (Score.of(played) if (played := counters.unreported_episodes) else None)
        row = counters.next_row(score, values, self._timing())
        if self.recorder:
            self.recorder.report(row, policy, latest)
        with self.training_envs._opened(counters.env_changes):
            return bool(self.recorder and self.recorder.call_back(policy, self.training_envs))

    def _score(self, policy: Policy) -> Score | None:
        if not (envs := self.test_envs):
            return None
        if envs.borrowed and self.collector.vector.borrowed:
            self._cut_episodes()

        def play(seeds: Iterator[int], count: int) -> list[Episode]:
            guard = self._stop.playing_together
            longest = LONGEST_ENDLESS_TEST if counters.is_endless else None
            played = scoring.play(policy, envs, seeds, count, self.group, guard, None, longest)
            return self._with_info_keys(played)

        counters = self.counters
        score = test_policy(play, self.settings, counters)
        if score.cut_episodes and not counters.is_endless:  # So that all its rows compare.
            counters.is_endless = True
            score = test_policy(play, self.settings, counters)
        return score

    def _cut_episodes(self) -> None:
        self.collector.abandon_episodes()
        self.driver.cut_episodes()

    def _timing(self) -> dict[str, float]:
        return {}
