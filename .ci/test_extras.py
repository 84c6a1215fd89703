"""A brief use of each extra's real packages. .ci/newest runs it on their newest releases."""

import functools
import importlib

import gymnasium as gym
import jax
import numpy as np
import pytest

import afterwit

TINY = {"steps": 16, "rollout_length": 8, "num_envs": 2, "hidden": 8, "eval_episodes": 1}


def steps_of(env, count=2, seed=0):
    env.reset(seed=seed)
    env.action_space.seed(0)
    return [env.step(env.action_space.sample()) for _ in range(count)]


@pytest.mark.parametrize(
    "name", ["ALE/Pong-v5", "Airstriker-Genesis-v0", "brax/inverted_pendulum", "jax/ArmPush-v0"]
)
def test_an_env_is_built_and_stepped(name):
    with afterwit.make_env(name) as env:
        for observation, reward, *_ in steps_of(env):
            assert np.isfinite(gym.spaces.flatten(env.observation_space, observation)).all()
            assert np.isfinite(reward)


def test_warp_is_there_for_mjx():
    assert importlib.import_module("mujoco.mjx.warp").WARP_INSTALLED


def test_gymnax(tmp_path):
    assert afterwit.train("a2c", "gymnax/CartPole-v1", out=tmp_path, **TINY).steps == 16


def test_playground_repeats_actions_and_draws_a_model_for_each_episode():
    from mujoco_playground import registry, wrapper

    def with_gears(model):
        """In the first model, the motor does nothing."""
        axes = jax.tree.map(lambda _: None, model).tree_replace({"actuator_gear": 0})
        gears = np.stack([0 * model.actuator_gear, model.actuator_gear])
        return model.tree_replace({"actuator_gear": gears}), axes

    task = registry.load("CartpoleBalance", config_overrides={"impl": "jax"})
    wrapped = wrapper.wrap_for_brax_training(task, 8, 4, with_gears)
    env, is_driven = afterwit.make_env(lambda: wrapped), set()
    for seed in range(8):
        env.reset(seed=seed)
        (_, reward, _, is_cut, _), (seen, _, _, is_cut_next, _) = map(env.step, np.ones((2, 1)))
        assert 1 < reward <= 4 and (is_cut, is_cut_next) == (False, True)
        is_driven.add(bool(seen[3] > 0.3))  # The cart's speed.
    assert is_driven == {False, True}


@pytest.mark.filterwarnings("ignore")
def test_minari(tmp_path, monkeypatch):
    import minari

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    steps_of(env := minari.DataCollector(gym.make("Pendulum-v1", max_episode_steps=9)), 9)
    env.create_dataset("pendulum/random-v0")
    assert "9 steps" in str(afterwit.check(data="pendulum/random-v0"))


def test_sweep(tmp_path):
    sweep = functools.partial(afterwit.sweep, out=tmp_path, seeds=1, cores=1, **TINY)
    done = sweep("a2c", "CartPole-v1", {"gamma": [0.9]}, 1)
    assert done.best["gamma"] == 0.9
