import types

import gymnasium as gym
import numpy as np
import pytest

import afterwit
from afterwit.config.algorithms import find
from afterwit.config.sources import for_spaces, resolve
from afterwit.envs.make import EnvSource
from toy_envs import point


def box(*shape, kind=np.float32):
    return gym.spaces.Box(0, 255, shape, kind)


def values(name, env, preset=None, from_file=None, **given):
    source = EnvSource(env if isinstance(env, str) else lambda: env)
    settings = resolve(name, find(name), source, preset, from_file or {}, given)
    return for_spaces(settings, source.make() if isinstance(env, str) else env).values()


def like(observations, actions):
    return types.SimpleNamespace(observation_space=observations, action_space=actions)


@pytest.mark.parametrize("name", ["ppo", "a2c", "trpo", "acktr", "gail"])
def test_a_robot_of_ones_own_gets_the_settings_of_mujocos_tasks(name):
    own = values(name, like(box(11), box(3)))
    assert own == values(name, "Hopper-v5") == values(name, "InvertedPendulum-v5")
    assert own["steps"] == 1_000_000


@pytest.mark.parametrize(
    "env",
    [
        "Pendulum-v1",
        like(box(11), gym.spaces.Discrete(3)),
        like(box(40, 40, 3, kind=np.uint8), box(3)),
        point(),
    ],
)
def test_other_spaces_do_not(env):
    assert values("ppo", env)["gamma"] == 0.99


def test_the_user_a_network_and_a_saved_run_outrank_the_spaces():
    robot = like(box(11), box(3))
    own = values("ppo", robot, gamma=0.99, network="lstm")
    assert (own["gamma"], own["entropy_weight"], own["eval_episodes"]) == (0.99, 0.01, 5)
    saved = values("ppo", "Pendulum-v1")
    assert values("ppo", robot, None, {"versions": {}, "algorithm": "ppo", **saved}) == saved


def test_a_run_on_an_env_with_no_id_gets_them(tmp_path):
    options = {"steps": 8, "num_envs": 1, "hidden": 4, "out": tmp_path, "quiet": True}
    info = afterwit.train("a2c", lambda: gym.make("InvertedPendulum-v5"), **options).policy.info
    assert (info["eval_interval"], info["eval_episodes"]) == (50_000, 5)


def test_baselines_presets_go_by_the_package_as_baselines_did(monkeypatch):
    monkeypatch.setitem(gym.registry, "Leg-v0", gym.spec("Hopper-v5"))
    envs = "Hopper-v5", "Leg-v0", like(box(11), box(3))
    assert [values("ppo", env, "ppo2")["minibatches"] for env in envs] == [32, 32, 4]


def test_demos_change_our_defaults_and_not_a_papers():
    ours, theirs = (values("sac", "Pendulum-v1", one, demos="d.npz") for one in (None, "paper"))
    assert (ours["cloning_weight"], ours["input_clip"]) == (100, 10)
    plain = values("sac", "Pendulum-v1", "paper")
    assert {name for name in plain if plain[name] != theirs[name]} == {"demos", "learning_starts"}


@pytest.mark.parametrize(("name", "preset"), [("ddpg", "baselines"), ("sac", "paper")])
def test_a_papers_critics_are_never_batch_normalised(name, preset):
    assert values(name, like(box(11), box(3)), preset)["batch_norm"] is False
