"""Behind NormalizeReward and VecNormalize, scores are the env's own and the moments are kept."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.wrappers.utils import RunningMeanStd

import afterwit
from afterwit.drivers.collection import Collector
from afterwit.envs.make import EnvSource
from afterwit.envs.vectors import make_vector
from afterwit.envs.vectors.observation_moments import KEY, REWARD_KEY
from extras import require
from normalised import Ramp
from runs import episodes, logged, weights
from toy_envs import point
from vec_envs import VecEnv

SMALL = {"num_envs": 2, "rollout_length": 12, "hidden": 16, "layers": 1, "quiet": True}
SMALL |= {"steps": 96, "eval_interval": 48, "eval_episodes": 2}


class VecNormalize:
    """Stable-Baselines3's wrapper, as benchmarks/measures/sb3_wrappers.py finds it to be."""

    def __init__(self, venv, norm_obs_keys=None):
        self.venv, self.norm_obs_keys, self.clip_obs, self.epsilon = venv, norm_obs_keys, 1.5, 1e-8
        self.training = self.norm_obs = self.norm_reward = True
        self.obs_rms, self.ret_rms = RunningMeanStd(shape=(2,)), RunningMeanStd()
        if norm_obs_keys:
            self.obs_rms = {key: RunningMeanStd(shape=(2,)) for key in norm_obs_keys}

    def __getattr__(self, name):
        return getattr(self.venv, name)

    def reset(self):
        self.returns = np.zeros(self.num_envs)
        return self.scaled(self.venv.reset(), self.obs_rms, self.training)

    def step(self, actions):
        seen, self.old_reward, dones, infos = self.venv.step(actions)
        seen = self.scaled(seen, self.obs_rms, self.training)
        if self.training:
            self.returns = self.returns * 0.99 + self.old_reward
            self.ret_rms.update(self.returns)
        for info in (infos[row] for row in np.flatnonzero(dones)):
            info["terminal_observation"] = self.scaled(info["terminal_observation"], self.obs_rms)
        self.returns[dones] = 0
        rewards = self.old_reward / np.sqrt(self.ret_rms.var + self.epsilon)
        return seen, rewards.clip(-10, 10), dones, infos

    def scaled(self, seen, own, updates=False):
        if isinstance(own, dict):
            return seen | {key: self.scaled(seen[key], own[key], updates) for key in own}
        assert type(own) is RunningMeanStd
        if updates:
            own.update(seen)
        return ((seen - own.mean) / np.sqrt(own.var + self.epsilon)).clip(-1.5, 1.5)

    def get_original_reward(self):
        return self.old_reward.copy()


def wage():
    """Every episode terminates, with a return of 60."""

    class Wage(Ramp):
        def step(self, action):
            seen, _, _, is_last, info = super().step(action)
            return seen, 3.0, is_last, False, info

    return Wage()


def clipped(make=wage):
    """As in CleanRL's scripts. The first rewards are beyond the clip."""
    return wrappers.ClipReward(wrappers.NormalizeReward(make()), -10, 10)


def repeating():
    return wrappers.MaxAndSkipObservation(clipped(), 2)


def train(env, out, **settings):
    return afterwit.train("a2c", env, out=out, **SMALL | settings)


def collected(env, length=41):
    vector = make_vector(EnvSource(env), 2)
    try:
        return Collector(vector, 0).collect(
            lambda *_: np.zeros((2, vector.spaces.action_width)), length
        )
    finally:
        vector.close()


@pytest.mark.parametrize(
    "env",
    [
        clipped,
        repeating,
        lambda: wrappers.vector.NormalizeReward(gym.vector.SyncVectorEnv([wage] * 2)),
        lambda: wrappers.vector.NormalizeReward(gym.vector.SyncVectorEnv([repeating] * 2)),
        lambda: gym.vector.SyncVectorEnv([clipped] * 2, autoreset_mode="SameStep"),
        lambda: VecEnv([clipped] * 2),  # Its members are as far out of reach as an Async vector's.
        lambda: VecNormalize(VecEnv([wage] * 2)),
    ],
)
def test_returns_are_the_envs_own_and_the_learner_gets_the_wrappers_rewards(env):
    steps, ended = collected(env)
    assert len(ended) >= 4 and [one.reward for one in ended] == pytest.approx([60] * len(ended))
    assert 0 < steps.reward[35].max() < 1


