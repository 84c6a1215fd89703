"""Probing a reward function: whether goals matter to it, and how near a goal must be met."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from afterwit.core.errors import InputError
from afterwit.core.infos import Info
from afterwit.core.steps import Array
from afterwit.envs.goal_functions import GoalFunction, Rows, agree
from afterwit.envs.vector import SUCCESS_KEYS

_SHIFTS = 2.0 ** np.arange(-20, 21)  # Tried in turn, to bracket the edge of a goal.
_WIDEST_GOAL = 256


class Levels(NamedTuple):
    hit: float
    miss: float  # The same as `hit` unless the reward is sparse.
    # For a sparse reward, how far each number of a goal may be off; infinite if it is ignored.
    tolerance: Array | None


def telling_info(reward: GoalFunction, examples: Rows) -> Info:
    """An info under which goals matter. A grasp, say, may gate the reward and be rare."""
    spread = 1 + np.ptp(examples.achieved, axis=0)
    others = (examples.desired, examples.achieved + spread, examples.achieved - spread)
    for info in _variations(examples.info[0], examples.info if reward.reads_info else None):
        rows = with_info(examples, info)
        hits = _probe(reward, rows._replace(desired=rows.achieved))
        gains = np.array([hits - _probe(reward, rows._replace(desired=d)) for d in others])
        if (gains > 0).any():
            return info
        if (gains < 0).any():
            raise InputError("compute_reward() pays more for a missed goal than for a met one.")
    raise InputError(
        "compute_reward() pays the same for any goal, so hindsight could teach nothing. It must "
        "use its two goal arguments, not a goal or a distance kept in the env or in info."
    )


def refuse_reading_success(function: GoalFunction, examples: Rows, info: Info) -> None:
    for key in SUCCESS_KEYS if function.reads_info else ():
        if key in info:
            no, yes = (with_info(examples, {**info, key: flag}) for flag in (False, True))
            if not agree(_probe(function, no), _probe(function, yes)).all():
                raise InputError(
                    f"{function.name}() reads info[{key!r}], which holds only for the real goal; "
                    "work success out from its two goal arguments."
                )


def levels(reward: GoalFunction, examples: Rows, at_goal: Rows, is_continuous: bool) -> Levels:
    """Moves the achieved goal away, one number at a time, until the reward drops."""
    hit, width = float(reward(at_goal)[0]) or 0.0, at_goal.desired.shape[1]
    if not is_continuous or width > _WIDEST_GOAL:
        return Levels(hit, hit, None)
    rewards = np.array([_probe(reward, shifted(at_goal, np.full(width, s))) for s in _SHIFTS])
    real = _probe(reward, with_info(examples, at_goal.info[0]))
    seen = {value for value in (*real.tolist(), *rewards.ravel().tolist()) if np.isfinite(value)}
    missed = rewards < hit
    if len(seen) != 2 or not missed.any() or missed[0].any():
        return Levels(hit, hit, None)
    outside = _SHIFTS[missed.argmax(axis=0)]
    inside = outside / 2
    for _ in range(20):
        middle = (inside + outside) / 2
        met = _probe(reward, shifted(at_goal, middle)) == hit
        inside, outside = np.where(met, middle, inside), np.where(met, outside, middle)
    return Levels(hit, min(seen), np.where(missed.any(axis=0), inside, np.inf).astype(np.float32))


def shifted(at_goal: Rows, shifts: Array) -> Rows:
    """Rows in which one number each of the achieved goal is off by its shift."""
    rows = at_goal.at(np.zeros(len(shifts), int))
    return rows._replace(achieved=rows.desired + np.diag(shifts))


def with_info(rows: Rows, info: Info) -> Rows:
    return rows._replace(info=np.full(len(rows.info), info))


def _variations(first: Info, real: Array | None) -> Iterator[Info]:
    yield first
    if real is not None:
        yield from real[1:9]
        keys = [k for k, v in first.items() if np.asarray(v, object).ndim == 0]
        keys = [k for k in keys if not isinstance(first[k], str | dict) and k not in SUCCESS_KEYS]
        for value in (True, False):
            yield from ({**first, key: value} for key in keys)
            yield {**first, **dict.fromkeys(keys, value)}


def _probe(function: GoalFunction, rows: Rows) -> Array:
    """NaN where it raises, as it may for goals that the env could never have."""
    values = np.full(len(rows.info), np.nan, "f4")
    with np.errstate(all="ignore"):
        for row in range(len(values)):
            with contextlib.suppress(InputError):
                values[row] = function.row_by_row(rows.at(slice(row, row + 1)))[0]
    return values
