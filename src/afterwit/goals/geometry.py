"""The way from one goal to another, where some numbers are angles or quaternions."""

import dataclasses
from collections.abc import Callable

import numpy as np

from afterwit.core.errors import InputError
from afterwit.core.steps import Array
from afterwit.maths.moments import Tensor

_HALF_A_TURN = 0.5**0.5  # As the sine of a quarter of the angle.
_UNIT_ERROR = 1e-3
_INVERSE = np.array([1, -1, -1, -1], "f4")


@dataclasses.dataclass(frozen=True)
class Geometry:
    """Goals are rows in NumPy or JAX. With no field set, an offset is a plain difference.

    A quaternion's offset is a 0 and then the axis of the rotation between the two, scaled to
    4 sin(angle / 4), which is near the angle in radians. Reading (x, y, z, w) as (w, x, y, z)
    only gives that axis in the body's frame in place of the world's, so either order will do.
    """

    periods: tuple[float, ...] = ()  # For each number, or 0; empty if none wraps.
    quaternions: tuple[int, ...] = ()  # The index at which each starts.
    signed: bool = False  # Whether q and -q are a whole turn apart, and not the same goal.

    def require_width(self, width: int) -> None:
        if len(self.periods) not in (0, width):
            raise InputError(f"goal_periods needs a value for each of a goal's {width} numbers.")
        if (np.diff([*self.quaternions, width]) < 4).any():
            raise InputError(
                f"goal_quaternions must be rising indices of a goal's {width} numbers, with room "
                "for four numbers from each."
            )

    def offset(self, start: Tensor, end: Tensor) -> Tensor:
        offset = end - start
        if self.periods:
            turns = offset * np.array([period and 1 / period for period in self.periods], "f4")
            offset = offset - turns.round() * np.array(self.periods, "f4")
        return self._with_quaternions(offset, self._rotation_between, start, end)

    def other_axes(self, start: Tensor, end: Tensor) -> list[Tensor]:
        """The rotations of `offset`, in the other of those two frames."""
        pairs = ([q[..., i : i + 4] * _INVERSE for q in (end, start)] for i in self.quaternions)
        return [self._rotation_between(*pair)[..., 1:] for pair in pairs]

    def shifted(self, start: Tensor, offset: Tensor) -> Tensor:
        """The inverse of `offset`. A quaternion turns by at most half a turn."""
        return self._with_quaternions(start + offset, _rotated, start, offset)

    def _with_quaternions(
        self, plain: Tensor, function: Callable[..., Tensor], *arguments: Tensor
    ) -> Tensor:
        xp = plain.__array_namespace__()
        for first in self.quaternions:
            own = function(*(rows[..., first : first + 4] for rows in arguments))
            plain = xp.concatenate([plain[..., :first], own, plain[..., first + 4 :]], axis=-1)
        return plain

    def _rotation_between(self, start: Tensor, end: Tensor) -> Tensor:
        turn = _product(end, start * _INVERSE)
        xp = turn.__array_namespace__()
        if not self.signed:
            turn = xp.where(turn[..., :1] < 0, -turn, turn)
        cosine = xp.sqrt(xp.maximum((1 + turn[..., :1]) / 2, 1e-6))  # Of a quarter of the angle.
        return turn * np.array([0, 2, 2, 2], "f4") / cosine


def find_quaternions(goals: Array) -> tuple[int, ...]:
    """Where four adjacent numbers have length 1 in every row, and are not a one-hot code."""
    found: list[int] = []
    for first in range(goals.shape[1] - 3):
        block = goals[:, first : first + 4].astype(np.float64)
        is_unit = np.allclose(np.linalg.norm(block, axis=1), 1, rtol=0, atol=_UNIT_ERROR)
        if is_unit and (block % 1).any() and (not found or first >= found[-1] + 4):
            found.append(first)
    return tuple(found)


def _rotated(start: Tensor, offset: Tensor) -> Tensor:
    xp = offset.__array_namespace__()
    axis = offset[..., 1:]
    length = xp.sqrt((axis**2).sum(axis=-1, keepdims=True) + 1e-30)
    sine = xp.minimum(length / 4, _HALF_A_TURN)
    turn = [1 - 2 * sine**2, axis / length * 2 * sine * xp.sqrt(1 - sine**2)]
    return _product(xp.concatenate(turn, axis=-1), start)


def _product(left: Tensor, right: Tensor) -> Tensor:
    """Hamilton's."""
    (a, b, c, d), (w, x, y, z) = ([q[..., i : i + 1] for i in range(4)] for q in (left, right))
    parts = [
        a * w - b * x - c * y - d * z,
        a * x + b * w + c * z - d * y,
        a * y - b * z + c * w + d * x,
        a * z + b * y - c * x + d * w,
    ]
    return parts[0].__array_namespace__().concatenate(parts, axis=-1)
