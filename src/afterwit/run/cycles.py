"""One cycle of a run."""

from typing import Any

from afterwit.drivers.driver import Cycle, Done


class Cycles:
    def __init__(self, driver: Any, collector: Any, group: Any, *rest: Any) -> None:
        self._driver, self._collector, self._rest = driver, collector, rest

    def run_one(self, counters: Any) -> Done:
        counters.updates_before = counters.updates
        done: Done = self._driver.cycle(Cycle(self._collector, counters, *self._rest))
        return done
