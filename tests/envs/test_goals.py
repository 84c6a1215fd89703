import gymnasium as gym
import numpy as np
import pytest

from afterwit import InputError
from afterwit.envs.goals import Goals
from afterwit.envs.make import EnvSource
from toy_envs import Point


@pytest.fixture
def notices():
    return []


@pytest.mark.parametrize(("scale", "miss", "hit"), [(1, -1, 0), (1000, 0, 1), (0.001, -0.1, 7)])
def test_scales_come_from_the_reward(scale, miss, hit, notices):
    goals = Goals(Point(scale=scale, miss=miss, hit=hit), 0, notices)
    np.testing.assert_allclose(goals.tolerance, [0.15 * scale] * 2, rtol=1e-4)
    assert (goals.miss, goals.hit) == pytest.approx((miss, hit))
    assert notices == []


def test_fetchs_tolerance_is_found(notices):
    goals = Goals(EnvSource("FetchPush-v4").make(), 0, notices)
    np.testing.assert_allclose(goals.tolerance, [0.05] * 3, rtol=1e-4)


def test_a_dense_reward_has_no_tolerance(notices):
    assert Goals(Point(dense=True), 0, notices).tolerance is None


def test_an_ignored_number_has_infinite_tolerance(notices):
    class OnlyX(Point):
        def compute_reward(self, achieved, desired, info):
            return -1.0 * (np.abs(achieved - desired)[..., 0] > 0.3)

    np.testing.assert_allclose(Goals(OnlyX(), 0, notices).tolerance, [0.3, np.inf], rtol=1e-4)


class OneRow(Point):
    def compute_reward(self, achieved, desired, info):
        return 0.0 if np.linalg.norm(achieved - desired) < 0.15 else -1.0


class WrongAxis(Point):
    def compute_reward(self, achieved, desired, info):
        achieved = achieved.copy()
        achieved[1] = desired[1]  # Meant to ignore the second number; in a batch, it is a row.
        return super().compute_reward(achieved, desired, info)


@pytest.mark.parametrize("kind", [OneRow, WrongAxis])
def test_rewards_that_do_not_batch_go_row_by_row(kind, notices):
    env = kind()
    goals = Goals(env, 0, notices)
    achieved, desired = np.random.default_rng(0).uniform(0, 0.4, (2, 50, 2))
    expected = [env.compute_reward(a, d, {}) for a, d in zip(achieved, desired, strict=True)]
    np.testing.assert_array_equal(goals.reward(achieved, desired), expected)
    assert "row by row" in notices[0]


def test_a_wrappers_own_reward_wins(notices):
    class Doubled(gym.RewardWrapper):
        def reward(self, reward):
            return 2 * reward

        def compute_reward(self, *goals):
            return 2 * self.env.compute_reward(*goals)

    goals = Goals(Doubled(Point()), 0, notices)
    assert (goals.miss, notices) == (-2, [])


def test_a_reward_that_needs_info_is_refused(notices):
    class NeedsInfo(Point):
        def compute_reward(self, achieved, desired, info):
            return info["force"]

    with pytest.raises(InputError, match=r"empty info.*force"):
        Goals(NeedsInfo(), 0, notices)
