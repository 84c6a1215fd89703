"""A robot that notes all that is done to it, and a clock that only it and sleep move."""

import gymnasium as gym
import numpy as np

from toy_envs import Point, steer

SMALL = {"hidden": 16, "layers": 1, "batch_size": 32, "quiet": True}


class Clock:
    def __init__(self):
        self.now = 0.0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds


class Arm(Point):
    """Its episodes last 20 steps. `on_step` gets the number of each step, and may raise."""

    def __init__(self, on_step=lambda _: None, clock=None):
        super().__init__()
        self.on_step, self.clock = on_step, clock or Clock()
        self.events, self.episodes, self.times, self.steps = [], [], [], 0

    def reset(self, **options):
        self.events.append("reset")
        self.episodes.append([])
        return super().reset(**options)

    def step(self, action):
        self.events.append("step")
        self.times.append(self.clock.now)
        more = self.on_step(self.steps + 1) or {}
        self.steps += 1
        self.episodes[-1].append(np.array(more.get("intervene_action", action)))
        *results, info = super().step(self.episodes[-1][-1])
        return *results, info | more

    def hold(self):
        self.events.append("hold")

    def help(self):
        return {"intervene_action": steer(self.observe())}

    def largest_change(self):
        played = [np.diff(one, axis=0, prepend=[[0, 0]]) for one in self.episodes if one]
        return abs(np.concatenate(played)).max(axis=0)

    def is_never_left_moving(self):
        after_steps = zip(self.events, [*self.events[1:], "end"], strict=True)
        return all(then in ("step", "hold") for now, then in after_steps if now == "step")


def limited(arm):
    return gym.wrappers.TimeLimit(arm, 20)
