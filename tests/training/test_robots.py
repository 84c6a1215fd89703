"""Training on an env that exists once. The clock is a fake one."""

import itertools
import json
import runpy
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Tuple

import afterwit
from afterwit.drivers.off_policy import OffPolicyDriver
from afterwit.envs import robot
from afterwit.formats.step_log import StepLog
from afterwit.replay.storage import IMITATED
from extras import require
from mock_robot import SMALL, Arm, Clock, limited
from toy_envs import QUICK

SHORT = SMALL | {"steps": 200, "learning_starts": 100, "eval_episodes": 1}


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    monkeypatch.setattr(robot, "time", clock := Clock())
    return clock


@pytest.fixture
def drivers(monkeypatch):
    made, build = [], OffPolicyDriver.__init__
    monkeypatch.setattr(OffPolicyDriver, "__init__", lambda *a: made.append(a[0]) or build(*a))
    return made


def stored(driver, name="action"):
    rows = np.arange(driver.replay.end)
    return driver.replay.take(name, rows[driver.replay.steps_left(rows) > 0])


def session(policy, path):
    require("onnx")
    return require("onnxruntime").InferenceSession(afterwit.export(policy, path / "p.onnx"))


@pytest.mark.parametrize(
    ("algorithm", "settings", "most"),
    [
        ("her", SHORT, [0.5, 2]),
        ("sac", SHORT | {"max_action_change": 0.1, "control_rate": 20}, [0.1, 0.1]),
        ("ppo", {"steps": 64, "rollout_length": 32, "max_action_change": [0.2, 1]}, [0.2, 1]),
    ],
)
def test_no_action_jumps_and_the_robot_holds_whenever_it_gets_none(
    tmp_path, algorithm, settings, most
):
    env = limited(arm := Arm())
    run = afterwit.train(algorithm, env, out=tmp_path / "run", **settings)
    afterwit.evaluate(run.dir, env, episodes=1)
    assert arm.largest_change() == pytest.approx(most, abs=1e-5)
    assert arm.is_never_left_moving()

    policy, model = afterwit.load(run.dir), session(run.policy, tmp_path)
    about = {k: json.loads(v) for k, v in model.get_modelmeta().custom_metadata_map.items()}
    assert (about["action_low"], about["action_high"]) == ([0, -4], [2, 4])
    assert about["control_rate"] == settings.get("control_rate")
    assert list(about["inputs"]) == [one.name for one in model.get_inputs()]
    for _ in range(2):
        policy.reset()
        last, memory = 0, np.zeros((1, 2), "f4")
        for seed in range(4):
            seen = arm.reset(seed=seed)[0]
            given = {key: np.float32([values]) for key, values in seen.items()}
            exported, memory = model.run(None, given | {"memory": memory})
            action = policy.act(seen)
            assert action == pytest.approx(exported[0], abs=1e-5)
            assert (abs(action - last) <= np.add(most, 1e-5)).all()
            last = action


def test_check_moves_an_instance_gently():
    afterwit.check(limited(arm := Arm()))
    assert (arm.largest_change() <= [0.50001, 2.00001]).all()
    assert (abs(np.concatenate([one for one in arm.episodes if one])) <= [0.5, 2]).all()
    assert arm.is_never_left_moving()


def test_check_builds_a_robot_once_and_starts_from_its_rest(clock):
    arms = []

    def make():
        arms.append(Arm(clock=clock))
        return limited(arms[-1])

    afterwit.check(make, control_rate=10, max_action_change=0.1, rest_action=[1, 3])
    (arm,) = arms
    assert all(abs(one[0] - [1, 3]).max() <= 0.10001 for one in arm.episodes if one)
    assert np.diff(arm.times).max() == pytest.approx(0.1)


def test_a_rest_that_is_no_action_is_refused(tmp_path):
    with pytest.raises(afterwit.InputError, match="rest_action must be an action"):
        afterwit.train("her", limited(arm := Arm()), out=tmp_path, rest_action=(90, 45))
    assert not arm.steps


def test_to_rerecord_the_failures_of_a_test_confirms_nothing(tmp_path):
    def on_step(_):
        has_failed = len(arm.episodes) % 2 and len(arm.episodes[-1]) == 19
        return {"is_success": not has_failed, "rerecord_episode": has_failed}

    arm, given = Arm(on_step), SHORT | {"steps": 900, "learning_starts": 1000, "sizing": False}
    with pytest.warns(UserWarning):
        run = afterwit.train("her", limited(arm), out=tmp_path, until_success=0.9, **given)
    assert not run.solved


