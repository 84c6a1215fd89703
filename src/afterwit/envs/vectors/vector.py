"""Several copies of an env, stepped together."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from afterwit.core import infos
from afterwit.core.errors import InputError, describe
from afterwit.core.spaces import Spaces
from afterwit.core.spaces.actions import joined
from afterwit.core.steps import LARGEST_NUMBER, Array, Observation
from afterwit.envs import masks
from afterwit.envs.make import Env, time_limit
from afterwit.envs.robot import robot_in
from afterwit.envs.step_results import (
    Stopped,
    blow_up_errors,
    instabilities_of,
    reward_of,
    success_of,
)


class Outcome(NamedTuple):
    """One step of some envs; the fields mean what they do in `Steps`."""

    observation: Observation
    reward: Array
    terminated: Array
    truncated: Array
    success: Array
    broken: Array
    info: Array

    def executed(self, action: Array, spaces: Spaces, limited: bool = True) -> tuple[Array, Array]:
        """The policy's flat actions with a person's in their place, and where that is.

        Without `limited` they stay the policy's own samples where max_action_change held them back.
        """
        if not self.info.any():
            return action, np.zeros(len(action), bool)
        action, is_persons = action.copy(), infos.takeovers(self.info)
        for row, info in enumerate(self.info if limited else ()):
            if infos.LIMITED in (info or ()):
                action[row] = spaces.from_env_action(np.asarray(info[infos.LIMITED]))
        for row in np.flatnonzero(is_persons & ~self.broken).tolist():
            theirs = valid_action(infos.persons_action(self.info[row]), spaces, "A takeover")
            action[row] = spaces.from_env_action(np.asarray(theirs))
        return action, is_persons


class Vector(Protocol):
    """Envs that never reset by themselves, so no last observation is lost.

    Gymnasium's vectors cannot step a subset, and one env's exception ends them all.
    """

    spaces: Spaces
    size: int
    time_limit: int | None
    borrowed: bool  # It is the user's one instance, which training and tests take turns with.
    # After an episode, the next step only resets that env. It is marked as broken, and no other is.
    resets_late: bool
    threads: int  # The most cores that `step` may use. Results do not depend on it.

    def reset(self, envs: Sequence[int], seeds: Sequence[int], ended: bool = False) -> Observation:
        """Unless the last step `ended` their episodes, a user's vector restarts the others too."""

    def step(self, envs: Sequence[int], actions: Array) -> Outcome: ...

    def apply(self, function: Callable[[Any, int], Any]) -> list[Any]:
        """`function(env, index)` for each Gymnasium env or vector env inside, where that lives."""

    def close(self) -> None: ...


class GymVector:
    """Any Gymnasium env, one copy after another. All work but `env.step` is done on arrays."""

    resets_late = False

    def __init__(
        self, envs: Sequence[Env], keep_info: bool, *, borrowed: bool = False, mask: str = "none"
    ) -> None:
        self.spaces = Spaces.of(envs[0], mask)
        self.size = len(envs)
        self.time_limit = time_limit(envs[0])
        self.threads, self.robot = 1, robot_in(envs[0])
        self._envs, self._keep_info, self.borrowed = envs, keep_info, borrowed
        self._instabilities = [np.zeros(0)] * self.size  # Live views of MuJoCo's counters.

    def reset(self, envs: Sequence[int], seeds: Sequence[int], ended: bool = False) -> Observation:
        starts = []
        for env, seed in zip(envs, seeds, strict=True):
            starts.append(reset_safely(self._envs[env], self.spaces, seed))
            self._instabilities[env] = instabilities_of(self._envs[env])
            # Not every reset clears them, and a blow-up sets its counter to 1 whatever it held.
            self._instabilities[env][:] = 0
        return Observation.stack(starts)

    def step(self, envs: Sequence[int], actions: Array) -> Outcome:
        # An env may use a Discrete action as a key, and a Box of no axes holds only arrays.
        axes = () if self.spaces.discrete_actions else (...,)
        results = [self._step_one(env, actions[(row, *axes)]) for row, env in enumerate(envs)]
        raw, given, *columns = zip(*results, strict=True)
        reward, terminated, truncated, success, broken, info = map(np.array, columns)
        observation = self.spaces.flatten(raw, each=True, masks=given)
        broken |= ~observation.is_sane()
        return Outcome(observation, reward, terminated, truncated, success, broken, info)

    def apply(self, function: Callable[[Any, int], Any]) -> list[Any]:
        return [function(env, index) for index, env in enumerate(self._envs)]

    def close(self) -> None:
        for env in () if self.borrowed else self._envs:
            env.close()

    def _step_one(self, env: int, action: Any) -> tuple[Any, ...]:
        """A simulation that blows up gives a broken step instead of an exception."""
        try:
            result = self._envs[env].step(action)
        except blow_up_errors(Stopped) as error:
            raw, said = self._envs[env].observation_space.sample(), {infos.STOPPED: True}
            return (
                raw,
                None,
                0.0,
                False,
                False,
                np.nan,
                True,
                said if type(error) is Stopped else None,
            )
        try:
            raw, reward, terminated, truncated, info = result
            scalars = reward_of(reward), bool(terminated), bool(truncated)
            flags = {key: info[key] for key in infos.SUCCESS_KEYS if key in info}
        except (TypeError, ValueError) as error:
            raise InputError(
                "step() must return an observation, one reward, the flags terminated and "
                f"truncated, and an info dict ({describe(error)})."
            ) from None
        broken = not abs(scalars[0]) <= LARGEST_NUMBER or any(self._instabilities[env].tobytes())
        try:
            success = success_of(flags)
        except InputError:  # A blow-up may turn the flag into NaN too.
            if not broken and self.spaces.flatten([raw], each=True).is_sane().all():
                raise
            success = np.nan
        is_kept = self._keep_info or scalars[1] or scalars[2] or infos.NORMALISED_REWARD in info
        is_kept |= infos.ELAPSED in info or infos.LIMITED in info or bool(info.get(infos.RERECORD))
        mask = None if scalars[1] else masks.given(self.spaces.action_mask, self._envs[env], info)
        kept = infos.plain_copy(info) if is_kept or infos.is_takeover(info) else None
        return raw, mask, *scalars, success, broken, kept


def valid_action(action: Any, spaces: Spaces, giver: str) -> Any:
    """In the env's shape and type. Continuous actions are clipped to its bounds."""
    try:
        flat = np.asarray(joined(spaces.action_parts, action), "f8").reshape(spaces.action_width)
    except (TypeError, ValueError):
        flat = np.full(spaces.action_width, np.nan)
    clipped = flat.clip(*spaces.action_bounds)
    is_no_choice = not spaces.has_real_actions and (flat != clipped.round()).any()
    if is_no_choice or not np.isfinite(flat).all():
        raise InputError(f"{giver} gave {action!r}, which is not an action of this env.")
    valid = clipped.astype(spaces.action_dtype).reshape(spaces.action_shape)
    return valid[()] if spaces.discrete_actions else valid


def reset_safely(env: Env, spaces: Spaces, seed: int) -> Observation:
    """Resets one env. A simulation that blows up gives NaN instead of an exception."""
    try:
        result = env.reset(seed=seed)
    except blow_up_errors():
        zeros = spaces.zeros()
        return zeros._replace(state=zeros.state + np.nan, desired_goal=zeros.desired_goal + np.nan)
    if not isinstance(result, tuple) or len(result) != 2:
        raise InputError("reset() must return (observation, info), as in Gymnasium.")
    mask = masks.given(spaces.action_mask, env, result[1])
    return spaces.flatten([result[0]], each=True, masks=[mask]).at(0)
