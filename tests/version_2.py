"""The runs in version-2/, their envs, and the script that wrote them.

Only the release that they stand for can write them again. With the source of commit 23f85d1:

    PYTHONPATH=THAT/src python tests/version_2.py [NAME...]
"""

import contextlib
import json
import shutil
import sys
import tempfile
from pathlib import Path

import gymnasium as gym
import numpy as np

import afterwit
import version_1
from hard_envs import Crane, Globe, Walled
from pusher import Pusher
from toy_envs import Point, steer
from version_1 import DEMOS, EPOCHS, POINT, REPLAY, ROLLOUTS, RUN, last_row, own_network

FOLDER = Path(__file__).parent / "version-2"


class Camera(Point):
    """Shows the point only as a bright spot."""

    def __init__(self):
        super().__init__()
        self.observation_space["observation"] = gym.spaces.Box(0, 255, (24, 24, 1), np.uint8)

    def observe(self):
        image = np.zeros((24, 24, 1), np.uint8)
        image[tuple((11.9 * (self.position + 1)).astype(int))] = 255
        return {**super().observe(), "observation": image}


class Keys(gym.Env):
    """Two of four keys may be pressed, and each pays its number."""

    action_space = gym.spaces.Discrete(4)
    observation_space = gym.spaces.Dict(
        luck=gym.spaces.Box(0, 1, (1,)), action_mask=gym.spaces.MultiBinary(4)
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe(), {}

    def step(self, action):
        return self.observe(), float(action), False, False, {}

    def observe(self):
        allowed = self.np_random.permutation(np.int8([1, 1, 0, 0]))
        return {"luck": self.np_random.random(1, "f4"), "action_mask": allowed}


for kind, limit in {Camera: 20, Keys: 20, Crane: 50, Globe: 30, Walled: 100, Pusher: 20}.items():
    if (name := f"Stored{kind.__name__}-v0") not in gym.registry:
        gym.register(name, kind, max_episode_steps=limit, disable_env_checker=True)

DATA = {"data": "logs.npz", "updates": 40, "eval_interval": 20, "batch_size": 16}
FROM_THE_PAPER = {"preset": "paper", "buffer_size": 2000, "updates_per_cycle": 4}

# Each folder's algorithm, env and settings.
RUNS = version_1.RUNS | {
    "her": ("her", "version_2:StoredPusher-v0", REPLAY),
    "her-paper": ("her", POINT, REPLAY | FROM_THE_PAPER),
    "her-rotation": ("her", "version_2:StoredGlobe-v0", REPLAY),
    "her-objects": ("her", "version_2:StoredCrane-v0", REPLAY),
    "her-hard": (
        "her",
        "version_2:StoredWalled-v0",
        {**REPLAY, "preset": "hard", "progress_bonus": 0.8, "plan_routes": True, "stall_steps": 30},
    ),
    "her-camera": (
        "her",
        "version_2:StoredCamera-v0",
        {**REPLAY, "critic_only": ["achieved_goal"]},
    ),
    "her-compiled": ("her", "jax/PlanarPusher-v0", REPLAY),
    "ppo-compiled": ("ppo", "jax/BitFlipping-v0", {**EPOCHS, "env_kwargs": {"bits": 4}}),
    "dqn-mask": ("dqn", "version_2:StoredKeys-v0", REPLAY),
    "acer": ("acer", version_1.COMPASS, {**ROLLOUTS, "learning_starts": 48, "buffer_size": 500}),
    "iql": ("iql", POINT, {**REPLAY, **DATA, "steps": 96}),
    "bc-data": ("bc", POINT, {**DATA, "steps": None, "eval_interval": 320}),
}


def write(name):
    algorithm, env, settings = RUNS[name]
    settings = {key: value for key, value in (RUN | settings).items() if value is not None}
    if "data" in settings:  # As arrays, since that release wrote a file's whole path into the run.
        settings["data"] = dict(np.load(settings["data"]))
    out = Path(name)  # Relative, as it is written into the log.
    afterwit.train(algorithm, env, out=out, quiet=True, callback=lambda _: True, **settings)
    shutil.rmtree(FOLDER / name, ignore_errors=True)
    spare = shutil.ignore_patterns("previous.*", "best.*", "curve.png", ".*")
    shutil.copytree(out, FOLDER / name, ignore=spare)

    expected = {"actions": version_1.actions(afterwit.load(out, **own_network(name)))}
    resumed = afterwit.resume(out, quiet=True, **own_network(name))
    expected |= {"resumed_actions": version_1.actions(resumed.policy), "resumed_row": last_row(out)}
    (FOLDER / name / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        afterwit.record(steer, POINT, episodes=3, out=DEMOS["demos"])
        afterwit.record(steer, POINT, episodes=6, seed=1, out=DATA["data"])
        for name in sys.argv[1:] or RUNS:
            write(name)
