"""Tasks for the on-policy algorithms. Importing this registers their ids."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Identity(gym.Env):
    """Echo the observation: 1 for a match, or for a Box minus half the squared error."""

    def __init__(self, space):
        self.observation_space = self.action_space = space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self.shown = self.observation_space.sample()
        return self.shown, {}

    def step(self, action):
        reward = float(np.array_equal(action, self.shown))
        if isinstance(self.action_space, spaces.Box):
            reward = -float(np.sum((action - self.shown) ** 2)) / 2
        self.shown = self.observation_space.sample()
        return self.shown, reward, False, False, {}


class FixedSequence(gym.Env):
    """Nothing is shown, so only a network that counts can play the five actions in order."""

    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(10)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = [7, 2, 9, 2, 4]
        return 0, {}

    def step(self, action):
        return 0, float(action == self.left.pop()), not self.left, False, {}


class Recall(gym.Env):
    """Name the first observation, one of four, when asked after five to ten blank ones."""

    observation_space, action_space = spaces.Discrete(6), spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.wait = self.np_random.integers(4), self.np_random.integers(6, 12)
        return self.cue, {}

    def step(self, action):
        self.wait -= 1
        right = bool(self.wait < 0 and action == self.cue)
        return (
            4 if self.wait else 5,
            float(right),
            bool(self.wait < 0),
            False,
            {"is_success": right},
        )


class Picture(gym.Env):
    """Say in which quarter of a noisy picture the bright square is."""

    observation_space, action_space = spaces.Box(0, 255, (20, 20, 1), np.uint8), spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.quarter = self.np_random.integers(4)
        top, left = 10 * np.array(divmod(self.quarter, 2)) + self.np_random.integers(6, size=2)
        self.image = self.np_random.integers(60, size=(20, 20, 1), dtype=np.uint8)
        self.image[top : top + 5, left : left + 5] = 255
        return self.image, {}

    def step(self, action):
        right = bool(action == self.quarter)
        return self.image, float(right), True, False, {"is_success": right}


class Odd(gym.Env):
    """Has any spaces, insists on valid actions, and is cut after ten steps."""

    def __init__(self, actions, observations=None):
        self.action_space = actions
        self.observation_space = observations or spaces.Dict(
            parts=spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiDiscrete([[2], [3]])]),
            lone=spaces.Box(-1, 1, (), np.float64),
            bits=spaces.MultiBinary([2, 1]),
            image=spaces.Box(0, 255, (3, 2), np.uint8),
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self.age = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.age += 1
        return self.observation_space.sample(), float(np.sum(action)), False, self.age == 10, {}


for task in (FixedSequence, Recall, Picture):
    if f"{task.__name__}-v0" not in gym.registry:
        gym.register(f"{task.__name__}-v0", task, disable_env_checker=True)
