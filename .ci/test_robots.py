"""The examples for robosuite and gym-hil, with the real packages. `robots` runs this."""

import runpy
from pathlib import Path

import gymnasium as gym
import numpy as np

import afterwit
from afterwit.envs.make import EnvSource

EXAMPLES = Path(__file__).parents[1] / "examples"
TINY = {"steps": 200, "num_envs": 1, "learning_starts": 20, "eval_episodes": 0, "quiet": True}
TINY |= {"sizing": False, "overlap": False, "hidden": 8, "batch_size": 8}


def picking(cube, tip, step, grips):
    """Over the cube, down, close and up, as a move in the world and a grip."""
    target = cube + np.array([0, 0, 0.05 if step < 20 else 0 if step < 50 else 0.03])
    return np.clip((target - tip) * 20, -1, 1), grips[step >= 40]


class Script:
    def __init__(self, act):
        self.act = act

    def reset(self):
        self.step = 0

    def __call__(self, seen):
        self.step += 1
        return self.act(seen, self.step)


def test_robosuite_lift(tmp_path):
    example = runpy.run_path(EXAMPLES / "robosuite_lift.py")
    env = example["lift"]()

    def act(seen, step):
        move, grip = picking(seen["cube_pos"], seen["robot0_eef_pos"], step, (-1, 1))
        return np.r_[move, 0, 0, 0, grip]

    demos = tmp_path / "demos.npz"
    score = afterwit.record(Script(act), env, out=demos, episodes=1)
    assert (score.successes, score.terminations, score.lengths) == ((True,), (False,), (100,))
    mended = EnvSource(env).make()
    first, again, other = (mended.reset(seed=seed)[0]["cube_pos"] for seed in (1, 1, 2))
    assert (first == again).all()
    assert (first != other).any()

    policy = afterwit.load(example["train"](out=tmp_path / "run", demos=demos, **TINY).dir)
    assert policy.info["steps"] == 200
    assert env.action_space.contains(policy.act(env.reset()[0]))
    assert afterwit.evaluate(policy, env, episodes=1).lengths == (100,)


def test_gym_hil_pick(tmp_path):
    example = runpy.run_path(EXAMPLES / "gym_hil_pick.py")
    env = gym.make("gym_hil:gym_hil/PandaPickCube-v0", reset_delay_seconds=0)

    def act(seen, step):
        move, grip = picking(seen["environment_state"], seen["agent_pos"][15:], step, (0, 2))
        return np.r_[move / 2, grip]

    demos = tmp_path / "demos.npz"
    score = afterwit.record(Script(act), env, out=demos, episodes=1)
    assert (score.infos[0]["succeed"], score.terminations) == (True, (True,))

    policy = afterwit.load(example["train"](out=tmp_path / "run", demos=demos, **TINY).dir)
    assert policy.info["approach_from"] == [15, 16, 17]
    assert env.action_space.contains(policy.act(env.reset()[0]))
    assert afterwit.evaluate(policy, episodes=1).success_rate == 0
