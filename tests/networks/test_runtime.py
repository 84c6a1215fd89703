"""What virtual CPU devices can show of a run on GPUs."""

import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import afterwit
from afterwit.drivers.compiled import program
from afterwit.networks import compiling, runtime
from afterwit.networks.encoders import max_pool
from afterwit.tools import jobs
from extras import require
from toy_jax_envs import Walker

ON_THREE_DEVICES = """
import os, jax, afterwit
from afterwit.networks import runtime
from toy_jax_envs import Walker

def ids(*arrays):
    return {device.id for one in arrays for device in one.devices()}

def used(kind="auto", rank=0):
    with runtime.on_device(kind, rank):
        runtime.start_jax(1)
        return [device.id for device in runtime.devices()], ids(jax.numpy.zeros(()))

assert used() == used("cpu") == ([0, 1, 2], {0})
assert used(rank=4) == ([1], {1})
assert "--xla_gpu_exclude_nondeterministic_ops=true" in os.environ["XLA_FLAGS"]
with jax.default_device(jax.devices()[2]):
    assert used() == used("cpu") == ([2], {2})
assert jax.config.jax_default_device is None

def env():
    seen.append(ids(jax.numpy.zeros(())))
    return Walker()

seen, os.environ[runtime.PLACE] = [], "1"
with runtime.on_device("cpu"):
    physics = afterwit.make_env("jax/ArmPush-v0").unwrapped.jax_env.env.physics
assert ids(physics._model.body_mass) == {1}
run = afterwit.train("a2c", env, steps=40, hidden=4, eval_episodes=0, out="run", quiet=True)
assert (run.policy.info["driver"], seen[-1]) == ("compiled", {1})
assert "devices" not in (run.dir / "log.txt").read_text()
"""


@pytest.mark.processes
def test_a_run_keeps_to_its_device_and_xla_knows_our_flags(tmp_path):
    require("mujoco.mjx")
    (tmp_path / "jax_plugins").mkdir()  # As a GPU's package makes.
    path = os.pathsep.join([str(Path(__file__).parents[1]), *sys.path])
    variables = os.environ | {"JAX_NUM_CPU_DEVICES": "3", "PYTHONPATH": path}
    subprocess.run(
        [sys.executable, "-c", ON_THREE_DEVICES], cwd=tmp_path, env=variables, check=True
    )


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="it names a core")
def test_jobs_side_by_side_take_the_devices_in_turn():
    waiting = [jobs.Job(lambda: os.environ[runtime.PLACE]) for _ in range(2)]
    endings = jobs.run_jobs(waiting, [min(os.sched_getaffinity(0))] * 2)
    assert sorted(place for _, place in endings) == ["0", "1"]


def test_off_the_cpu_programs_repeat_and_keep_all_their_bits_unless_the_user_says(monkeypatch):
    def lowered():
        square = compiling.jit(lambda x: x @ x, convolves=False)
        assert square(np.eye(2)).sum() == 2
        return square._run.lower(square._reals, np.eye(2)).as_text()

    assert "HIGHEST" not in lowered()
    monkeypatch.setattr(compiling, "on_cpu", lambda: False)
    assert "HIGHEST" in lowered()
    with jax.default_matmul_precision("high"):
        assert "HIGHEST" not in lowered()
    with runtime.on_device("auto"):
        runtime.start_jax(1)
        assert jax.config.jax_default_matmul_precision == "highest"
    assert jax.config.jax_default_matmul_precision is None

    repeatable = {"xla_gpu_exclude_nondeterministic_ops": True}
    assert compiling.options(convolves=True) == repeatable | {"xla_gpu_autotune_level": 0}
    monkeypatch.setenv("XLA_FLAGS", "--xla_gpu_autotune_level=4")
    assert compiling.options(convolves=True) == repeatable


@pytest.mark.parametrize("shape", [(2, 6, 7, 3), (1, 1, 2, 1)])
def test_max_pooling_has_xlas_gradient_without_its_kernel(shape):
    def theirs(x):
        return jax.lax.reduce_window(x, -np.inf, jax.lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")

    images = np.random.default_rng(0).integers(-4, 0, shape).astype("f4")  # With many ties.
    own, xlas = (
        jax.jit(jax.value_and_grad(lambda x, f=f: (f(x) ** 3).sum())) for f in (max_pool, theirs)
    )
    np.testing.assert_equal(jax.device_get(own(images)), jax.device_get(xlas(images)))
    assert ["select_and_scatter" in f.lower(images).as_text() for f in (own, xlas)] == [False, True]


def test_seeds_storages_are_stacked_once_and_outlive_a_seed(monkeypatch):
    def cycle(state, storage, plan, shard):
        return state, storage + state, storage.sum()

    seeds, plans = program.Program(cycle, 1).for_seeds(3), [program.Plan(*np.zeros(8, "f4"))]
    runs = seeds.run_seeds([(np.float32(n), np.zeros(5, "f4")) for n in (1, 2, 3)], plans)
    monkeypatch.setattr(np, "stack", None)
    before = seeds._storages
    runs = seeds.run_seeds([runs[2][:2], runs[1][:2]], plans)
    assert [reports for *_, reports in runs] == [[15], [10]]
    assert before.is_deleted()  # Its memory was used again.


def test_a_run_too_large_for_its_device_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(program, "memory_of", lambda _: 100)
    with pytest.raises(afterwit.InputError, match=r"needs .* GB on .*; lower buffer_size"):
        afterwit.train("a2c", Walker(), steps=40, hidden=4, eval_episodes=0, out=tmp_path)
