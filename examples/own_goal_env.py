"""From an empty file to a solved goal env: a two-jointed arm learns to touch any point."""

import gymnasium as gym
import numpy as np

import afterwit


class Arm(gym.Env):
    def __init__(self):
        point = gym.spaces.Box(-2, 2, (2,), np.float64)
        joints = gym.spaces.Box(-1, 1, (4,), np.float64)
        self.observation_space = gym.spaces.Dict(
            observation=joints, achieved_goal=point, desired_goal=point
        )
        self.action_space = gym.spaces.Box(-0.3, 0.3, (2,))  # Radians a step.

    def compute_reward(self, achieved_goal, desired_goal, info):
        # It uses only its arguments, and axis=-1 lets it take one goal or a batch.
        return np.where(np.linalg.norm(achieved_goal - desired_goal, axis=-1) < 0.15, 0.0, -1.0)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.angles = self.np_random.uniform(-np.pi, np.pi, 2)
        self.goal = fingertip(self.np_random.uniform(-np.pi, np.pi, 2))
        return self.observe(), {}

    def step(self, action):
        self.angles = self.angles + action
        reward = float(self.compute_reward(fingertip(self.angles), self.goal, {}))
        return self.observe(), reward, False, False, {"is_success": reward == 0}

    def observe(self):
        return {
            "observation": np.r_[np.cos(self.angles), np.sin(self.angles)],
            "achieved_goal": fingertip(self.angles),
            "desired_goal": self.goal.copy(),
        }


def fingertip(angles):
    headings = np.cumsum(angles)
    return np.array([np.cos(headings).sum(), np.sin(headings).sum()])


gym.register("Arm-v0", Arm, max_episode_steps=40)

if __name__ == "__main__":
    print(afterwit.check("Arm-v0"))
    run = afterwit.train("her", "Arm-v0", steps=40_000, until_success=0.95)
    print(f"Success: {afterwit.evaluate(run.policy).success_rate:.0%}")
