"""Saving a run. What is written is a snapshot from between two cycles, never half of one."""

import contextlib
import copy
import dataclasses
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from afterwit.core import files
from afterwit.core.errors import Error
from afterwit.drivers.collection import Collector
from afterwit.drivers.driver import Driver
from afterwit.formats import folder, model, trees
from afterwit.formats.checkpoint import Checkpoint
from afterwit.formats.policy import Policy
from afterwit.ranks.group import Group
from afterwit.run.counters import Counters

_MOST_OF_THE_TIME = 0.03  # Where cycles are very short, several pass between two snapshots.


class Snapshot:
    """A copy of the run in memory, to be saved if a later cycle is abandoned."""

    def __init__(
        self, driver: Driver, collector: Collector, counters: Counters, policy: Policy
    ) -> None:
        start = time.thread_time()
        self.state = trees.to_arrays(driver) | trees.to_arrays(collector, "envs")
        self.policy, self.cycles = policy, counters.cycles
        self.counters = {name: copy.copy(value) for name, value in vars(counters).items()}
        # The replay only gains rows, so their numbers are enough.
        self.rows = range(driver.replay.start, driver.replay.end) if driver.replay else range(0)
        self._stale_at = time.monotonic() + (time.thread_time() - start) / _MOST_OF_THE_TIME

    def is_stale(self) -> bool:
        return time.monotonic() >= self._stale_at


@dataclasses.dataclass
class Saver:
    """All ranks must call its methods together."""

    driver: Driver
    collector: Collector
    counters: Counters
    group: Group
    params: Mapping[str, Any]
    path: Path
    checkpoint: Checkpoint
    is_wanted: bool = False  # A save, as soon as can be.

    def take_snapshot(self, policy: Policy) -> None:
        self.snapshot = Snapshot(self.driver, self.collector, self.counters, policy)

    def is_due(self, seconds: float) -> bool:
        """After `seconds`, or sooner if the replay buffer would overwrite rows not yet on disk."""
        if replay := self.driver.replay:
            unsaved = self.checkpoint.unsaved(range(replay.start, replay.end))
            if 2 * len(unsaved) > replay.capacity:
                return True
        return self.is_wanted or time.monotonic() - self._last_save >= seconds

    def abandon_cycle(self) -> None:
        """Sets the counters back to the snapshot's. Only the steps of an env instance are kept."""
        snapshot = self.snapshot
        if snapshot.cycles == self.counters.cycles:
            snapshot.counters["log_bytes"] = self.counters.log_bytes  # It may have logged notices.
            if self.collector.pending.rows:
                with contextlib.suppress(Error):  # The env may be past reading.
                    self.collector.moments.merge()
                snapshot.state |= trees.to_arrays(self.collector, "envs")
        vars(self.counters).update(snapshot.counters)

    def save(self) -> None:
        """Writes the snapshot, unless an abandoned cycle has overwritten its unsaved replay."""
        snapshot, replay = self.snapshot, self.driver.replay
        require_same_weights(snapshot.policy, self.group)
        unsaved = self.checkpoint.unsaved(snapshot.rows)
        if not any(self.group.gather(bool(replay and unsaved and unsaved[0] < replay.start))):
            spaces = dataclasses.asdict(snapshot.policy._actor.spaces)
            header = {"params": self.params, "tally": vars(self.counters), "spaces": spaces}
            self.checkpoint.save(snapshot.state, replay, snapshot.rows, header)
            self.saved_steps = self.counters.steps
        if self.group.leads:
            snapshot.policy.save(self.path / folder.MODEL)
            if learned := self.driver.learned():
                folder.begin(self.path, {**self.params, **learned})
        self._last_save, self.is_wanted = time.monotonic(), False


def require_same_weights(policy: Policy, group: Group) -> None:
    if group.size > 1:
        sums = group.gather(files.checksum(model.arrays_of(policy._actor)))
        if differing := [rank for rank, one in enumerate(sums) if one != sums[0]]:
            raise Error(
                f"The weights of rank {differing[0]} differ from rank 0's; all machines "
                "need the same kind of processor and the same packages."
            )
