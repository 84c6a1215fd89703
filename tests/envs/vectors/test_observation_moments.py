"""Behind Gymnasium's NormalizeObservation, the wrapper's moments go with the model."""

import dataclasses

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers

import afterwit
from afterwit.envs.make import EnvSource
from afterwit.envs.vectors import make_vector
from afterwit.envs.vectors.observation_moments import KEY, TrainingMoments
from extras import require
from normalised import Ramp, clipped, members, normalised, vector
from runs import logged, weights

# Episodes do not end with cycles, so resuming must replay them.
SMALL = {"num_envs": 2, "rollout_length": 12, "hidden": 16, "layers": 1, "quiet": True}
SMALL |= {"steps": 96, "eval_interval": 48, "eval_episodes": 2}


def train(env, out, **settings):
    return afterwit.train("a2c", env, out=out, **SMALL | settings)


def by_hand(policy, change=lambda x: x):
    """The return of the episode from seed 0, with the wrapper's work done here."""
    saved, env, total = policy.info[KEY], Ramp(), 0.0
    observation, _ = env.reset(seed=0)
    for _ in range(Ramp.LENGTH):
        seen = change((observation - saved["mean"]) / np.sqrt(np.add(saved["var"], 1e-8)))
        observation, reward, *_ = env.step(policy.act(seen))
        total += reward
    return pytest.approx(total, rel=1e-4)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train("normalised:Ramp-v0", tmp_path_factory.mktemp("normalised"))


def test_the_model_has_the_moments_of_all_that_training_saw(tmp_path):
    seen = []

    def env():
        noting = wrappers.TransformObservation(Ramp(), lambda x: seen.append(x) or x, None)
        return wrappers.NormalizeObservation(noting)

    saved = afterwit.load(train(env, tmp_path, eval_episodes=0).dir).info[KEY]
    seen = seen[-round(saved["count"]) :]  # Not those of the checks before training.
    assert len(seen) == 96 + 6  # With the resets.
    assert saved["mean"] == pytest.approx(np.mean(seen, axis=0), rel=1e-3)
    assert saved["var"] == pytest.approx(np.var(seen, axis=0), rel=1e-2)


def test_tests_eval_record_and_the_users_own_loop_use_them(run, tmp_path):
    policy = afterwit.load(run.dir)
    assert afterwit.evaluate(policy, episodes=3).returns[0] == by_hand(policy)
    recorded = afterwit.record(policy, out=tmp_path / "demos.npz", episodes=1, seed=0)
    assert recorded.mean_return == by_hand(policy)
    policy.freeze_normalisation(own := normalised())
    for env in (own, afterwit.make_env(policy)):
        observation, total = env.reset(seed=0)[0], 0.0
        for _ in range(Ramp.LENGTH):
            observation, reward, *_ = env.step(policy.act(observation))
            total += reward
        assert total == by_hand(policy)


def test_an_instance_gets_its_own_moments_back(run):
    env = normalised()
    assert afterwit.evaluate(run.policy, env, episodes=1).mean_return == by_hand(run.policy)
    assert env.obs_rms.count < 1
    env.reset()
    assert env.obs_rms.count > 1


@pytest.mark.parametrize("workers", [0, 2])
def test_resuming_is_exact_and_workers_change_nothing(run, workers, tmp_path):
    train("normalised:Ramp-v0", tmp_path, workers=workers, callback=lambda _: True)
    assert afterwit.resume(tmp_path, quiet=True).policy.info[KEY] == run.policy.info[KEY]
    assert weights(tmp_path) == weights(run.dir)
    assert logged(tmp_path) == logged(run.dir)


@pytest.mark.parametrize("env", [vector, members])
def test_a_vector_env_keeps_them_through_resume(env, tmp_path):
    assert train(env, tmp_path, callback=lambda _: True).steps >= 48
    policy = afterwit.resume(tmp_path, env=env, quiet=True).policy
    assert policy.info[KEY]["count"] > 96
    for form in (env, normalised):
        assert afterwit.evaluate(policy, form, episodes=1).mean_return == by_hand(policy)


def test_init_starts_from_them(run, tmp_path):
    count = train(normalised, tmp_path, init=run.dir).policy.info[KEY]["count"]
    assert count == pytest.approx(2 * run.policy.info[KEY]["count"])


def pooled(env, gather=lambda own: [own]):
    envs = make_vector(EnvSource(env), 1)
    envs.reset([0], [0])
    moments = TrainingMoments(envs, gather)
    moments.merge()
    return moments.info[KEY]


def test_other_ranks_count_unless_their_moments_are_not_finite():
    def with_others(own):
        (one,) = own["observation"]
        return [own, *({"observation": [one._replace(mean=one.mean + x)]} for x in (2, np.inf))]

    alone, together = pooled(normalised), pooled(normalised, with_others)
    assert together["mean"] == pytest.approx(np.add(alone["mean"], 1))
    with pytest.raises(afterwit.Error, match="no longer finite"):
        pooled(normalised, lambda own: with_others(own)[2:])


def test_an_env_or_a_header_that_does_not_fit_is_named(run):
    with pytest.raises(afterwit.InputError, match="no such wrapper"):
        afterwit.evaluate(run.policy, Ramp, episodes=1)
    for change, words in [({"mean": [0], "var": [1]}, "shape"), ({"var": "wide"}, "damaged")]:
        info = {KEY: run.policy.info[KEY] | change}
        with pytest.raises(afterwit.InputError, match=words):
            afterwit.evaluate(dataclasses.replace(run.policy, info=info), normalised)


@pytest.mark.parametrize(
    ("env", "clip"),
    [
        (clipped, [-0.5, 1]),
        (lambda: gym.vector.SyncVectorEnv([clipped]), [-0.5, 1]),
        (lambda: gym.vector.AsyncVectorEnv([clipped], context="spawn"), [-0.5, 1]),
        (lambda: wrappers.TransformObservation(normalised(), np.tanh, None), None),
        (lambda: wrappers.FrameStackObservation(normalised(), 2), None),
    ],
)
def test_a_clip_around_the_wrapper_is_told_from_other_changes(env, clip):
    assert pooled(env)["clip"] == clip


def test_the_onnx_model_takes_raw_observations(run, tmp_path):
    require("onnx")
    raw = np.float32([[0, 90], [7, 100], [19, 105]])

    def exported(**changes):
        policy = dataclasses.replace(run.policy, info={KEY: saved | changes})
        session = require("onnxruntime").InferenceSession(
            afterwit.export(policy, tmp_path / "a.onnx")
        )
        return pytest.approx(session.run(None, {"observation": raw})[0], abs=1e-5)

    saved = run.policy.info[KEY]
    seen = (raw - saved["mean"]) / np.sqrt(saved["var"])
    assert run.policy.act(seen) == exported()
    assert run.policy.act(seen.clip(-0.5, 1)) == exported(clip=[-0.5, 1])
    with pytest.warns(UserWarning, match="leaves out NormalizeObservation"):
        assert run.policy.act(raw) == exported(clip=None)
