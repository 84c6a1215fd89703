"""Attention to the steps that move the achieved goal.

Until the robot touches the object, every hindsight goal is already met and teaches nothing.
All lengths are fractions of the goal's tolerance, which comes from probing the reward.
"""

import dataclasses
import functools
from typing import Any

import numpy as np

from afterwit.additions.features import FeatureSettings
from afterwit.algorithms.her import HindsightBuffer
from afterwit.core.errors import InputError
from afterwit.core.settings import setting
from afterwit.core.state import saved_as
from afterwit.core.steps import Array, Steps
from afterwit.maths.moments import Tensor
from afterwit.replay.ring import Layout, RowSet

LEAST_MOVE = 1 / 25
_WHAT_MOVES = ("count_coasting", "settling_steps")
LEAD_UP = 8  # Steps up to a move that count as leading to it.
RECENT_EPISODES = 40
FULL_BONUS_BELOW, NO_BONUS_ABOVE = 0.4, 0.9  # Shares of recent episodes with a move.
_CELL = 0.8
_CELL_AXES = 3  # A grid of more would never be visited twice, so longer goals are projected.
CELLS = 2**16  # Cells are hashed into a table. Cell 0 stands for all that are out of bounds.
_HASH = np.array([1, 41, 41 * 43])
FAMILIAR = 10  # Visits after which a cell's novelty has fallen by 30%.
# Episodes over which the approach bonus ends, as its tip may be a bad guess.
GIVING_UP = (120, 200)
LEAST_ODDS = 0.02  # Of drawing a move, however familiar.
_FARTHEST_NEAR_MISS = 32  # Tolerances.
CANDIDATES = 4  # Moves drawn for each that is kept, so that weighing them takes constant time.


@dataclasses.dataclass(frozen=True)
class MovementSettings:
    """Additions: movement"""

    movement_share: float = setting(
        0.75,
        "Share of a batch drawn from the steps that lead up to a move of the achieved goal.",
        least=0,
        most=1,
    )
    count_coasting: bool = setting(
        True, "Count any movement of the achieved goal as a move. If off, only speeding up counts."
    )
    settling_steps: int = setting(
        0,
        "Steps at an episode's start in which an object drops into place, which is no move.",
        least=0,
    )
    movement_bonus: float = setting(
        0.7,
        "The learner's bonus for moving the achieved goal; it fades as moves become common.",
        least=0,
        most=1,
    )
    novelty_bonus: float = setting(
        0.8,
        "The learner's bonus for a move into a rarely visited part of the goals' range.",
        least=0,
        most=1,
    )
    closeness_bonus: float = setting(
        0.0,
        "The learner's bonus for a near miss. It suits goals that random play never comes near.",
        least=0,
        below=1,
    )
    approach_bonus: float = setting(
        0.0,
        "The learner's bonus for bringing the robot's tip near the object, until moves are common.",
        least=0,
        below=1,
    )
    approach_from: tuple[int, ...] = setting(
        (), "Indices of the tip's position in the flat observation, for approach_bonus."
    )
    approach_to: tuple[int, ...] = setting(
        (),
        "Indices of the object's position, where the achieved goal's follow the observation's. "
        "Leave it empty if approach_from is the offset between the two.",
    )

    def idle(self) -> dict[str, str]:
        used = self.movement_share or self.movement_bonus or self.novelty_bonus
        idle = {} if used else dict.fromkeys(_WHAT_MOVES, "nothing attends to movement")
        if not self.approach_bonus:
            return idle | dict.fromkeys(("approach_from", "approach_to"), "approach_bonus is 0")
        return idle | ({} if self.approach_from else {"approach_bonus": "approach_from is empty"})


