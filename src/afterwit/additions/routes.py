"""Progress along the shortest known route. In a maze the straight way misleads, so the places that
the achieved goal has passed make a map.
"""

import dataclasses
import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from afterwit.additions.progress import Progress
from afterwit.core.state import saved_as
from afterwit.core.steps import Array
from afterwit.goals.task import Goals
from afterwit.maths.moments import Tensor
from afterwit.replay.sampler import Drawn

if TYPE_CHECKING:
    from scipy.spatial import KDTree

_MOST_PLACES = 1000  # Beyond them, the map's grid is made coarser.
_STRAIGHT = -1  # In place of a waypoint: head for the goal itself.


class Routes(Progress):
    def first(self, envs: int, task: Goals) -> dict[str, Any]:
        return super().first(envs, task) | {"map": Map(np.zeros(0), np.zeros(0))}

    def surveyed(self, achieved: Array, steps: Array, task: Goals) -> dict[str, Any]:
        found = Map.of(achieved / _unit(task), steps)
        return super().surveyed(achieved, steps, task) | {"map": found}

    def aim(self, steps: Drawn, goals: Tensor) -> Tensor:
        known, unit = steps.statistics["progress"]["map"], _unit(steps.task)
        return known.aim(steps.before("achieved_goal") / unit, goals / unit) * unit


def _unit(task: Any) -> Tensor:
    """A number that the reward ignores has an infinite tolerance, which could not be undone."""
    return task.tolerance.clip(max=1e20)


@saved_as(places="places", waypoints="waypoints")
@dataclasses.dataclass(eq=False)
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
