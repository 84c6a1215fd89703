"""From a LeRobot folder to an exported policy.

pip install pyarrow av onnx onnxruntime
python from_lerobot.py FOLDER

With no folder, a script stands in for the operator of a toy robot, and the export drives that.
"""

import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict

import afterwit


class Robot(gym.Env):
    """It must reach a lamp that only its camera shows. Its keys are those of LeRobot's envs."""

    action_space = Box(-1, 1, (2,))
    observation_space = Dict(
        agent_pos=Box(-1, 1, (2,)), pixels=Dict(top=Box(0, 255, (48, 64, 3), np.uint8))
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        (self.hand, self.lamp), self.steps = self.np_random.uniform(-0.7, 0.7, (2, 2)), 0
        return self.observe(), {}

    def step(self, action):
        self.hand, self.steps = np.clip(self.hand + 0.1 * action, -1, 1), self.steps + 1
        is_there = bool(np.linalg.norm(self.hand - self.lamp) < 0.2)
        return self.observe(), float(is_there), is_there, self.steps == 60, {"is_success": is_there}

    def observe(self):
        y, x = np.mgrid[-1:1:48j, -1:1:64j]
        glow = [np.exp(-10 * ((x - a) ** 2 + (y - b) ** 2)) for a, b in (self.lamp, self.hand)]
        top = np.uint8(255 * np.stack([*glow, 0 * x], axis=-1))
        return {"agent_pos": np.float32(self.hand), "pixels": {"top": top}}


def teleoperate(folder, episodes=200):
    robot, rng = Robot(), np.random.default_rng(0)

    def operator(observation):
        return 3 * (robot.lamp - robot.hand) + rng.normal(0, 0.2, 2)

    afterwit.record(operator, robot, episodes=episodes, out=folder, format="lerobot")


def clone(folder, **settings):
    """It needs no env. Add observation_keys to leave out some of the dataset's parts."""
    print(afterwit.check(data=folder))
    return afterwit.train("bc", data=folder, **settings)


class Exported:
    """What runs on the robot. It needs only onnxruntime, and its inputs have LeRobot's names."""

    def __init__(self, session):
        self.session = session

    def reset(self):
        """Any memory holds the rest of a chunk of actions. Zeros start an episode."""
        own = (one for one in self.session.get_inputs() if one.name == "memory")
        self.memory = {one.name: np.zeros((1, one.shape[1]), np.float32) for one in own}

    def __call__(self, observation):
        inputs = {
            "observation.state": np.float32([observation["agent_pos"]]),
            "observation.images.top": np.float32([observation["pixels"]["top"]]),
        }
        action, *memory = self.session.run(None, inputs | self.memory)
        self.memory = dict(zip(self.memory, memory, strict=True))
        return action[0]


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(afterwit.export(clone(sys.argv[1]).dir, "policy.onnx"))
    else:
        import onnxruntime

        teleoperate(folder := Path("teleoperated"))
        model = afterwit.export(clone(folder, steps=64_000).dir, "policy.onnx")
        exported = Exported(onnxruntime.InferenceSession(model))
        score = afterwit.record(exported, Robot(), episodes=50, seed=0, out="exported.npz")
        print(f"Success: {score.success_rate:.0%}")
