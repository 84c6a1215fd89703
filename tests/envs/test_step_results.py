"""What is read from an env's step: its reward, its success flag, and whether it blew up."""

import functools
import os

import gymnasium as gym
import numpy as np
import pytest

from afterwit import Error, InputError
from afterwit.baselines.bench import Monitor
from afterwit.baselines.common import atari_wrappers, retro_wrappers, vec_env
from afterwit.envs.make import EnvSource
from afterwit.envs.vectors import make_vector
from afterwit.envs.vectors.vector import GymVector


def says(flag=True, reward=1.0, seen=0.0):
    class Says(gym.Env):
        observation_space, action_space = gym.spaces.Box(-1, 1, (1,)), gym.spaces.Discrete(2)

        def reset(self, **_):
            return np.float32([0]), {}

        def step(self, action):
            return np.float32([seen]), reward, True, False, {"is_success": flag}

    return Says()


def first_step(env, **options):
    vector = make_vector(EnvSource(env), 1, **options)
    try:
        vector.reset([0], [0])
        return vector.step([0], np.zeros(1, int))
    finally:
        vector.close()


def through_gymnasium(mode, env):
    return first_step(gym.vector.SyncVectorEnv([env], autoreset_mode=mode)).success[0]


def through_monitor(env):
    monitor = Monitor(env(), None, info_keywords=["is_success"])
    monitor.reset()
    return bool(monitor.step(0)[-1]["episode"]["is_success"])


READERS = [lambda env: first_step(env).success[0], through_monitor]
READERS += [functools.partial(through_gymnasium, mode) for mode in gym.vector.AutoresetMode]


@pytest.mark.parametrize("read", READERS)
def test_success_is_a_truth_value_or_a_number(read):
    for flag in (True, 1, np.float32(1), np.array([1.0]), np.True_):
        assert read(functools.partial(says, flag)) == 1
    for flag in (False, 0.0, None, [False], np.array([False]), np.uint8(0)):
        assert read(functools.partial(says, flag)) == 0
    for flag in ("False", "", "1", b"0", ["no"], np.nan, np.ones(2, bool), (), print):
        with pytest.raises(InputError, match=r"is_success.*must be True, False or a number"):
            read(functools.partial(says, flag))


def test_a_worker_refuses_success_as_text():
    env = says("False")
    with pytest.raises(InputError, match=r"is_success.*not 'False'"):
        first_step(lambda: type(env)(), workers=1)


def test_a_flag_of_nan_in_a_blow_up_ends_only_the_episode():
    assert first_step(says(np.nan, seen=np.nan)).broken.all()


def test_every_blow_up_is_noticed_though_reset_leaves_mujocos_counters(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # MuJoCo writes a log of its own.
    env = EnvSource("HandManipulateBlock-v1").make()
    vector, broken = GymVector([env], False), []
    for blows_up in (True, True, False, True):
        vector.reset([0], [0])
        env.unwrapped.data.qvel[0] = 1e30 * blows_up
        broken += vector.step([0], np.zeros((1, 20), "f4")).broken.tolist()
    assert broken == [True, True, False, True]


@pytest.mark.parametrize(
    "wrap",
    [
        lambda env: env,
        lambda env: Monitor(env, None),
        atari_wrappers.ClipRewardEnv,
        atari_wrappers.MaxAndSkipEnv,
        lambda env: retro_wrappers.RewardScaler(env, 1),
        lambda env: retro_wrappers.StochasticFrameSkip(env, 4, 0.25),
        retro_wrappers.AllowBacktracking,
    ],
)
def test_the_baselines_layer_takes_a_reward_that_is_an_array_of_one_number(wrap):
    rewards = (1, np.ones(1), np.ones((1, 1)), [1.0])
    envs = vec_env.DummyVecEnv([lambda r=r: wrap(says(reward=r)) for r in rewards])
    envs.reset()
    assert envs.step([0] * 4)[1].tolist() == [1] * 4
    envs = vec_env.DummyVecEnv([lambda: wrap(says(reward=np.ones(2)))])
    envs.reset()
    with pytest.raises(InputError, match="one reward"):
        envs.step([0])


def test_a_dead_worker_of_the_baselines_layer_is_named():
    def dies():
        return gym.wrappers.TransformReward(gym.make("CartPole-v1"), lambda _: os._exit(7))

    envs = vec_env.SubprocVecEnv([dies])
    envs.reset()
    with pytest.raises(Error, match=r"worker died.*\[7\]"):
        envs.step([0])
    envs.close()


def test_workers_are_refused_on_windows(monkeypatch):
    monkeypatch.delattr(os, "killpg")
    with pytest.raises(InputError, match="do not run on Windows"):
        first_step(says, workers=1)
