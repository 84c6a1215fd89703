"""Goals that place several objects, and which of those to work on now."""

import dataclasses

import numpy as np

from afterwit.core.errors import InputError
from afterwit.core.steps import Array
from afterwit.maths.moments import Tensor


@dataclasses.dataclass(frozen=True)
class Objects:
    """A goal is `count` places in a row. All values are rows in NumPy or JAX.

    The *turn* is that of the first object that is out of place, or if none is, of the farthest.
    """

    count: int = 1
    states: tuple[int, ...] = ()  # The index at which each object's numbers start in the state.

    def require_widths(self, state: int, goal: int) -> None:
        if self.count > 1 and (not goal or goal % self.count):
            raise InputError(f"goal_objects must divide the {goal} numbers of a goal.")
        if self.states:
            gaps = set(np.diff(self.states))
            is_even = len(self.states) == self.count and len(gaps) == 1 and min(gaps) > 0
            if not is_even or self.states[-1] + min(gaps) > state:
                raise InputError(
                    f"object_states must be {self.count} rising, evenly spaced indices, one for "
                    f"each of goal_objects, that leave room in the observation's {state} numbers."
                )

    @property
    def tolerance(self) -> float:
        """Of one object, in the goal's tolerances. Objects that are all in place meet the goal."""
        return 1.0 if self.count == 1 else float(min(0.5, self.count**-0.5))

    def apart(self, goals: Tensor) -> Tensor:
        """As [..., object, number]."""
        return goals.reshape(*goals.shape[:-1], self.count, goals.shape[-1] // self.count)

    def turn(self, offset: Tensor) -> Tensor:
        """Whose turn it is, from the goal's offset in tolerances."""
        squares = (self.apart(offset / self.tolerance) ** 2).sum(axis=-1)
        ranks = np.arange(self.count, 0, -1, dtype=np.float32)
        return offset.__array_namespace__().where(squares < 1, squares, ranks).argmax(axis=-1)

    def in_turn(self, goals: Tensor, turn: Tensor) -> Tensor:
        """With the objects in order from the one whose turn it is."""
        return self._rolled(goals, turn, 0, goals.shape[-1])

    def state_in_turn(self, state: Tensor, turn: Tensor) -> Tensor:
        if not self.states:
            return state
        first, second = self.states[:2]
        return self._rolled(state, turn, first, first + self.count * (second - first))

    def _rolled(self, values: Tensor, turn: Tensor, start: int, end: int) -> Tensor:
        xp, rolled = values.__array_namespace__(), values
        for first in range(1, self.count):
            cut = start + first * (end - start) // self.count
            runs = (0, start), (cut, end), (start, cut), (end, None)
            own = xp.concatenate([values[..., low:high] for low, high in runs], axis=-1)
            rolled = xp.where(turn[..., None] == first, own, rolled)
        return rolled


def find_objects(state: Array, achieved: Array, tolerance: Array) -> Objects:
    """Several objects, if the state lists them evenly apart, and they lie in one region."""
    for width in (3, 2):
        count, rest = divmod(achieved.shape[1], width)
        if rest or count < 2 or state.shape[1] < width:
            continue
        places = Objects(count).apart(achieved)
        runs = np.lib.stride_tricks.sliding_window_view(state, width, axis=1)
        is_copy = np.isclose(runs[:, :, None], places[:, None], atol=1e-6).all(axis=(0, 3))
        starts = is_copy.argmax(axis=0)
        gaps = set(np.diff(starts).tolist())
        # Adjacent runs may as well be one object's place and angles.
        if not is_copy.any(axis=0).all() or len(gaps) > 1 or (gap := gaps.pop()) <= width:
            continue
        limits = tolerance.reshape(count, width)
        spreads, centres = places.std(axis=0), places.mean(axis=0)
        slack = spreads.min(axis=0) * 2 + limits[0] / 2
        are_alike = (np.ptp(spreads, axis=0) < slack / 2) & (np.ptp(centres, axis=0) < 3 * slack)
        if are_alike.all() and np.allclose(limits, limits[0], rtol=0.1):
            overrun = max(0, starts[-1] + gap - state.shape[1])
            return Objects(
                count, tuple((starts - overrun).tolist()) if overrun <= starts[0] else ()
            )
    return Objects()
