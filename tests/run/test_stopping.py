"""A run stops promptly wherever it is, and resuming gives the run that was never stopped."""

import functools
import signal
import subprocess
import sys
import time

import gymnasium as gym
import pytest

import afterwit
from afterwit.drivers import host
from afterwit.run import saving
from afterwit.run.recorder import Recorder
from runs import logged, weights
from toy_envs import QUICK, point


class Meddling(gym.Wrapper):
    """Calls `meddle` in the `at`-th call of `method`, counted over all that share `calls`."""

    def __init__(self, calls=None, at=0, meddle=None, method="step"):
        super().__init__(point())
        self.calls, self.when, self.meddle = [] if calls is None else calls, (method, at), meddle

    def note(self, method):
        self.calls.append(method)
        if (method, self.calls.count(method)) == self.when:
            self.meddle()

    def step(self, action):
        self.note("step")
        return self.env.step(action)

    def reset(self, **options):
        self.note("reset")
        return self.env.reset(**options)


def ctrl_c():
    signal.raise_signal(signal.SIGINT)


def train(out, env, **settings):
    return afterwit.train("her", env, out=out, quiet=True, **{**QUICK, "steps": 800, **settings})


@pytest.fixture(autouse=True)
def no_grace(monkeypatch):
    monkeypatch.setattr(host, "GRACE", 0)
    monkeypatch.setattr(host, "_GRACE_OF_AN_INSTANCE", 0)


@pytest.fixture
def hears_hang_ups():
    """Under nohup, the tests would inherit a deaf ear."""
    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    yield
    signal.signal(signal.SIGHUP, before)


@pytest.mark.usefixtures("hears_hang_ups")
@pytest.mark.parametrize(
    ("method", "at", "meddle", "raised"),
    [
        ("step", 400, ctrl_c, KeyboardInterrupt),
        ("step", 250, lambda: signal.raise_signal(signal.SIGHUP), KeyboardInterrupt),  # A test.
        ("step", 250, lambda: 1 / 0, ZeroDivisionError),
        ("step", 700, lambda: sys.exit(0), afterwit.Error),
        ("reset", 30, lambda: 1 / 0, ZeroDivisionError),
    ],
)
def test_a_stop_anywhere_is_prompt_and_exact(method, at, meddle, raised, short_run, tmp_path):
    calls = []
    at += {"step": 320, "reset": 16}[method]  # Sizing's survey comes first.
    with pytest.raises(raised, match=r"saved at [1-9]\d\d steps.*resume"):
        train(tmp_path, functools.partial(Meddling, calls, at, meddle, method))
    assert calls.count(method) <= at + 2  # The other copies finish their step.
    afterwit.resume(tmp_path, env=point, quiet=True)
    assert (weights(tmp_path), logged(tmp_path)) == (weights(short_run.dir), logged(short_run.dir))


@pytest.mark.parametrize("buffer_size", [1010, 100_000])
def test_an_old_snapshot_resumes_exactly(buffer_size, tmp_path, monkeypatch):
    monkeypatch.setattr(saving.Snapshot, "is_stale", lambda _: False)
    own = {"steps": 1600, "buffer_size": buffer_size, "eval_interval": 1200}
    whole = train(tmp_path / "whole", point, **own)
    with pytest.raises(ZeroDivisionError, match="saved at 1,200 steps"):
        train(tmp_path, functools.partial(Meddling, [], 1560, lambda: 1 / 0), **own)
    afterwit.resume(tmp_path, env=point, quiet=True)
    assert (weights(tmp_path), logged(tmp_path)) == (weights(whole.dir), logged(whole.dir))


@pytest.mark.parametrize(
    ("algorithm", "own"),
    [
        (
            "her",
            {name: QUICK[name] for name in ("hidden", "layers", "batch_size", "learning_starts")},
        ),
        ("ppo", {"hidden": 4, "layers": 1, "rollout_length": 100}),
    ],
)
def test_no_step_of_an_instance_is_lost(algorithm, own, tmp_path):
    def run(name, robot):
        options = {**own, "steps": 200, "eval_episodes": 0, "out": tmp_path / name, "quiet": True}
        afterwit.train(algorithm, robot, **options)
        return robot.calls.count("step")

    in_all = run("whole", Meddling())
    for name, left, meddle in [("between", 20, ctrl_c), ("within", 33, lambda: 1 / 0)]:
        with pytest.raises((KeyboardInterrupt, ZeroDivisionError)):
            run(name, Meddling([], in_all - left + (name == "within"), meddle))
        assert afterwit.resume(tmp_path / name, env=(robot := Meddling())).steps == 200
        # The steps that probe the env are played again, and those of the survey are not.
        assert robot.calls.count("step") == in_all - 200 + left - 80 * (algorithm == "her")
    between, whole = tmp_path / "between", tmp_path / "whole"
    assert (weights(between), logged(between)) == (weights(whole), logged(whole))


@pytest.mark.parametrize(
    "endless", [{"updates_per_cycle": 10**7}, {"eval_episodes": 10**7}, {"cycle_length": 10**7}]
)
def test_max_seconds_ends_endless_work(endless, short_run, tmp_path):
    start = time.monotonic()
    run = train(tmp_path, point, steps=10**8, max_seconds=1, **endless)
    assert time.monotonic() - start < 20
    assert afterwit.resume(tmp_path, env=point).steps == run.steps <= 200


def test_a_signal_after_the_last_cycle_is_not_lost(tmp_path, monkeypatch):
    close = Recorder.__exit__
    monkeypatch.setattr(Recorder, "__exit__", lambda *given: ctrl_c() or close(*given))
    with pytest.raises(KeyboardInterrupt, match="saved at 40 steps"):
        train(tmp_path, point, steps=40)


HANG = """
import ctypes
from afterwit.core import interrupts
with interrupts.stop_requests():
    libc, mutex = ctypes.CDLL(None), ctypes.create_string_buffer(64)
    print(libc.pthread_mutex_lock(mutex), flush=True)
    libc.pthread_mutex_lock(mutex)
"""


def test_a_second_sigterm_ends_a_process_that_hangs_in_compiled_code():
    with subprocess.Popen([sys.executable, "-c", HANG], stdout=subprocess.PIPE) as child:
        try:
            child.stdout.readline()
            child.terminate()
            with pytest.raises(subprocess.TimeoutExpired):
                child.wait(1.5)
            child.terminate()
            assert child.wait(10) == 128 + signal.SIGTERM
        finally:
            child.kill()


def test_an_abandoned_confirmation_is_played_again_and_reported(tmp_path):
    class Succeeds(Meddling):
        def step(self, action):
            *result, info = super().step(action)
            return *result, {**info, "is_success": True}

    calls = []
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path, functools.partial(Succeeds, calls, 600, ctrl_c), until_success=0.9)
    assert calls.count("step") <= 602
    run = afterwit.resume(tmp_path, env=Succeeds, quiet=True)
    assert (run.solved, run.steps, run.confirmed.episodes) == (True, 200, 50)
    assert [row["test/episode"] for row in logged(tmp_path)[0]] == ["53"]
    assert "100.0% success over 50 new episodes (95% interval 92.9%" in (
        (tmp_path / "log.txt").read_text()
    )
    assert afterwit.resume(tmp_path, env=Succeeds, quiet=True).confirmed == run.confirmed
