"""Held actions, a named success flag and declared goals, from training to export."""

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

import afterwit
from afterwit.drivers.collection import Collector
from afterwit.envs.make import EnvSource, time_limit
from afterwit.envs.vectors import make_vector
from afterwit.envs.view import View
from afterwit.formats import folder

TINY = {"hidden": 8, "layers": 1, "batch_size": 8, "eval_episodes": 2, "quiet": True}
HER = TINY | {"sizing": False, "num_envs": 2, "learning_starts": 10, "updates_per_step": 0.1}


class Puck(gym.Env):
    """It observes the time, its target, the tip, and the puck, which trails the tip."""

    observation_space = gym.spaces.Box(-99, 99, (7,), np.float64)
    action_space = gym.spaces.Box(-1, 1, (2,), np.float32)

    def __init__(self, ends_at=None):
        self.ends_at, self.actions = ends_at, []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.r_[0, self.np_random.uniform(-1, 1, 6)]
        return self.state.copy(), {"puck": self.state[5:].copy()}

    def step(self, action):
        self.actions.append(action.copy())
        self.state[0] += 1
        self.state[3:] += np.r_[0.1 * action, 0.05 * action]
        ends = bool(self.state[0] == self.ends_at)
        info = {"won": self.state[0] >= 5, "success": False, "puck": self.state[5:].copy()}
        return self.state.copy(), 1.0, ends, False, info


def puck(**options):
    return gym.wrappers.TimeLimit(Puck(**options), 7)


def test_a_held_action_counts_every_step_of_the_env(tmp_path):
    run = afterwit.train(
        "a2c", puck, steps=70, action_repeat=3, success_key="won", num_envs=1, out=tmp_path / "run",
        hidden=8, eval_episodes=2, quiet=True,
    )  # fmt: skip
    episodes = pd.read_csv(run.dir / folder.MONITOR, comment="#")
    assert run.steps == 70
    assert episodes["l"].tolist() == episodes["r"].tolist() == [7] * 10

    policy, env = afterwit.load(run.dir), puck()
    score = afterwit.evaluate(policy, env, episodes=1)
    assert (policy.action_repeat, score.lengths, score.returns) == (3, (7,), (7,))
    assert score.success_rate == 1
    actions = np.array(env.unwrapped.actions)
    np.testing.assert_array_equal(actions, actions[[0, 0, 0, 3, 3, 3, 6]])
    assert len(np.unique(actions, axis=0)) == 3

    assert afterwit.resume(run.dir, env=puck, steps=84, quiet=True).steps == 84
    with pytest.raises(afterwit.InputError, match="action_repeat is 3, and cannot be changed"):
        afterwit.resume(run.dir, env=puck, action_repeat=2)


def test_only_a_default_of_our_own_name_is_taken():
    def having(name):
        env = puck()
        setattr(env.unwrapped, name, 2)
        return EnvSource(env, view=View(None)).make()

    assert time_limit(having("default_action_repeat")) == 4
    assert time_limit(having("action_repeat")) == 7


def test_hindsight_gets_the_last_reward_of_a_held_action_and_the_logs_their_sum():
    source = EnvSource("FetchPush-v4", view=View(2, pays_last=True))
    collector = Collector(make_vector(source, 1), 0)
    steps, (episode,) = collector.collect(lambda *_: np.zeros((1, 4)), 25)
    assert steps.reward.ravel().tolist() == [-1] * 25
    assert (episode.reward, episode.length) == (-50, 50)


def test_a_success_key_that_the_env_never_gives_is_refused():
    env = EnvSource(puck, view=View(7, "wno")).make()
    env.reset(seed=0)
    with pytest.raises(afterwit.InputError, match="'wno', but an episode's last info has won"):
        env.step(np.zeros(2))
