"""Extra inputs: the way to the goal and to the object, and how the state has just changed."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from afterwit.core.errors import InputError
from afterwit.core.rules import GOALS, SPARSE, Need, on
from afterwit.core.settings import setting
from afterwit.core.spaces import Spaces
from afterwit.core.steps import Observation
from afterwit.goals.geometry import Geometry
from afterwit.goals.objects import Objects
from afterwit.maths.moments import Tensor
from afterwit.networks.inputs import Feature

_TIP_IS_USED = Need(
    lambda own, run: own.tip_offset or run.get("approach_bonus") or run.get("carry_bonus"),
    "approach_bonus is 0",
)


@dataclasses.dataclass(frozen=True)
class FeatureSettings:
    """Additions: inputs"""

    goal_direction: bool = setting(
        False,
        "Give networks the direction and log distance to the goal. Needs a sparse reward.",
        needs=[GOALS, SPARSE],
        fixed=True,
    )
    tip_offset: bool = setting(
        False,
        "Give networks the offset, direction and log distance from the robot's tip to the object.",
        needs=[on("approach_from"), on("goal_direction"), on("relative_goals"), SPARSE],
        fixed=True,
    )
    approach_from: tuple[int, ...] = setting(
        (),
        "Indices of the tip's position in the flat observation.",
        needs=[_TIP_IS_USED],
        fixed=True,
    )
    approach_to: tuple[int, ...] = setting(
        (),
        "Indices of the object's position, where the achieved goal's follow the observation's. "
        "Leave it empty if approach_from is the offset between the two.",
        needs=[_TIP_IS_USED],
        fixed=True,
    )
    repeated_state: tuple[int, ...] = setting(
        (),
        "Where the observation repeats the last one: the first index, the end, and where the "
        "originals start. Networks get the change in place of the copy.",
        least=0,
        found=True,
        fixed=True,
    )
    goal_periods: tuple[float, ...] = setting(
        (),
        "For each number of a goal, the period after which it wraps around, or 0 for none.",
        fixed=True,
    )
    goal_quaternions: tuple[int, ...] | None = setting(
        None,
        "The index at which each unit quaternion in a goal starts; auto finds them for hindsight.",
        least=0,
        fixed=True,
        before=(),
    )
    signed_quaternions: bool | None = setting(
        None,
        "Whether the quaternions q and -q are different goals; auto asks the reward.",
        needs=[on("goal_quaternions", "goals hold no quaternion")],
        fixed=True,
    )
    goal_objects: int = setting(
        1,
        "Number of objects whose places make up a goal. They are placed one by one.",
        least=1,
        fixed=True,
    )
    object_states: tuple[int, ...] = setting(
        (),
        "The index at which each of goal_objects starts in the flat observation.",
        least=0,
        fixed=True,
    )

    @property
    def geometry(self) -> Geometry:
        quaternions = self.goal_quaternions or ()
        return Geometry(self.goal_periods, quaternions, bool(self.signed_quaternions))

    @property
    def objects(self) -> Objects:
        return Objects(self.goal_objects, self.object_states)

    def require_widths(self, spaces: Spaces) -> None:
        self.geometry.require_width(spaces.goal_width)
        self.objects.require_widths(spaces.state_width, spaces.goal_width)
        tip, target = self.approach_from, self.approach_to
        size = spaces.state_width + spaces.mask_width + spaces.goal_width
        if len(target) not in (0, len(tip)) or not all(0 <= i < size for i in (*tip, *target)):
            raise InputError(
                f"approach_from and approach_to must be equally many indices from 0 to {size - 1}."
            )
        block = self.repeated_state or (0, 0, 0)
        if len(block) != 3 or block[1] + max(0, block[2] - block[0]) > spaces.state_width:
            raise InputError(f"repeated_state does not fit {spaces.state_width} numbers.")

    def from_the_object(self, state: Tensor, achieved: Tensor) -> Tensor:
        """Where the tip is, in the env's units."""
        xp, width = state.__array_namespace__(), state.shape[-1]

        def point(indices: tuple[int, ...]) -> Tensor:
            numbers = [state[..., i] if i < width else achieved[..., i - width] for i in indices]
            return xp.stack(numbers, axis=-1)

        tip = point(self.approach_from)
        return tip - point(self.approach_to) if self.approach_to else tip


@dataclasses.dataclass(frozen=True)
class Features:
    """The list of a `Preprocessor`'s additions."""

    own: FeatureSettings
    precision: tuple[float, ...] = ()  # One over the goal's tolerance; empty for no direction.

    def __iter__(self) -> Iterator[Feature]:
        own, has_several = self.own, self.own.goal_objects > 1
        listed = (
            (has_several, self.in_turn),
            (own.geometry != Geometry() and not has_several, self.shortest_way),
            (self.precision and not has_several, self.goal_direction),
            (self.precision and own.tip_offset and own.approach_from, self.tip_offset),
            (own.repeated_state, self.changes),
        )
        return (feature for is_on, feature in listed if is_on)

    def in_turn(self, seen: Observation, parts: list[Tensor]) -> list[Tensor]:
        """The object whose turn it is comes first, and only its goal is shown."""
        offset = (seen.desired_goal - seen.achieved_goal) * np.array(self.precision, "f4")
        objects, turn = self.own.objects, self.own.objects.turn(offset)
        own = objects.apart(objects.in_turn(offset, turn))[..., 0, :] / objects.tolerance
        state, achieved = objects.state_in_turn(parts[0], turn), objects.in_turn(parts[1], turn)
        return [state, achieved, own, *_direction(own)]

    def shortest_way(self, seen: Observation, parts: list[Tensor]) -> list[Tensor]:
        """Nothing says in which frame the actions turn things, so the networks see both."""
        geometry, (_, achieved, desired, _) = self.own.geometry, seen
        goal = parts[-1] + (geometry.offset(achieved, desired) - (desired - achieved))
        return [*parts[:-1], goal, *geometry.other_axes(achieved, desired)]

    def goal_direction(self, seen: Observation, parts: list[Tensor]) -> list[Tensor]:
        offset = self.own.geometry.offset(seen.achieved_goal, seen.desired_goal)
        return [*parts, *_direction(offset * np.array(self.precision, "f4"))]

    def tip_offset(self, seen: Observation, parts: list[Tensor]) -> list[Tensor]:
        offset = self.own.from_the_object(parts[0], parts[1]) * np.float32(max(self.precision) * 2)
        return [*parts, offset, *_direction(offset)]

    def changes(self, seen: Observation, parts: list[Tensor]) -> list[Tensor]:
        """A copy of the last frame differs too little from this one for a network to tell."""
        (first, end, original), state = self.own.repeated_state, parts[0]
        change = state[..., original : original + end - first] - state[..., first:end]
        joined = [state[..., :first], change, state[..., end:]]
        return [state.__array_namespace__().concatenate(joined, axis=-1), *parts[1:]]


def _direction(offset: Tensor) -> list[Tensor]:
    """With the log distance, in tolerances. Both are rounded off inside the goal."""
    xp = offset.__array_namespace__()
    distance = xp.sqrt((offset**2).sum(axis=-1, keepdims=True) + 1)
    return [offset / distance, xp.log(distance)]
