"""The Atari preparation as separate wrappers, for Gymnasium envs."""

import contextlib
from typing import Any

import gymnasium as gym
import numpy as np

from afterwit.baselines.translation.missing import missing_names
from afterwit.core.errors import InputError
from afterwit.core.steps import Array
from afterwit.envs.games import atari, frames
from afterwit.envs.make import EnvSource, single
from afterwit.envs.step_results import reward_of
from afterwit.envs.wrappers import Env, Step, Wrapper

__getattr__ = missing_names(__name__)

_FIRE, _MOVE = 1, 2
Transform = gym.wrappers.TransformObservation[Any, Any, Any]


def _after(env: Env, actions: list[int], start: Any) -> Any:
    """What a reset gives once `actions` have been played from `start`."""
    for action in actions:
        seen, _, terminated, truncated, info = env.step(action)
        start = env.reset() if terminated or truncated else (seen, info)
    return start


def _after_idling(env: Env, steps: int, start: Any) -> Any:
    """Backgammon and VideoCheckers have no NOOP, so meanwhile it takes the place of action 0."""
    game: Any = env.unwrapped
    with contextlib.ExitStack() as stack:
        if hasattr(game, "_action_set"):
            stack.callback(setattr, game, "_action_set", game._action_set)
            game._action_set = [atari.noop(), *game._action_set[1:]]
        return _after(env, [0] * steps, start)


class NoopResetEnv(Wrapper):
    """Idles for 1 to `noop_max` steps after a reset."""

    def __init__(self, env: Env, noop_max: int = 30) -> None:
        super().__init__(env)
        self.noop_max = noop_max

    def reset(self, **options: Any) -> Any:
        start = self.env.reset(**options)
        return _after_idling(self.env, int(self.np_random.integers(self.noop_max) + 1), start)


class FireResetEnv(Wrapper):
    """Starts the games that wait for FIRE."""

    def reset(self, **options: Any) -> Any:
        return _after(self.env, [_FIRE, _MOVE], self.env.reset(**options))


class EpisodicLifeEnv(Wrapper):
    """A lost life ends the episode, and the reset after it carries on with the game."""

    lives, _goes_on = 0, False

    def step(self, action: Any) -> Step:
        seen, reward, terminated, truncated, info = self.env.step(action)
        before, self.lives = self.lives, info["lives"]
        self._goes_on = 0 < self.lives < before and not (terminated or truncated)
        return seen, reward_of(reward), terminated or self._goes_on, truncated, info

    def reset(self, **options: Any) -> Any:
        goes_on, self._goes_on = self._goes_on, False
        seen, info = _after_idling(self.env, 1, None) if goes_on else self.env.reset(**options)
        self.lives = info["lives"]
        return seen, info


class MaxAndSkipEnv(Wrapper):
    """Gymnasium's would show an earlier step's frames when a game ends part of the way through."""

    def __init__(self, env: Env, skip: int = 4) -> None:
        super().__init__(env)
        self._skip = skip

    def step(self, action: Any) -> Step:
        screens, total = [], 0.0
        for _ in range(self._skip):
            seen, reward, terminated, truncated, info = self.env.step(action)
            screens.append(seen)
            total += reward_of(reward)
            if terminated or truncated:
                break
        return np.max(screens[-2:], axis=0), total, terminated, truncated, info


class ClipRewardEnv(gym.RewardWrapper[Any, Any]):
    def reward(self, reward: Any) -> float:
        return float(np.sign(reward_of(reward)))


class WarpFrame(Transform):
    """Resizes the screen, or the entry `dict_space_key`, by area. Channels stay last."""

    def __init__(
        self,
        env: Env,
        width: int = 84,
        height: int = 84,
        grayscale: bool = True,
        dict_space_key: str | None = None,
    ) -> None:
        def warped(screen: Array) -> Array:
            planes = frames.grey(screen)[None] if grayscale else np.moveaxis(screen, -1, 0)
            return np.moveaxis(frames.resized(planes, height, width), 0, -1)

        space = gym.spaces.Box(0, 255, (height, width, 1 if grayscale else 3), np.uint8)
        if (key := dict_space_key) is None:
            super().__init__(env, warped, space)
        else:
            entries: Any = env.observation_space
            spaces = gym.spaces.Dict({**entries, key: space})
            super().__init__(env, lambda seen: {**seen, key: warped(seen[key])}, spaces)


class ScaledFloatFrame(Transform):
    def __init__(self, env: Env) -> None:
        space = gym.spaces.Box(0, 1, env.observation_space.shape, np.float32)
        super().__init__(env, lambda seen: np.asarray(seen, np.float32) / 255, space)


class FrameStack(Transform):
    """The last `k` frames on the last axis. The first stands for those before it."""

    def __init__(self, env: Env, k: int) -> None:
        one: Any = env.observation_space
        super().__init__(
            gym.wrappers.FrameStackObservation(env, k),
            lambda stack: np.concatenate(stack, axis=-1),
            gym.spaces.Box(np.tile(one.low, k), np.tile(one.high, k), dtype=one.dtype),
        )


def make_atari(env_id: str, max_episode_steps: int | None = None, **env_kwargs: Any) -> Env:
    if "NoFrameskip" not in env_id:
        raise InputError(f"make_atari needs an id such as PongNoFrameskip-v4, not {env_id}.")
    env: Env = MaxAndSkipEnv(NoopResetEnv(single(EnvSource(env_id, env_kwargs).make(), "Atari")))
    return gym.wrappers.TimeLimit(env, max_episode_steps) if max_episode_steps else env


def wrap_deepmind(
    env: Env,
    episode_life: bool = True,
    clip_rewards: bool = True,
    frame_stack: bool = False,
    scale: bool = False,
) -> Env:
    env = EpisodicLifeEnv(env) if episode_life else env
    fires = env.get_wrapper_attr("get_action_meanings")()[_FIRE] == "FIRE"
    env = FireResetEnv(env) if fires else env
    env = ScaledFloatFrame(WarpFrame(env)) if scale else WarpFrame(env)
    env = ClipRewardEnv(env) if clip_rewards else env
    return FrameStack(env, 4) if frame_stack else env
