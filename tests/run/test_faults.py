"""Whatever stops a run, resuming gives the run that was never stopped."""

import errno
import itertools
import json
import os
import shutil
import signal
from pathlib import Path

import gymnasium as gym
import jax
import numpy as np
import pytest

import afterwit
import faults
from afterwit.cli.main import main
from afterwit.drivers import history
from afterwit.drivers.collection import Collector
from afterwit.envs.make import EnvSource
from afterwit.envs.vectors import make_vector
from afterwit.networks import compiling
from on_policy import driver_for
from runs import logged, weights
from toy_envs import point

COMMAND = ["train", *f"{faults.HER} {faults.OFTEN} --steps 1600".split()]
OLD = Path(__file__).parents[1] / "version-1"


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    out = tmp_path_factory.mktemp("whole")
    assert main([*COMMAND, "--out", str(out), "--quiet"]) == 0
    return out


def again(whole, out, env="toy_envs:Point-v0", **options):
    return afterwit.train("her", env, config=whole / "params.json", out=out, quiet=True, **options)


def assert_resumes_to(whole, out, **options):
    afterwit.resume(out, quiet=True, **options)
    assert weights(out) == weights(whole)
    assert logged(out) == logged(whole)
    assert len((out / "progress.json").read_text().splitlines()) == len(logged(whole)[0])
    best = [afterwit.load(run / "best.safetensors").info["steps"] for run in (whole, out)]
    assert best[0] == best[1]


def stop_at(steps):
    return lambda report: report.steps >= steps


@pytest.mark.processes
def test_kills_at_random_moments(whole, tmp_path):
    for delay in np.random.default_rng(0).uniform(0, 0.05, 3):
        assert faults.kill_once(COMMAND, tmp_path, delay)
    assert_resumes_to(whole, tmp_path)


class Killed(BaseException):
    pass


@pytest.mark.parametrize("fault", [Killed(), OSError(errno.ENOSPC, "No space left on device")])
def test_a_fault_at_each_write_of_the_first_saves(whole, fault, tmp_path, monkeypatch):
    """Each attempt gets one write further than the last, from the last one's checkpoint."""
    sync, unlink = os.fsync, Path.unlink

    def failing_on(number):
        calls = itertools.count()

        def fsync(file):
            if next(calls) >= number:
                os.ftruncate(file, 20)
                if isinstance(fault, Killed):  # A dead process tidies nothing up.
                    monkeypatch.setattr(Path, "unlink", lambda *_, **__: None)
                raise fault

        return fsync

    for number in (0, 1, 2, 3, 8, 9, 10) if isinstance(fault, Killed) else (1, 9, 10):
        monkeypatch.setattr(os, "fsync", failing_on(number))
        with pytest.raises((Killed, afterwit.Error), match=r"^$|Could not write .*No space left"):
            if (tmp_path / "params.json").exists():
                afterwit.resume(tmp_path, quiet=True)
            else:
                again(whole, tmp_path)
        monkeypatch.setattr(Path, "unlink", unlink)
    monkeypatch.setattr(os, "fsync", sync)
    assert_resumes_to(whole, tmp_path)


def test_a_disk_that_fills_under_a_log(whole, tmp_path):
    def fill(report):
        if report.steps > 500:
            (tmp_path / "log.txt").rename(tmp_path / "kept")
            (tmp_path / "log.txt").symlink_to("/dev/full")

    with pytest.raises(afterwit.Error, match=r"Could not write .*log\.txt.*No space left"):
        again(whole, tmp_path, callback=fill)
    (tmp_path / "kept").replace(tmp_path / "log.txt")
    assert_resumes_to(whole, tmp_path)


def test_a_damaged_checkpoint_is_named_and_the_one_before_is_kept(whole, tmp_path):
    assert again(whole, tmp_path, callback=stop_at(1200)).steps == 1222
    state = tmp_path / "checkpoint" / "state.safetensors"
    state.write_bytes(state.read_bytes()[:-1] + b"!")
    with pytest.raises(afterwit.InputError, match=r"state\.safetensors is damaged.*--rewind"):
        afterwit.resume(tmp_path)
    assert_resumes_to(whole, tmp_path, rewind=True)


