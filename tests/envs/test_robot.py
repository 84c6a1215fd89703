import numpy as np
import pytest

from afterwit.envs import robot
from afterwit.envs.step_results import Stopped
from mock_robot import Arm, Clock

STILL = np.float32([1, 0])


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(robot, "time", clock := Clock())
    return clock


def paced(clock, thinking, stepping=0.0):
    arm = Arm(lambda _: clock.sleep(stepping), clock)
    (env := robot.Robot(arm, 10)).reset()
    for seconds in thinking:
        clock.sleep(seconds)
        env.step(STILL)
    return arm.times, env


def test_actions_keep_to_the_rate_and_a_late_one_is_counted_and_not_made_up_for(clock):
    times, env = paced(clock, [0, 0.01, 0.13, 0.01, 0.35, 0.01])
    assert times == pytest.approx([0, 0.1, 0.23, 0.3, 0.65, 0.75])
    assert (env.late_actions, env.longest_wait) == (1, pytest.approx(0.25))


def test_an_env_that_waits_out_its_period_is_not_held_up(clock):
    times, env = paced(clock, [0.002] * 100, stepping=0.1)
    assert np.diff(times) == pytest.approx(0.102)
    assert (env.late_actions, env.longest_wait) == (0, pytest.approx(0.002))


def test_an_env_with_a_clock_of_its_own_is_not_held_up_after_a_late_action(clock):
    clock.now = 0.02
    arm = Arm(lambda _: clock.sleep(0.1 - clock.now % 0.1), clock)
    (env := robot.Robot(arm, 10)).reset()
    for thinking in (0.001, 0.07, 0.001, 0.001):
        clock.sleep(thinking)
        env.step(STILL)
    assert arm.times == pytest.approx([0.021, 0.17, 0.201, 0.301])


def fails(_):
    raise RuntimeError("protective stop")


def test_an_error_on_every_step_is_a_fault_and_not_a_stop(clock):
    env = robot.Robot(arm := Arm(fails), None, recovers=True)
    for _ in range(3):
        env.reset()
        with pytest.raises(Stopped):
            env.step(STILL)
    env.reset()
    with pytest.raises(RuntimeError, match="protective stop"):
        env.step(STILL)
    assert arm.is_never_left_moving()


def test_a_reset_is_tried_again_for_a_minute(clock):
    env, said = robot.Robot(arm := Arm(), None, recovers=True), []
    env.on_failure = said.append
    working, arm.reset = arm.reset, fails
    with pytest.raises(TypeError):  # It has never worked, so waiting would not help.
        env.reset(seed=0)
    arm.reset = working
    env.reset()
    arm.reset = lambda: working() if clock.now > 30 else fails(0)
    env.reset()
    assert (len(said), clock.now) == (1, 30.5)
    arm.reset = lambda: fails(0)
    with pytest.raises(RuntimeError):
        env.reset()
    assert clock.now == 90.5