@saved_as(_recent="movement/recent", _visits="movement/visits", _range="movement/range")
class Movement(HindsightBuffer):
    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        tolerance = self.goals.tolerance
        assert tolerance is not None
        self._own = self.settings[MovementSettings]
        self._tolerance, self._geometry = tolerance, self.settings[FeatureSettings].geometry
        self._moves = RowSet(self)
        self._recent = np.zeros(0, dtype=bool)  # Whether each recent episode had a move.
        self._visits = np.zeros(CELLS, dtype=np.int32)
        self._range = np.array([[np.inf], [-np.inf]]) * np.ones_like(tolerance)  # Of real goals.

    def layout(self) -> Layout:
        return super().layout() | {"moved": ((), np.bool_), "cell": ((), np.uint16)}

    def step_columns(self, episode: Steps) -> dict[str, Array]:
        now, then = episode.observation, episode.next_observation
        achieved = np.concatenate([now.achieved_goal, then.achieved_goal[-1:]])
        desired = np.concatenate([now.desired_goal, then.desired_goal[-1:]])
        changes = self._geometry.offset(achieved[:-1], achieved[1:])
        speed = np.linalg.norm(changes / self._tolerance, axis=1)
        moved = (speed if self._own.count_coasting else np.diff(speed, prepend=0)) > LEAST_MOVE
        moved[: self._own.settling_steps] = False
        self._recent = np.append(self._recent, moved.any())[-RECENT_EPISODES:]

        seen = np.concatenate([desired, self._range]) if np.isfinite(self._range).all() else desired
        self._range = np.stack([seen.min(axis=0), seen.max(axis=0)])
        low, high = self._range[0] - self._tolerance / 2, self._range[1] + self._tolerance / 2
        inside = ((achieved[1:] > low) & (achieved[1:] < high)).all(axis=1)
        cells = np.where(moved & inside, cells_of(achieved[1:] / self._tolerance), 0)
        np.add.at(self._visits, cells[cells > 0], 1)
        return super().step_columns(episode) | {"moved": moved, "cell": cells}

    def index(self, rows: Array) -> None:
        super().index(rows)
        self._moves.add(rows[self.take("moved", rows)])

    def draw(
        self, rng: np.random.Generator, count: int, progress: float
    ) -> tuple[Array, Array | None]:
        """Replaces a share of the rows with steps that lead up to a move, favouring novel ones."""
        rows, weights = super().draw(rng, count, progress)
        chosen = np.flatnonzero(rng.random(len(rows)) < self._own.movement_share)
        if not len(chosen) or not len(self._moves):
            return rows, weights
        if self._own.novelty_bonus:
            candidates = self._moves.draw(rng, CANDIDATES * len(chosen))
            odds = self._novelty(candidates) + LEAST_ODDS
            moves = rng.choice(candidates, len(chosen), p=odds / odds.sum())
        else:
            moves = self._moves.draw(rng, len(chosen))
        earlier = np.minimum(self.take("steps_before", moves), moves - self.start)
        rows[chosen] = moves - rng.integers(np.minimum(earlier + 1, LEAD_UP))
        if weights is not None:
            weights[chosen] = 1
        return rows, weights

    def outcome(self, rows: Array, goals: Array, relabelled: Array) -> tuple[Array, Array, Array]:
        reward, terminated, met = super().outcome(rows, goals, relabelled)
        goals = np.where(relabelled[:, None], goals, self.floats("desired_goal", rows))
        bonus = self.bonus(rows, goals) * self.outcomes.value_scale(self.gamma).unit
        return reward + bonus.astype(np.float32) * ~met, terminated, met

    def bonus(self, rows: Array, goals: Array) -> Array:
        """What each step earns if it misses its goal, as a share of what the miss costs."""
        bonus: Array = self._own.movement_bonus * self._fade * self.take("moved", rows)
        if self._own.novelty_bonus:
            bonus += self._own.novelty_bonus * self._novelty(rows)
        if self._own.closeness_bonus:
            offset = self._geometry.offset(self.take("achieved_goal", rows + 1), goals)
            bonus += self._own.closeness_bonus * closeness(offset / self._tolerance)
        return bonus.clip(max=1)

    @property
    def _fade(self) -> float:
        return float(np.interp(self._recent.mean(), [FULL_BONUS_BELOW, NO_BONUS_ABOVE], [1, 0]))

    def _novelty(self, rows: Array) -> Array:
        cells = self.take("cell", rows)
        novelty: Array = (cells > 0) / np.sqrt(1 + self._visits[cells] / FAMILIAR)
        return novelty


@saved_as(_episodes="movement/episodes")
class Approach(Movement):
    """Draws the robot to an object that random play seldom or never touches."""

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        tip, target, like = self._own.approach_from, self._own.approach_to, arguments["like"]
        size = like.state.size + like.achieved_goal.size
        if len(target) not in (0, len(tip)) or not all(0 <= i < size for i in (*tip, *target)):
            raise InputError(
                f"approach_from and approach_to must be equally many indices from 0 to {size - 1}."
            )
        self._episodes = np.zeros((), int)

    def step_columns(self, episode: Steps) -> dict[str, Array]:
        self._episodes = self._episodes + 1
        return super().step_columns(episode)

    def bonus(self, rows: Array, goals: Array) -> Array:
        own, bonus = self._own, super().bonus(rows, goals)
        if not (weight := self._fade * np.interp(self._episodes, GIVING_UP, [1, 0])):
            return bonus
        objects = self.settings[FeatureSettings].objects
        state, achieved = (self.take(name, rows + 1) for name in ("state", "achieved_goal"))
        turn = objects.turn((goals - achieved) / self._tolerance)
        seen = np.hstack([objects.state_in_turn(state, turn), objects.in_turn(achieved, turn)])
        offset = seen[:, own.approach_from] - (seen[:, own.approach_to] if own.approach_to else 0)
        near = closeness(offset / (self._tolerance.min() * objects.tolerance))
        return np.asarray(bonus + own.approach_bonus * weight * near).clip(max=1)


def cells_of(goals: Tensor) -> Tensor:
    """For goals in tolerances, in NumPy or JAX."""
    places = goals.__array_namespace__().floor(goals @ _projection(goals.shape[-1]) / _CELL)
    return 1 + (places % CELLS).astype("i4") @ _HASH[: places.shape[-1]] % (CELLS - 1)


@functools.cache
def _projection(width: int) -> Array:
    directions = np.random.default_rng(0).normal(size=(width, _CELL_AXES))
    return np.linalg.qr(directions)[0] if width > _CELL_AXES else np.eye(width)


def closeness(offset: Tensor) -> Tensor:
    """From 1 within a tolerance down to 0, with the log of the distance."""
    xp = offset.__array_namespace__()
    distance = xp.linalg.norm(offset, axis=1).clip(1, _FARTHEST_NEAR_MISS)
    return 1 - xp.log(distance) / np.log(_FARTHEST_NEAR_MISS)
