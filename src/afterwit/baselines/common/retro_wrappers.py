"""The core's wrappers for retro games, under Baselines' names and arguments."""

import os
from typing import Any

import gymnasium as gym
import numpy as np

from afterwit.baselines.common.atari_wrappers import (
    ClipRewardEnv,
    FrameStack,
    ScaledFloatFrame,
    Transform,
    WarpFrame,
)
from afterwit.core.errors import InputError
from afterwit.envs import wrappers
from afterwit.envs.games import retro
from afterwit.envs.make import time_limit
from afterwit.envs.step_results import reward_of
from afterwit.envs.wrappers import Env, Wrapper

AllowBacktracking, SonicDiscretizer = wrappers.AllowBacktracking, wrappers.Buttons


class StochasticFrameSkip(wrappers.StickyFrameSkip):
    def __init__(self, env: Env, n: int, stickprob: float) -> None:
        super().__init__(env, n, stickprob)


class PartialFrameStack(wrappers.PartialFrameStack):
    def __init__(self, env: Env, k: int, channel: int = 1) -> None:
        super().__init__(env, k, channel)


class MovieRecord(wrappers.RecordMovies):
    def __init__(self, env: Env, savedir: str | os.PathLike[str], k: int) -> None:
        super().__init__(env, savedir, k)


class Downsample(wrappers.Warp):
    def __init__(self, env: Env, ratio: int) -> None:
        height, width, channels = env.observation_space.shape or ()
        super().__init__(env, height // ratio, width // ratio, colour=True)
        shape = (height // ratio, width // ratio, channels)
        self.observation_space = gym.spaces.Box(0, 255, shape, np.uint8)


class Rgb2gray(WarpFrame):
    def __init__(self, env: Env) -> None:
        height, width, _ = env.observation_space.shape or ()
        super().__init__(env, width, height)


class RewardScaler(gym.wrappers.TransformReward[Any, Any]):
    def __init__(self, env: Env, scale: float = 0.01) -> None:
        super().__init__(env, lambda reward: reward_of(reward) * scale)


class AppendTimeout(Transform):
    """Adds the entry value_estimation_timeout: the share of the time limit that has passed."""

    def __init__(self, env: Env) -> None:
        if (limit := time_limit(env)) is None:
            raise InputError("AppendTimeout needs an env with a TimeLimit wrapper.")
        space, key = env.observation_space, "value_estimation_timeout"
        is_dict = isinstance(space, gym.spaces.Dict)

        def entries(whole: Any) -> dict[str, Any]:
            return dict(whole) if is_dict else {"original": whole}

        super().__init__(
            env,
            lambda seen: entries(seen) | {key: np.array([self._steps / limit], np.float32)},
            gym.spaces.Dict(entries(space) | {key: gym.spaces.Box(0, 1, (1,), np.float32)}),
        )

    def reset(self, **options: Any) -> Any:
        self._steps = 0
        return super().reset(**options)

    def step(self, action: Any) -> Any:
        self._steps += 1
        return super().step(action)


class StartDoingRandomActionsWrapper(Wrapper):
    """Plays up to `max_random_steps` random actions in the first episode, or in every one."""

    def __init__(
        self, env: Env, max_random_steps: int, on_startup: bool = True, every_episode: bool = False
    ) -> None:
        super().__init__(env)
        self._random = wrappers.RandomStart(env, max_random_steps)
        self._is_due, self._every_episode = on_startup, every_episode

    def reset(self, **options: Any) -> Any:
        is_due, self._is_due = self._is_due, self._every_episode
        return (self._random if is_due else self.env).reset(**options)


def make_retro(
    *, game: str, state: str | None = None, max_episode_steps: int | None = 4500, **kwargs: Any
) -> Env:
    options = kwargs if state is None else {**kwargs, "state": state}
    env = StochasticFrameSkip(retro.make(game, options, None), 4, 0.25)
    return gym.wrappers.TimeLimit(env, max_episode_steps) if max_episode_steps else env


def wrap_deepmind_retro(env: Env, scale: bool = False, frame_stack: int = 4) -> Env:
    """`scale` is off, because the networks scale bytes themselves."""
    env = ClipRewardEnv(WarpFrame(env))
    env = FrameStack(env, frame_stack) if frame_stack > 1 else env
    return ScaledFloatFrame(env) if scale else env
