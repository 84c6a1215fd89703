"""Prioritised replay (Schaul et al., arXiv 1511.05952), in its proportional form."""

import dataclasses

import numpy as np

from afterwit.core.rules import Need, on
from afterwit.core.settings import setting
from afterwit.core.state import saved_as
from afterwit.core.steps import Array
from afterwit.maths.arrays import Random
from afterwit.replay.ring import Ring

_LEAST_ERROR = 1e-3  # So that every step may be drawn again.


@dataclasses.dataclass(frozen=True)
class PrioritySettings:
    """Replay buffer"""

    prioritised_replay: bool = setting(
        False,
        "Replay steps with a large TD error more often.",
        needs=[Need(lambda _, run: run["movement_share"] < 1, "movement_share is 1")],
        fixed=True,
        on_host=True,
    )
    priority_exponent: float = setting(
        0.6,
        "Power of the TD error that gives a step's priority; the paper's alpha.",
        above=0,
        most=1,
        needs=[on("prioritised_replay")],
    )
    importance_exponent: float = setting(
        0.4,
        "Initial exponent of prioritised replay's importance weights, which rises to 1; beta.",
        least=0,
        most=1,
        needs=[on("prioritised_replay")],
        has_off=False,
    )


class SumTree:
    """Node i holds the sum of nodes 2i and 2i + 1. The root is node 1, and the leaves come last."""

    def __init__(self, size: int) -> None:
        self._depth = (size - 1).bit_length()
        self._nodes = np.zeros(2 << self._depth)
        self.leaves = self._nodes[1 << self._depth :][:size]

    @property
    def total(self) -> float:
        return float(self._nodes[1])

    def set(self, leaves: Array, values: Array) -> None:
        nodes = leaves + (1 << self._depth)
        self._nodes[nodes] = values
        for _ in range(self._depth):
            nodes = nodes >> 1
            self._nodes[nodes] = self._nodes[2 * nodes] + self._nodes[2 * nodes + 1]

    def find(self, sums: Array) -> Array:
        """The leaves at which the running sum passes each of `sums`."""
        nodes = np.ones(len(sums), dtype=np.int64)
        for _ in range(self._depth):
            left = self._nodes[2 * nodes]
            # Rounding must not lead to a leaf of 0.
            right = (sums >= left) & (self._nodes[2 * nodes + 1] > 0)
            sums, nodes = sums - right * left, 2 * nodes + right
        return nodes - (1 << self._depth)


@saved_as(priorities="leaves", _highest="highest")
class Priorities:
    """A priority for each step. Under hindsight it follows the goal that it was last drawn with."""

    def __init__(self, settings: PrioritySettings, ring: Ring) -> None:
        self._own, self._ring, self._highest = settings, ring, 1.0
        self._tree = SumTree(ring.capacity)

    def add(self, rows: Array, is_step: Array) -> None:
        self._tree.set(rows % self._ring.capacity, is_step * self._highest)

    def draw(self, rng: Random, count: int, progress: float) -> tuple[Array, Array]:
        """Rows, and their importance weights."""
        slots, ring = self._tree.find(rng.random(count) * self._tree.total), self._ring
        beta = 1 - (1 - self._own.importance_exponent) * (1 - progress)
        weights = self._tree.leaves[slots] ** -beta
        rows = ring.start + (slots - ring.start) % ring.capacity
        return rows, (weights / weights.mean()).astype(np.float32)

    def update(self, rows: Array, td_errors: Array) -> None:
        sizes = np.abs(td_errors.ravel(), dtype=np.float64) + _LEAST_ERROR
        priorities = sizes**self._own.priority_exponent
        self._tree.set(rows.ravel() % self._ring.capacity, priorities)
        self._highest = max(self._highest, float(priorities.max()))

    @property
    def priorities(self) -> Array:
        return self._tree.leaves[: self._ring.end]

    @priorities.setter
    def priorities(self, values: Array) -> None:
        self._tree.set(np.arange(len(values)), values)
