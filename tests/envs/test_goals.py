import gymnasium as gym
import numpy as np
import pytest

from afterwit import InputError
from afterwit.envs.goals import Goals
from afterwit.envs.make import EnvSource
from toy_envs import Point


@pytest.mark.parametrize(("scale", "miss", "hit"), [(1, -1, 0), (1000, 0, 1), (0.001, -0.1, 7)])
def test_scales_come_from_the_reward(scale, miss, hit):
    goals = Goals(Point(scale=scale, miss=miss, hit=hit), seed=0)
    np.testing.assert_allclose(goals.tolerance, [0.15 * scale] * 2, rtol=1e-4)
    assert (goals.miss, goals.hit) == pytest.approx((miss, hit))
    assert goals.notices == []


def test_fetchs_tolerance_is_found():
    goals = Goals(EnvSource("FetchPush-v4").make(), seed=0)
    np.testing.assert_allclose(goals.tolerance, [0.05] * 3, rtol=1e-4)


def test_a_dense_reward_has_no_tolerance():
    assert Goals(Point(dense=True), seed=0).tolerance is None


def test_an_ignored_number_has_infinite_tolerance():
    class OnlyX(Point):
        def compute_reward(self, achieved, desired, info):
            return -1.0 * (np.abs(achieved - desired)[..., 0] > 0.3)

    np.testing.assert_allclose(Goals(OnlyX(), seed=0).tolerance, [0.3, np.inf], rtol=1e-4)


class OneRow(Point):
    def compute_reward(self, achieved, desired, info):
        return 0.0 if np.linalg.norm(achieved - desired) < 0.15 else -1.0


class WrongAxis(Point):
    def compute_reward(self, achieved, desired, info):
        achieved = achieved.copy()
        achieved[1] = desired[1]  # Meant to ignore the second number; in a batch, it is a row.
        return super().compute_reward(achieved, desired, info)


@pytest.mark.parametrize("kind", [OneRow, WrongAxis])
def test_rewards_that_do_not_batch_go_row_by_row(kind):
    env = kind()
    goals = Goals(env, seed=0)
    achieved, desired = np.random.default_rng(0).uniform(0, 0.4, (2, 50, 2))
    expected = [env.compute_reward(a, d, {}) for a, d in zip(achieved, desired, strict=True)]
    np.testing.assert_array_equal(goals.reward(achieved, desired), expected)
    assert "row by row" in goals.notices[0]


def test_a_wrappers_own_reward_wins():
    class Doubled(gym.RewardWrapper):
        def reward(self, reward):
            return 2 * reward

        def compute_reward(self, *goals):
            return 2 * self.env.compute_reward(*goals)

    goals = Goals(Doubled(Point()), seed=0)
    assert (goals.miss, goals.notices) == (-2, [])


def test_a_wrapper_that_changes_only_the_steps_reward_is_pointed_out():
    goals = Goals(gym.wrappers.TransformReward(Point(), lambda r: 2 * r), seed=0)
    assert "different rewards" in goals.notices[0]


def test_a_reward_that_needs_info_is_refused():
    class NeedsInfo(Point):
        def compute_reward(self, achieved, desired, info):
            return info["force"]

    with pytest.raises(InputError, match=r"empty info.*force"):
        Goals(NeedsInfo(), seed=0)
