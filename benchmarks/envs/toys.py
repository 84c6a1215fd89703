"""Small tasks with no simulator."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

PLACE = Box(-1, 1, (2,), np.float64)


class Point(gym.Env[Any, Any]):
    """A point in a square moves up to 0.2 a step, and must end within 0.15 of its goal."""

    def __init__(self) -> None:
        keys = ("observation", "achieved_goal", "desired_goal")
        self.observation_space = Dict(dict.fromkeys(keys, PLACE))
        self.action_space = Box(-1, 1, (2,))

    def compute_reward(self, achieved: Any, desired: Any, info: Any) -> Any:
        return (np.linalg.norm(achieved - desired, axis=-1) < 0.15) - 1.0

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.position, self.goal = self.np_random.uniform(-1, 1, (2, 2))
        return self.observe(is_first=True), {}

    def step(self, action: Any) -> Any:
        self.position = (self.position + 0.2 * action).clip(-1, 1)
        reward = float(Point.compute_reward(self, self.position, self.goal, {}))
        return self.observe(is_first=False), reward, False, False, {"is_success": reward == 0}

    def observe(self, is_first: bool) -> dict[str, Any]:
        position = self.position
        return {"observation": position, "achieved_goal": position, "desired_goal": self.goal}


class FirstStepGoal(Point):
    def observe(self, is_first: bool) -> dict[str, Any]:
        return super().observe(is_first) | {"desired_goal": self.goal * is_first}


class Wired(Point):
    """Its motors run forwards or backwards, which only an episode's first observation tells."""

    def __init__(self) -> None:
        super().__init__()
        self.observation_space["observation"] = Box(-1, 1, (3,), np.float64)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        gym.Env.reset(self, seed=seed)
        self.wiring = self.np_random.choice([-1, 1])
        return super().reset()

    def step(self, action: Any) -> Any:
        return super().step(self.wiring * action)

    def observe(self, is_first: bool) -> dict[str, Any]:
        state = np.r_[self.position, self.wiring * is_first]
        return super().observe(is_first) | {"observation": state}


def steer(observation: dict[str, Any]) -> Any:
    """An expert for `Point`."""
    offset = observation["desired_goal"] - observation["achieved_goal"]
    return np.float32(offset / 0.4).clip(-1, 1)


class Recall(gym.Env):
    """Name the first observation, one of four, when asked after five to ten blank ones."""

    observation_space, action_space = Discrete(6), Discrete(4)
    _BLANK, _QUESTION = 4, 5

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._cue, self._wait = self.np_random.integers(4), int(self.np_random.integers(6, 12))
        return self._cue, {}

    def step(self, action):
        self._wait -= 1
        is_right = bool(self._wait < 0 and action == self._cue)
        shown = self._BLANK if self._wait else self._QUESTION
        return shown, float(is_right), self._wait < 0, False, {"is_success": is_right}


class Identity(gym.Env):
    """Pays for repeating the observation, in episodes of 100 steps."""

    def __init__(self, kind: str) -> None:
        kinds = {"discrete": Discrete(10), "multi": MultiDiscrete([3, 3]), "box": Box(-1, 1, (1,))}
        self.observation_space = self.action_space = kinds[kind]

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.observation_space.seed(seed)
        self._t, self._shown = 0, self.observation_space.sample()
        return self._shown, {}

    def step(self, action):
        error = np.subtract(action, self._shown)
        reward = -0.5 * error @ error if isinstance(self.action_space, Box) else not error.any()
        self._t, self._shown = self._t + 1, self.observation_space.sample()
        return self._shown, float(reward), self._t == 100, False, {}


class FixedSequence(gym.Env):
    """Pays for each of five actions in their order. It shows nothing, so the policy must count."""

    observation_space, action_space = Discrete(1), Discrete(10)
    _SEQUENCE = (5, 0, 3, 3, 7)

    def reset(self, *, seed=None, options=None):
        self._t = 0
        return 0, {}

    def step(self, action):
        reward, self._t = float(action == self._SEQUENCE[self._t]), self._t + 1
        return 0, reward, self._t == len(self._SEQUENCE), False, {}


for kind in (Point, FirstStepGoal, Wired):
    gym.register(f"toy/{kind.__name__}-v0", kind, max_episode_steps=20, disable_env_checker=True)
for kind in (Recall, Identity, FixedSequence):
    gym.register(f"toy/{kind.__name__}-v0", kind, disable_env_checker=True)