def test_the_limit_starts_where_demonstrations_do_and_allows_their_changes(tmp_path, drivers):
    moves = itertools.cycle(np.float32([[1.5, 3], [1.5, -3]]))
    afterwit.record(lambda _: next(moves), limited(Arm()), out=tmp_path / "d.npz", episodes=2)
    given = SMALL | {"steps": 20, "eval_episodes": 0, "pretrain_steps": 640}
    run = afterwit.train(
        "her", limited(Arm()), demos=tmp_path / "d.npz", out=tmp_path / "run", **given
    )
    assert run.policy.info["max_action_change"] == (0.5, 6)
    assert run.policy.info["rest_action"] == (1.5, 3)
    assert (run.policy.info["learning_starts"], drivers[0].updates > 20) == (0, True)


def test_the_learner_stores_what_was_executed_and_bootstraps_from_what_can_be(tmp_path, drivers):
    afterwit.train("her", limited(arm := Arm()), out=tmp_path, **SHORT | {"eval_episodes": 0})
    (driver,), executed = drivers, np.concatenate([one for one in arm.episodes if one])
    assert stored(driver) * [1, 4] + [1, 0] == pytest.approx(executed, abs=1e-5)  # Checks too.
    batch = driver.buffer.sample(np.random.default_rng(0), 1, 8, 0)[0]
    reached = driver.learner.reachable(np.full((1, 8, 2), 9.0), batch)
    assert reached == pytest.approx(batch.action + 0.5)


@pytest.mark.parametrize("rate", [None, 20])
def test_a_protective_stop_saves_and_loses_no_step(tmp_path, drivers, rate):
    stops = {30, 155}

    def on_step(number):
        if number in stops:
            stops.remove(number)
            raise RuntimeError("protective stop")

    given = SHORT | {"eval_episodes": 0, "control_rate": rate}
    with pytest.warns(UserWarning, match="protective stop"):
        run = afterwit.train("her", limited(arm := Arm(on_step)), out=tmp_path, **given)
    assert (run.steps, stops, arm.is_never_left_moving()) == (200, set(), True)
    drivers[0].cut_episodes()
    assert len(stored(drivers[0])) == arm.steps - 3  # The survey drops its own cut episode.


@pytest.mark.parametrize("rate", [None, 20])
def test_ctrl_c_holds_the_robot_and_keeps_its_steps(tmp_path, drivers, rate):
    arm = Arm(lambda number: signal.raise_signal(signal.SIGINT) if number == 133 else None)
    given = SHORT | {"eval_episodes": 0, "control_rate": rate}
    with pytest.raises(KeyboardInterrupt, match="saved"):
        afterwit.train("her", limited(arm), out=tmp_path, **given)
    assert arm.is_never_left_moving()
    assert arm.steps == 133 or not rate
    afterwit.resume(tmp_path, env=limited(arm), quiet=True)
    assert len(stored(drivers[1])) == arm.steps - 6  # Resuming checks the env again.


def test_in_real_time_the_robot_goes_on_while_the_run_is_held_up(tmp_path, clock):
    wanted, has_gone_on, threads = [np.inf], threading.Event(), set()

    def on_step(number):
        threads.add(threading.current_thread())
        if number >= wanted[0]:
            has_gone_on.set()

    def callback(report):
        wanted[0] = arm.steps + 100
        assert has_gone_on.wait(60)
        report.envs.call("hold")
        return True

    arm = Arm(on_step, clock)
    given = SHORT | {"steps": 10**7, "eval_interval": 200, "callback": callback}
    run = afterwit.train("her", limited(arm), out=tmp_path, control_rate=50, **given)
    assert (run.steps, threads) == (arm.steps - 86, {threading.current_thread()})
    assert set(np.diff(arm.times).round(6)) == {0, 0.02}  # A reset takes no time.
    row = afterwit.load_results(tmp_path)[0].progress.iloc[0]
    assert (row["train/late_actions"], "train/updates_per_step" in row) == (0, True)


def test_in_real_time_a_cycle_ends_though_the_robot_steps_whenever_steps_are_stored(
    tmp_path, monkeypatch
):
    observe, stepped, reported = OffPolicyDriver.observe, threading.Condition(), []

    def on_step(number):
        with stepped:
            stepped.notify()
        time.sleep(0.002)

    def observe_slowly(*given):
        observe(*given)
        wanted = arm.steps + 2  # By then the first of them has been handed over.
        with stepped:
            stepped.wait_for(lambda: arm.steps >= wanted, timeout=0.5)

    def callback(report):
        reported.append(arm.steps)
        return True

    monkeypatch.setattr(OffPolicyDriver, "observe", observe_slowly)
    given = SHORT | {"steps": 10_000, "eval_interval": 50, "eval_episodes": 0, "callback": callback}
    arm = Arm(on_step)
    afterwit.train("her", limited(arm), out=tmp_path, control_rate=50, **given)
    assert reported[0] < 10_000


