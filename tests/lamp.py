"""An env whose frames can be told apart after compression, and a reader for videos."""

import os
import random

import gymnasium as gym
import numpy as np

from extras import require
from untrained import stochastic


class Lamp(gym.Env):
    """Its brightness is 50 for each step taken. It draws from the global generators."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 50}  # noqa: RUF012
    observation_space, action_space = gym.spaces.Discrete(4), gym.spaces.Discrete(2)

    def __init__(self, render_mode=None, fails_at=None):
        self.render_mode, self.fails_at = render_mode, fails_at

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age, self.pay = 0, self.np_random.random()
        return self.age, {"luck": random.random() + np.random.random()}

    def step(self, action):
        self.age += 1
        return self.age, self.pay, self.age == 3, False, {}

    def render(self):
        if self.age == self.fails_at:
            raise RuntimeError("the bulb blew")
        return np.full((15, 21, 3), 50 * self.age, np.uint8)


def lamp_policy():
    return stochastic(Lamp.observation_space, Lamp.action_space, frames=2)


def frames_of(path):
    os.environ["IMAGEIO_FFMPEG_NO_PREVENT_SIGINT"] = "1"  # That forks, which JAX warns of.
    reader = require("imageio_ffmpeg").read_frames(str(path.absolute()))
    width, height = next(reader)["size"]
    return np.array([np.frombuffer(frame, np.uint8).reshape(height, width, 3) for frame in reader])


def ages_in(path):
    return (frames_of(path)[:, 4, 4, 0] / 50).round().tolist()


if "Lamp-v0" not in gym.registry:
    gym.register("Lamp-v0", Lamp, disable_env_checker=True)
