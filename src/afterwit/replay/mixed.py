"""Batches that are partly the agent's own steps, and partly demonstrations."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from afterwit.core import files
from afterwit.core.settings import Settings
from afterwit.core.steps import Array, Batch, Observation, Steps, ValueScale
from afterwit.demos.demonstrations import Demonstrations
from afterwit.envs.goals import Goals
from afterwit.replay import hindsight
from afterwit.replay.episodes import LONGEST_PIECE
from afterwit.replay.sampler import Replay

# A demonstrated action suits only goals that its episode went on to reach.
_AS_SHOWN = dict.fromkeys(
    (*hindsight.ADDITIONS, "movement_share", "movement_bonus", "novelty_bonus"), 0
)


class MixedReplay:
    """The demonstrations have a buffer of their own, which is relabelled and never overwritten."""

    def __init__(self, settings: Settings, build: Callable[[Settings], Replay]) -> None:
        self.own = build(settings)
        self.demonstrations: Demonstrations | None = None
        self._settings, self._build = settings, build
        self._shown: Replay | None = None
        self._share = 0.0

    def add_demonstrations(
        self,
        demonstrations: Demonstrations,
        share: float,
        goals: Goals | None,
        prepare: Callable[[Steps], Steps],
    ) -> None:
        episodes = list(map(prepare, demonstrations.with_rewards(goals)))
        known, steps = self._settings.values(), sum(len(episode.reward) for episode in episodes)
        pieces = sum(1 + int(e.terminated.sum()) for e in episodes) + 2 * steps // LONGEST_PIECE
        rows = steps + pieces * known.get("frame_stack", 1)
        changes = {name: value for name, value in _AS_SHOWN.items() if name in known}
        changes |= {"buffer_size": rows + LONGEST_PIECE, "prioritised_replay": False}
        self._shown = self._build(self._settings.without_asking().replace(**changes))
        self.demonstrations, self._share = demonstrations, share
        for episode in episodes:
            self._shown.add(episode.at((slice(None), None)))

    def sample(
        self, rng: np.random.Generator, updates: int, batch_size: int, progress: float
    ) -> tuple[Batch, Array]:
        """Batches, and the rows of the agent's own buffer that are in them."""
        if self._shown is None:
            return self.own.sample(rng, updates, batch_size, progress)
        is_shown = self._spread(batch_size)
        own, rows = self.own.sample(rng, updates, int((~is_shown).sum()), progress)
        shown, _ = self._shown.sample(rng, updates, int(is_shown.sum()), progress)
        if own.weight is not None:
            shown = shown._replace(weight=np.ones_like(shown.reward))

        def merge(ours: Any, theirs: Any) -> Any:
            if ours is None or isinstance(ours, Observation):
                return ours and Observation(*map(merge, ours, theirs))
            merged = np.empty((updates, batch_size, *ours.shape[2:]), ours.dtype)
            merged[:, ~is_shown], merged[:, is_shown] = ours, theirs
            return merged

        flags = np.tile(is_shown.astype("f4"), (updates, 1))
        return Batch._make(map(merge, own, shown))._replace(demonstrated=flags), rows

    def blank(self, updates: int, batch_size: int) -> Batch:
        """Of the shapes and types that `sample` gives."""
        batch = self.own.blank(updates, batch_size)
        return batch._replace(demonstrated=None if self._shown is None else batch.reward)

    def reprioritise(self, rows: Array, errors: Array) -> None:
        is_own = slice(None) if self._shown is None else ~self._spread(errors.shape[1])
        self.own.reprioritise(rows, errors[:, is_own])

    def value_scale(self) -> ValueScale:
        scale = self.own.value_scale()
        if self._shown is None:
            return scale
        lowest, highest, _ = self._shown.value_scale()
        return scale._replace(lowest=min(scale.lowest, lowest), highest=max(scale.highest, highest))

    def state(self) -> dict[str, Array]:
        shown = {} if self._shown is None else self._shown.outcomes.state()
        return self.own.state() | files.prefixed("shown", shown)

    def restore(self, state: Mapping[str, Array]) -> None:
        self.own.restore(state)
        if self._shown is not None:
            self._shown.outcomes.restore(files.group(state, "shown"))

    def _spread(self, batch_size: int) -> Array:
        """Which rows are demonstrations. Evenly spaced, since the actor reads only the first."""
        count = min(max(1, round(self._share * batch_size)), batch_size - 1)
        return np.isin(np.arange(batch_size), np.arange(count) * batch_size // count)
