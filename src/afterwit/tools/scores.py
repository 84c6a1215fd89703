"""A benchmark's final scores: as a file, as a table, and against earlier ones."""

import dataclasses
import json
import math
from collections.abc import Sequence
from pathlib import Path

from afterwit.core.errors import InputError, describe
from afterwit.core.files import read_text, write_whole
from afterwit.logs.results import Result
from afterwit.maths.estimates import change_interval, interquartile_mean, interval
from afterwit.tools.curves import MEASURES, curve
from afterwit.tools.suites import Task
from afterwit.tools.table.table_formats import aligned, number

FILE = "scores.json"


@dataclasses.dataclass(frozen=True)
class Scores:
    """One task's score for each seed."""

    env: str
    algorithm: str  # Or the variant's label.
    steps: int
    measure: str
    values: list[float]

    @staticmethod
    def of(task: Task, runs: Sequence[Result]) -> "Scores | None":
        """A run scores its mean over the last tenth of its steps."""
        for measure in MEASURES:
            curves = [one for run in runs if (one := curve(run, "steps", measure))]
            if curves and len(curves) == len(runs):
                values = [one.final for one in curves]
                return Scores(task.env, task.name, task.steps, measure, values)
        return None

    @property
    def middle(self) -> float:
        return float(interquartile_mean(self.values))

    @property
    def task(self) -> tuple[str, str, int]:
        return self.env, self.algorithm, self.steps

    def among(self, earlier: Sequence["Scores"]) -> "Scores | None":
        return next((e for e in earlier if (e.task, e.measure) == (self.task, self.measure)), None)

    def is_worse_than(self, earlier: "Scores | None", tolerance: float) -> bool:
        """Whether it fell by more than the share `tolerance`, and by more than seeds differ."""
        if earlier is None:
            return False
        change = change_interval(earlier.values, self.values)
        is_clear = change is None or change[1] < 0
        return is_clear and earlier.middle - self.middle > tolerance * abs(earlier.middle)


def save(scores: Sequence[Scores], path: Path) -> None:
    rows = [
        {**dataclasses.asdict(one), "iqm": one.middle, "interval": interval(one.values)}
        for one in scores
    ]
    write_whole(path, (json.dumps(rows, indent=2) + "\n").encode())


def load(path: Path) -> list[Scores]:
    """Reads a benchmark's scores, given its folder or the file."""
    path = path / FILE if path.is_dir() else path
    text = read_text(path)
    try:
        scores = [
            Scores(
                str(r["env"]),
                str(r["algorithm"]),
                int(r["steps"]),
                r["measure"],
                [*map(float, r["values"])],
            )
            for r in json.loads(text)
        ]
        if not all(one.values and math.isfinite(sum(one.values)) for one in scores):
            raise ValueError("a task's values are missing or not finite")
    except (ValueError, KeyError, OverflowError, TypeError, RecursionError) as error:
        raise InputError(f"{path} holds no benchmark's scores ({describe(error)}).") from None
    return scores


def table(scores: Sequence[Scores], earlier: Sequence[Scores], tolerance: float) -> str:
    rows = [
        ["env", "algorithm", "measure", "seeds", "IQM", "95% interval", "earlier" * bool(earlier)]
    ]
    for one in scores:
        cells = [one.env, one.algorithm, one.measure, str(len(one.values)), *_estimate(one.values)]
        before = one.among(earlier)
        verdict = " REGRESSION" * one.is_worse_than(before, tolerance)
        rows.append([*cells, number(before.middle) + verdict if before else ""])
    # Returns are in each env's own unit, so only success rates are pooled.
    for algorithm in dict.fromkeys(one.algorithm for one in scores):
        rates = [s.values for s in scores if (s.algorithm, s.measure) == (algorithm, "success")]
        if len(rates) > 1:
            together = f"{len(rates)} envs together"
            rows.append([together, algorithm, "success", "", *_estimate(*rates), ""])
    return aligned(rows)


def _estimate(*tasks: Sequence[float]) -> list[str]:
    ends = " to ".join(map(number, interval(*tasks) or ()))
    return [number(float(interquartile_mean(*tasks))), ends]
