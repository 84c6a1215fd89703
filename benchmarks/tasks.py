"""Reads the table of tasks. The peers import this too, so it needs only the standard library."""

import dataclasses
import fnmatch
import json
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
CHECKPOINT = "checkpoint/state.safetensors"  # In the folder of a run.
RUNS = ROOT / "runs" / "benchmarks"


@dataclasses.dataclass(frozen=True)
class Task:
    """An entry of tasks.toml, over the values that its group shares."""

    name: str  # GROUP/NAME.
    measure: str = "training.train"  # A function in measures/.
    algorithm: str = ""
    env: str = ""
    steps: int | str | None = None  # The budget, if it is not the algorithm's default.
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)  # Of `afterwit.train`.
    options: dict[str, Any] = dataclasses.field(default_factory=dict)  # Of the measure.
    seeds: Sequence[int] = (101, 102, 103)
    episodes: int = 100  # Fresh ones that score the last policy; 0 for no score.
    cores: int = 1  # The most that a run is given.
    timed: bool = False  # Whether it compiles afresh, and its time is also given in stock steps.
    curve: str = ""  # The column of progress.csv that is kept.
    split: str = ""  # "tuning" or "held-out". A task that decides anything is for tuning.
    published: dict[str, float] = dataclasses.field(default_factory=dict)  # Scores, by steps.
    overrides: str = ""  # What the command line changed.

    @property
    def arguments(self) -> dict[str, Any]:
        return self.settings | ({} if self.steps is None else {"steps": self.steps})

    def overridden(self, pairs: Sequence[str]) -> "Task":
        """Each pair is NAME=VALUE, for `steps`, `episodes`, `algorithm` or any setting."""
        values = {name: parsed(text) for name, _, text in (one.partition("=") for one in pairs)}
        own = {key: values.pop(key) for key in ("steps", "episodes", "algorithm") if key in values}
        overrides = " ".join(sorted(pairs))
        return dataclasses.replace(
            self, settings=self.settings | values, overrides=overrides, **own
        )


def parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text


def read() -> dict[str, Task]:
    tasks = {}
    for group, shared in tomllib.loads((ROOT / "benchmarks/tasks.toml").read_text()).items():
        for short, own in shared.pop("tasks").items():
            merged = {
                key: shared.get(key, {}) | own.get(key, {}) for key in ("settings", "options")
            }
            values = shared | own | merged
            values |= {key: values.get(key, "").format(name=short) for key in ("algorithm", "env")}
            tasks[f"{group}/{short}"] = Task(f"{group}/{short}", **values)
    return tasks


def select(patterns: Sequence[str], split: str | None = None) -> list[Task]:
    """A pattern is a group, or GROUP/NAME with any wildcards."""
    tasks, chosen = read(), {}
    for pattern in patterns:
        names = fnmatch.filter(tasks, pattern if "/" in pattern else f"{pattern}/*")
        found = {name: tasks[name] for name in names if split in (None, tasks[name].split)}
        if not found:
            kind = f"{split} task" if split else "task"
            raise SystemExit(f"No {kind} matches {pattern}; see python -m benchmarks list.")
        chosen |= found
    return list(chosen.values())
