"""Wrappers for emulated games, after those of OpenAI Baselines. They are public."""

import collections
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from afterwit.core.errors import InputError, unknown
from afterwit.core.steps import Array
from afterwit.envs.games import frames
from afterwit.envs.step_results import reward_of

Env = gym.Env[Any, Any]
Wrapper = gym.Wrapper[Any, Any, Any, Any]
Step = tuple[Any, float, bool, bool, dict[str, Any]]

SONIC = ("LEFT", "RIGHT", "LEFT+DOWN", "RIGHT+DOWN", "DOWN", "DOWN+B", "B")


class StickyFrameSkip(Wrapper):
    """Repeats an action for `skip` frames. With chance `sticky`, the first keeps the last one."""

    def __init__(self, env: Env, skip: int = 4, sticky: float = 0.25) -> None:
        super().__init__(env)
        self._skip, self._sticky, self._last = skip, sticky, None
        self.metadata = {**env.metadata, "render_fps": max(1, round(60 / skip))}

    def reset(self, **options: Any) -> Any:
        self._last = None
        return self.env.reset(**options)

    def step(self, action: Any) -> Step:
        sticks = self._last is not None and self.np_random.random() < self._sticky
        total, first, self._last = 0.0, self._last if sticks else action, action
        for frame in range(self._skip):
            seen, reward, terminated, truncated, info = self.env.step(action if frame else first)
            total += reward_of(reward)
            if terminated or truncated:
                break
        return seen, total, terminated, truncated, info


class Buttons(gym.ActionWrapper[Any, Any, Any]):
    """A retro game whose Discrete actions are sets of buttons, such as "RIGHT+B" or "NOOP"."""

    def __init__(self, env: Env, sets: Sequence[str] = SONIC) -> None:
        super().__init__(env)
        buttons = env.get_wrapper_attr("buttons")
        pressed = [set(one.upper().split("+")) - {"NOOP"} for one in sets]
        for name in set().union(*pressed) - set(buttons):
            raise unknown("button", name, filter(None, buttons))
        if not isinstance(env.action_space, gym.spaces.MultiBinary):
            raise InputError(f"Button sets need a bit for each button, not {env.action_space}.")
        self._masks = np.array([[button in one for button in buttons] for one in pressed], np.int8)
        self.action_space = gym.spaces.Discrete(len(sets))

    def action(self, action: Any) -> Any:
        return self._masks[action].copy()


class Warp(gym.ObservationWrapper[Any, Any, Any]):
    """Resizes colour screens by area, and unless `colour` makes them grey."""

    def __init__(self, env: Env, height: int = 84, width: int = 84, colour: bool = False) -> None:
        super().__init__(env)
        self._size, self._colour = (height, width), colour
        self.observation_space = gym.spaces.Box(0, 255, self._size + (3,) * colour, np.uint8)

    def observation(self, observation: Array) -> Array:
        if self._colour:
            return np.moveaxis(frames.resized(np.moveaxis(observation, -1, 0), *self._size), 0, -1)
        return frames.resized(frames.grey(observation), *self._size)


class AllowBacktracking(Wrapper):
    """Pays only for new highs of the total reward, so that going back costs nothing."""

    def reset(self, **options: Any) -> Any:
        self._total = self._highest = 0.0
        return self.env.reset(**options)

    def step(self, action: Any) -> Step:
        seen, reward, *rest = self.env.step(action)
        self._total += reward_of(reward)
        gain, self._highest = max(0.0, self._total - self._highest), max(self._total, self._highest)
        return seen, gain, *rest  # type: ignore[return-value]


class PartialFrameStack(gym.ObservationWrapper[Any, Any, Any]):
    """One `channel` of the earlier frames, oldest first, and then all those of the newest."""

    def __init__(self, env: Env, count: int = 4, channel: int = 1) -> None:
        super().__init__(env)
        height, width, channels = env.observation_space.shape or ()
        self._channel, self._earlier = channel, collections.deque[Array](maxlen=count - 1)
        shape = (height, width, channels + count - 1)
        self.observation_space = gym.spaces.Box(0, 255, shape, np.uint8)

    def reset(self, **options: Any) -> Any:
        self._earlier.clear()
        return super().reset(**options)

    def observation(self, observation: Array) -> Array:
        part = observation[..., [self._channel]]
        self._earlier.extend([part] * ((self._earlier.maxlen or 0) - len(self._earlier)))
        stack = np.concatenate([*self._earlier, observation], axis=-1)
        self._earlier.append(part)
        return stack


class RandomStart(Wrapper):
    """Plays up to `most` random actions after each reset, to vary where episodes start."""

    def __init__(self, env: Env, most: int) -> None:
        super().__init__(env)
        self._most = most

    def reset(self, **options: Any) -> Any:
        seen, info = self.env.reset(**options)
        self.action_space.seed(int(self.np_random.integers(2**31)))
        for _ in range(self.np_random.integers(self._most + 1)):
            seen, _, terminated, truncated, info = self.env.step(self.action_space.sample())
            if terminated or truncated:
                seen, info = self.env.reset()
        return seen, info


class RecordMovies(Wrapper):
    """Keeps one in `every` episodes of a retro game as a .bk2 file, in a folder for each copy."""

    def __init__(self, env: Env, folder: str | os.PathLike[str], every: int = 1) -> None:
        super().__init__(env)
        self._folder, self._every, self._episodes = Path(folder), every, 0

    def reset(self, **options: Any) -> Any:
        game: Any = self.unwrapped
        game.stop_record()
        if self._episodes % self._every == 0:
            folder = self._folder / str(os.getpid())  # A process holds one emulator.
            folder.mkdir(parents=True, exist_ok=True)
            game.movie_path, game.movie_id = str(folder), self._episodes
        self._episodes += 1
        return self.env.reset(**options)

    def close(self) -> None:
        self.get_wrapper_attr("stop_record")()
        super().close()


class StartStates(Wrapper):
    """Starts each episode of a retro game from one of its saved `states`."""

    def __init__(self, env: Env, states: Sequence[str]) -> None:
        super().__init__(env)
        self._states = states

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        rng = self.np_random if seed is None else np.random.default_rng([seed, 1])
        self.get_wrapper_attr("load_state")(self._states[int(rng.integers(len(self._states)))])
        return self.env.reset(seed=seed, options=options)
