"""A bonus for progress towards the goal, by the straight way or by the shortest known route.

A step's progress tells at once what Q would take many updates to spread back from the goal. In a
maze the straight way misleads, so the places that the achieved goal has passed make a map.
"""

import dataclasses
import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from afterwit.additions.movement import LEAST_MOVE, Movement
from afterwit.core.settings import setting
from afterwit.core.state import saved_as
from afterwit.core.steps import Array

if TYPE_CHECKING:
    from scipy.spatial import KDTree

_MOST_PLACES = 1000  # Beyond them, the map's grid is made coarser.
_GROWTH = 0.05  # Of the buffer, between measurements.
# The quantile of a move's length that earns the whole bonus. Paying for more speed makes walkers
# fall over.
_TOP_SPEED = 0.7
_STRAIGHT = -1  # In place of a waypoint: head for the goal itself.


@dataclasses.dataclass(frozen=True)
class ProgressSettings:
    """Additions: progress"""

    progress_bonus: float = setting(
        0.0, "The learner's bonus for a step that brings the goal nearer.", least=0, below=1
    )
    plan_routes: bool = setting(
        False,
        "Measure that progress along the shortest route through places that were visited, as a "
        "maze needs, and not along the straight way.",
    )

    def idle(self) -> dict[str, str]:
        return {} if self.progress_bonus else {"plan_routes": "progress_bonus is 0"}


@saved_as(_top_speed="progress/top_speed", _measured_at="progress/measured_at")
class Progress(Movement):
    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._top_speed, self._measured_at = 1.0, 0

    def bonus(self, rows: Array, goals: Array) -> Array:
        """Standing still earns half of it, and going away at top speed nothing."""
        if self.end - self._measured_at > _GROWTH * min(self._measured_at, self.capacity):
            stored, self._measured_at = np.arange(self.start, self.end), self.end
            has_next = self.take("steps_left", stored) > 0
            self.measure(self.take("achieved_goal", stored), np.flatnonzero(has_next))
        start, end = self.take("achieved_goal", rows), self.take("achieved_goal", rows + 1)
        aim = self.aim(start, goals)
        progress = (self._distance(start, aim) - self._distance(end, aim)) / self._top_speed
        bonus = self.settings[ProgressSettings].progress_bonus * (1 + progress.clip(-1, 1)) / 2
        return np.asarray(super().bonus(rows, goals) + bonus).clip(max=1)

    def measure(self, achieved: Array, steps: Array) -> None:
        """Each of `steps` leads from that row of `achieved` to the next."""
        speeds = self._distance(achieved[steps], achieved[steps + 1])
        if len(moves := speeds[speeds > LEAST_MOVE / 10]):
            self._top_speed = float(np.quantile(moves, _TOP_SPEED))

    def aim(self, start: Array, goals: Array) -> Array:
        return goals

    def _distance(self, start: Array, end: Array) -> Array:
        offset = self._geometry.offset(start, end) / self._tolerance
        return np.asarray(np.linalg.norm(offset, axis=1))


@dataclasses.dataclass(frozen=True, eq=False)
class Map:
    """All lengths are in tolerances."""

    places: Array
    waypoints: Array  # As [to, from], the place to head for next.

    @staticmethod
    def of(points: Array, steps: Array) -> "Map":
        """Each of `steps` leads from that row of `points` to the next, and is taken both ways."""
        from scipy.sparse import coo_array, csgraph  # Slow to import.

        cells = _cells(points)
        sums = np.stack([np.bincount(cells, column) for column in points.T], axis=1)
        places = sums / np.bincount(cells)[:, None]
        crossings = np.ones(len(steps)), (cells[steps], cells[steps + 1])
        links = coo_array(crossings, shape=(len(places),) * 2).tocsr()
        links += links.T
        # Links over two cells let a way run at a slant to the grid. A toll makes it prefer them.
        first, second = (links + links @ links).nonzero()
        lengths = np.linalg.norm(places[first] - places[second], axis=1) + 0.1
        graph = coo_array((lengths, (first, second)), shape=links.shape).tocsr()
        _, waypoints = csgraph.dijkstra(graph, return_predecessors=True)
        waypoints[(waypoints < 0) | (waypoints == np.arange(len(places))[:, None])] = _STRAIGHT
        return Map(places, waypoints.astype(np.int16))

    def aim(self, start: Array, goal: Array) -> Array:
        """The next waypoint on each way, or the goal itself."""
        waypoint = self.waypoints[self._nearest.query(goal)[1], self._nearest.query(start)[1]]
        return np.where(waypoint[:, None] == _STRAIGHT, goal, self.places[waypoint])

    @functools.cached_property
    def _nearest(self) -> "KDTree":
        from scipy.spatial import KDTree

        return KDTree(self.places)


@saved_as(_saved_map="progress/map")
class Routes(Progress):
    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.map = Map(np.zeros(0), np.zeros(0))
        # A number that the reward ignores has an infinite tolerance, which could not be undone.
        self._unit = self._tolerance.clip(max=1e20)

    def measure(self, achieved: Array, steps: Array) -> None:
        super().measure(achieved, steps)
        self.map = Map.of(achieved / self._unit, steps)

    def aim(self, start: Array, goals: Array) -> Array:
        return np.asarray(self.map.aim(start / self._unit, goals / self._unit) * self._unit)

    @property
    def _saved_map(self) -> dict[str, Array]:
        return dataclasses.asdict(self.map)

    @_saved_map.setter
    def _saved_map(self, arrays: dict[str, Array]) -> None:
        self.map = Map(**arrays)


def _cells(points: Array) -> Array:
    """Numbers each point's cell, on a grid of one tolerance, or as much coarser as is needed."""
    size = 1.0
    while True:
        corners = np.floor(points / size)
        # Few steps leave their cell, and sorting rows is slow.
        enters = np.r_[True, (corners[1:] != corners[:-1]).any(axis=1)]
        found, cells = np.unique(corners[enters], axis=0, return_inverse=True)
        if len(found) <= _MOST_PLACES or size > np.abs(points).max():
            return np.asarray(cells.ravel()[enters.cumsum() - 1])
        size *= 1.25
