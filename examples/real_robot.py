"""From a robot's class to a policy that runs on the robot's computer, without JAX."""

import time

import gymnasium as gym
import numpy as np

import afterwit

RATE = 20  # Steps a second.


class Gantry:
    """Stands for your robot's own driver."""

    def __init__(self):
        self.position = np.zeros(2)

    def drive(self, velocity):
        self.position = (self.position + velocity / RATE).clip(-0.3, 0.3)


class Reach(gym.Env):
    observation_space = gym.spaces.Dict(
        achieved_goal=gym.spaces.Box(-0.3, 0.3, (2,), float),
        desired_goal=gym.spaces.Box(-0.3, 0.3, (2,), float),
    )
    action_space = gym.spaces.Box(-0.5, 0.5, (2,))  # Metres a second.

    def __init__(self, sleep=time.sleep):
        self.gantry, self.sleep = Gantry(), sleep

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.goal = self.np_random.uniform(-0.2, 0.2, 2)
        return self.observe(), {}

    def step(self, action):
        self.gantry.drive(action)
        self.sleep(1 / RATE)  # So that the observation shows what the action did.
        is_there = bool(np.linalg.norm(self.gantry.position - self.goal) < 0.03)
        return self.observe(), is_there - 1.0, False, False, {"is_success": is_there}

    def hold(self):
        self.gantry.drive(np.zeros(2))

    def observe(self):
        return {"achieved_goal": self.gantry.position.copy(), "desired_goal": self.goal.copy()}


def train(robot, **settings):
    return afterwit.train(
        "her",
        gym.wrappers.TimeLimit(robot, 40),
        tolerance=0.03,
        control_rate=RATE,
        max_action_change=0.15,
        until_success=0.9,
        **settings,
    )


def run_on_the_robot(model, robot, steps=40):
    policy = afterwit.load(model)
    observation, info = robot.reset()
    policy.reset()
    try:
        for _ in range(steps):
            observation, *_, info = robot.step(policy.act(observation))
    finally:
        robot.hold()
    return info["is_success"]


if __name__ == "__main__":
    robot = Reach()
    print(run_on_the_robot(train(robot).dir, robot))
