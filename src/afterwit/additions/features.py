"""Extra inputs: the shortest way to the goal, its direction, and a magnified copy of the state."""

import dataclasses
import functools

import numpy as np

from afterwit.core.rules import (
    GOALS,
    SPARSE,
    on,
)
from afterwit.core.settings import setting
from afterwit.core.steps import Observation
from afterwit.goals.geometry import Geometry
from afterwit.goals.objects import Objects
from afterwit.maths.moments import Tensor
from afterwit.networks.inputs import Preprocessor, Scales


@dataclasses.dataclass(frozen=True)
class FeatureSettings:
    """Additions: inputs"""

    goal_direction: bool = setting(
        False,
        "Give networks the direction and log distance to the goal. Needs a sparse reward.",
        needs=[GOALS, SPARSE],
        fixed=True,
    )
    magnify_inputs: bool = setting(
        False,
        "Give networks a saturating copy of the state, three times as steep near its mean.",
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


@dataclasses.dataclass(frozen=True)
class ExtraFeatures(Preprocessor):
    goal_precision: tuple[float, ...] = ()  # One over the goal's tolerance; empty for no direction.
    magnifies: bool = False
    geometry: Geometry = dataclasses.field(default_factory=Geometry)
    objects: Objects = dataclasses.field(default_factory=Objects)

    def vector_parts(self, observation: Observation) -> list[Tensor]:
        if self.objects.count > 1:
            return self._for_objects(observation)
        offset = self.geometry.offset(observation.achieved_goal, observation.desired_goal)
        # Nothing says in which frame the actions turn things, so the networks see both.
        axes = self.geometry.other_axes(observation.achieved_goal, observation.desired_goal)
        if self.geometry != Geometry():
            observation = observation._replace(desired_goal=observation.achieved_goal + offset)
        parts = [*super().vector_parts(observation), *axes]
        if not self.goal_precision:
            return parts
        return [*parts, *_direction(offset * np.array(self.goal_precision, "f4"))]

    def _for_objects(self, observation: Observation) -> list[Tensor]:
        """The object whose turn it is comes first, and only its goal is shown."""
        state, achieved, desired, _ = observation
        offset = (desired - achieved) * np.array(self.goal_precision, "f4")
        objects, turn = self.objects, self.objects.turn(offset)
        own = objects.apart(objects.in_turn(offset, turn))[..., 0, :] / objects.tolerance
        return [
            objects.state_in_turn(state, turn),
            objects.in_turn(achieved, turn),
            own,
            *_direction(own),
        ]

    def normalise_frames(self, vector: Tensor, scales: Scales) -> Tensor:
        x = super().normalise_frames(vector, scales)
        if not self.magnifies:
            return x
        xp = x.__array_namespace__()
        steep = 3 * x[..., : self.spaces.state_width]
        end = self._numbers
        return xp.concatenate([x[..., :end], steep / xp.sqrt(1 + steep**2), x[..., end:]], axis=-1)

    @functools.cached_property
    def _numbers(self) -> int:
        """The inputs before any pixels, which stay last."""
        return sum(part.size for part in self.vector_parts(self.spaces.zeros()))


def _direction(offset: Tensor) -> list[Tensor]:
    """With the log distance, in tolerances. Both are rounded off inside the goal."""
    xp = offset.__array_namespace__()
    distance = xp.sqrt((offset**2).sum(axis=-1, keepdims=True) + 1)
    return [offset / distance, xp.log(distance)]
