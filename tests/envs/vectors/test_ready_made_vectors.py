import contextlib
import sys

import gymnasium as gym
import numpy as np
import pytest

import afterwit
import vec_envs
from point_forms import Effort
from runs import episodes
from toy_envs import QUICK, point
from untrained import parts_of

KINDS = [*gym.vector.AutoresetMode, "VecEnv", "torch", "jax"]


@pytest.fixture(autouse=True)
def stand_in_for_torch(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", vec_envs.torch)


def vector(kind, make=point):
    if kind in ("torch", "jax"):
        return vec_envs.Batched([make] * 2, kind)
    return (
        vec_envs.VecEnv([make] * 2)
        if kind == "VecEnv"
        else gym.vector.SyncVectorEnv([make] * 2, autoreset_mode=kind)
    )


def replayed(env, **settings):
    """The steps that 45 of each env leave in replay, without their goals changed."""
    with contextlib.ExitStack() as stack:
        parts = parts_of(stack, "her", env, **QUICK, **settings)
        rng, buffer = np.random.default_rng(0), parts.driver.buffer
        steps, _ = parts.collector.collect(lambda *_: rng.uniform(-1, 1, (2, 2)), 45)
        buffer.add(steps)
        return buffer, buffer.steps.rows, parts.settings.values()


@pytest.mark.parametrize("kind", KINDS)
def test_replay_holds_true_steps_and_relabels_them(kind):
    buffer, rows, settings = replayed(vector(kind))
    assert len(rows) == 80 and settings["gamma"] == 1 - 1 / 20  # It follows the time limit.
    now, then = (buffer.take("achieved_goal", rows + k) for k in (0, 1))
    assert np.allclose(then, (now + 0.2 * buffer.take("action", rows)).clip(-1, 1), atol=1e-5)
    everywhere = np.ones(len(rows), bool)
    assert (buffer.outcome(rows, then, everywhere)[2]).all()
    assert not buffer.outcome(rows, then + 0.2, everywhere)[2].any()
    assert buffer.needs_info == (kind == "VecEnv")  # Code in another process cannot be read.


@pytest.mark.parametrize("kind", KINDS[:4])
def test_a_reward_that_reads_info_gets_that_of_its_own_env_and_step(kind):
    buffer, rows, _ = replayed(vector(kind, lambda: gym.wrappers.TimeLimit(Effort("arrays"), 20)))
    efforts = [info["effort"] for info in buffer.take("info", rows)]
    assert np.allclose(efforts, (buffer.take("action", rows) ** 2).mean(1), atol=1e-5)


def test_a_declared_task_serves_a_vector_with_no_reward_function():
    env = vector("jax")
    env.compute_reward = None
    with pytest.raises(afterwit.InputError, match="this env has none"):
        replayed(env)
    assert replayed(env, tolerance=0.3)[0].goals.tolerance.tolist() == pytest.approx([0.3, 0.3])


def test_her_trains_tests_and_resumes_on_an_instance(tmp_path):
    env = vector("torch")
    run = afterwit.train("her", env, out=tmp_path, steps=240, quiet=True, **QUICK)
    assert {length for _, length in episodes(run.dir)} == {20}
    assert afterwit.resume(tmp_path, env=env, steps=280, quiet=True).steps == 280
    assert afterwit.evaluate(run.policy, env, episodes=3).mean_length == 20
    with pytest.raises(afterwit.InputError, match="the vector has 2"):
        afterwit.train("her", env, out=tmp_path / "b", num_envs=3)
