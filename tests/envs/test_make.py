import gymnasium as gym
import pytest

from afterwit import InputError
from afterwit.envs import make
from afterwit.envs.make import EnvSource
from afterwit.envs.vectors import make_vector
from toy_envs import Point


def test_a_mujoco_that_cannot_build_fetch_is_named(monkeypatch):
    def fail(*_, **__):
        raise AssertionError  # What Gymnasium-Robotics does on MuJoCo 3.12.

    monkeypatch.setattr(gym, "make", fail)
    monkeypatch.setattr(make, "versions", lambda: {"mujoco": "3.12.0"})
    with pytest.raises(InputError, match=r"MuJoCo 3\.12\.0 cannot build.*mujoco>=3\.8,<3\.12"):
        EnvSource("FetchPush-v4").make()


def test_one_env_cannot_stand_for_several():
    env = Point()
    with pytest.raises(InputError, match="a new env each time"):
        make_vector(EnvSource(lambda: env), 2)
    with pytest.raises(InputError, match="a function that returns one, not int"):
        EnvSource(7)
