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
from afterwit.core.errors import InputError
from afterwit.core.steps import Episode, Steps
from afterwit.drivers.collection import LONGEST_ENDLESS_TEST, Collector, RobotTest
from afterwit.drivers.driver import Cycle, Driver
from afterwit.drivers.pending import PendingSteps
from afterwit.drivers.real_time import RealTime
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

_RECENT = 10  # Training episodes of a robot, whose success makes a test due.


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
    is_tested_in_training: bool = False  # A robot's tests are then learned from.
    real_time: RealTime | None = None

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
            kept = list(self.saver.step_log.since(counters.cycles))
            self._save(clears=False)  # So that even a run killed in its first minute can resume.
            stack.enter_context(self.recorder or contextlib.nullcontext())
            self._record([])
            self._attend_to_a_robot(kept)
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

    def _cycle(self) -> None:
        self._is_mid_cycle, self.counters.updates_before = True, self.counters.updates
        if self.real_time and self.counters.updates >= self.driver.offline_updates:
            self._record(*self.real_time.cycle(self._run))
        else:
            self._record(*self.driver.cycle(self._run))
        self._is_mid_cycle, self.collector.pending = False, PendingSteps()

    def _save(self, clears: bool = True) -> None:
        self.saver.take_snapshot(self.policy())
        self.saver.save()
        if clears:
            self.saver.step_log.clear()

    def _attend_to_a_robot(self, kept: list[tuple[Steps, list[Episode]]]) -> None:
        """`kept` is what it did between the last checkpoint and a kill."""
        driver: Any = self.driver
        for steps, episodes in kept:
            driver.observe(steps)
            count = self.collector.count(steps, episodes, self.settings.action_repeat or 1)
            self._record(episodes, count, {})
        if kept:
            driver.cut_episodes()
            self._save()
        self.saver.step_log.clear()  # It may end in half an entry.

        def on_failure(message: str) -> None:
            self.notices.append(message)
            if self.real_time:
                self.saver.is_wanted = True
            else:  # Its thread is about to wait, so it cannot leave this to the cycle's end.
                self._record([])
                self.saver.save()

        if robot := vars(self.collector.vector).get("robot"):
            robot.on_failure = on_failure
        if self.real_time:
            self.training_envs._with_env = self.real_time.call
            log = self.saver.step_log
            self.real_time.keep = lambda *made: log.append(self.counters.cycles, *made)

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
        is_report_due = counters.has_passed(own.eval_interval) or self._is_over()
        is_report_due |= counters.updates_before < counters.updates == self.driver.offline_updates
        if self.is_tested_in_training and own.until_success:
            recent = [one[2] == 1 for one in counters.unreported_episodes[-_RECENT:]]
            is_report_due |= sum(recent) >= own.until_success * _RECENT
        is_stopped = is_report_due and self._report()
        counters.steps_before = None

        is_save_due = self.saver.is_due(own.checkpoint_seconds)
        is_robot = self.collector.vector.borrowed and self.collector.vector.size == 1
        is_robot &= not self.real_time
        is_snapshot_due = is_save_due or is_report_due or is_robot or self.saver.snapshot.is_stale()
        # Clocks and signals differ between ranks, so they must agree on what follows.
        is_stopped |= self._stop.is_asked() or self._is_over()
        votes = self.group.gather((is_stopped, is_snapshot_due, is_save_due))
        is_stopped, is_snapshot_due, is_save_due = map(any, zip(*votes, strict=True))
        if is_snapshot_due and not is_stopped:
            self._save() if is_save_due else self.saver.take_snapshot(self.policy())
        return not is_stopped

    def _keep_the_policy(self) -> None:
        if self.recorder and self.counters.has_passed(self.settings.save_interval):
            self.recorder.save_policy(self.policy())

    def _finish(self) -> None:
        counters = self.counters
        if self.real_time and not self._is_mid_cycle:
            before, done = counters.steps_before, self.real_time.finish(self._run)
            if done[1]:
                self._record(*done)
            counters.steps_before = before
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
        self.saver.step_log.clear()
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
        own = (
            episodes,
            (taken := self.notices[:]),
            steps,
            self.collector.started,
            self.collector.dropped,
        )
        each_episodes, notices, *counts = zip(*self.group.gather(own), strict=True)
        steps, self.counters.episodes_started, self.counters.episodes_dropped = map(sum, counts)
        episodes = self._with_info_keys([one for theirs in each_episodes for one in theirs])
        del self.notices[: len(taken)]  # A robot may have added one meanwhile.
        self.counters.seconds = time.monotonic() - self._start
        if self.is_tested_in_training:  # A test may run on past the budget.
            steps = min(steps, self.settings.steps - self.counters.steps)
            is_first = episodes and not self.counters.episodes
            if is_first and self.settings.until_success and Score.of(episodes).success_rate is None:
                raise InputError(scoring.NO_FLAG)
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
        test_envs = self.test_envs if tests else None
        require_same_weights(policy, self.group)
        tested, values = scoring.noting_values(policy)
        score = None
        if test_envs and test_envs.borrowed and self.real_time:
            score = self.real_time.call(lambda: self._test(tested, test_envs))
        elif test_envs:
            if test_envs.borrowed and self.collector.vector.borrowed:
                self._cut_episodes()
            score = self._test(tested, test_envs)
        elif tests and self.is_tested_in_training and self.settings.eval_episodes:
            score = self._test_in_training(tested)
        values = [value for theirs in self.group.gather(values) for value in theirs]
        counters.seconds = time.monotonic() - self._start
        latest = score or (Score.of(played) if (played := counters.unreported_episodes) else None)
        row = counters.next_row(score, values, self._timing())
        if self.recorder:
            self.recorder.report(row, policy, latest)
        with self.training_envs._opened(counters.env_changes):
            return bool(self.recorder and self.recorder.call_back(policy, self.training_envs))

    def _test(self, policy: Policy, envs: Vector) -> Score:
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

    def _test_in_training(self, policy: Policy) -> Score:
        """The policy stays as it is, while the learner goes on with its steps."""

        def play(seeds: Iterator[int], count: int) -> list[Episode]:
            while len(test.episodes) < count and not any(one.cut for one in test.episodes):
                if self._stop.is_asked():
                    raise interrupts.Abandoned
                self._cycle()
                self._keep_the_policy()
                if self.saver.is_due(self.settings.checkpoint_seconds):
                    self._save()
                elif not self.real_time:
                    self.saver.take_snapshot(self.policy())
            played, test.episodes[:count] = test.episodes[:count], []
            return self._with_info_keys([one for one, _ in zip(played, seeds, strict=False)])

        if not self.real_time:
            self._cut_episodes()
        driver: Any = self.driver
        test, learned = RobotTest(policy._actor), (driver.state, driver.moments)
        self._run.test = test
        try:
            return test_policy(play, self.settings, self.counters, at_a_time=1)
        finally:
            self._run.test = None
            if self.counters.solved:  # The run ends with the policy that was confirmed.
                driver.state, driver.moments = learned

    def _cut_episodes(self) -> None:
        self.collector.abandon_episodes()
        self.driver.cut_episodes()

    def _timing(self) -> dict[str, float]:
        """Of a robot on the clock, since the run was started or resumed."""
        if not (self.settings.control_rate and (robot := vars(self.collector.vector).get("robot"))):
            return {}
        made = getattr(self.driver, "updates", 0) / max(self.counters.steps, 1)
        late = {"late_actions": robot.late_actions, "longest_wait": robot.longest_wait}
        return late | {"updates_per_step": made}
