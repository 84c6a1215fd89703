"""Small forms of the hard tasks: a wall in the way, a rotation, and two objects to place."""

import gymnasium as gym
import numpy as np
from scipy.spatial.transform import Rotation

from toy_envs import Point


class Walled(Point):
    """A wall stands between the start and the goal, at x = 0 and up to y = 0.5."""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.goal = np.array([-0.3, -0.9]), np.array([0.5, -0.9])
        return self.observe(), {}

    def step(self, action):
        before = self.position
        after = before + 0.1 * (action - [1, 0]) / [1, 4]
        if before[0] * after[0] <= 0 and min(before[1], after[1]) < 0.5:
            after[0] = before[0]
        self.position = after
        return super().step(np.float32([1, 0]))


def walled():
    return gym.wrappers.TimeLimit(Walled(), 100)


class Globe(gym.Env):
    """Turn a globe. A goal is a number that the reward ignores, and then a quaternion."""

    def __init__(self, signed=False):
        self.signed = signed
        keys = ("observation", "achieved_goal", "desired_goal")
        self.observation_space = gym.spaces.Dict(
            dict.fromkeys(keys, gym.spaces.Box(-9, 9, (5,), float))
        )
        self.action_space = gym.spaces.Box(-1, 1, (3,), np.float32)

    def compute_reward(self, achieved, desired, info):
        cosine = (achieved[..., 1:] * desired[..., 1:]).sum(axis=-1)
        angle = 2 * np.arccos((cosine if self.signed else np.abs(cosine)).clip(-1, 1))
        return -(angle > 0.3).astype(float)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.turned, goal = Rotation.from_quat(self.np_random.normal(size=(2, 4)))
        self.goal = np.r_[self.np_random.random(), goal.as_quat()]
        return self.observe(), {}

    def step(self, action):
        self.turned = Rotation.from_rotvec(0.2 * action) * self.turned
        seen = self.observe()
        reward = self.compute_reward(seen["achieved_goal"], self.goal, {})
        return seen, float(reward), False, False, {"is_success": reward == 0}

    def observe(self):
        achieved = np.r_[0.5, self.turned.as_quat()]
        return {"observation": achieved, "achieved_goal": achieved, "desired_goal": self.goal}


def globe(signed=False):
    return gym.wrappers.TimeLimit(Globe(signed), 30)


class Crane(gym.Env):
    """A magnet drags two parcels to their places. It holds the nearest while it is switched on."""

    REACH, STRIDE, TOLERANCE = 0.4, 0.25, 0.4

    def __init__(self):
        goal, state = (gym.spaces.Box(-9, 9, (size,), float) for size in (4, 10))
        self.observation_space = gym.spaces.Dict(
            observation=state, achieved_goal=goal, desired_goal=goal
        )
        self.action_space = gym.spaces.Box(-1, 1, (3,), np.float32)

    def compute_reward(self, achieved, desired, info):
        return np.where(np.linalg.norm(achieved - desired, axis=-1) < self.TOLERANCE, 0.0, -1.0)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        angles = self.np_random.uniform(0, 2 * np.pi) + np.array([0, np.pi])
        self.magnet, self.parcels = np.zeros(2), 0.9 * np.c_[np.cos(angles), np.sin(angles)]
        self.goal = self.parcels[:, ::-1] * [0.8, -0.8]
        return self.observe(), {}

    def step(self, action):
        distances = np.linalg.norm(self.parcels - self.magnet, axis=1)
        move = (self.magnet + self.STRIDE * action[:2]).clip(-1, 1) - self.magnet
        self.magnet = self.magnet + move
        if action[2] > 0 and distances.min() < self.REACH:
            self.parcels[distances.argmin()] += move
        seen = self.observe()
        reward = float(self.compute_reward(seen["achieved_goal"], seen["desired_goal"], {}))
        return seen, reward, False, False, {"is_success": reward == 0}

    def observe(self):
        state = np.r_[self.magnet, np.c_[self.parcels, self.parcels - self.magnet].flatten()]
        goals = {"achieved_goal": self.parcels.flatten(), "desired_goal": self.goal.flatten()}
        return {"observation": state, **goals}


def crane():
    return gym.wrappers.TimeLimit(Crane(), 50)
