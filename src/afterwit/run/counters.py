"""The counts of a run, and the rows that it reports."""

import collections
import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from afterwit.core.steps import Episode
from afterwit.logs.progress import STEPS, UPDATES, Row
from afterwit.run.scoring import Score


@dataclasses.dataclass
class Counters:
    """Plain numbers, which a checkpoint keeps as JSON."""

    steps: int = 0
    cycles: int = 0
    seconds: float = 0.0
    episodes: int = 0
    episodes_started: int = 0
    episodes_dropped: int = 0
    test_episodes: int = 0  # That did not blow up.
    test_episodes_started: int = 0
    best: list[float] | None = None  # The success rate and return of the best test.
    solved: bool = False
    confirmations: int = 0  # Of until_success. Each needs more evidence than the one before.
    confirming_episodes: list[Any] = dataclasses.field(default_factory=list)  # Those that passed.
    # Where the last cycle began, until any test, clip and kept policy that it made due are done.
    steps_before: int | None = None
    is_out_of_time: bool = False
    log_bytes: int | None = None
    # Schedules run from `anchor_progress` at `anchor_steps` to 1 at the end of the budget.
    anchor_steps: int = 0
    anchor_progress: float = 0.0
    rows: list[Row] = dataclasses.field(default_factory=list)
    unreported_episodes: list[Any] = dataclasses.field(default_factory=list)
    unreported_metrics: list[Mapping[str, float]] = dataclasses.field(default_factory=list)
    env_changes: list[Any] = dataclasses.field(default_factory=list)  # That a callback made.
    has_callback: bool = False
    is_endless: bool = False  # A test was cut, so later ones are cut sooner.
    updates: int = 0  # On logged data, which come before any step.
    updates_before: int = 0  # When the last cycle began.

    @classmethod
    def of(cls, header: Mapping[str, Any]) -> "Counters":
        """From a checkpoint's header, which anyone may have edited."""
        saved = dict(header["tally"])
        if attributes := saved.pop("env_attributes", None):  # As earlier releases noted changes.
            saved["env_changes"] = [["set_attr", name, [v], {}] for name, v in attributes.items()]
        own = cls(**saved)
        numbers = [vars(own)[name] for name, v in vars(cls()).items() if isinstance(v, int | float)]
        numbers += [v for row in (*own.rows, *own.unreported_metrics) for v in row.values()]
        numbers += [v for one in own.unreported_episodes for v in Episode(*one)[:3]]
        for value in (header["params"]["steps"], own.log_bytes or 0, *numbers, *(own.best or ())):
            if not isinstance(value, int | float):
                raise TypeError(f"{value!r} is no number")
        return own

    @property
    def confirmed(self) -> Score | None:
        episodes = self.confirming_episodes
        return Score.of(episodes) if self.solved and episodes else None

    def progress(self, budget: int, steps: int | None = None) -> float:
        """Now, or after `steps` in all."""
        steps = self.steps if steps is None else steps
        if steps >= budget:
            return 1.0
        share = (steps - self.anchor_steps) / (budget - self.anchor_steps)
        return self.anchor_progress + share * (1 - self.anchor_progress)

    def change_budget(self, old_budget: int) -> None:
        """Lets schedules carry on from their present values."""
        if old_budget:
            self.anchor_progress, self.anchor_steps = self.progress(old_budget), self.steps

    def has_passed(self, interval: int) -> bool:
        """Whether the last cycle's steps, or its updates on logged data, reached a multiple."""
        counts = (self.steps_before or 0, self.steps), (self.updates_before, self.updates)
        return interval > 0 and any(old // interval < new // interval for old, new in counts)

    @property
    def position(self) -> str:
        """For the name of a file."""
        return f"update-{self.updates}" if self.updates and not self.steps else str(self.steps)

    def add_cycle(self, steps: int, episodes: list[Episode], metrics: Mapping[str, float]) -> None:
        self.steps_before, self.steps = self.steps, self.steps + steps
        self.cycles += 1
        self.episodes += len(episodes)
        self.unreported_episodes += episodes
        self.unreported_metrics.append(metrics)

    def next_row(
        self,
        test: Score | None,
        test_values: Sequence[float] = (),
        more: Mapping[str, float] | None = None,
    ) -> Row:
        """Sums up all since the last row. What was not measured is left out, never shown as 0."""
        row: dict[str, float] = {
            "epoch": len(self.rows),
            STEPS: self.steps,
            **({UPDATES: self.updates} if self.updates else {}),
            "total/seconds": round(self.seconds, 3),
            "train/episode": self.episodes,
            "train/dropped_episodes": self.episodes_dropped,
            **{f"train/{name}": mean for name, mean in _means(self.unreported_metrics).items()},
            **{f"train/{name}": value for name, value in (more or {}).items()},
        }
        if self.unreported_episodes:
            played = _scores("train", Score.of(self.unreported_episodes))
            for name in row.keys() & played.keys():  # An info key, such as temperature.
                row[name.replace("/", "/learner_", 1)] = row[name]
            row |= played
            own = [Episode(*one) for one in self.unreported_episodes]
            if assisted := sum(one.assisted * one.length for one in own):
                row["train/assisted_share"] = assisted / sum(one.length for one in own)
        if test:
            row |= {"test/episode": self.test_episodes_started, **_scores("test", test)}
            row["test/dropped_episodes"] = self.test_episodes_started - self.test_episodes
            # If every episode blew up, none may have said so, and an earlier rate would stand.
            if test.dropped_episodes == test.episodes and any(
                "test/success_rate" in one for one in self.rows
            ):
                row.setdefault("test/success_rate", 0.0)
        if self.solved and test and (interval := test.success_interval):
            row["test/confirmed_episodes"] = test.episodes
            row["test/confirmed_low"], row["test/confirmed_high"] = interval
        if test_values:
            row["test/mean_Q"] = sum(test_values) / len(test_values)
        self.unreported_episodes, self.unreported_metrics = [], []
        self.rows.append(row)
        return row


def _scores(phase: str, score: Score) -> dict[str, float]:
    names = ("mean_return", "mean_length", "success_rate", "any_step_success_rate")
    values = {name: getattr(score, name) for name in names} | score.info_means
    values |= {name: getattr(score, name) or None for name in ("assisted_episodes", "cut_episodes")}
    return {f"{phase}/{name}": value for name, value in values.items() if value is not None}


def _means(records: Iterable[Mapping[str, float]]) -> dict[str, float]:
    by_name = collections.defaultdict(list)
    for record in records:
        for name, value in record.items():
            by_name[name].append(value)
    return {name: sum(values) / len(values) for name, values in by_name.items()}
