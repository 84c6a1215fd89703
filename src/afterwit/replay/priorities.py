"""Prioritised replay (Schaul et al., arXiv 1511.05952), in its proportional form."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from afterwit.core.settings import setting
from afterwit.core.steps import Array
from afterwit.replay.buffer import Buffer

_LEAST_ERROR = 1e-3  # So that every step may be drawn again.


@dataclasses.dataclass(frozen=True)
class PrioritySettings:
    prioritised_replay: bool = setting(False, "Draw steps more often the larger their TD error.")
    priority_exponent: float = setting(
        0.6, "The power of the error that gives a priority; the paper's alpha.", above=0, most=1
    )
    importance_exponent: float = setting(
        0.4, "How much of the bias is undone at first; it rises to 1. Beta.", least=0, most=1
    )

    def idle(self) -> dict[str, str]:
        names = () if self.prioritised_replay else ("priority_exponent", "importance_exponent")
        return dict.fromkeys(names, "prioritised_replay is off")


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
            right = (sums >= left) & (
                self._nodes[2 * nodes + 1] > 0
            )  # Rounding must not lead to 0.
            sums, nodes = sums - right * left, 2 * nodes + right
        return nodes - (1 << self._depth)


class Priorities:
    """A priority for each step. Under hindsight it follows the goal that it was last drawn with."""

    def __init__(self, settings: PrioritySettings, buffer: Buffer) -> None:
        self._settings, self._buffer = settings, buffer
        self._tree = SumTree(buffer.capacity)
        self._highest = 1.0

    def add(self, rows: Array, is_step: Array) -> None:
        self._tree.set(rows % self._buffer.capacity, is_step * self._highest)

    def draw(self, rng: np.random.Generator, count: int, progress: float) -> tuple[Array, Array]:
        """Rows, and their importance weights, which average 1."""
        slots, start = self._tree.find(rng.random(count) * self._tree.total), self._buffer.start
        beta = 1 - (1 - self._settings.importance_exponent) * (1 - progress)
        weights = self._tree.leaves[slots] ** -beta
        rows = start + (slots - start) % self._buffer.capacity
        return rows, (weights / weights.mean()).astype(np.float32)

    def update(self, rows: Array, errors: Array) -> None:
        sizes = np.abs(errors, dtype=np.float64) + _LEAST_ERROR
        priorities = sizes**self._settings.priority_exponent
        self._tree.set(rows % self._buffer.capacity, priorities)
        self._highest = max(self._highest, float(priorities.max()))

    def state(self) -> dict[str, Array]:
        return {"leaves": self._tree.leaves[: self._buffer.end], "highest": np.array(self._highest)}

    def restore(self, state: Mapping[str, Array]) -> None:
        self._tree.set(np.arange(len(state["leaves"])), state["leaves"])
        self._highest = float(state["highest"])
