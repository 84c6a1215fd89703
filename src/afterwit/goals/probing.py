"""Trial calls of a reward, to find what no one declared: its levels, tolerance and termination."""

import contextlib
import itertools
from collections.abc import Iterator

import numpy as np

from afterwit.core.errors import InputError
from afterwit.core.infos import SUCCESS_KEYS, Info
from afterwit.core.steps import Array, Steps
from afterwit.goals.functions import Function, GoalFunction, Rows, agree
from afterwit.goals.geometry import Geometry
from afterwit.goals.task import WELL_OUTSIDE, Goals

_SHIFTS = 2.0 ** np.arange(-20, 21)  # Tried in turn, to bracket the edge of a goal.
_WIDEST_GOAL = 256
_MOST_EXAMPLES = 32
_MOST_LEVELS = 8  # A reward with more is dense.


def examples_from(steps: Steps) -> Rows:
    """Real steps, and the same steps with goals that were met, or met by other steps."""
    rows = Rows.of(steps).at(slice(None, None, 1 + len(steps.info) // _MOST_EXAMPLES))
    others = (rows.achieved, rows.achieved[::-1], np.roll(rows.desired, len(rows.info) // 2, 0))
    return Rows.join(rows, *map(rows.with_goals, others))


def probe(
    reward: GoalFunction,
    examples: Rows,
    tolerance: Array | None,
    notices: list[str],
    quaternions: tuple[int, ...] = (),
) -> Goals:
    """Finds the reward's levels, and its tolerance unless that is given."""
    _refuse_reading_distance(reward, examples)
    info = _info_where_goals_matter(reward, examples)
    _refuse_reading_success(reward, examples, info)
    examples = examples.with_info(info)
    goals = Goals(reward.space, reward, [reward], examples.at([0]), notices)
    width = examples.desired.shape[1]
    goals.hit = goals.miss = hit = float(reward(shifted(goals, np.zeros((1, width))))[0]) or 0.0
    if np.dtype(reward.space.dtype).kind != "f" or (tolerance is None and width > _WIDEST_GOAL):
        return goals
    goals.geometry = Geometry((), quaternions, _tells_signs_apart(goals, quaternions))
    if tolerance is None:
        shifts = np.concatenate([shift * np.eye(width) for shift in _SHIFTS])
    else:
        shifts = np.linspace(0, WELL_OUTSIDE, 16)[:, None] * np.nan_to_num(tolerance, posinf=0)
    rewards = _values(reward, Rows.join(shifted(goals, shifts), examples))
    levels = np.unique(rewards[np.isfinite(rewards)])
    goals.is_dense = len(levels) > _MOST_LEVELS
    missed = rewards[: len(shifts)] < hit
    if tolerance is None and len(levels) == 2 and missed.any() and not missed[:width].any():
        tolerance = tolerance_for(goals, hit)
    if tolerance is not None and not goals.is_dense and levels[0] < hit:
        goals.miss, goals.tolerance = float(levels[levels < hit][-1]), tolerance
    return goals


def tolerance_for(goals: Goals, least_reward: float) -> Array:
    """How far each number of the achieved goal may be off before the reward is lower."""

    def rewards(shifts: Array) -> Array:
        return _values(goals.functions[0], shifted(goals, np.diag(shifts)))

    ones = np.ones(goals.example.desired.shape[1])
    missed = np.array([rewards(shift * ones) < least_reward for shift in _SHIFTS])
    outside = _SHIFTS[missed.argmax(axis=0)]
    inside = outside / 2
    for _ in range(20):
        middle = (inside + outside) / 2
        met = rewards(middle) >= least_reward
        inside, outside = np.where(met, middle, inside), np.where(met, outside, middle)
    return np.where(missed.any(axis=0), inside, np.inf).astype(np.float32)


def probe_termination(goals: Goals, compute_terminated: Function, examples: Rows) -> None:
    """If it raises, as the base class does, or reads success, then real episodes will tell."""
    at_goal = goals.example._replace(achieved=goals.example.desired)
    if goals.tolerance is not None:
        edges = np.diag(np.nan_to_num(goals.tolerance, posinf=1))
        near = (shifted(goals, factor * edges) for factor in (0.99, 1.01, WELL_OUTSIDE))
        examples = Rows.join(examples, *near)
    with contextlib.suppress(InputError):
        space = goals.functions[0].given_space
        terminated = GoalFunction("compute_terminated", compute_terminated, space, examples)
        _refuse_reading_success(terminated, examples, at_goal.info[0])
        ended, goals.ends_at_goal = terminated(examples) > 0, bool(terminated(at_goal)[0])
        met = goals.reward(examples) > goals.baseline(examples)
        if ended.any() and (goals.tolerance is None or (ended != met).any()):
            goals.terminated = terminated
            goals.functions.append(terminated)


def depends_on_info(goals: Goals, real: Rows) -> bool:
    """Whether another info changes what a step is worth. Code may only be passing it on."""
    rows = Rows.join(real, real.with_goals(real.achieved))
    for function in (one for one in goals.functions if one.reads_info):
        infos = _variations(real.info[0], real.info)
        first, *others = (_values(function, rows.with_info(info)) for info in infos)
        if not all(agree(first, other).all() for other in others):
            return True
    return False


def shifted(goals: Goals, shifts: Array) -> Rows:
    """A row for each shift, whose achieved goal is off by it."""
    rows = goals.example.at(np.zeros(len(shifts), int))
    return rows._replace(achieved=goals.geometry.shifted(rows.desired, shifts))


def _tells_signs_apart(goals: Goals, quaternions: tuple[int, ...]) -> bool:
    if not quaternions:
        return False
    flipped = goals.example.desired.copy()
    flipped[:, np.add.outer(quaternions, range(4))] *= -1
    rewards = _values(goals.functions[0], goals.example._replace(achieved=flipped))
    return not agree(rewards, np.full(1, goals.hit)).all()


def _info_where_goals_matter(reward: GoalFunction, examples: Rows) -> Info:
    """A grasp, say, may gate the reward and be rare."""
    spread = 1 + np.ptp(examples.achieved, axis=0)
    for info in _variations(examples.info[0], examples.info if reward.reads_info else None):
        rows, pays_for_missing = examples.with_info(info), False
        hits = _values(reward, rows.with_goals(rows.achieved))
        for others in (rows.desired, rows.achieved + spread, rows.achieved - spread):
            misses = _values(reward, rows.with_goals(others))
            if (misses < hits).any():
                return info
            pays_for_missing |= bool((misses > hits).any())
        if pays_for_missing:
            raise InputError(f"{reward.name}() pays more for a missed goal than for a met one.")
    raise InputError(
        f"{reward.name}() pays the same for any goal, so hindsight could teach nothing. It must "
        "use its two goal arguments, not a goal or a distance kept in the env or in info."
    )


def _variations(first: Info, real: Array | None) -> Iterator[Info]:
    yield first
    if real is not None:
        yield from real[1:9]
        keys = [k for k, v in first.items() if np.asarray(v, object).ndim == 0]
        keys = [k for k in keys if not isinstance(first[k], str | dict) and k not in SUCCESS_KEYS]
        for value in (True, False):
            yield from ({**first, key: value} for key in keys)
            yield {**first, **dict.fromkeys(keys, value)}


def _refuse_reading_success(function: GoalFunction, examples: Rows, info: Info) -> None:
    for key in (key for key in SUCCESS_KEYS if function.reads_info and key in info):
        no, yes = (examples.with_info({**info, key: flag}) for flag in (False, True))
        if not agree(_values(function, no), _values(function, yes)).all():
            raise InputError(
                f"{function.name}() reads info[{key!r}], which holds only for the real goal; "
                "work success out from its two goal arguments."
            )


def _refuse_reading_distance(function: GoalFunction, examples: Rows) -> None:
    real = examples.at(slice(len(examples.info) // 4))  # The rest have other goals.
    for key in real.info[0] if function.reads_info else ():
        try:
            values = np.array([info[key] for info in real.info], float)
        except (KeyError, TypeError, ValueError):
            continue
        if not any(_follows_goal(one, real) for one in values.reshape(len(values), -1).T[:16]):
            continue
        far = np.abs(values).max(axis=0) * 1000
        near, away = (examples.with_info(real.info[0] | {key: v}) for v in (0 * far, far))
        if not agree(_values(function, near), _values(function, away)).all():
            raise InputError(
                f"{function.name}() reads info[{key!r}], which holds only for the real goal; "
                "work it out from its two goal arguments."
            )


def _follows_goal(values: Array, real: Rows) -> bool:
    """Whether they are a multiple of the goal or the distance to it, or rise or fall with that."""
    if not (np.isfinite(values).all() and np.ptp(values)):
        return False
    offset = real.achieved - real.desired
    spans = itertools.combinations(range(min(offset.shape[1], 16) + 1), 2)
    parts = [offset, *(offset[:, start:stop] for start, stop in spans)]
    norms = [np.linalg.norm(part, order, axis=1) for part in parts for order in (1, 2, np.inf)]
    for known in (*norms, *np.square(norms), *offset.T, *real.desired.T):
        scale = values @ known / max(known @ known, 1e-30)
        if np.abs(values - scale * known).max() < np.ptp(values) / 1000:
            return True
    if len(np.unique(real.desired, axis=0)) < 8 or not np.ptp(norms[1]):
        return False  # Under few goals, a height or a speed may rise with the distance too.
    changes = np.sign(np.diff(values[np.argsort(norms[1])]))
    is_monotone = abs(changes.sum()) == np.count_nonzero(changes) >= 7
    return bool(is_monotone or abs(np.corrcoef(values, norms[1])[0, 1]) > 0.995)


def _values(function: GoalFunction, rows: Rows) -> Array:
    """NaN where it raises, as it may for goals that the env could never have."""
    values = np.full(len(rows.info), np.nan, "f4")
    with np.errstate(all="ignore"):
        for row in range(len(values)):
            with contextlib.suppress(InputError):
                values[row] = function.row_by_row(rows.at(slice(row, row + 1)))[0]
    return values
