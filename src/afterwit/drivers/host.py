"""A cycle on the host: collect steps and learn, side by side if the driver allows it."""

import abc
import contextlib
import functools
from collections.abc import Mapping

from afterwit.core import cores
from afterwit.core.steps import Array, Steps
from afterwit.drivers.collection import Explorer
from afterwit.drivers.driver import GRACE, Cycle, Done, Driver
from afterwit.envs.robot import then_holding

_GRACE_OF_AN_INSTANCE = 0.2  # It may be a robot.


class HostDriver(Driver):
    one_episode = False  # Whether a cycle stops early where an episode ends.
    overlap = False  # Whether `learn` may run on another thread while the next steps are collected.
    is_bottleneck = True  # Whether the last cycle waited for `learn`. No result may depend on it.

    def cycle(self, run: Cycle) -> Done:
        collector, stop, vector = run.collector, run.stop, run.collector.vector
        grace = _GRACE_OF_AN_INSTANCE if vector.borrowed else GRACE
        learn = functools.partial(run.learning, self.learn, run.progress, grace)
        with stop.learning(grace):  # The first may clone demonstrations.
            explore = self.explorer(run.counters.cycles)
        test = collector.test = run.test
        pending = collector.pending if vector.borrowed or collector.pending.rows else None
        # With overlap, each side waits for the other, so results never depend on their speeds.
        with cores.taking_short_turns() if self.overlap else contextlib.nullcontext():
            if self.overlap:
                vector.threads = max(1, cores.available() - cores.for_learning())
                learning = run.learner_thread.submit(learn)
                learning.add_done_callback(lambda _: setattr(vector, "threads", cores.available()))
            with stop.playing(grace), then_holding(vector):
                steps, episodes = collector.collect(
                    test.explore if test else explore,
                    self.cycle_length if test else run.length(self, run.counters.steps),
                    one_episode=self.one_episode,
                    pending=pending,
                    gives_up=collector.is_endless if test else self.gives_up,
                )
        if self.overlap:
            self.is_bottleneck = not learning.done()
            metrics = learning.result()
            stop.agree()
            metrics = {**metrics, **self.diagnose(steps)}
            self.observe(steps)
        else:
            stop.agree()
            self.observe(steps)
            metrics = {**self.diagnose(steps), **learn()}
        if test:
            test.episodes += episodes
        count = collector.count(steps, episodes, run.settings.action_repeat)
        return [] if test else episodes, count, metrics

    @abc.abstractmethod
    def explorer(self, cycle: int) -> Explorer:
        """How to act in this cycle. Later learning does not change it."""

    def gives_up(self) -> Array | bool:
        """Which envs' episodes are to be cut short after the actions that were just chosen."""
        return False

    @abc.abstractmethod
    def observe(self, steps: Steps) -> None:
        """Takes in a cycle's steps. Never called during `learn`."""

    @abc.abstractmethod
    def learn(self, cycle: int, progress: float) -> Mapping[str, float]:
        """Makes the updates that are due, `progress` of the way (0 to 1) through any schedule."""

    def diagnose(self, steps: Steps) -> Mapping[str, float]:
        """What else to log of a cycle's steps. Never called during `learn`."""
        return {}
