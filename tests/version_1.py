"""The runs in version-1/, their envs, and the script that wrote them.

Only a release that writes format version 1 can write them again. With the source of commit da5e954:

    PYTHONPATH=THAT/src python tests/version_1.py [NAME...]

The folders `her` and `acer` are older than this script, and hold finished runs.
"""

import contextlib
import json
import shutil
import sys
import tempfile
from pathlib import Path

import equinox as eqx
import gymnasium as gym
import jax
import numpy as np

import afterwit
from runs import progress
from toy_envs import Point, steer

FOLDER = Path(__file__).parent / "version-1"


class Screen(Point):
    """Shows the point as a bright spot, and the goal as numbers."""

    def __init__(self):
        super().__init__()
        self.observation_space["observation"] = gym.spaces.Box(0, 255, (8, 8, 1), np.uint8)

    def observe(self):
        image = np.zeros((8, 8, 1), np.uint8)
        image[tuple((3.9 * (self.position + 1)).astype(int))] = 255
        return {**super().observe(), "observation": image}


def compass(**options):
    """The point, with four discrete moves."""
    moves = np.float32([[0, 0], [2, 0], [1, -4], [1, 4]])
    return gym.wrappers.TransformAction(Point(**options), moves.__getitem__, gym.spaces.Discrete(4))


def narrow_network(inputs, outputs, key):
    return eqx.nn.MLP(inputs, outputs, 8, 1, jax.nn.silu, key=key)


for name, make in {"Screen-v0": Screen, "Compass-v0": compass}.items():
    if name not in gym.registry:
        gym.register(name, make, max_episode_steps=20, disable_env_checker=True)

POINT, SCREEN, COMPASS = "toy_envs:Point-v0", "version_1:Screen-v0", "version_1:Compass-v0"
# A run stops at its first report, 12 steps into the fourth episode of each env.
RUN = {"steps": 240, "eval_interval": 144, "eval_episodes": 2, "hidden": 8, "layers": 1}
REPLAY = {"num_envs": 2, "cycle_length": 12, "learning_starts": 40, "batch_size": 16}
ROLLOUTS = {"num_envs": 2, "rollout_length": 12}
EPOCHS = {**ROLLOUTS, "batch_size": 12, "epochs": 2}
DEMOS = {"demos": "demos.npz"}

# Each folder's algorithm, env and settings.
RUNS = {
    "ddpg": (
        "ddpg",
        POINT,
        {**REPLAY, "parameter_noise": 0.2, "noise": "ou", "action_noise": 0.1}
        | {"normalise_returns": True, "diagnostics": True},
    ),
    "ddpg-action-noise": (
        "ddpg",
        POINT,
        {**REPLAY, "noise": "ou", "action_noise": 0.1, "layer_norm": True, "critic_l2": 0.01}
        | {"normalise_returns": True, "diagnostics": True},
    ),
    "td3": ("td3", SCREEN, {**REPLAY, "image_size": 4}),
    "sac": ("sac", POINT, {**REPLAY, "prioritised_replay": True}),
    "tqc": ("tqc", POINT, {**REPLAY, **DEMOS, "quantiles": 5, "env_kwargs": {"dense": True}}),
    "her-own-network": (
        "her",
        POINT,
        {**REPLAY, "network": narrow_network, "layers": None, "hidden": None},
    ),
    "dqn": (
        "dqn",
        COMPASS,
        {**REPLAY, "frame_stack": 2, "parameter_noise": True, "head_layers": [8]}
        | {"target_interval": 16, "n_step": 2, "updates_per_step": 1, "learning_rate": 0.02}
        | {"env_kwargs": {"dense": True}},
    ),
    "ppo": (
        "ppo",
        POINT,
        {
            **EPOCHS,
            "network": "lstm",
            "lstm_width": 4,
            "learning_rate": 0.02,
            "hidden": None,
            "layers": None,
        },
    ),
    "a2c": (
        "a2c",
        SCREEN,
        {**ROLLOUTS, "network": "conv_only", "convs": [2, 4, 2], "hidden": None, "layers": None},
    ),
    "trpo": ("trpo", POINT, EPOCHS),
    "acktr": ("acktr", POINT, {**ROLLOUTS, "cold_updates": 2}),
    "bc": ("bc", POINT, {**DEMOS, "batch_size": 8, "steps": 1600, "eval_interval": 800}),
    "gail": (
        "gail",
        POINT,
        {**EPOCHS, **DEMOS, "discriminator_hidden": 8, "discriminator_batch": 16},
    ),
}


def own_network(name):
    """The arguments that `load` and `resume` need for this run."""
    return {"network": narrow_network} if name.endswith("her-own-network") else {}


def actions(policy):
    """Its actions in episodes of seeded random moves, so that no rounding builds up."""
    env, chosen = afterwit.make_env(policy), []
    env.action_space.seed(0)
    for seed in range(6):
        observation, _ = env.reset(seed=seed)
        policy.reset()
        for _ in range(3):
            chosen.append(policy.act(observation))
            observation = env.step(env.action_space.sample())[0]
    return np.ravel(chosen).tolist()


def last_row(folder):
    return {column: float(cell) for column, cell in progress(folder)[-1].items() if cell}


def write(name):
    algorithm, env, settings = RUNS[name]
    settings = {key: value for key, value in (RUN | settings).items() if value is not None}
    out = Path(name)  # Relative, as it is written into the log.
    afterwit.train(algorithm, env, out=out, quiet=True, callback=lambda _: True, **settings)
    shutil.rmtree(FOLDER / name, ignore_errors=True)
    spare = shutil.ignore_patterns("previous.*", "best.*", "curve.png", ".*")
    shutil.copytree(out, FOLDER / name, ignore=spare)

    expected = {"actions": actions(afterwit.load(out, **own_network(name)))}
    resumed = afterwit.resume(out, quiet=True, **own_network(name))
    expected |= {"resumed_actions": actions(resumed.policy), "resumed_row": last_row(out)}
    (FOLDER / name / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        afterwit.record(steer, POINT, episodes=3, out=DEMOS["demos"])
        for name in sys.argv[1:] or RUNS:
            write(name)
