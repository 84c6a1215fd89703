"""Several copies of an env, stepped together."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from afterwit.core import infos
from afterwit.core.errors import InputError, describe
from afterwit.core.spaces import Spaces
from afterwit.core.steps import Array, Observation
from afterwit.envs.make import Env, EnvSource, time_limit

SUCCESS_KEYS = ("is_success", "success")  # Of an info. The mazes use the second.


class Outcome(NamedTuple):
    """One step of some envs; the fields mean what they do in `Steps`."""

    observation: Observation
    reward: Array
    terminated: Array
    truncated: Array
    success: Array
    broken: Array
    info: Array


class Vector(Protocol):
    """Envs that never reset by themselves, so no last observation is lost.

    Gymnasium's vectors cannot step a subset, and one env's exception ends them all.
    """

    spaces: Spaces
    size: int
    time_limit: int | None
    borrowed: bool  # It is the user's one instance, which training and tests take turns with.
    threads: int  # The most cores that `step` may use. Results do not depend on it.

    def reset(self, envs: Sequence[int], seeds: Sequence[int]) -> Observation: ...

    def step(self, envs: Sequence[int], actions: Array) -> Outcome: ...

    def close(self) -> None: ...


def make_vector(source: EnvSource, size: int, *, keep_info: bool = False) -> Vector:
    """Takes the batched path for a stock Fetch task, and Gymnasium's interface for all else."""
    if source.is_instance:
        return GymVector([source.make()], keep_info, borrowed=True)
    envs = [source.make()]
    try:
        is_fetch = type(envs[0].unwrapped).__module__.startswith("gymnasium_robotics.envs.fetch.")
        if not (is_fetch and source.id):  # An id always builds the same env; a function may not.
            envs += [source.make() for _ in range(size - 1)]
        if is_fetch and not keep_info:
            from afterwit.envs import fetch

            if fetch.are_stock(envs):
                for spare in envs[1:]:
                    spare.close()
                return fetch.FetchVector(envs[0], size)
        return GymVector(envs + [source.make() for _ in range(size - len(envs))], keep_info)
    except BaseException:
        for env in envs:
            env.close()
        raise


def success_of(info: Mapping[str, Any]) -> float:
    """1 or 0, or NaN if the env does not say."""
    for key in SUCCESS_KEYS:
        if key in info:
            return float(bool(info[key]))
    return np.nan


class GymVector:
    """Any Gymnasium env, one copy after another."""

    def __init__(self, envs: Sequence[Env], keep_info: bool, *, borrowed: bool = False) -> None:
        self.spaces = Spaces.of(envs[0])
        self.size = len(envs)
        self.time_limit = time_limit(envs[0])
        self.threads = 1
        self._envs, self._keep_info, self.borrowed = envs, keep_info, borrowed

    def reset(self, envs: Sequence[int], seeds: Sequence[int]) -> Observation:
        pairs = zip(envs, seeds, strict=True)
        return Observation.stack([reset_safely(self._envs[i], self.spaces, s) for i, s in pairs])

    def step(self, envs: Sequence[int], actions: Array) -> Outcome:
        results = [
            step_safely(self._envs[env], self.spaces, actions[row, ...], self._keep_info)
            for row, env in enumerate(envs)
        ]
        observations, *others = zip(*results, strict=True)
        return Outcome(Observation.stack(list(observations)), *map(np.stack, others))

    def close(self) -> None:
        for env in () if self.borrowed else self._envs:
            env.close()


def reset_safely(env: Env, spaces: Spaces, seed: int) -> Observation:
    """Resets one env. A simulation that blows up gives NaN instead of an exception."""
    try:
        result = env.reset(seed=seed)
    except _blow_ups():
        zeros = spaces.zeros()
        return zeros._replace(state=zeros.state + np.nan, desired_goal=zeros.desired_goal + np.nan)
    if not isinstance(result, tuple) or len(result) != 2:
        raise InputError("reset() must return (observation, info), as in Gymnasium.")
    return spaces.flatten(result[0])


def step_safely(env: Env, spaces: Spaces, action: Array, keep_info: bool) -> Outcome:
    """Steps one env. A simulation that blows up gives a broken outcome instead of an exception."""
    warnings_before = _instabilities(env)
    try:
        result = env.step(action)
    except _blow_ups():
        return Outcome(spaces.zeros(), *map(np.asarray, (0.0, False, False, np.nan, True, None)))
    try:
        raw, reward, terminated, truncated, info = result
        reward = np.asarray(reward, dtype=np.float64).item()
        scalars = reward, bool(terminated), bool(truncated), success_of(info)
    except (TypeError, ValueError) as error:
        raise InputError(
            "step() must return an observation, one reward, the flags terminated and truncated, "
            f"and an info dict ({describe(error)})."
        ) from None
    observation = spaces.flatten(raw)
    finite = np.isfinite(reward) and observation.is_finite()
    broken = not finite or _instabilities(env) > warnings_before
    kept = infos.plain_copy(info) if keep_info else None
    return Outcome(observation, *map(np.asarray, (*scalars, broken, kept)))


def count_instabilities(data: Any, mujoco: Any) -> int:
    """How often MuJoCo met a NaN or a huge value. It then restarts silently, so nothing shows."""
    first, last = mujoco.mjtWarning.mjWARN_BADQPOS, mujoco.mjtWarning.mjWARN_BADCTRL
    return int(data.warning.number[int(first) : int(last) + 1].sum())


def _blow_ups() -> tuple[type[Exception], ...]:
    mujoco = sys.modules.get("mujoco")  # If it is not loaded, the env does not use it.
    return (FloatingPointError, mujoco.FatalError) if mujoco else (FloatingPointError,)


def _instabilities(env: Env) -> int:
    mujoco = sys.modules.get("mujoco")
    data = getattr(env.unwrapped, "data", None)
    return count_instabilities(data, mujoco) if mujoco and isinstance(data, mujoco.MjData) else 0
