"""Attention to the steps that move the achieved goal.

Until the robot touches the object, every hindsight goal is already met and teaches nothing.
All lengths are fractions of the goal's tolerance, which comes from probing the reward.
"""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np

from afterwit.core.rules import SPARSE, Need
from afterwit.core.settings import setting
from afterwit.core.state import saved_as
from afterwit.core.steps import Array, Steps
from afterwit.goals.new_steps import NewSteps
from afterwit.goals.objects import Objects
from afterwit.goals.task import Goals
from afterwit.maths.arrays import Random, add_at, falling, lengths, replace_rows
from afterwit.maths.moments import Tensor
from afterwit.replay.sampler import Drawn
from afterwit.replay.storage import MOVES

LEAST_MOVE = 1 / 25
LEAD_UP = 8  # Steps up to a move that count as leading to it.
_RECENT_EPISODES = 40
_FULL_BONUS_BELOW, _NO_BONUS_ABOVE = 0.4, 0.9  # Shares of recent episodes with a move.
_CELL = 0.8
_CELL_AXES = 3  # A grid of more would never be visited twice, so longer goals are projected.
_CELLS = 2**16  # Cells are hashed into a table. Cell 0 stands for all that are out of bounds.
_HASH = np.array([1, 41, 41 * 43])
_FAMILIAR = 10  # Visits after which a cell's novelty has fallen by 30%.
_LEAST_ODDS = 0.02  # Of drawing a move, however familiar.
_CANDIDATES = 4  # Moves drawn for each that is kept, so that weighing them takes constant time.

_ATTENDED_TO = Need(
    lambda own, _: own.movement_share or own.movement_bonus or own.novelty_bonus,
    "nothing attends to movement",
)


@dataclasses.dataclass(frozen=True)
class MovementSettings:
    """Additions: movement"""

    movement_share: float = setting(
        0.75,
        "Share of a batch drawn from the steps that lead up to a move of the achieved goal.",
        least=0,
        most=1,
        needs=[SPARSE],
    )
    count_coasting: bool = setting(
        True,
        "Count any movement of the achieved goal as a move. If off, only speeding up counts.",
        needs=[_ATTENDED_TO],
        has_off=False,
    )
    settling_steps: int = setting(
        0,
        "Steps at an episode's start in which an object drops into place, which is no move.",
        least=0,
        needs=[_ATTENDED_TO],
    )
    movement_bonus: float = setting(
        0.7,
        "The learner's bonus for moving the achieved goal; it fades as moves become common.",
        least=0,
        most=1,
        needs=[SPARSE],
    )
    novelty_bonus: float = setting(
        0.8,
        "The learner's bonus for a move into a rarely visited part of the goals' range.",
        least=0,
        most=1,
        needs=[SPARSE],
    )


@saved_as(
    episodes="episodes",
    recent="recent",
    visits="visits",
    goal_range="range",
    speed="speed",
    has_moved="has_moved",
)
class Moves(NamedTuple):
    episodes: Tensor
    recent: Tensor  # Whether each recent episode had a move. A ring.
    visits: Tensor  # Of each cell.
    goal_range: Tensor  # In which novelty counts.
    speed: Tensor  # Of each env's achieved goal, in its last step.
    has_moved: Tensor  # In each env's episode so far.

    def rarity(self) -> Tensor:
        """From 1 while few episodes move the achieved goal, to 0 once nearly all do."""
        share = self.recent.sum() / self.episodes.clip(1, len(self.recent))
        return falling(share, _FULL_BONUS_BELOW, _NO_BONUS_ABOVE)


