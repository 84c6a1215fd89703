"""Segments of consecutive steps, as an on-policy agent records them and ACER replays them."""

import dataclasses
from typing import NamedTuple

import numpy as np

from afterwit.core.settings import setting
from afterwit.core.steps import Array
from afterwit.replay.buffer import Buffer, RowSet


@dataclasses.dataclass(frozen=True)
class SegmentSettings:
    buffer_size: int = setting(50_000, "Observations kept, over all envs.", least=1)
    learning_starts: int = setting(5000, "Steps before replay starts.", least=0)
    replay_ratio: float = setting(
        4.0, "Mean number of replayed rollouts after each fresh one.", least=0, most=1000
    )

    def idle(self) -> dict[str, str]:
        names = () if self.replay_ratio else ("buffer_size", "learning_starts")
        return dict.fromkeys(names, "replay_ratio is 0")


class Seen(NamedTuple):
    """Stacked inputs, not normalised, and the recurrent state before them."""

    vector: Array
    pixels: Array
    cells: Array


class Played(NamedTuple):
    fresh: Array
    action: Array
    behaviour: Array
    reward: Array  # The env's own.
    goes_on: Array  # The next row holds the episode's next step.
    cut: Array  # The episode would go on, but not in these rows.
    is_step: Array


class Segments(NamedTuple):
    seen: Seen  # [time, env, ...]
    played: Played  # [time, env, ...]
    after_cuts: Seen  # [cut, ...]: the true next inputs, in the order of `played.cut.nonzero()`.


class SegmentReplay:
    """One env's segment takes a row for each step, and then one for each of its cuts."""

    def __init__(self, capacity: int, like: Segments) -> None:
        self._length = len(like.played.reward)
        self._columns = {**like.seen._asdict(), **like.played._asdict()}
        shapes = {name: (values.shape[2:], values.dtype) for name, values in self._columns.items()}
        self.buffer = Buffer(capacity, shapes | {"is_first": ((), np.bool_)})
        self._firsts = RowSet(self.buffer)

    def add(self, segments: Segments) -> None:
        seen, played, after_cuts = segments
        owners = played.cut.nonzero()[1]
        for env in range(played.cut.shape[1]):
            extra = np.flatnonzero(owners == env)
            rows = [
                np.concatenate([a[:, env], b[extra]]) for a, b in zip(seen, after_cuts, strict=True)
            ]
            rows += [np.concatenate([part[:, env], part[: len(extra), env]]) for part in played]
            columns = dict(zip(self._columns, rows, strict=True))
            columns["is_first"] = np.arange(len(rows[0])) == 0
            self._firsts.add(self.buffer.append(columns)[:1])

    def sample(self, rng: np.random.Generator, count: int) -> Segments:
        firsts, take = self._firsts.draw(rng, count), self.buffer.take
        rows = firsts + np.arange(self._length)[:, None]
        played = Played._make(take(name, rows) for name in Played._fields)
        after = (firsts + self._length - 1 + played.cut.cumsum(axis=0))[played.cut]
        seen, after_cuts = (Seen._make(take(n, at) for n in Seen._fields) for at in (rows, after))
        return Segments(seen, played, after_cuts)

    def restore(self) -> None:
        """Call once the buffer has its rows back."""
        rows = np.arange(self.buffer.start, self.buffer.end)
        self._firsts.add(rows[self.buffer.take("is_first", rows)])