def test_a_kill_in_real_time_loses_no_step_even_while_the_run_is_held_up(tmp_path, drivers):
    last, has_stopped, is_killed = [np.inf], threading.Event(), threading.Event()

    def on_step(number):
        if number > last[0]:
            has_stopped.set()
            is_killed.wait(60)

    def callback(report):
        last[0] = arm.steps + 50
        assert has_stopped.wait(60)
        last[0] = arm.steps
        log = StepLog(report.dir / "checkpoint/steps.log")
        assert any(list(log.since(arm.steps - 87)) or is_killed.wait(0.05) for _ in range(1000))
        shutil.copytree(report.dir, tmp_path / "killed")  # As a kill would leave it.
        is_killed.set()
        return True

    given = SHORT | {"steps": 10**7, "eval_interval": 200, "eval_episodes": 0}
    env = limited(arm := Arm(on_step))
    afterwit.train("her", env, out=tmp_path / "a", control_rate=50, callback=callback, **given)
    with (tmp_path / "killed/checkpoint/steps.log").open("ab") as log:
        log.write(2 * (10**6).to_bytes(8) + b"cut short")
    steps = last[0] - 86  # The checks' are replayed, and are not counted.
    run = afterwit.resume(tmp_path / "killed", env=env, steps=steps, quiet=True)
    assert (run.steps, len(stored(drivers[1]))) == (steps, last[0])


def test_tests_and_their_confirmation_are_learned_from(tmp_path, drivers):
    arm = Arm(lambda _: {"is_success": True})
    given = SHORT | {"steps": 5000, "eval_episodes": 2, "sizing": False}
    run = afterwit.train("her", limited(arm), out=tmp_path, until_success=0.5, **given)
    assert (run.solved, run.confirmed.episodes) == (True, 9)
    assert run.steps == 20 * (5 + 2 + 9)  # Five good episodes make a test due.
    assert len(stored(drivers[0])) == arm.steps


def test_takeovers_are_replayed_as_demonstrations_and_a_rerecording_is_not(
    tmp_path, drivers, capsys
):
    def on_step(number):  # The checks take 86 steps.
        return arm.help() if 106 < number <= 116 else {"rerecord_episode": number == 136}

    arm, given = Arm(on_step), SHORT | {"eval_episodes": 0, "quiet": False, "steps": 210}
    run = afterwit.train("her", limited(arm), out=tmp_path, **given | {"eval_interval": 999})
    (driver,) = drivers
    assert len(stored(driver)) == arm.steps - 10
    theirs = stored(driver)[stored(driver, IMITATED)]
    batch = driver.buffer.sample(np.random.default_rng(0), 1, 32, 0)[0]
    shown = batch.action[batch.demonstrated > 0]
    assert (len(theirs), len(shown), set(shown[:, 0]) <= set(theirs[:, 0])) == (10, 8, True)
    row = afterwit.load_results(run.dir)[0].progress.iloc[-1]
    assert (row["train/assisted_share"], row["train/dropped_episodes"]) == (0.05, 0)
    assert row["train/cloning_loss"] > 0
    assert "assisted 5%  unassisted success" in capsys.readouterr().err


def test_delay_and_noise_are_in_training_alone(tmp_path, drivers):
    arms = []

    def make():
        arms.append(Arm())
        return limited(arms[-1])

    given = QUICK | {"num_envs": 1, "steps": 20, "eval_episodes": 1, "quiet": True}
    afterwit.train("her", make, out=tmp_path, action_delay=2, observation_noise=0.1, **given)
    (driver,), (training, testing) = drivers, (arm.episodes[-1] for arm in arms[-2:])
    chosen = stored(driver) * [1, 4] + [1, 0]
    assert np.array(training) == pytest.approx(np.r_[np.zeros((2, 2)), chosen[:-2]], abs=1e-5)
    assert testing[0][0] > 0.5
    assert (stored(driver, "state") == stored(driver, "achieved_goal")).all()
    seen = driver.buffer.sample(np.random.default_rng(0), 1, 2000, 0)[0].observation
    assert (seen.state - seen.achieved_goal).std() == pytest.approx(0.1 * 2**0.5, rel=0.1)


