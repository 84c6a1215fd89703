"""The loop for a robot, whose every step is dear, and for one that is on the clock."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from afterwit.core import interrupts
from afterwit.core.errors import InputError
from afterwit.core.steps import Episode, Steps
from afterwit.drivers.collection import RobotTest
from afterwit.drivers.driver import Done
from afterwit.drivers.off_policy import OffPolicyDriver
from afterwit.drivers.real_time import RealTime
from afterwit.envs.robot import Robot
from afterwit.formats import folder
from afterwit.formats.policy import Policy
from afterwit.formats.step_log import StepLog
from afterwit.run import scoring
from afterwit.run.loop import Loop
from afterwit.run.scoring import Score
from afterwit.run.testing import test_policy

_RECENT = 10  # Training episodes, whose success makes a test due.


class RobotLoop(Loop):
    """With `eval_episodes` and no `test_envs`, it plays tests as it does training episodes."""

    driver: Any

    @property
    def _robot(self) -> Robot | None:
        return vars(self.collector.vector).get("robot")

    @property
    def _learns_from_tests(self) -> bool:
        return bool(self.settings.eval_episodes and not self.test_envs)

    def _begin(self) -> None:
        super()._begin()
        if isinstance(self.driver, OffPolicyDriver):
            self._take_logged_steps()
        if self._robot:
            self._robot.on_failure = self._on_failure

    @functools.cached_property
    def _log(self) -> StepLog:
        return StepLog(self.saver.path / folder.CHECKPOINT / "steps.log")

    def _take_logged_steps(self) -> None:
        """Those that a run in real time made between its last save and a kill."""
        if kept := list(self._log.since(self.driver.steps)):
            steps = Steps.join([step for step, _ in kept], np.concatenate)
            episodes = [one for _, ended in kept for one in ended]
            self.driver.observe(steps)
            self.driver.cut_episodes()
            count = self.collector.count(steps, episodes, self.settings.action_repeat or 1)
            self._record(episodes, count, {})
            self._save()
        self._log.drop_before(self.driver.steps)

    def _on_failure(self, message: str) -> None:
        """The robot's thread is about to wait, so this cannot be left to the cycle's end."""
        self.notices.append(message)
        self._record([])
        self.saver.save()

    def _is_report_due(self) -> bool:
        target = self.settings.until_success if self._learns_from_tests else None
        hits = sum(
            Episode(*one).success == 1 for one in self.counters.unreported_episodes[-_RECENT:]
        )
        return super()._is_report_due() or bool(target and hits >= target * _RECENT)

    def _is_snapshot_due(self) -> bool:
        return True

    def _record(
        self, episodes: list[Episode], steps: int = 0, metrics: Mapping[str, float] | None = None
    ) -> None:
        if self._learns_from_tests:  # A test may run on past the budget.
            steps = min(steps, self.settings.steps - self.counters.steps)
            is_first = episodes and not self.counters.episodes
            if is_first and self.settings.until_success and Score.of(episodes).success_rate is None:
                raise InputError(scoring.NO_FLAG)
        super()._record(episodes, steps, metrics)

    def _score(self, policy: Policy) -> Score | None:
        """The tested policy stays as it is, while the learner goes on with its steps."""
        if not self._learns_from_tests:
            return super()._score(policy)

        def play(seeds: Iterator[int], count: int) -> list[Episode]:
            test.asked += count
            while len(test.episodes) < count and not any(one.cut for one in test.episodes):
                if self._stop.is_asked():
                    raise interrupts.Abandoned
                self._cycle()
                self._keep_the_policy()
                if self.saver.is_due(self.settings.checkpoint_seconds):
                    self._save()
                elif self._is_snapshot_due():
                    self.saver.take_snapshot(self.policy())
            played, test.episodes[:count] = test.episodes[:count], []
            return self._with_info_keys([one for one, _ in zip(played, seeds, strict=False)])

        self._cut_episodes()
        test, learned = RobotTest(policy._actor), (self.driver.state, self.driver.moments)
        self._run.test = test
        try:
            score = test_policy(play, self.settings, self.counters, at_a_time=1)
        finally:
            self._run.test = None
        if self.counters.solved:  # The run ends with the policy that was confirmed.
            self.driver.state, self.driver.moments = learned
        return score

    def _timing(self) -> dict[str, float]:
        """The waits are those since the run was started or resumed."""
        if not (self.settings.control_rate and (robot := self._robot)):
            return {}
        made = getattr(self.driver, "updates", 0) / max(self.counters.steps, 1)
        late = {"late_actions": robot.late_actions, "longest_wait": robot.longest_wait}
        return late | {"updates_per_step": made}


class RealTimeLoop(RobotLoop):
    """It runs on a thread of its own, and the robot goes on whatever it does."""

    def run(self) -> None:
        self._clock = RealTime(self.driver, self.collector, self._log.append)
        self.training_envs._with_env = self._clock.call
        self._clock.serve(super().run)

    def _drive(self) -> Done:
        if self.counters.updates < self.driver.offline_updates:
            return super()._drive()
        return self._clock.cycle(self._run)

    def _save(self) -> None:
        super()._save()
        self._log.drop_before(self.driver.steps)

    def _on_failure(self, message: str) -> None:
        self.notices.append(message)
        self.saver.is_wanted = True

    def _is_snapshot_due(self) -> bool:
        """No cycle is abandoned once the robot has started."""
        return not self.counters.steps

    def _cut_episodes(self) -> None:
        """The robot's thread ends its own."""

    def _score(self, policy: Policy) -> Score | None:
        score = super()._score
        if self.test_envs and self.test_envs.borrowed:
            return self._clock.call(lambda: score(policy))
        return score(policy)

    def _finish(self) -> None:
        before, done = self.counters.steps_before, self._clock.finish(self._run)
        if done[1]:
            self._record(*done)
            self.counters.steps_before = before
        super()._finish()
        self._log.drop_before(self.driver.steps)
