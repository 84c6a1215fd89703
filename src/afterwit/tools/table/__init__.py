"""Variants compared over seeds, after Agarwal et al. (arXiv 2108.13264)."""

import collections
import math
import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from afterwit.core.errors import InputError, printable, unknown
from afterwit.core.files import write_whole
from afterwit.logs.results import Folders, Result
from afterwit.maths import estimates
from afterwit.tools.arguments import checked, output_file
from afterwit.tools.curves import MEASURES, Curve, curve, require_runs, stopped_at
from afterwit.tools.labels import env_name, labels
from afterwit.tools.table import table_formats

ByEnv = Mapping[str, Sequence[Curve]]  # A variant's runs.
_USUAL_SUCCESS = 0.9


def table(
    dirs: Folders,
    out: str | os.PathLike[str] | None = None,
    *,
    y: str | None = None,
    target: float | None = None,
    baseline: str | None = None,
    info_keys: Sequence[str] | None = None,
    lower_is_better: bool = False,
    aggregate: bool = False,
) -> pd.DataFrame:
    """Compares the runs in or under `dirs`, in a data frame with a row for each variant and env.

    A run scores its mean over the last tenth of its steps. The column `iqm` is the interquartile
    mean of those scores, and `low` and `high` are its 95% bootstrap interval.
    An unfinished run gets a row of its own, and is left out of an aggregate.

    Args:
        dirs: A folder, or several.
        out: A .txt, .csv, .md or .tex file to write the table to.
        y: "success", "return", an info key or any column; by default success, if it is logged.
        target: The score that `steps_to_target` counts to; for success, 0.9 by default.
        baseline: The variant that `p_beats_baseline` compares with; by default the first.
        info_keys: Keys to give columns of their own; by default those that the runs logged.
        lower_is_better: Whether `y` is a cost, such as a distance.
        aggregate: Give each variant one row, over all envs.
    """
    target = checked("target", target, float | None)
    keys = checked("info_keys", info_keys, tuple[str, ...] | None)
    is_cost = checked("lower_is_better", lower_is_better, bool)
    path = None if out is None else output_file("out", out, list(table_formats.BY_SUFFIX))
    variants = _variants(require_runs(dirs, [y, *(keys or ())], ["steps"]), aggregate)
    if baseline is not None and baseline not in variants.values():
        raise unknown("baseline", str(baseline), variants.values())
    if keys is None:
        keys = dict.fromkeys(key for run in variants for key in run.params.get("info_keys") or ())

    by_env = collections.defaultdict(list)
    for run in variants:
        by_env["all" if aggregate else env_name(run)].append(run)
    rows = []
    for env, runs in by_env.items():
        # The first among those that the most runs have.
        measure = y or max(MEASURES, key=lambda m: sum(bool(curve(r, "steps", m)) for r in runs))
        for name in (printable(run.dirname) for run in runs if not curve(run, "steps", measure)):
            warnings.warn(f"Left out {name}, which has not logged {measure}.", stacklevel=2)
        curves = _curves(runs, variants, measure)
        if aggregate and len({frozenset(envs) for envs in curves.values()}) > 1:
            raise InputError("To aggregate, every variant needs runs on the same envs.")
        of_keys = {key: _curves(runs, variants, key) for key in keys if key != measure}
        against = baseline or next(iter(curves), "")
        for variant, own in curves.items():
            row = {"variant": variant, "env": env, **_scores(measure, own, curves, target, is_cost)}
            if len(curves) > 1 and against in curves:
                row["baseline"] = against
                if variant != against:
                    row |= _chance_to_beat(own, curves[against], is_cost)
            for key, theirs in of_keys.items():
                if variant in theirs:
                    name = f"info/{key}" if key in table_formats.OWN_COLUMNS else key
                    names = name, f"{name}_low", f"{name}_high"
                    row |= _estimate(names, _finals(theirs[variant]))
            rows.append(row)
    if not rows:
        raise InputError(f"No run has logged {y or 'success or return'} against steps.")
    own_columns = [name for name in table_formats.OWN_COLUMNS if any(name in row for row in rows)]
    frame = pd.DataFrame(rows)
    frame = frame[[*own_columns, *frame.columns.drop(own_columns)]]
    if path:
        text = table_formats.render(frame, table_formats.BY_SUFFIX[path.suffix.lower()])
        write_whole(path, text.encode())
    return frame


def _variants(runs: Sequence[Result], aggregate: bool) -> dict[Result, str]:
    """An unfinished run's score is not its variant's. Such runs come after the baseline."""
    finished, unfinished = {}, {}
    for run, label in zip(runs, labels(runs), strict=True):
        if where := stopped_at(run):
            unfinished[run] = f"{label} (at {where})"
            fate = "left out of the aggregate, being" if aggregate else "kept apart, and scored"
            warnings.warn(f"{printable(run.dirname)} is {fate} at {where}.", stacklevel=3)
        else:
            finished[run] = label
    if aggregate and not finished:
        raise InputError("No run has finished, so there is nothing to aggregate.")
    return finished if aggregate else finished | unfinished


def _curves(runs: Sequence[Result], variants: Mapping[Result, str], y: str) -> dict[str, ByEnv]:
    found: dict[str, Any] = {}
    for run in runs:
        if one := curve(run, "steps", y):
            found.setdefault(variants[run], {}).setdefault(env_name(run), []).append(one)
    return found


def _scores(
    measure: str, own: ByEnv, everyone: Mapping[str, ByEnv], target: float | None, is_cost: bool
) -> dict[str, Any]:
    finals, runs = _finals(own), [one for curves in own.values() for one in curves]
    target = _USUAL_SUCCESS if target is None and measure == "success" else target
    if len(own) > 1 and measure != "success":  # Each env has a unit of its own.
        measure = f"normalised {measure}"
        for index, env in enumerate(sorted(own)):
            pooled = [one.final for theirs in everyone.values() for one in theirs[env]]
            finals[index] = list((np.array(finals[index]) - min(pooled)) / (np.ptp(pooled) or 1))
    row = {"measure": measure, "runs": len(runs), **_estimate(("iqm", "low", "high"), finals)}
    if target is not None:
        steps = [one.first_reaching(target, is_cost) for one in runs]
        median = float(np.median(steps))
        row |= {"target": target, "reached": sum(map(math.isfinite, steps))}
        row["steps_to_target"] = median if math.isfinite(median) else math.nan
    return row


def _finals(own: ByEnv) -> list[list[float]]:
    return [[one.final for one in own[env]] for env in sorted(own)]


def _estimate(names: Sequence[str], tasks: Sequence[Sequence[float]]) -> dict[str, float]:
    ends = estimates.interval(*tasks) or (math.nan, math.nan)
    return dict(zip(names, (float(estimates.interquartile_mean(*tasks)), *ends), strict=True))


def _chance_to_beat(own: ByEnv, baseline: ByEnv, lower_is_better: bool) -> dict[str, float]:
    higher, lower = (baseline, own) if lower_is_better else (own, baseline)
    chance, ends = estimates.probability_of_improvement(_finals(higher), _finals(lower))
    low, high = ends or (math.nan, math.nan)
    return {"p_beats_baseline": chance, "p_low": low, "p_high": high}
