"""What a little random play shows of a goal task. `sizing` turns that into settings."""

import contextlib
import dataclasses
import itertools
import math

import numpy as np

from afterwit.additions import wrist
from afterwit.additions.features import FeatureSettings
from afterwit.additions.movement import LEAST_MOVE
from afterwit.core.errors import InputError
from afterwit.core.steps import Array, Steps
from afterwit.envs import trial
from afterwit.envs.make import AnyEnv
from afterwit.goals.objects import Objects, find_objects
from afterwit.goals.probing import shifted
from afterwit.goals.task import Goals
from afterwit.maths.arrays import lengths

FAR = 7  # Tolerances.
_SEED = 0  # Not the run's, so that all seeds of an experiment get the same settings.
# Episodes, and the most steps of each.
_PLAY, _PLAY_OF_AN_INSTANCE = (16, 20), (4, 20)
_SETTLING = 5  # Steps in which an object may still be dropping into place.
_PERIODS = (2 * math.pi, 360.0)
_WIDEST_STATE = 512


@dataclasses.dataclass(frozen=True)
class Survey:
    steps: int
    distance: float  # From a start to a goal, in tolerances.
    speed: float  # Of the achieved goal, in tolerances a step; 0 for an object that lies still.
    crossing: float = math.inf  # Steps to a goal at that pace.
    periods: tuple[float, ...] = ()  # For each number of a goal; empty if none wraps.
    tip: tuple[int, ...] = ()  # As `approach_from`.
    target: tuple[int, ...] = ()  # As `approach_to`.
    wrist: tuple[int, ...] = ()  # As `wrist_actions`.
    repeated: tuple[int, ...] = ()  # As `repeated_state`.
    settling: int = 0  # The steps at the start of most episodes in which an object drops.
    objects: Objects = dataclasses.field(default_factory=Objects)
    pays_for_goals: bool = False  # Whether a met goal's reward is above 0.


def play(env: AnyEnv, is_instance: bool) -> trial.Trial:
    return trial.play(env, _SEED, *(_PLAY_OF_AN_INSTANCE if is_instance else _PLAY))


