"""The sparse form of a reward: 0 at the goal and -1 elsewhere, plus the terms that no goal changes.

Under minus the distance, a clumsy push costs more than none, so a learner leaves the object alone
(Andrychowicz et al., arXiv 1707.01495, section 4.4).
"""

import numpy as np

from afterwit.core.state import saved_as
from afterwit.core.steps import Array, Steps
from afterwit.goals import probing
from afterwit.goals.functions import Rows, agree
from afterwit.goals.task import Goals

_FIRST_SHARE = 1 / 5  # Of the way from a goal to where its episode starts.
_LEAST_UNCONFIRMED = 1 / 8  # Of the first threshold, while no step has succeeded.
_JUST_BELOW = 0.999
_CLOSED = 0.97  # The ratio of a bracket's ends at which the run says what it has found.


def within(tolerance: Array, achieved: Array, desired: Array) -> Array:
    offsets = (achieved.astype(np.float32) - desired).reshape(-1, len(tolerance)) / tolerance
    return np.asarray(np.einsum("ij,ij->i", offsets, offsets) <= 1)


def learned_form(goals: Goals, steps: Steps, first: float | None) -> Goals:
    """Of a dense reward. With no `first` threshold, `steps` suggest one, though none succeeded."""
    if not goals.is_dense:
        return goals
    rows = Rows.of(steps)
    if first is None:
        way = goals.geometry.offset(rows.desired, rows.achieved)
        nearer = goals.geometry.shifted(rows.desired, _FIRST_SHARE * way)
        gaps = _gaps(goals, rows._replace(achieved=nearer))
        if not len(gaps := gaps[np.isfinite(gaps) & (gaps > 0)]):
            return goals
        first = float(f"{_JUST_BELOW * np.median(gaps):.4g}")  # A clipped reward goes no lower.
    return LearnedSparseForm(goals, rows, first)


class SparseForm(Goals):
    """A goal is met within a declared tolerance."""

    def __init__(self, original: Goals, rows: Rows, tolerance: Array) -> None:
        vars(self).update(vars(original), hit=0.0, miss=-1.0, is_dense=False, overrides_reward=True)
        self._original, self._radii = original, tolerance
        self.reward = lambda rows: self.is_met(rows).astype(np.float32) - 1
        self.tolerance = tolerance if np.dtype(self.space.dtype).kind == "f" else None
        self._best = float(original.reward(rows.with_goals(rows.achieved)).max())
        # A reward in large units has its other terms in them too, which would drown a miss.
        gaps = _gaps(original, rows)
        self._unit = float(np.median(np.r_[1, gaps[np.isfinite(gaps)]]).clip(min=1))

    @property
    def original(self) -> Goals:
        return self._original

    def is_met(self, rows: Rows) -> Array:
        return within(self._radii, rows.achieved, rows.desired)

    def baseline(self, rows: Rows) -> Array:
        return np.full(len(rows.info), self.hit if self.tolerance is None else self.miss, "f4")

    def score(self, episode: Steps) -> tuple[Steps, Rows, Array]:
        episode, rows, goal_terms = self._original.score(episode)
        others = np.where(agree(episode.reward, goal_terms), 0, episode.reward - goal_terms)
        others += self._original.reward(rows.with_goals(rows.achieved)) - self._best
        episode, rewards = self.observe(episode, rows, goal_terms), self.reward(rows)
        return episode._replace(reward=rewards + others / self._unit), rows, rewards

    def observe(self, episode: Steps, rows: Rows, goal_terms: Array) -> Steps:
        return episode


@saved_as(bracket="bracket")
class LearnedSparseForm(SparseForm):
    """A goal is met where the dense reward is near enough to its best. Real steps say how near.

    A threshold on the reward keeps its geometry: weights, angles that wrap, and ignored numbers.
    """

    def __init__(self, original: Goals, rows: Rows, first: float) -> None:
        super().__init__(original, rows, probing.tolerance_for(original, original.hit - first))
        self.first = self.threshold = first
        self._bracket = np.array([0, np.inf, False])
        self.say_once(
            f"The reward is dense, so the learner uses its sparse form: a goal is met within "
            f"{self._in_words()}, until the env's success flag or --tolerance says otherwise."
        )

    @property
    def bracket(self) -> Array:
        """The largest gap where success began, the least without it, and whether info tells."""
        return self._bracket

    @bracket.setter
    def bracket(self, values: Array) -> None:
        self._bracket, (met, missed, has_flag) = values, values.tolist()
        most = _JUST_BELOW * missed if has_flag or met else np.inf
        threshold = max(met or _LEAST_UNCONFIRMED * self.first, min(self.first, most))
        if threshold != self.threshold:
            self.threshold, least_reward = threshold, self._original.hit - threshold
            # In place, for the additions that hold it.
            self._radii[:] = probing.tolerance_for(self._original, least_reward)

    def is_met(self, rows: Rows) -> Array:
        return _gaps(self._original, rows) <= self.threshold

    def observe(self, episode: Steps, rows: Rows, goal_terms: Array) -> Steps:
        gaps = self._original.baseline(rows) - goal_terms
        (met, missed, has_flag), success = self._bracket, episode.success
        was_open, has_flag = met < _CLOSED * missed, has_flag or not np.isnan(success).all()
        went_on = np.isfinite(gaps) & ~episode.terminated  # A crash voids success at any gap.
        missed = gaps[went_on & ((success == 0) | (not has_flag))].min(initial=missed)
        if not has_flag:  # An ending is a success if it is nearer than any step that went on.
            is_unpunished = agree(episode.reward, goal_terms) | (episode.reward > goal_terms)
            success = 1.0 * (episode.terminated & is_unpunished & (gaps < missed))
            met *= met < missed
        begins = np.diff(1 * (success == 1), prepend=0) == 1  # Some flags stay on once set.
        met = gaps[np.isfinite(gaps) & begins].max(initial=met)
        self.bracket = np.array([met, missed, has_flag])
        if was_open and met >= _CLOSED * missed:
            self.say_once(f"The env's successes show that a goal is met within {self._in_words()}.")
        return episode._replace(success=success)

    def radii(self) -> list[float | str]:
        return [float(f"{one:.3g}") if np.isfinite(one) else "inf" for one in self._radii]

    def _in_words(self) -> str:
        radii = [f"{radius:.2g}" for radius in self._radii]
        return radii[0] if len(set(radii)) == 1 else f"({', '.join(radii)})"


def _gaps(goals: Goals, rows: Rows) -> Array:
    """How much less the rows pay than they would with their goals met."""
    best = goals.baseline(rows) if goals.tolerance is None else goals.hit
    return np.asarray(best - goals.reward(rows))
