import os
import signal
import subprocess
import sys
import time

import gymnasium as gym
import numpy as np
import psutil
import pytest
from gymnasium import spaces

import afterwit
from afterwit.drivers.collection import Collector
from afterwit.envs.make import EnvSource
from afterwit.envs.vectors import make_vector
from toy_envs import BlowsUp, point
from toy_tasks import Odd, Recall

SCRIPT = """
import os, sys, time, afterwit, gymnasium
from gymnasium.envs.classic_control import CartPoleEnv

RUN = os.getpid()

class Mine(CartPoleEnv):
    def step(self, action):
        if os.getpid() == RUN:  # It takes a step of its own, to look for a mask.
            return super().step(action)
        assert "jax" not in sys.modules
        print("stuck", file=sys.stderr, flush=True)
        time.sleep(600)

gymnasium.register("Mine-v0", Mine)
afterwit.train("a2c", lambda: gymnasium.make("Mine-v0"), workers=2, eval_episodes=0)
"""


def collect(vector, steps):
    rng, spaces = np.random.default_rng(0), vector.spaces
    try:
        return Collector(vector, 0).collect(
            lambda *_: np.array([spaces.random_action(rng) for _ in range(vector.size)]), steps
        )
    finally:
        vector.close()


def workers_of(process):
    return [child for child in process.children() if "workers.serve" in " ".join(child.cmdline())]


@pytest.mark.parametrize("env", [lambda: Odd(spaces.Discrete(2)), lambda: BlowsUp(point(), 0.4)])
def test_workers_give_the_steps_of_one_process(env):
    here, there = (
        collect(make_vector(EnvSource(env), 3, keep_info=True, workers=n), 45) for n in (0, 2)
    )
    np.testing.assert_equal(there, here)
    assert not workers_of(psutil.Process())


@pytest.mark.parametrize(
    ("crash", "message"),
    [
        (lambda: 1 / 0, r"(?s)ZeroDivisionError.*transform_reward"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "died with signal SIGKILL"),
    ],
)
def test_a_crashed_worker_ends_the_run_with_its_error_and_leaves_no_process(
    crash, message, tmp_path
):
    def env():
        return gym.wrappers.TransformReward(Recall(), lambda paid: paid and crash())

    with pytest.raises(afterwit.Error, match=message):
        afterwit.train("a2c", env, workers=2, eval_episodes=0, out=tmp_path, quiet=True)
    assert not workers_of(psutil.Process())


def test_workers_need_no_guard_in_the_script_load_no_jax_and_end_with_a_killed_run(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    with subprocess.Popen(
        [sys.executable, "script.py"], cwd=tmp_path, stderr=subprocess.PIPE, text=True
    ) as run:
        try:
            assert any("stuck" in line for line in run.stderr)
            workers = workers_of(psutil.Process(run.pid))
        finally:
            run.kill()

    def lives(worker):
        try:
            return worker.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + 20
    while any(map(lives, workers)) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert [lives(worker) for worker in workers] == [False, False]


class Ladder(gym.Env):
    """Counts up from 10 times the episode's number. Only its last step says anything in info."""

    observation_space, action_space = spaces.Dict(n=spaces.Box(0, 999, (1,))), spaces.Discrete(2)

    def __init__(self, length):
        self.length, self.episode = length, 0

    def reset(self, *, seed=None, options=None):
        self.episode, self.age = self.episode + 1, 0
        return {"n": np.float32([10 * self.episode])}, {}

    def step(self, action):
        self.age += 1
        over, is_odd = self.age == self.length, self.episode % 2 == 1
        info = {"is_success": is_odd} if over else {}
        seen = {"n": np.float32([10 * self.episode + self.age])}
        return seen, float(self.age), over and is_odd, over and not is_odd, info


@pytest.mark.parametrize("mode", gym.vector.AutoresetMode)
def test_every_autoreset_mode_gives_the_same_transitions(mode):
    envs = gym.vector.SyncVectorEnv(
        [lambda n=n: Ladder(n) for n in (2, 3, 99)], autoreset_mode=mode
    )
    steps, episodes = collect(make_vector(EnvSource(envs), 3), 12)
    for env, length in enumerate((2, 3)):
        real = steps.at((slice(None), env)).at(~steps.broken[:, env])
        episode, age = np.divmod(np.arange(len(real.reward)), length)
        over, is_odd = age == length - 1, episode % 2 == 0
        assert len(real.reward) >= 8
        assert real.observation.state[:, 0].tolist() == (10 * episode + 10 + age).tolist()
        assert (real.next_observation.state == real.observation.state + 1).all()
        assert real.reward.tolist() == (age + 1).tolist()
        np.testing.assert_equal([real.terminated, real.truncated], [over & is_odd, over & ~is_odd])
        np.testing.assert_equal(real.success, np.where(over, is_odd, np.nan))
    assert {episode[:2] for episode in episodes} == {(3, 2), (6, 3)}
    assert not envs.closed


@pytest.mark.parametrize("mode", gym.vector.AutoresetMode)
def test_envs_that_end_together_are_reset_once(mode):
    envs = gym.vector.SyncVectorEnv([lambda: Ladder(2)], autoreset_mode=mode)
    steps, _ = collect(make_vector(EnvSource(envs), 1), 9)
    assert steps.observation.state[~steps.broken][:6, 0].tolist() == [10, 11, 20, 21, 30, 31]


@pytest.mark.parametrize("mode", gym.vector.AutoresetMode)
def test_a_vector_env_scores_a_policy_as_single_envs_do(mode, short_run):
    envs = gym.vector.SyncVectorEnv([lambda: point(ends=True)] * 3, autoreset_mode=mode)
    expected = afterwit.evaluate(short_run.policy, lambda: point(ends=True), episodes=14)
    assert afterwit.evaluate(short_run.policy, envs, episodes=14) == expected


def test_a_natively_vectorised_env_is_learned_and_only_real_steps_count(tmp_path):
    envs = gym.make_vec("CartPole-v1", 4, "vector_entry_point")
    with pytest.raises(afterwit.InputError, match="vector has 4"):
        afterwit.train("a2c", envs, num_envs=8, out=tmp_path)
    run = afterwit.train("a2c", envs, steps=20_000, out=tmp_path, quiet=True)
    assert afterwit.evaluate(run.policy, "CartPole-v1", episodes=10).mean_return > 100
    returns, lengths = np.loadtxt(
        tmp_path / "0.monitor.csv", delimiter=",", skiprows=2, usecols=(0, 1)
    ).T
    assert (returns == lengths).all()
    assert lengths.sum() <= run.steps < 20_004
