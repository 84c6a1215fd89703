"""One cycle of a run: collect steps and learn, side by side if the driver allows it."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from typing import Any

from afterwit.config.run_settings import RunSettings
from afterwit.core import cores
from afterwit.core.steps import Episode
from afterwit.drivers.collection import Collector
from afterwit.drivers.compiled.driver import CompiledDriver
from afterwit.drivers.driver import Driver
from afterwit.ranks.group import Group
from afterwit.run.counters import Counters
from afterwit.run.stopping import Stop

# Seconds in which a cycle may still finish after a request to stop. An instance may be a robot.
_GRACE, _GRACE_OF_AN_INSTANCE = 1.0, 0.2
_OFFLINE_UPDATES = 500  # In a cycle, at most.


@dataclasses.dataclass
class Cycles:
    driver: Driver
    collector: Collector
    group: Group
    settings: RunSettings
    learning_rate: Callable[[float], Any]  # At a share of the budget.
    stop: Stop
    learner_thread: Executor  # The envs stay on the caller's, as those with a window require.

    def run_one(self, counters: Counters) -> tuple[list[Episode], int, Mapping[str, float]]:
        """Returns this rank's finished episodes, its steps, and the learner's metrics."""
        driver, collector, stop = self.driver, self.collector, self.stop
        counters.updates_before = counters.updates
        if counters.updates < driver.offline_updates:
            return [], 0, self._pretrain(counters)
        if isinstance(driver, CompiledDriver):
            played = driver.play(counters.steps, self.settings, counters.progress)
            collector.dropped = driver.dropped
            return played

        budget, vector = self.settings.steps, collector.vector
        cycle, progress = counters.cycles, counters.progress(budget)
        length = min(driver.cycle_length, math.ceil((budget - counters.steps) / driver.num_envs))
        grace = _GRACE_OF_AN_INSTANCE if vector.borrowed else _GRACE

        def learn() -> Mapping[str, float]:
            with stop.learning(grace):
                rate = float(str(self.learning_rate(progress)))  # As 0.001, not 0.00100000004.
                return {"learning_rate": rate, **driver.learn(cycle, progress)}

        if driver.is_offline:
            driver.schedule_updates(length)
            return [], length * self.group.share(driver.num_envs), learn()

        with stop.learning(grace):  # The first may clone demonstrations.
            explore = driver.explorer(cycle)
        pending = collector.pending if vector.borrowed or collector.pending.rows else None
        # With overlap, each side waits for the other, so results never depend on their speeds.
        with cores.taking_short_turns() if driver.overlap else contextlib.nullcontext():
            if driver.overlap:
                vector.threads = max(1, cores.available() - cores.for_learning())
                learning = self.learner_thread.submit(learn)
                learning.add_done_callback(lambda _: setattr(vector, "threads", cores.available()))
            with stop.playing(grace):
                steps, episodes = collector.collect(
                    explore,
                    length,
                    one_episode=driver.one_episode,
                    pending=pending,
                    gives_up=driver.gives_up,
                )
        if driver.overlap:
            driver.is_bottleneck = not learning.done()
            metrics = learning.result()
            stop.agree()
            metrics = {**metrics, **driver.diagnose(steps)}
            driver.observe(steps)
        else:
            stop.agree()
            driver.observe(steps)
            metrics = {**driver.diagnose(steps), **learn()}
        return episodes, collector.count(steps), metrics

    def _pretrain(self, counters: Counters) -> Mapping[str, float]:
        own, done, budget = self.settings, counters.updates, self.driver.offline_updates
        intervals = _OFFLINE_UPDATES, own.eval_interval, own.save_interval, own.video_interval
        count = min(budget - done, *(one - done % one for one in intervals if one))
        with self.stop.learning(_GRACE):
            rate = float(str(self.learning_rate(done / budget)))
            metrics = self.driver.pretrain(counters.cycles, count, done / budget)
        counters.updates += count
        return {"learning_rate": rate, **metrics}
