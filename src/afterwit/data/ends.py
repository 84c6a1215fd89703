"""Where a log's episodes end, and how, from the many ways in which people mark that."""

import itertools
import re
from typing import Any

import numpy as np

from afterwit.core.errors import InputError
from afterwit.core.steps import Array
from afterwit.data.dataset import REWARDS
from afterwit.data.recording import TERMINATED, TRUNCATED, UNKNOWN
from afterwit.data.sources import Log

# Flags on an episode's last row: Gymnasium's, Minari's, D4RL's and OGBench's.
_TERMINATIONS = ("terminated", "terminations", "terminals")
_TIME_LIMITS = ("truncated", "truncations", "timeouts")
_FLAGS = (*_TERMINATIONS, *_TIME_LIMITS, "dones")
NAMES = (*_FLAGS, "lengths", "endings", "valids")
_EPISODES_TO_INSPECT = 20
_LIKE_A_FLAG = re.compile(
    r"done|termin|trunc|timeout|reset|is_(first|last)|(episode|traj\w*)(s?$|_(i|start|end))", re.I
)


def of(log: Log, count: int, jumps: Array | None) -> tuple[Array, Array]:
    """The actions in each episode, and its ending.

    Args:
        log: The arrays.
        count: Its actions.
        jumps: The rows whose next_observations are not the next row's, if it has those.
    """
    marked = {name: _rows_where(name, log[name], count, 1) for name in _FLAGS if name in log}
    if "valids" in log:  # OGBench's compact form marks two rows of each episode in terminals.
        marked = {"valids": _rows_where("valids", log["valids"], count, 0)}

    def rows(*names: str) -> Array:
        return np.unique([row for name in names for row in marked.get(name, ())]).astype(np.int64)

    lasts = np.union1d(rows(*marked), count - 1)
    if "lengths" in log:
        lasts = lengths(log["lengths"], count).cumsum() - 1
        for name in marked:
            for row in np.setdiff1d(marked[name], lasts)[:1]:
                raise InputError(f"{name}, row {row}: it ends an episode where lengths do not")
    unmarked = np.setdiff1d(lasts if jumps is None else jumps, lasts)
    # D4RL's qlearning_dataset drops the rows that timed out, so only jumps show those ends.
    if len(unmarked) and (log.keys() & {"lengths", *_TIME_LIMITS} or 2 * len(unmarked) > count):
        raise InputError(
            f"next_observations, row {unmarked[0]}: it differs from the next row of observations, "
            "and no episode ends there; mark the end, or put the rows in order"
        )
    lasts = np.union1d(lasts, unmarked)
    sizes = np.diff(lasts, prepend=-1)

    real, ending = rows(*_TERMINATIONS), TERMINATED
    if list(marked) in (["terminals"], ["dones"]):  # Alone, either may mean any kind of end.
        real, ending = rows(*marked), UNKNOWN
        if REWARDS not in log or "masks" in log:  # As OGBench has them.
            ending = TRUNCATED
        elif "terminals" in log and jumps is not None and (len(unmarked) or np.ptp(sizes)):
            ending = TERMINATED
    elif not marked.keys() & _TERMINATIONS:
        real = np.setdiff1d(rows("dones"), rows(*_TIME_LIMITS))
    endings = np.where(np.isin(lasts, real), ending, TRUNCATED)
    if "endings" in log:
        stated = np.asarray(log["endings"])
        if stated.shape != lasts.shape or not np.isin(stated, (-1, 0, 1)).all():
            raise InputError(f"endings must be -1, 0 or 1 for each of {len(lasts):,} episodes")
        for episode in np.flatnonzero((stated == TRUNCATED) & (endings == TERMINATED))[:1]:
            raise InputError(f"endings has 0 for episode {episode}, which is flagged as terminated")
        endings = np.where(endings == TERMINATED, endings, stated.astype(int))
    return sizes, endings


def terminated(endings: Array, sizes: Array, limit: int | None) -> Array:
    """An unknown ending before the time limit is a termination, unless all are equally long.

    With no env to say, the limit is the greatest length if several episodes have it.
    """
    limit = limit or sizes.max() * ((sizes == sizes.max()).sum() > 1)
    is_early = (sizes < limit) & (np.ptp(sizes) > 0)
    return np.asarray(np.where(endings == UNKNOWN, is_early, endings == TERMINATED))


def lengths(given: Any, count: int, more: int = 0) -> Array:
    """Checked against the `count` of rows, of which each episode has `more` than its length."""
    sizes = np.asarray(given)
    if sizes.ndim != 1 or sizes.dtype.kind not in "iu" or not 0 < len(sizes) <= count:
        raise InputError("lengths must be a whole number for each episode")
    if (total := sum(sizes.tolist()) + more * len(sizes)) != count:  # NumPy's sum can overflow.
        raise InputError(f"lengths add up to {total:,}, and there are {count:,} actions")
    if sizes.min() < 1 - more:
        raise InputError(f"lengths include {sizes.min()}")
    return sizes.astype(np.int64)


def _rows_where(name: str, given: Any, count: int, value: int) -> Array:
    flags = np.asarray(given)
    if flags.size != count or flags.shape[:1] != (count,):
        raise InputError(f"{name} has shape {flags.shape}, and there are {count:,} actions")
    for row in np.flatnonzero((flags != 0) & (flags != 1))[:1]:
        raise InputError(f"{name}, row {row}: {flags.item(row)!r} is neither 0 nor 1")
    return np.flatnonzero(flags == value)


def require_one_episode(log: Log, seen: Array, limit: int | None) -> None:
    """For a log that marks no end. A learner would take any resets in it for its own doing."""
    advice = "give the episodes' lengths, or flag their last steps in terminations and truncations"
    for name in filter(_LIKE_A_FLAG.match, log):
        is_by_step = np.shape(flags := log[name]) in ((len(seen),), (len(seen), 1))
        if is_by_step and len(np.unique(flags[1:-1])) > 1:
            raise InputError(f"{name} seems to mark episodes, but is not read; {advice}")
    if limit and len(seen) > limit > 1 and not len(seen) % limit:
        rows = seen[: _EPISODES_TO_INSPECT * limit]
        moves = np.array([np.abs(b - a.astype(float)).sum() for a, b in itertools.pairwise(rows)])
        at_limit = np.arange(len(moves)) % limit == limit - 1
        if np.median(moves[at_limit]) > np.quantile(moves[~at_limit], 0.99):
            raise InputError(f"observations jump every {limit:,} rows, as if reset; {advice}")