@dataclasses.dataclass(frozen=True)
class Movement:
    """Tracks the moves. Its other methods are a way to draw rows, and two bonuses."""

    own: MovementSettings
    is_carried: bool = False  # Then novelty counts all the way from the starts to the goals.
    objects: Objects = dataclasses.field(default_factory=Objects)
    columns: ClassVar[Mapping[str, Any]] = {MOVES: bool, "cell": "u2"}

    def first(self, envs: int, task: Goals) -> Moves:
        tables = np.zeros((), int), np.zeros(_RECENT_EPISODES, bool), np.zeros(_CELLS, "i4")
        nothing = np.array([[np.inf], [-np.inf]]) * np.ones(task.space.shape).ravel()
        return Moves(*tables, nothing, np.zeros(envs), np.zeros(envs, bool))

    def describe(self, old: Moves, new: NewSteps, task: Goals) -> tuple[Moves, dict[str, Tensor]]:
        now, then, is_step = new.steps.observation, new.steps.next_observation, ~new.steps.broken
        speed = task.distance(now.achieved_goal, then.achieved_goal)
        xp, envs = speed.__array_namespace__(), len(old.speed)
        gain = speed if self.own.count_coasting else speed - new.previous(speed, old.speed)
        moved = is_step & (gain > LEAST_MOVE) & (new.in_episode >= self.own.settling_steps)

        ended, has_moved = new.steps.truncated, new.running_maximum(moved, old.has_moved)
        numbers, size = old.episodes + ended.cumsum(), len(old.recent)
        signs = xp.where(has_moved, 1, -1) * (ended & (numbers > numbers[-1] - size))
        latest = add_at(xp.zeros(size, int), (numbers - 1) % size, signs)
        recent = xp.where(latest == 0, old.recent, latest > 0)

        start = xp.where((new.in_episode == 0)[:, None], now.achieved_goal, now.desired_goal)
        goals = xp.stack([now.desired_goal, start if self.is_carried else then.desired_goal])
        is_real = is_step[:, None]
        low = xp.minimum(old.goal_range[0], xp.where(is_real, goals, np.inf).min((0, 1)))
        high = xp.maximum(old.goal_range[1], xp.where(is_real, goals, -np.inf).max((0, 1)))
        goal_range = xp.stack([low, high])
        cells = xp.where(moved, self._cells(new.steps, goal_range, task.tolerance), 0)
        visits, carried = add_at(old.visits, cells, cells > 0), (speed[-envs:], has_moved[-envs:])
        moves = Moves(numbers[-1], recent, visits, goal_range, *carried)
        return moves, {MOVES: moved, "cell": cells}

    def _cells(self, steps: Steps, goal_range: Tensor, tolerance: Tensor) -> Tensor:
        """Of the object that moved most, since nearly every arrangement of several is new."""
        apart, achieved = self.objects.apart, steps.next_observation.achieved_goal
        turn = lengths(apart(achieved - steps.observation.achieved_goal)).argmax(axis=-1)
        place, tolerance = apart(self.objects.in_turn(achieved, turn))[:, 0], apart(tolerance)[0]
        low, high = apart(goal_range[0]).min(axis=0), apart(goal_range[1]).max(axis=0)
        margin = (1 if self.is_carried else 0.5) * tolerance
        inside = ((place > low - margin) & (place < high + margin)).all(-1)
        return inside * _cells_of(place / tolerance)

    def measure(self, old: Moves, storage: Any, task: Goals) -> Moves:
        return old

    def towards_moves(self, steps: Drawn, weight: Tensor, rng: Random) -> tuple[Drawn, Tensor]:
        """Replaces a share of the rows with steps that lead up to a move, favouring novel ones."""
        xp, storage = steps.xp, steps.storage

        def leading_up(chosen: Tensor) -> Tensor:
            count = len(chosen) * (_CANDIDATES if self.own.novelty_bonus else 1)
            moves = steps.at(storage.draw(rng, count, MOVES))
            if self.own.novelty_bonus:
                odds = (_novelty(moves) + _LEAST_ODDS).cumsum()
                kept = xp.searchsorted(odds, rng.random(len(chosen)) * odds[-1])
                moves = steps.at(moves.rows[kept])
            return moves.later(-rng.integers(xp.minimum(moves.steps_before() + 1, LEAD_UP))).rows

        chosen = (rng.random(len(steps)) < self.own.movement_share) & (storage.count(MOVES) > 0)
        rows = replace_rows(steps.rows, chosen, leading_up)
        return steps.at(rows), None if weight is None else xp.where(chosen, 1, weight)

    def movement_bonus(self, steps: Drawn, goals: Tensor) -> Tensor:
        return self.own.movement_bonus * steps.statistics["movement"].rarity() * steps.take(MOVES)

    def novelty_bonus(self, steps: Drawn, goals: Tensor) -> Tensor:
        return self.own.novelty_bonus * _novelty(steps)


def _novelty(steps: Drawn) -> Tensor:
    cells, visits = steps.take("cell"), steps.statistics["movement"].visits
    return (cells > 0) / steps.xp.sqrt(1 + visits[cells] / _FAMILIAR)


def _cells_of(goals: Tensor) -> Tensor:
    """For goals in tolerances."""
    places = goals.__array_namespace__().floor(goals @ _projection(goals.shape[-1]) / _CELL)
    return 1 + (places % _CELLS).astype("i4") @ _HASH[: places.shape[-1]] % (_CELLS - 1)


@functools.cache
def _projection(width: int) -> Array:
    directions = np.random.default_rng(0).normal(size=(width, _CELL_AXES))
    return np.linalg.qr(directions)[0] if width > _CELL_AXES else np.eye(width)