def test_sigterm_saves_and_exits(whole, tmp_path):
    with pytest.raises(KeyboardInterrupt, match="saved at 104 steps"):
        again(whole, tmp_path, callback=lambda _: signal.raise_signal(signal.SIGTERM))
    assert_resumes_to(whole, tmp_path)


@pytest.mark.processes
def test_a_dead_worker(whole, tmp_path, monkeypatch):
    monkeypatch.setenv("DOOM", "die 0")
    monkeypatch.setenv("DOOM_TIME", str(tmp_path / "time"))
    monkeypatch.setattr(faults.Doomed, "steps", 1000)  # Not in this process.
    with pytest.raises(afterwit.Error, match="worker 0 died with signal SIGKILL"):
        again(whole, tmp_path, "faults:Doomed-v0", workers=1)
    monkeypatch.delenv("DOOM")
    assert_resumes_to(whole, tmp_path)


def test_an_env_that_does_not_repeat_gets_fresh_episodes_and_a_notice(whole, tmp_path):
    noise = np.random.default_rng(0)

    def noisy():
        return gym.wrappers.TransformAction(point(), lambda a: a * noise.random(dtype="f"), None)

    again(whole, tmp_path, noisy, steps=260, callback=stop_at(100))
    afterwit.resume(tmp_path, env=noisy, quiet=True)
    assert "did not repeat its episode" in (tmp_path / "log.txt").read_text()
    assert {length for _, length in logged(tmp_path)[1]} == {20}


def test_the_history_of_an_endless_episode_is_bounded(monkeypatch):
    monkeypatch.setattr(history, "LONGEST", 25)
    played = history.History(2)
    for cycle in range(1, 4):
        played.add(np.full((10, 2, 1), cycle), np.array([10 * cycle, [7, 3, 13][cycle - 1]]))
    assert played.actions.keys() == {"1"}
    assert played.actions["1"].ravel().tolist() == [2] * 3 + [3] * 10


@pytest.mark.parametrize("name", ["her", "acer"])
def test_files_of_format_version_1_open_and_resume(name, tmp_path):
    out = shutil.copytree(OLD / name, tmp_path / name)
    expected = json.loads((out / "expected.json").read_text())
    policy = afterwit.load(out)
    assert afterwit.evaluate(policy, episodes=3).returns == pytest.approx(expected["returns"])
    rows, episodes, _ = logged(out)
    assert afterwit.resume(out, steps=policy.info["steps"] + 160, quiet=True).steps == 400
    # A column that came later is empty in the older rows.
    assert logged(out)[0][: len(rows)] == [row | {"train/learning_rate": ""} for row in rows]
    assert logged(out)[1][: len(episodes)] == episodes


def test_an_absent_gpu_is_a_clear_error_and_a_choice_of_device_does_not_last(whole, tmp_path):
    if jax.default_backend() == "cpu":
        with pytest.raises(afterwit.InputError, match="device is gpu, but JAX finds none"):
            again(whole, tmp_path, device="gpu")
    devices = []

    def note(_):
        devices.append(jax.config.jax_default_device.platform)

    again(whole, tmp_path, device="cpu", steps=26, callback=note)
    assert (devices, jax.config.jax_default_device) == (["cpu"], None)


def test_off_the_cpu_a_cycles_batches_go_over_in_one_call(monkeypatch):
    monkeypatch.setattr(compiling, "on_cpu", lambda: False)
    small = {"hidden": 4, "learning_starts": 0, "num_envs": 1, "updates_per_step": 1}
    driver, calls = driver_for("dqn", "CartPole-v1", **small), []
    collector = Collector(make_vector(EnvSource("CartPole-v1"), 1), 0)
    driver.observe(collector.collect(driver.explorer(0), 40)[0])
    sample = driver.buffer.sample
    monkeypatch.setattr(driver.buffer, "sample", lambda *a: calls.append(a[1]) or sample(*a))
    driver.learn(0, 0.0)
    assert (calls, driver.updates) == ([40], 40)
