"""A run's learning curve, from whichever of its logs has one; and several runs' curves as one."""

import dataclasses
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from afterwit.core.errors import InputError, unknown
from afterwit.core.steps import Array
from afterwit.logs import columns
from afterwit.logs.progress import UPDATES
from afterwit.logs.results import Folders, Result, load_results
from afterwit.maths.smoothing import moving_average

AXES = ("steps", "time", "epochs", "updates")
MEASURES = ("success", "return")
_CUT = "test/cut_episodes"
_MOST_POINTS = 512
_FINAL_SHARE = 0.1
_EPISODES_FOR_A_TARGET = 100


@dataclasses.dataclass(frozen=True)
class Curve:
    x: Array
    y: Array
    solved: bool = False  # It stopped early because it had reached its target.
    is_of_episodes: bool = False  # Each point is one training episode.

    @property
    def final(self) -> float:
        """The run's score: the mean over the last tenth of `x`, or the test that solved it."""
        is_late = self.x > (1 - _FINAL_SHARE) * self.x[-1]
        return float(self.y[-1] if self.solved or not is_late.any() else self.y[is_late].mean())

    def first_reaching(self, target: float, from_above: bool = False) -> float:
        """The first such `x`, or infinity. One lucky training episode does not count."""
        window = min(_EPISODES_FOR_A_TARGET, len(self.y)) if self.is_of_episodes else 1
        y = pd.Series(self.y).rolling(window).mean() if window > 1 else self.y
        return float(self.x[y <= target if from_above else y >= target].min(initial=np.inf))

    def smoothed(self, share: float) -> "Curve":
        """Averages each point with its neighbours, over about this share of the curve."""
        radius = round(share * len(self.y) / 2)
        return dataclasses.replace(self, y=moving_average(self.y, 2 * radius + 1))


def require_runs(dirs: Folders, ys: Iterable[str | None], xs: Sequence[str]) -> list[Result]:
    """Each of `ys` that is given must make a curve for some run."""
    if not (results := load_results(dirs)):
        raise InputError("Found no progress or monitor file in or under these folders.")
    for y in map(str, filter(None, ys)):
        if not any(curve(run, x, y) for run in results for x in xs):
            logged = [column for run in results for column in (*run.progress, *run.monitor)]
            known = [*MEASURES, *logged, *(column.removeprefix("test/") for column in logged)]
            if y.lower() in map(str.lower, known):
                raise InputError(f"No run has logged {y} against steps.")
            raise unknown("column", y, known)
    return results


def stopped_at(run: Result) -> str:
    """Where a run stands that has neither spent its budget nor ended by a rule of its own."""
    params, name = run.params, "updates" if is_offline(run) else "steps"
    done, seconds = (_reports_x(run, x) for x in (name, "time"))
    budget, limit = params.get(name), params.get("max_seconds")
    if done is None or not isinstance(budget, int) or _is_solved(run):
        return ""
    if isinstance(limit, int | float) and seconds is not None and 0 < limit <= np.nanmax(seconds):
        return ""
    log, last = Path(run.dirname, "log.txt"), np.nanmax(done)
    if params.get("patience") and log.exists() and b"Stopped early" in log.read_bytes():
        return ""
    return f"{last:,.0f} of {budget:,} {name}" if last < (1 - _FINAL_SHARE) * budget else ""


def curve(result: Result, x: str, y: str) -> Curve | None:
    """Prefers tests to training episodes. `y` is a measure, or any column of either log."""
    reports, episodes = result.progress, result.monitor
    reports_x, episodes_x = _reports_x(result, x), _episodes_x(episodes, x)
    sources = [
        (reports_x, _column(reports, columns.TESTS.get(y, [y, f"test/{y}"]))),
        (episodes_x, _column(episodes, [columns.EPISODES.get(y, y)])),
        (reports_x, _column(reports, columns.TRAINING.get(y, [f"train/{y}"]))),
    ]
    if y == "success" and _CUT in reports and reports[_CUT].tail(1).any():
        return None  # Earlier tests, or training, would stand in for a rate that is not known.
    if "eval_env" in result.params and y in (*MEASURES, *(result.params.get("info_keys") or ())):
        del sources[1:]  # Training was on another task.
    for xs, ys in sources:
        if xs is not None and ys is not None and (known := np.isfinite(xs + ys)).any():
            order = np.argsort(xs[known], kind="stable")
            return Curve(xs[known][order], ys[known][order], _is_solved(result), xs is episodes_x)
    return None


def aligned(curves: Sequence[Curve]) -> tuple[Array, Array]:
    """A grid, and [run, point] values on it that are NaN outside a run.

    The grid covers what at least half of the runs do. A solved run keeps its last value, or the
    curve would sink towards the runs that are left.
    """
    grid = np.unique(np.concatenate([one.x for one in curves]))
    if len(grid) > _MOST_POINTS:
        grid = grid[np.linspace(0, len(grid) - 1, _MOST_POINTS).round().astype(int)]
    values = np.stack(
        [np.interp(grid, c.x, c.y, left=np.nan, right=None if c.solved else np.nan) for c in curves]
    )
    present = np.isfinite(values).sum(axis=0)
    covered = present >= min(len(curves) / 2, present.max())
    return grid[covered], values[:, covered]


def _column(frame: pd.DataFrame, names: Iterable[str]) -> Array | None:
    own = frame.columns.tolist()
    by_lower_case = {name.lower(): name for name in own}
    for wanted in names:
        if (name := wanted if wanted in own else by_lower_case.get(wanted.lower())) is not None:
            values: Array = pd.to_numeric(frame[name].to_numpy(), errors="coerce").astype(float)
            if np.isfinite(values).any():
                return values
    return None


def _reports_x(result: Result, x: str) -> Array | None:
    reports = result.progress
    if x == "time":
        return _column(reports, columns.SECONDS)
    if x == "updates":
        return _column(reports, [UPDATES])
    if x == "epochs":
        epochs = _column(reports, ["epoch"])
        return 1.0 + (np.arange(len(reports)) if epochs is None else epochs)
    steps, episodes = _column(reports, columns.STEPS), _column(reports, ["train/episode"])
    if steps is None and episodes is not None and len(result.monitor):
        # Baselines' HER logs no steps, only each rank's episodes, which are all of one length.
        return episodes * float(result.monitor["l"].median()) * result.ranks
    if steps is not None and UPDATES in reports:  # Of the rows at step 0, only the last counts.
        steps = np.where(np.r_[steps[1:], 1] == 0, np.nan, steps)
    return steps


def is_offline(result: Result) -> bool:
    """Whether it has learned from logged data alone."""
    steps = _column(result.progress, columns.STEPS)
    return UPDATES in result.progress and steps is not None and not steps.any()


def _episodes_x(episodes: pd.DataFrame, x: str) -> Array | None:
    if x == "steps":
        lengths = _column(episodes, ["l"])
        return None if lengths is None else lengths.cumsum()
    return _column(episodes, ["t"]) if x == "time" else None


def _is_solved(result: Result) -> bool:
    target = result.params.get("until_success")
    tests = _column(result.progress, columns.TESTS["success"])
    return isinstance(target, int | float) and tests is not None and bool(tests[-1] >= target)