def survey(played: trial.Trial, goals: Goals, given: FeatureSettings) -> Survey:
    """A tip that is `given` is not guessed."""
    assert goals.tolerance is not None
    episodes, periods = played.episodes, _periods(goals)
    geometry = dataclasses.replace(goals.geometry, periods=periods)

    def apart(start: Array, end: Array) -> Array:
        return np.asarray(np.abs(geometry.offset(start, end) / goals.tolerance))

    def moves(steps: Steps) -> Array:
        return apart(steps.observation.achieved_goal, steps.next_observation.achieved_goal)

    def path(episode: Steps) -> Array:
        places = episode.next_observation.achieved_goal[min(_SETTLING, len(episode.reward) // 2) :]
        return np.asarray(geometry.offset(places[0], places) / goals.tolerance)

    starts = Steps.join([episode.at(slice(1)) for episode in episodes], np.concatenate).observation
    ways, paces = apart(starts.achieved_goal, starts.desired_goal), moves(played.steps)
    if getattr(played.env, "limit", None):  # As if its actions had spanned their range.
        paces = paces / (3**0.5 * played.steps.action.std(axis=0).mean())
    distance, speed = float(lengths(ways).mean()), float(lengths(paces).mean())
    repeated = find_repeats(played.steps)
    if _is_steered([path(episode) for episode in episodes if len(episode.reward) > 2]):
        # Number by number, or a jittery velocity in the goal would hide a slow position.
        way, pace = ways.mean(axis=0), np.maximum(paces.mean(axis=0), speed / 1000)
        crossing = float(np.average(way / pace, weights=way**2 + 1e-12))
        return Survey(len(paces), distance, speed, crossing, periods, repeated=repeated)

    tip, target = given.approach_from, given.approach_to
    if not tip:
        tip, target = find_tip(episodes, repeated)
    seen = played.steps.next_observation
    objects = find_objects(seen.state, seen.achieved_goal, goals.tolerance)
    settling = settling_steps([lengths(moves(episode)) for episode in episodes])
    turning: tuple[int, ...] = ()
    if tip:
        features = FeatureSettings(approach_from=tip, approach_to=target)
        after = [episode.next_observation for episode in episodes]
        tips = [features.from_the_object(one.state, one.achieved_goal) for one in after]
        turning = wrist.find([episode.action for episode in episodes], tips)
    return Survey(
        len(paces),
        distance,
        speed=0.0,
        periods=periods,
        tip=tip,
        target=target,
        wrist=turning,
        repeated=repeated,
        settling=settling,
        objects=objects,
        pays_for_goals=bool(goals.hit > 0),
    )


def _is_steered(paths: list[Array]) -> bool:
    """Whether most paths stray, and not all alike, as those of an object that only settles do."""
    if not paths:
        return False
    shortest = min(map(len, paths))
    common = np.median([path[:shortest] for path in paths], axis=0) if len(paths) > 2 else 0
    own = (
        lengths(path[:shortest] - common) if len(path) == shortest else lengths(path)
        for path in paths
    )
    return bool(np.quantile([strays.max() for strays in own], 0.25) > LEAST_MOVE)


def settling_steps(speeds: list[Array]) -> int:
    """Up to the last early step that is a move in three quarters of the episodes, and as long
    as such steps then follow each other."""

    def is_common(step: int) -> bool:
        return bool(np.mean([s[step : step + 1].sum() > LEAST_MOVE for s in speeds]) >= 0.75)

    early = max((step + 1 for step in range(_SETTLING) if is_common(step)), default=0)
    return next(itertools.filterfalse(is_common, itertools.count(early)))


def find_repeats(steps: Steps) -> tuple[int, ...]:
    """A run of numbers in the state that lags another by a step, or by a part of a held action."""
    now, then = steps.observation.state.T, steps.next_observation.state.T
    spread = lengths(then - then.mean(axis=1, keepdims=True))
    spread *= spread > spread.max(initial=0) / 1000
    found: tuple[int, ...] = ()
    width, most = len(now), 1
    for shift in range(1 - width, width) if width <= _WIDEST_STATE else ():
        copies = np.arange(max(shift, 0), width + min(shift, 0))
        start, end, copy = now[copies - shift], then[copies - shift], then[copies]
        move, lag = lengths(end - start), lengths(end - copy)
        detour = lengths(copy - start) + lag
        # Noise, such as that of velocities, may lie between two others by chance.
        is_late = (lag > move / 20) & (detour < 1.25 * move) & (lag < spread[copies] / 2)
        is_like = (lag < spread[copies]) | (spread[copies] == 0) | (copy == start).all(axis=1)
        near = np.flatnonzero(is_like & (detour <= 4 * move + 1e-9))
        for run in np.split(near, np.flatnonzero(np.diff(near) > 1) + 1):
            if is_late[run].sum() > most:
                first, most = int(copies[run[0]]), is_late[run].sum()
                found = first, first + len(run), first - shift
    return found


def find_tip(
    episodes: list[Steps], repeated: tuple[int, ...] = ()
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Guesses which numbers of the state place the robot's tip, and which the object.

    Indices past the state are the achieved goal's. With none for the object, the tip's numbers
    are its offset from the object.
    """
    now, then = (
        [np.concatenate([seen.state, seen.achieved_goal], axis=1, dtype="f8") for seen in side]
        for side in zip(*((e.observation, e.next_observation) for e in episodes), strict=True)
    )
    width, size = episodes[0].observation.state.shape[1], now[0].shape[1]
    if size - width < 2 or width > _WIDEST_STATE:
        return (), ()
    for rows in (*now, *then) if repeated else ():
        rows[:, slice(*repeated[:2])] = 0
    values, later = np.concatenate(now), np.concatenate(then)
    ranges = np.median([np.ptp(rows[len(rows) // 2 :], axis=0) for rows in then], axis=0)
    target = np.arange(width, min(size, width + 3))  # Other places of a goal may drift.
    is_still = ranges <= 10 * ranges[target].max() + 1e-4 * np.abs(values[:, target]).mean()
    # A velocity follows the change of some other number.
    follows = np.maximum(*(_correlations(v, later - values) for v in (later, later + values)))
    np.fill_diagonal(follows, 0)
    is_driven = ~is_still & (follows.max(axis=1) < 0.8)
    has_velocity = is_driven & (follows.max(axis=0) > 0.95)
    is_constant = np.ptp(values, axis=0) < 1e-6

    def is_point(run: Array) -> bool:
        """A planar arm's tip has one height. A longer run of numbers with velocities is joints."""
        is_joints = has_velocity[run].all() and has_velocity[[run[0] - 1, run[-1] + 1]].any()
        return is_driven[run[:2]].all() and (is_driven | is_constant)[run].all() and not is_joints

    def blocks(length: int) -> list[Array]:
        runs = (np.arange(first, first + length) for first in range(width - length + 1))
        return list(filter(is_point, runs))

    # An offset shifts with the object from one start to the next.
    starts = np.array([rows[0] for rows in now])
    shifts = starts - starts.mean(axis=0)
    if (spread := np.linalg.norm(shifts[:, target])) > 1e-6:
        for run in blocks(len(target)):
            errors = (np.linalg.norm(shifts[:, run] + s * shifts[:, target]) for s in (1, -1))
            if min(errors) < spread / 2:
                return tuple(run.tolist()), ()

    pairs = [(run, target) for run in blocks(len(target))]
    if len(target) == 2:  # The state may have the object's height too.
        runs = (np.arange(first, first + 3) for first in range(width - 2))
        copies = [r for r in runs if np.allclose(values[:, r[:2]], values[:, target])]
        pairs = [(run, r) for r in copies if is_still[r[2]] for run in blocks(3)] or pairs

    def unlikeliness(pair: tuple[Array, Array]) -> float:
        """Joint angles may be as near as the tip, but in radians they move faster."""
        run, target = pair
        gap, speed = values[:, run] - values[:, target], (later - values)[:, run]
        return float(np.abs(gap).mean() * np.abs(speed).mean())

    if not pairs:
        return (), ()
    tip, target = min(pairs, key=unlikeliness)
    return tuple(tip.tolist()), tuple(target.tolist())


def _correlations(first: Array, second: Array) -> Array:
    """Of each column of one with each of the other, without their signs."""
    first, second = ((v - v.mean(axis=0)) / (v.std(axis=0) + 1e-12) for v in (first, second))
    return np.asarray(np.abs(first.T @ second) / len(first))


def _periods(goals: Goals) -> tuple[float, ...]:
    """A number wraps if a whole turn meets the goal again, and half a turn does not."""
    periods = np.zeros(goals.example.desired.shape[1])
    for period in _PERIODS:
        turn = period * np.eye(len(periods))
        with contextlib.suppress(InputError):  # It may refuse goals that the env could never have.
            none, half, whole = (goals.reward(shifted(goals, k * turn)) for k in (0, 0.5, 1))
            periods[(whole == none) & (half < none) & (periods == 0)] = period
    return tuple(periods.tolist()) if periods.any() else ()
