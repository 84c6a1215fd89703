"""Experience as arrays."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from afterwit.core.state import saved_as

Array = NDArray[Any]
T = TypeVar("T")

LARGEST_NUMBER = 1e10  # Beyond it a simulation has blown up. MuJoCo has the same limit.


def map_arrays(function: Callable[..., Any], first: T, *others: T) -> T:
    """Like `jax.tree.map`, for the records of this file, in code that must not import JAX."""
    if isinstance(first, tuple):
        fields = zip(first, *others, strict=True)
        return type(first)(*(map_arrays(function, *same) for same in fields))
    return first if first is None else function(first, *others)


@saved_as(
    state="state", achieved_goal="achieved_goal", desired_goal="desired_goal", pixels="pixels"
)
class Observation(NamedTuple):
    """Flat observations with any leading axes. A part that the env lacks has width 0."""

    state: Array
    achieved_goal: Array
    desired_goal: Array
    pixels: Array  # The images, as bytes.

    def at(self, index: Any) -> "Observation":
        """Indexes the leading axes of every part."""
        return Observation(*(part[index] for part in self))

    def is_finite(self) -> Array:
        """One flag for each observation."""
        numbers = np.concatenate([self.state, self.achieved_goal, self.desired_goal], axis=-1)
        return np.asarray(np.isfinite(numbers).all(axis=-1))

    def is_sane(self) -> Array:
        """Finite, and not so large that it would swamp a normaliser. One flag for each."""
        numbers = np.concatenate([self.state, self.achieved_goal, self.desired_goal], axis=-1)
        return np.asarray((np.abs(numbers) <= LARGEST_NUMBER).all(axis=-1))

    @staticmethod
    def stack(observations: "list[Observation]") -> "Observation":
        return Observation(*map(np.stack, zip(*observations, strict=True)))


class Steps(NamedTuple):
    """What a cycle collected. Every array is [time, env, ...]."""

    observation: Observation
    action: Array  # The one that was executed, as `Spaces.to_env_action` takes it.
    reward: Array  # The env's own.
    next_observation: Observation  # The true one, also on an episode's last step.
    terminated: Array
    truncated: Array
    success: Array  # 1 or 0; NaN if the env does not say.
    broken: Array  # The simulation blew up: this step, and its episode, mean nothing.
    info: Array  # Of objects: None, unless replay needs it, a person acts or an episode ends.

    def at(self, index: Any) -> "Steps":
        """Indexes the leading axes of every array."""
        return map_arrays(lambda values: values[index], self)

    @staticmethod
    def join(parts: "list[Steps]", how: Callable[[Any], Array]) -> "Steps":
        """Joins along time, with `np.array` or `np.concatenate`."""
        return map_arrays(lambda *arrays: how(arrays), *parts)


class Batch(NamedTuple):
    """Replayed transitions of one or more steps each. Every array is [row, ...].

    Attributes:
        observation: For a learner, the normalised inputs of its networks.
        action: The action that was taken; from -1 to 1 if it is continuous.
        reward: The discounted sum over the steps.
        discount: The weight of the value at `next_observation`; 0 after a termination.
        next_observation: The inputs after the last step.
        state_change: The change over the first step, if the critic predicts it.
        weight: The importance weights of prioritised replay, if that is on.
        demonstrated: 1 on rows from demonstrations and 0 on others, if there are any.
        last_action: The action of the last step, if the next may change only so much from it.
    """

    observation: Any
    action: Array
    reward: Array
    discount: Array
    next_observation: Any
    state_change: Array | None = None
    weight: Array | None = None
    demonstrated: Array | None = None
    last_action: Array | None = None

    @property
    def size(self) -> Any:
        """The number of rows."""
        return len(self.reward)


class Inputs(NamedTuple):
    """What a network reads: the latest observations, joined oldest first."""

    vector: Array  # Their state and goals.
    pixels: Array


class Rollout(NamedTuple):
    """Consecutive steps, as an on-policy algorithm learns from them: [time, env, ...].

    Attributes:
        inputs: The normalised inputs of the network.
        episode_start: Whether the step is its episode's first.
        rnn_state: The recurrent state before the step. Only the first step's is read.
        action: The action that was taken.
        behaviour: The outputs of the policy that chose the action.
        reward: Where a time limit or the rollout's end cuts an episode, this includes the
            discounted value of the true next observation.
        discount: The weight of the next row's value; 0 wherever an episode ends or is cut.
        weight: 0 on rows that hold no step, and else 1.
    """

    inputs: Inputs
    episode_start: Array
    rnn_state: Array
    action: Array
    behaviour: Array
    reward: Array
    discount: Array
    weight: Array

    @property
    def size(self) -> Any:
        """The number of rows that hold a step."""
        return self.weight.sum()

    def mean(self, values: Any) -> Any:
        """The mean over the rows that hold a step.

        Args:
            values: A number for each row, as [time, env].
        """
        xp = values.__array_namespace__()
        return xp.where(self.weight, values, 0).sum() / xp.maximum(self.size, 1)


class Episode(NamedTuple):
    """A finished episode, as the env scored it."""

    reward: float
    length: int
    success: float  # On the last step; NaN if the env does not say.
    any_success: bool = False  # On any step.
    terminated: bool = False  # The env ended it, and not a time limit.
    info: Mapping[str, Any] = {}  # Of the last step.
    assisted: float = 0  # The share of its steps on which a person took over.
    broken: bool = False  # The simulation blew up. Only tests keep such an episode.
    cut: bool = False  # It was given up, as the env seemed never to end it.

    def as_the_policys(self) -> "Episode":
        """Only an episode that the policy has finished alone can be its success."""
        is_own = not (self.assisted or self.broken or self.cut)
        return self if is_own else self._replace(success=self.success * 0, any_success=False)


class ValueScale(NamedTuple):
    """What the rewards seen so far imply for Q."""

    lowest: float
    highest: float
    unit: float  # The size of a typical reward. If sparse, what a miss costs against a hit.
