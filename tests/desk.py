"""An env whose result is set by its arguments, and the smallest run on it."""

import gymnasium as gym
import numpy as np

import afterwit

OPEN, SHUT = "desk:OpenDesk-v0", "desk:ShutDesk-v0"
TINY = {"num_envs": 2, "rollout_length": 8, "hidden": 8, "eval_interval": 32, "eval_episodes": 2}
HELP = 0.75  # The action of the person who takes over.


class Desk(gym.Env):
    """Pays `wage` a step, and is a success if `is_open`. It shows the last executed action."""

    observation_space, action_space = gym.spaces.Box(-3, 3, (2,)), gym.spaces.Box(-1, 3, (1,))

    def __init__(self, is_open=True, wage=1.0, length=4, helper=None, fragile=False, link=None):
        self.is_open, self.wage, self.length, self.link = is_open, wage, length, link
        self.helper, self.fragile, self.raises = helper, fragile, 0

    def give_raise(self, *, by):
        self.wage, self.raises = self.wage + by, self.raises + 1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.breaks = 0, self.fragile and seed % 2
        return np.zeros(2, "f4"), {}

    def step(self, action):
        self.time += 1
        info, is_helped = {"is_success": self.is_open}, bool(self.helper) and self.time == 2
        action = np.float32([HELP]) if is_helped else action
        if self.helper == "gym-hil":
            info |= {"is_intervention": is_helped, "teleop_action": action}
        elif is_helped:
            info["intervene_action"] = action
        seen = np.float32([action[0], np.nan if self.breaks and self.time == 2 else 0])
        return seen, float(np.sum(self.wage)), False, self.time == self.length, info


gym.register("OpenDesk-v0", Desk, disable_env_checker=True)
gym.register("ShutDesk-v0", Desk, disable_env_checker=True, kwargs={"is_open": False})


def train(env, out, **options):
    return afterwit.train("a2c", env, out=out, **{**TINY, "steps": 32, "quiet": True, **options})


def last_row(path):
    return afterwit.load_results(path)[0].progress.iloc[-1]