def test_repeats_that_hide_the_own_rewards_are_refused():
    with pytest.raises(afterwit.InputError, match="repeats the steps of NormalizeReward"):
        collected(lambda: VecEnv([repeating] * 2))


def test_with_goals_the_learner_gets_the_rewards_that_hindsight_computes():
    assert set(collected(lambda: clipped(point))[0].reward.ravel()) <= {-1, 0}


def test_a_blow_up_does_not_spoil_the_rewards_moments():
    rewards = iter([np.nan])
    steps, _ = collected(
        lambda: clipped(lambda: wrappers.TransformReward(wage(), lambda r: next(rewards, r)))
    )
    assert steps.broken.sum() == 1 and np.isfinite(steps.reward[~steps.broken]).all()


def test_a_run_behind_normalize_reward_resumes_exactly_and_starts_another(tmp_path):
    def env():
        return clipped(Ramp)

    whole = train(env, tmp_path / "whole")
    train(env, tmp_path / "cut", callback=lambda _: True)
    afterwit.resume(tmp_path / "cut", env=env, quiet=True)
    assert weights(tmp_path / "cut") == weights(whole.dir)
    assert logged(tmp_path / "cut") == logged(whole.dir)
    assert afterwit.load(whole.dir).info[REWARD_KEY]["count"] == pytest.approx(96, abs=0.01)
    tuned = train(env, tmp_path / "tuned", init=whole.dir)
    assert tuned.policy.info[REWARD_KEY]["count"] == pytest.approx(192, abs=0.01)
    bare, instance = afterwit.evaluate(whole.policy, Ramp, episodes=1), env()
    assert afterwit.evaluate(whole.policy, instance, episodes=1).returns == bare.returns
    assert instance.env.return_rms.count < 1


def in_a_dict(make):
    space = gym.spaces.Dict(a=Ramp.observation_space, b=Ramp.observation_space)
    return wrappers.TransformObservation(make(), lambda x: {"a": x / 100, "b": x}, space)


@pytest.mark.parametrize("keys", [None, ["b"]])
def test_vec_normalize_is_held_in_tests_restored_on_resume_and_exported(keys, tmp_path):
    def env(make=Ramp):
        return VecNormalize(VecEnv([lambda: in_a_dict(make) if keys else make()] * 2), keys)

    train(lambda: env(wage), tmp_path, callback=lambda _: True)
    policy = afterwit.resume(tmp_path, env=lambda: env(wage), quiet=True).policy
    assert {reward for reward, _ in episodes(tmp_path)} == {60}
    saved = policy.info[KEY]["keys"]["b"] if keys else policy.info[KEY]
    assert saved["count"] > 96 and policy.info[REWARD_KEY]["count"] >= 96

    require("onnx")
    session = require("onnxruntime").InferenceSession(afterwit.export(policy, tmp_path / "a.onnx"))
    bare, total = Ramp(), 0.0
    raw = bare.reset(seed=0)[0]
    for _ in range(Ramp.LENGTH):
        seen = ((raw - saved["mean"]) / np.sqrt(saved["var"])).clip(-1.5, 1.5)
        action = policy.act({"a": raw / 100, "b": seen} if keys else seen)
        inputs = {"a": raw[None] / 100, "b": raw[None]} if keys else {"observation": raw[None]}
        assert session.run(None, inputs)[0][0] == pytest.approx(action, abs=1e-5)
        raw, reward, *_ = bare.step(action)
        total += reward
    score = afterwit.evaluate(policy, instance := env(), episodes=1)
    assert score.mean_return == pytest.approx(total, rel=1e-4)
    assert instance.training and instance.ret_rms.count < 1
