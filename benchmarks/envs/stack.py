"""PandaStack with a goal that only a stack meets."""

import gymnasium as gym
import numpy as np

_CUBE = 0.04  # Metres.
_LET_GO = [(0, 0, 0, 1)] * 5 + [(0, 0, 1, 1)] * 15  # The gripper opens, and then rises.


class StrictStack(gym.Wrapper):
    """Panda's own test passes cubes that lie side by side, and then ends the episode.

    Such cubes are at least 4.9 cm from the goal. Episodes go on here, so a stack must also last.
    """

    def __init__(self) -> None:
        super().__init__(gym.make("panda_gym:PandaStack-v3").unwrapped)
        self.env.task.distance_threshold = _CUBE
        self.compute_reward = self.env.compute_reward

    def step(self, action):
        seen, reward, _, truncated, info = self.env.step(action)
        return seen, reward, False, truncated, info

    def stands_alone(self) -> bool:
        """Takes the gripper away, and says whether the second cube then rests on the first."""
        for action in _LET_GO:
            seen = self.env.step(np.array(action, "f4"))[0]
        lower, upper = seen["achieved_goal"].reshape(2, 3)
        return bool((np.abs(upper - lower - [0, 0, _CUBE]) < np.r_[0.5, 0.5, 0.1] * _CUBE).all())


gym.register("StrictStack-v0", lambda: StrictStack(), max_episode_steps=100)
