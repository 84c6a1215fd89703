"""Replay stores each frame once, and must give back the stacks that the actor saw."""

import gymnasium as gym
import numpy as np
import pytest

from afterwit.drivers.collection import Collector
from afterwit.envs.make import EnvSource
from afterwit.envs.vectors import make_vector
from afterwit.replay import episodes
from on_policy import driver_for, rng


class Clock(gym.Env):
    """Shows its episode's name and its age, and ends at random."""

    observation_space, action_space = (
        gym.spaces.Box(0, 255, (1, 2), np.uint8),
        gym.spaces.Discrete(2),
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown = np.uint8([[seed % 251, 0]])
        return self.shown.copy(), {}

    def step(self, action):
        self.shown[0, 1] += 1
        terminated, truncated = self.np_random.random(2) < 0.04
        return self.shown.copy(), 1.0, bool(terminated), bool(truncated), {}


@pytest.mark.parametrize("is_learning", [False, True])
def test_dqn_rebuilds_stacks_across_the_pieces_of_a_long_episode(monkeypatch, is_learning):
    monkeypatch.setattr(episodes, "LONGEST_PIECE", 7)
    driver = driver_for("dqn", Clock, frame_stack=3, n_step=1, num_envs=2)
    replay, collector = driver.buffer, Collector(make_vector(EnvSource(Clock), 2), 0)
    for length in (1, 8, *[9] * 9):
        replay.add(collector.collect(lambda *_: np.zeros((2, 1), int), length)[0], is_learning)
    assert 180 - 2 * 7 < replay.storage.count() <= 180
    batch, _ = replay.sample(rng(), 1, 3000, 0)
    now, then = (
        seen.pixels.reshape(-1, 3, 2) for seen in (batch.observation, batch.next_observation)
    )
    assert now[:, -1, 1].max() > 14
    for stack, age in ((now, now[:, -1, 1]), (then, now[:, -1, 1] + 1)):
        assert (stack[..., 0] == now[:, -1:, 0]).all()
        np.testing.assert_array_equal(stack[..., 1], (age[:, None] + [-2, -1, 0]).clip(0))


@pytest.mark.parametrize("once", [True, False])
def test_acer_replays_the_segment_that_it_played(once):
    options = {"num_envs": 1, "rollout_length": 30, "frame_stack": 4, "store_frames_once": once}
    driver = driver_for("acer", Clock, **options)
    for cycle in range(4):
        driver.replay.end += driver.replay.capacity  # Leaves only the next segment.
        if not cycle:
            collector = Collector(make_vector(EnvSource(Clock), 1), 0)
        driver.observe(collector.collect(driver.explorer(cycle), 30)[0])
        driver.replay.add(driver._latest)
        for played, replayed in zip(driver._latest, driver.replay.sample(rng(), 1), strict=True):
            for ours, theirs in zip(played, replayed, strict=True):
                np.testing.assert_array_equal(ours, theirs)
    assert driver.replay.take("pixels", np.array(0)).size == (2 if once else 8)


@pytest.mark.parametrize("algorithm", ["dqn", "acer"])
def test_a_million_atari_steps_fit_in_8_gb(algorithm):
    class Screen(Clock):
        observation_space = gym.spaces.Box(0, 255, (84, 84), np.uint8)

        def reset(self, **_):
            return np.zeros((84, 84), np.uint8), {}

        def step(self, action):
            return self.reset()[0], 0.0, False, False, {}

    more = {"rollout_length": 20} if algorithm == "acer" else {}
    driver = driver_for(
        algorithm, Screen, frame_stack=4, network="cnn_small", buffer_size=2000, **more
    )
    assert driver.replay.row_bytes * 1_000_000 < 7.2e9
