"""The sparse form of a reward: 0 at the goal and -1 elsewhere, plus the terms that no goal changes.

Under minus the distance, a clumsy push costs more than none, so a learner leaves the object alone
(Andrychowicz et al., arXiv 1707.01495, section 4.4).
"""

import copy
from typing import Any

import numpy as np

from afterwit.core.state import saved_as
from afterwit.core.steps import Array, Steps
from afterwit.goals import probing
from afterwit.goals.functions import Rows, agree
from afterwit.goals.new_steps import NewSteps, tells_success
from afterwit.goals.task import Goals
from afterwit.maths.arrays import is_traced, surely_holds
from afterwit.maths.moments import Tensor

_FIRST_SHARE = 1 / 5  # Of the way from a goal to where its episode starts.
_LEAST_UNCONFIRMED = 1 / 8  # Of the first threshold, while no step has succeeded.
_JUST_BELOW = 0.999
_CLOSED = 0.97  # The ratio of a bracket's ends at which the run says what it has found.


def within(tolerance: Array, achieved: Tensor, desired: Tensor) -> Tensor:
    offsets = (achieved.astype(np.float32) - desired).reshape(-1, len(tolerance)) / tolerance
    return offsets.__array_namespace__().einsum("ij,ij->i", offsets, offsets) <= 1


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
        del self.reward  # The original's would hide the method.
        self._original, self._radii = original, tolerance
        self.tolerance = tolerance if np.dtype(self.space.dtype).kind == "f" else None
        self._best = float(original.reward(rows.with_goals(rows.achieved)).max())
        # A reward in large units has its other terms in them too, which would drown a miss.
        gaps = _gaps(original, rows)
        self._unit = float(np.median(np.r_[1, gaps[np.isfinite(gaps)]]).clip(min=1))

    @property
    def original(self) -> Goals:
        return self._original

    def reward(self, rows: Rows) -> Tensor:
        return self.is_met(rows).astype(np.float32) - 1

    def is_met(self, rows: Rows) -> Tensor:
        return within(self._radii, rows.achieved, rows.desired)

    def baseline(self, rows: Rows) -> Tensor:
        return np.full(len(rows.info), self.hit if self.tolerance is None else self.miss, "f4")

    def score(self, steps: Steps) -> tuple[Steps, Rows, Tensor]:
        steps, rows, terms = self._original.score(steps)
        xp, rewards = terms.__array_namespace__(), self.reward(rows)
        others = xp.where(agree(steps.reward, terms), 0, steps.reward - terms)
        others += self._original.reward(rows.with_goals(rows.achieved)) - self._best
        return steps._replace(reward=rewards + others / self._unit), rows, rewards


@saved_as(bracket="sparse/bracket")
class LearnedSparseForm(SparseForm):
    """A goal is met where the dense reward is near enough to its best. Real steps say how near.

    A threshold on the reward keeps its geometry: weights, angles that wrap, and ignored numbers.
    """

    def __init__(self, original: Goals, rows: Rows, first: float) -> None:
        super().__init__(original, rows, probing.tolerance_for(original, original.hit - first))
        self.first = self.threshold = first
        self._bracket: Tensor = np.array([0, np.inf, False])
        self.say_once(
            f"The reward is dense, so the learner uses its sparse form: a goal is met within "
            f"{self._in_words()}, until the env's success flag or --tolerance says otherwise."
        )

    @property
    def bracket(self) -> Tensor:
        """The largest gap where success began, the least without it, and whether info tells."""
        return self._bracket

    @bracket.setter
    def bracket(self, values: Tensor) -> None:
        xp, (met, missed, has_flag) = values.__array_namespace__(), values
        most = xp.where((has_flag > 0) | (met > 0), _JUST_BELOW * missed, np.inf)
        least = xp.where(met > 0, met, _LEAST_UNCONFIRMED * self.first)
        self._bracket, threshold = values, xp.maximum(least, xp.minimum(self.first, most))
        if is_traced(threshold):  # The tolerance follows once the host has the bracket.
            self.threshold = threshold
        elif threshold != self.threshold:
            self.threshold = float(threshold)
            least_reward = self._original.hit - self.threshold
            self._radii[:] = probing.tolerance_for(self._original, least_reward)

    @property
    def learned(self) -> Any:
        return {"bracket": self.bracket, "tolerance": self.tolerance}

    def with_learned(self, learned: Any) -> Goals:
        """While they are traced it gives a copy."""
        own = self
        if is_traced(learned["bracket"]):
            own = copy.copy(self)
            own.tolerance = learned["tolerance"]
        own._close_in(learned["bracket"])
        return own

    def is_met(self, rows: Rows) -> Tensor:
        return _gaps(self._original, rows) <= self.threshold

    def observe(self, new: NewSteps) -> Steps:
        steps, (met, missed, has_flag) = new.steps, self._bracket
        rows, terms = self._original.goal_terms(steps)
        xp, gaps = terms.__array_namespace__(), self._original.baseline(rows) - terms
        has_flag, counts = (has_flag > 0) | tells_success(steps), xp.isfinite(gaps) & ~steps.broken
        # A crash voids success at any gap.
        is_missed = counts & ~steps.terminated & ((steps.success == 0) | ~has_flag)
        missed = xp.minimum(missed, xp.where(is_missed, gaps, np.inf).min())
        # With no flag, an ending is a success if it is nearer than any step that went on.
        is_unpunished = agree(steps.reward, terms) | (steps.reward > terms)
        is_arrival = steps.terminated & is_unpunished & (gaps < missed)
        success = xp.where(has_flag, steps.success, is_arrival)
        begins = counts & (success == 1) & ~new.was_success  # Some flags stay on once set.
        met = xp.maximum(met * (has_flag | (met < missed)), xp.where(begins, gaps, 0).max())
        self._close_in(xp.stack([met, missed, has_flag]))
        return steps._replace(success=success)

    def _close_in(self, bracket: Tensor) -> None:
        was_open, self.bracket = self._bracket[0] < _CLOSED * self._bracket[1], bracket
        if surely_holds(was_open & (bracket[0] >= _CLOSED * bracket[1])):
            self.say_once(f"The env's successes show that a goal is met within {self._in_words()}.")

    def for_params(self) -> dict[str, Any]:
        radii = [float(f"{one:.3g}") if np.isfinite(one) else "inf" for one in self._radii]
        return {"learned_tolerance": radii}

    def _in_words(self) -> str:
        radii = [f"{radius:.2g}" for radius in self._radii]
        return radii[0] if len(set(radii)) == 1 else f"({', '.join(radii)})"


def _gaps(goals: Goals, rows: Rows) -> Tensor:
    """How much less the rows pay than they would with their goals met."""
    best = goals.baseline(rows) if goals.tolerance is None else goals.hit
    return best - goals.reward(rows)