class Gripper(gym.Env):
    """One step: move to the observed place, and shut only if that is on the right."""

    observation_space = Box(-1, 1, (1,))

    def __init__(self, is_dict):
        parts = {"arm": Box(-2, 2, (1,)), "grip": Discrete(2, start=1)}
        self.keys, self.action_space = (
            (parts, Dict(parts)) if is_dict else ((0, 1), Tuple(parts.values()))
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = np.float32(self.np_random.choice([-0.8, -0.4, 0.4, 0.8], 1))
        return self.place, {}

    def step(self, action):
        assert self.action_space.contains(action)
        arm, grip = (action[key] for key in self.keys)
        miss, is_right = abs(arm - self.place).item(), bool(grip == 1 + (self.place[0] > 0))
        return self.place, is_right - miss, True, False, {"is_success": is_right and miss < 0.3}


@pytest.mark.parametrize(
    ("algorithm", "is_dict", "settings"),
    [
        ("bc", True, {"steps": 40_000}),
        pytest.param("sac", False, {"steps": 2500, "hidden": 32}, marks=pytest.mark.learning),
        pytest.param("td3", True, {"steps": 2500, "hidden": 32}, marks=pytest.mark.learning),
        pytest.param("ppo", True, {"steps": 12_000}, marks=pytest.mark.learning),
    ],
)
def test_a_gripper_that_is_open_or_shut_is_learned_and_exported(
    tmp_path, algorithm, is_dict, settings
):
    def make():
        return Gripper(is_dict)

    def expert(place):
        return {"arm": place, "grip": 1 + (place[0] > 0)}

    if algorithm == "bc":
        afterwit.record(expert, make, out=tmp_path / "d.npz", episodes=40)
        settings = settings | {"demos": tmp_path / "d.npz"}
    run = afterwit.train(algorithm, make, out=tmp_path / "run", quiet=True, **settings)
    assert afterwit.evaluate(run.policy, make, episodes=20).success_rate == 1
    action, env = afterwit.load(run.dir).act(np.float32([0.8])), make()
    assert env.action_space.contains(action)
    model = session(run.policy, tmp_path)
    assert [one.name for one in model.get_outputs()] == [f"action.{key}" for key in env.keys]
    arm, grip = model.run(None, {"observation": np.float32([[0.8]])})
    assert [*arm[0], *grip] == pytest.approx([*action[next(iter(env.keys))], 2], abs=1e-5)


def test_a_dense_policy_loads_and_acts_without_jax(short_run):
    program = (
        "import sys, afterwit, numpy as np; policy = afterwit.load(sys.argv[1]);"
        "policy.act(dict.fromkeys(['observation', 'achieved_goal', 'desired_goal'], np.ones(2)));"
        "sys.exit('jax' in sys.modules or 'mujoco' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program, short_run.dir]).returncode == 0


def test_a_camera_policy_does_too():
    program = (
        "import sys, afterwit; policy = afterwit.load(sys.argv[1]); actor = policy._actor;"
        "actor.choose(actor.spaces.zeros(1, dtype=float), actor.blank_memory(1), None);"
        "sys.exit('jax' in sys.modules or not actor.network.preprocessor.pictures)"
    )
    run = Path(__file__).parents[1] / "version-2/her-camera"
    assert subprocess.run([sys.executable, "-c", program, run]).returncode == 0


@pytest.mark.learning
def test_the_example_goes_from_a_class_to_a_policy_on_the_robot(tmp_path, clock):
    example = runpy.run_path(Path(__file__).parents[2] / "examples/real_robot.py")
    robot = example["Reach"](clock.sleep)
    run = example["train"](robot, out=tmp_path, quiet=True, steps=10**6)
    assert run.solved
    assert sum(example["run_on_the_robot"](run.dir, robot) for _ in range(20)) >= 12


def test_a_robot_plays_few_more_tests_than_were_asked_of_it_however_slow_the_learner(
    tmp_path, monkeypatch
):
    def on_step(_):
        if arm.steps > 2000:
            raise afterwit.Error("The robot plays on and on.")

    monkeypatch.setattr(OffPolicyDriver, "learn", lambda *_: time.sleep(0.5) or {})
    env = limited(arm := Arm(on_step))
    afterwit.train("sac", env, out=tmp_path / "run", control_rate=20, **SHORT)
    checks, budget, episode = 24, 200, 20
    assert arm.steps <= checks + budget + 3 * episode
