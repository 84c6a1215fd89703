"""A little random play, to learn what an env is like."""

import dataclasses
import math
import time
from collections.abc import Callable

import gymnasium as gym
import numpy as np

from afterwit.core import seeds
from afterwit.core.errors import InputError
from afterwit.core.spaces import Spaces
from afterwit.core.steps import Array, Observation, Steps
from afterwit.envs.make import AnyEnv
from afterwit.envs.robot import then_holding
from afterwit.envs.vectors.users_vector import UsersVector
from afterwit.envs.vectors.vector import GymVector, Vector
from afterwit.envs.view import Viewed

_MOST_FAILED_EPISODES = 100
_GENTLE = 0.5  # Of the actions' range.


@dataclasses.dataclass(frozen=True)
class Trial:
    env: AnyEnv
    spaces: Spaces
    episodes: list[Steps]  # Each is [time, ...], and may have been cut short.
    seeds: list[int]  # That they were reset with.
    blow_ups: int
    seconds: float  # Spent in the env.
    reset_seconds: float  # The part of them spent in resets.

    @property
    def steps(self) -> Steps:
        return Steps.join(self.episodes, np.concatenate)


def play(
    env: AnyEnv,
    seed: int,
    episodes: int,
    length: int,
    *,
    seconds: float = math.inf,
    mask: str = "none",
    after_episode: Callable[[Steps], object] = lambda _: None,
) -> Trial:
    """Plays up to `length` steps of each episode, and begins no third once `seconds` are spent."""
    one, rng = first_env(env, mask), seeds.generator(seed, seeds.Use.PROBE)
    limit = env.limit if isinstance(env, Viewed) else None

    def draw(state: Array) -> Array:
        """A robot stays near its rest."""
        action = one.spaces.random_action(rng, state)
        if not limit:
            return action
        rest = one.spaces.from_env_action(limit.rest.reshape(one.spaces.action_shape))
        return np.where(np.isinf(limit.change), action, (rest + _GENTLE * action).clip(-1, 1))

    played: list[Steps] = []
    numbers, blow_ups, spent, resetting = [], 0, 0.0, 0.0
    while len(played) < episodes and (len(played) < 2 or spent < seconds):
        number = seeds.env_seed(seed, seeds.Use.PROBE, len(played) + blow_ups)
        start = time.perf_counter()
        with then_holding(one):
            first = one.reset([0], [number])
            resetting += time.perf_counter() - start
            episode = _episode(one, draw, first, length, time.perf_counter() + seconds / 2)
        spent += time.perf_counter() - start
        if episode is not None:
            after_episode(episode)
            played.append(episode)
            numbers.append(number)
        elif (blow_ups := blow_ups + 1) >= _MOST_FAILED_EPISODES:
            raise InputError(
                "The env gave NaN, a number beyond 1e10 or a MuJoCo error in "
                f"{blow_ups} short random episodes."
            )
    return Trial(env, one.spaces, played, numbers, blow_ups, spent, resetting)


def first_env(env: AnyEnv, mask: str) -> Vector:
    """Only its env 0 is stepped or looked at."""
    if isinstance(env, gym.vector.VectorEnv):
        return UsersVector(env, borrowed=True, keep_info=True, mask=mask)
    return GymVector([env], keep_info=True, mask=mask)


def shows(state: Array, values: Array) -> Array:
    """For each column of `values`, whether the state has it or its negative as a column."""
    found = [
        any(np.isclose(state, sign * column[:, None], atol=1e-6).all(0).any() for sign in (1, -1))
        for column in values.T
    ]
    return np.array(found, dtype=bool)


def _episode(
    one: Vector,
    draw: Callable[[Array], Array],
    observation: Observation,
    length: int,
    deadline: float,
) -> Steps | None:
    rows = []
    if not observation.is_sane().all():
        return None
    for _ in range(length):
        action = draw(observation.state[0])[None]
        outcome = one.step([0], one.spaces.to_env_action(action))
        action, _ = outcome.executed(action, one.spaces)
        if outcome.broken[0]:
            return None
        rows.append(Steps(observation, action, outcome.reward, outcome.observation, *outcome[2:]))
        observation = outcome.observation
        if outcome.terminated[0] or outcome.truncated[0] or time.perf_counter() > deadline:
            break
    return Steps.join(rows, np.concatenate)
