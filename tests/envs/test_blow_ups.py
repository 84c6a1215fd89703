"""A number that is finite but absurd would swamp a normaliser, so it counts as a blow-up."""

import gymnasium as gym
import numpy as np
import pytest

from afterwit.envs.vectors.vector import GymVector
from toy_envs import point


@pytest.mark.parametrize(("value", "is_broken"), [(1e30, True), (-1e11, True), (1e9, False)])
@pytest.mark.parametrize("where", ["observation", "achieved_goal", "reward"])
def test_a_huge_number_breaks_its_step(where, value, is_broken):
    env = point()
    if where == "reward":
        env = gym.wrappers.TransformReward(env, lambda _: value)
    else:
        env = gym.wrappers.TransformObservation(
            env, lambda seen: seen | {where: np.array([0, value])}, None
        )
    vector = GymVector([env], keep_info=False)
    vector.reset([0], [0])
    assert vector.step([0], np.float32([[1, 0]])).broken.tolist() == [is_broken]
