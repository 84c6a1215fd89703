"""A robot that never waits: it acts on the caller's thread, and the run goes on beside it."""

import collections
import contextvars
import functools
import gc
import itertools
import math
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

import numpy as np

from afterwit.core import cores, interrupts
from afterwit.core.steps import Episode, Steps
from afterwit.drivers.collection import Collector, RobotTest
from afterwit.drivers.driver import Cycle, Done
from afterwit.drivers.off_policy import OffPolicyDriver
from afterwit.envs.robot import then_holding

T = TypeVar("T")
Keep = Callable[[int, Steps, list[Episode]], None]  # Gets each step at once, with its number.

_CYCLE_SECONDS = 0.2  # Between new weights for the robot, and new steps for the learner.
_MOST_AHEAD = 2  # Episodes of a test. No budget ends those, so a quick env might never stop.


class RealTime:
    """`serve` and `_play` are the robot's thread. All else is called by the run's."""

    def __init__(self, driver: OffPolicyDriver, collector: Collector, keep: Keep) -> None:
        self._driver, self._collector, self._keep = driver, collector, keep
        self._jobs = queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None]()
        # Each step, with any episode that it ends and the test that it is of. None cuts an episode.
        self._made = collections.deque[tuple[Steps, list[Episode], RobotTest | None] | None]()
        self._playing: Future[None] | None = None
        self._pauses = self._halts = False
        self._actions_left, self._updates = 0, 1
        driver.is_bottleneck = cores.available() > 2  # Sampling ahead must leave the robot a core.

    def serve(self, run: Callable[[], None]) -> None:
        """The env stays on this thread, as one with a window requires, and `run` gets another."""
        outcome = Future[None]()

        def work() -> None:
            _settle(outcome, run)
            self._halts = True
            self._jobs.put(None)

        with interrupts.stop_requests(), cores.taking_short_turns():
            context = contextvars.copy_context()
            threading.Thread(target=context.run, args=[work], daemon=True).start()
            try:
                while job := self._jobs.get():
                    _settle(*job)
            finally:
                gc.unfreeze()
            outcome.result()

    def call(self, function: Callable[[], T]) -> T:
        """On the robot's thread, once any episode under way has ended."""
        self._pauses = True
        return self._submit(function).result()

    def cycle(self, run: Cycle) -> Done:
        driver, start = self._driver, time.monotonic()
        with run.stop.learning(math.inf if self._playing else 0):  # The first may clone demos.
            self._explore = driver.explorer(run.counters.cycles)
        if not self._playing:
            driver.wait_until_compiled()
            gc.collect()
            gc.freeze()  # Or a full collection would stop all threads for a tenth of a second.
        if (not self._playing or self._playing.done()) and not self._made:
            if self._playing:
                self._playing.result()
            self._pauses, self._actions_left = False, run.actions_left(run.counters.steps)
            self._playing = self._submit(functools.partial(self._play, run, driver.steps))
        # It takes as many updates as fit into a cycle, and is never abandoned halfway.
        before, driver.updates_due = driver.updates, self._updates * driver.is_learning
        metrics = run.learning(driver.learn, run.progress, math.inf)
        if driver.updates > before:
            speed = min(2.0, _CYCLE_SECONDS / (time.monotonic() - start))
            self._updates = driver.in_whole_calls(self._updates * speed)
        else:
            time.sleep(_CYCLE_SECONDS / 10)
        return *self._take(run), metrics

    def finish(self, run: Cycle) -> Done:
        """Stops the robot where it is."""
        self._halts = True
        if self._playing:
            self._playing.result()
        return *self._take(run), {}

    def _take(self, run: Cycle) -> tuple[list[Episode], int]:
        episodes, count, driver = list[Episode](), 0, self._driver
        # Only the steps so far, as the robot may make the next before these are stored.
        taken = collections.deque(self._made.popleft() for _ in range(len(self._made)))
        while taken:
            rows, ended, own = list[Steps](), list[Episode](), list[Episode]()
            while taken and (made := taken.popleft()):
                rows.append(made[0])
                ended += made[1]
                (made[2].episodes if made[2] else own).extend(made[1])
            if rows:
                driver.observe(steps := Steps.join(rows, np.concatenate))
                count += self._collector.count(steps, ended, run.settings.action_repeat)
            if made is None:
                driver.cut_episodes()
            episodes += own
        return episodes, count

    def _play(self, run: Cycle, first: int) -> None:
        collector, test, numbers = self._collector, None, itertools.count(first)
        with run.stop.playing(unless=lambda: self._halts), then_holding(collector.vector):
            try:
                while True:
                    if collector.is_between_episodes:
                        if self._pauses:
                            return
                        if (test := run.test) and test.played >= test.asked + _MOST_AHEAD:
                            test = None
                        collector.test = test
                    if not test and self._actions_left <= 0:
                        return
                    explore = test.explore if test else self._explore
                    gives_up = (
                        collector.is_endless if run.test or self._pauses else self._driver.gives_up
                    )
                    step, ended = collector.collect(explore, 1, gives_up=gives_up)
                    self._made.append((step, ended, test))
                    self._keep(next(numbers), step, [] if test else ended)
                    self._actions_left -= 1
                    if test:
                        test.played += len(ended)
            finally:
                collector.abandon_episodes()
                self._made.append(None)

    def _submit(self, function: Callable[[], T]) -> Future[T]:
        future, context = Future[T](), contextvars.copy_context()
        self._jobs.put((future, lambda: context.run(function)))
        return future


def _settle(future: Future[T], function: Callable[[], T]) -> None:
    try:
        future.set_result(function())
    except BaseException as error:
        future.set_exception(error)
