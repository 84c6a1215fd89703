"""Variants compared over seeds, after Agarwal et al. (arXiv 2108.13264)."""

import collections
import dataclasses
import math
import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from afterwit.core import settings
from afterwit.core.errors import InputError, printable, unknown
from afterwit.core.files import write_whole
from afterwit.logs.results import Folders, Result
from afterwit.maths import estimates
from afterwit.tools.arguments import output_file
from afterwit.tools.curves import MEASURES, Curve, curve, not_logged, require_runs
from afterwit.tools.labels import env_name, labels
from afterwit.tools.table import table_formats

ByEnv = Mapping[str, Sequence[Curve]]  # A variant's runs.
_USUAL_SUCCESS = 0.9


@dataclasses.dataclass(frozen=True)
class _Options:
    target: float | None = settings.setting(None, "The score whose steps are counted.")
    info_keys: tuple[str, ...] | None = settings.setting(None, "Further columns.")
    lower_is_better: bool = settings.setting(False, "As for a distance.")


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
    given = {"target": target, "info_keys": info_keys, "lower_is_better": lower_is_better}
    options = settings.build(_Options, given)
    path = None if out is None else output_file("out", out, list(table_formats.BY_SUFFIX))
    results = require_runs(dirs)
    variants = dict(zip(results, labels(results), strict=True))
    if baseline is not None and baseline not in variants.values():
        raise unknown("baseline", str(baseline), variants.values())
    keys = options.info_keys
    if keys is None:
        keys = tuple(dict.fromkeys(key for r in results for key in r.params.get("info_keys") or ()))
    for name in {*(options.info_keys or ()), *filter(None, [y])}:
        if not any(curve(run, "steps", name) for run in results):
            raise not_logged("column", name, results)

    by_env = collections.defaultdict(list)
    for run in results:
        by_env["all" if aggregate else env_name(run)].append(run)
    rows = []
    for env, runs in by_env.items():
        # The first among those that the most runs have.
        measure = y or max(MEASURES, key=lambda m: sum(bool(curve(r, "steps", m)) for r in runs))
        for run in runs:
            _warn_about(run, measure)
        curves = _curves(runs, variants, measure)
        if aggregate and len({frozenset(envs) for envs in curves.values()}) > 1:
            raise InputError("To aggregate, every variant needs runs on the same envs.")
        of_keys = {key: _curves(runs, variants, key) for key in keys if key != measure}
        against = baseline or next(iter(curves), "")
        for variant, own in curves.items():
            row = {"variant": variant, "env": env, **_scores(measure, own, curves, options)}
            if len(curves) > 1 and against in curves:
                row["baseline"] = against
                if variant != against:
                    row |= _chance_to_beat(own, curves[against], options.lower_is_better)
            for key, theirs in of_keys.items():
                if variant in theirs:
                    name = f"info/{key}" if key in table_formats.OWN_COLUMNS else key
                    row |= _estimate(
                        (name, f"{name}_low", f"{name}_high"), _finals(theirs[variant])
                    )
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


def _curves(runs: Sequence[Result], variants: Mapping[Result, str], y: str) -> dict[str, ByEnv]:
    found: dict[str, Any] = {}
    for run in runs:
        if one := curve(run, "steps", y):
            found.setdefault(variants[run], {}).setdefault(env_name(run), []).append(one)
    return found


def _scores(
    measure: str, own: ByEnv, everyone: Mapping[str, ByEnv], options: _Options
) -> dict[str, Any]:
    finals, runs = _finals(own), [one for curves in own.values() for one in curves]
    target = _USUAL_SUCCESS if options.target is None and measure == "success" else options.target
    if len(own) > 1 and measure != "success":  # Each env has a unit of its own.
        measure = f"normalised {measure}"
        for index, env in enumerate(sorted(own)):
            pooled = [one.final for theirs in everyone.values() for one in theirs[env]]
            finals[index] = list((np.array(finals[index]) - min(pooled)) / (np.ptp(pooled) or 1))
    row = {"measure": measure, "runs": len(runs), **_estimate(("iqm", "low", "high"), finals)}
    if target is not None:
        steps = [one.first_reaching(target, options.lower_is_better) for one in runs]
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


def _warn_about(run: Result, measure: str) -> None:
    budget, name = run.params.get("steps"), printable(str(Path(run.dirname)))
    if not (one := curve(run, "steps", measure)):
        warnings.warn(f"Left out {name}, which has not logged {measure}.", stacklevel=3)
    elif isinstance(budget, int) and one.x[-1] < 0.9 * budget and not one.solved:
        warnings.warn(f"{name} is scored at {one.x[-1]:,.0f} of {budget:,} steps.", stacklevel=3)
