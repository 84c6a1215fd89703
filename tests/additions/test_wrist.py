import gymnasium as gym
import numpy as np
import pytest

import afterwit
from afterwit.additions import wrist
from afterwit.drivers.exploration import NoiseSettings
from toy_envs import QUICK

LEVER = [[0, 1.5, 0], [-1.5, 0, -0.5], [0, 0.5, 0]]  # A turn may also swing the tip.
CARTESIAN = np.r_[np.eye(3), LEVER]
JOINTS = [[0, 1, 0], [-0.2, 0, -1], [0, 1, 0], [0.7, 0, 0.7], [0, 0.2, 0], [0.4, 0, 0.2], [0, 0, 0]]


@pytest.mark.parametrize(
    ("effects", "expected"),
    [
        (CARTESIAN, (3, 4, 5)),
        (np.r_[CARTESIAN, [[0, 0, 0]]], (3, 4, 5)),
        (np.r_[[[0, 0, 0]], CARTESIAN], (4, 5, 6)),
        (np.r_[[[0, -1, 0], [1, 0, 0], [0, 0, 1]], np.zeros((4, 3))], (3, 4, 5)),
        (JOINTS, ()),
        (CARTESIAN[:4], ()),
        (CARTESIAN[:, :2], ()),
    ],
)
def test_a_wrist_is_found_beside_three_numbers_that_move_the_tip_along_the_axes(effects, expected):
    rng = np.random.default_rng(0)
    actions = rng.uniform(-1, 1, (4, 20, len(effects)))
    shifts = (actions + np.roll(actions, 1, axis=1)) @ effects  # Half of each comes late.
    tips = (shifts + rng.normal(0, 0.1, shifts.shape)).cumsum(axis=1)
    assert wrist.find(list(actions), list(tips)) == expected


def test_its_numbers_get_a_fifth_of_each_kind_of_noise():
    own, ones = NoiseSettings(action_noise=0.5, wrist_actions=(1,)), np.ones((2, 3))
    assert own.warming_up(ones)[0] == pytest.approx([0.7, 0.14, 0.7])
    noisy, random = own.exploring(0.1 * ones, ones, np.array([[1], [0]]), ones)
    assert (noisy, random) == (pytest.approx([0.6, 0.2, 0.6]), pytest.approx([1, 0.2, 1]))


class Hand(gym.Env):
    """A tip in six degrees of freedom, and an object that is out of its reach."""

    action_space = gym.spaces.Box(-1, 1, (6,))
    observation_space = gym.spaces.Box(-9, 9, (9,), float)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.r_[np.zeros(6), self.np_random.uniform(2, 3, 3)]
        return self.state.copy(), {}

    def step(self, action):
        self.state[:6] += 0.05 * action
        return self.state.copy(), 0.0, False, False, {}


def trained(path, **given):
    task = afterwit.GoalTask(achieved=slice(6, 9), desired=[2, 2, 4], tip=slice(3), tolerance=0.2)
    given = QUICK | {"steps": 1200, "sizing": True, "eval_episodes": 0, "quiet": True} | given
    return afterwit.train(
        "her", lambda: gym.wrappers.TimeLimit(Hand(), 20), task=task, out=path, **given
    )


def test_sizing_finds_it_and_the_policy_turns_it_less(tmp_path):
    steady, free = trained(tmp_path / "a").policy, trained(tmp_path / "b", wrist_actions=()).policy
    assert steady.info["wrist_actions"] == (3, 4, 5)
    starts = [Hand().reset(seed=seed)[0] for seed in range(20)]
    turns = [np.mean([abs(policy.act(one)[3:]) for one in starts]) for policy in (steady, free)]
    assert turns[0] < turns[1] / 2


def test_an_index_past_the_action_is_refused(tmp_path):
    with pytest.raises(afterwit.InputError, match="from 0 to 5"):
        trained(tmp_path, wrist_actions=[6])
