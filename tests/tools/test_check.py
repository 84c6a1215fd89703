import json
import re
import types

import gymnasium as gym
import numpy as np
import pytest

import afterwit
from afterwit.cli.main import main
from afterwit.envs import trial
from point_forms import FORMS, Ending, OneRow
from toy_envs import Point, point


def troubles(checkup):
    return {(f.topic, f.verdict): f.message for f in checkup.findings if f.verdict != "ok"}


def changed(**methods):
    return lambda: gym.wrappers.TimeLimit(type("Changed", (Point,), methods)(), 20)


def with_space(key, space):
    env = point()
    env.observation_space.spaces.pop(key)
    if space:
        env.observation_space[key] = space
    return env


class OldInterface(Point):
    def step(self, action):
        return super().step(action)[:4]


def unseeded(self, *, seed=None, options=None):
    return Point.reset(self)


def with_step(change):
    return changed(step=lambda self, action: change(self, *Point.step(self, action)))


def stuck(self):
    return {**Point.observe(self), "achieved_goal": np.zeros(2)}


def leaky(self):
    return {**Point.observe(self), "observation": self.position - self.goal}


def ends_on_time(self, observation, reward, terminated, truncated, info):
    self.steps = getattr(self, "steps", 0) + 1
    return observation, reward, self.steps % 10 == 0, False, info


def pays_by_position(self, achieved, desired, info):
    return Point.compute_reward(self, achieved, desired, info) - self.position[0]


FAULTS = [
    ("spaces", "failure", "need the keys", lambda: with_space("achieved_goal", None)),
    (
        "spaces",
        "failure",
        "be equal",
        lambda: with_space("desired_goal", gym.spaces.Box(0, 1, (3,))),
    ),
    (
        "spaces",
        "failure",
        "not (5,)",
        lambda: with_space("observation", gym.spaces.Box(0, 1, (5,))),
    ),
    ("spaces", "failure", "step() must return", OldInterface),
    ("spaces", "failure", "ZeroDivisionError", with_step(lambda *_: 1 / 0)),
    ("spaces", "warning", "continuous", "CartPole-v1"),
    ("spaces", "warning", "no goal env", "Pendulum-v1"),
    ("spaces", "warning", "holds the desired goal", changed(observe=leaky)),
    ("seeding", "warning", "super().reset(seed=seed)", changed(reset=unseeded)),
    ("batches", "warning", "row by row", lambda: gym.wrappers.TimeLimit(OneRow(), 20)),
    ("batches", "failure", "has none", changed(compute_reward=None, step=Point.step)),
    ("hidden state", "failure", "hidden state", changed(compute_reward=pays_by_position)),
    (
        "reward",
        "warning",
        "-3 against -1",
        lambda: gym.wrappers.TransformReward(point(), lambda r: 3 * r),
    ),
    ("termination", "warning", "no time limit", Point),
    ("termination", "warning", "return truncated", with_step(ends_on_time)),
    ("termination", "warning", "goes on", changed(compute_terminated=Ending.compute_terminated)),
    ("success", "warning", "is_success", lambda: point(reports=False)),
    ("movement", "warning", "in 0 of", changed(observe=stuck)),
]


@pytest.mark.parametrize(("topic", "verdict", "words", "env"), FAULTS)
def test_a_fault_is_named_with_its_cure(topic, verdict, words, env):
    checkup = afterwit.check(env)
    assert words in troubles(checkup)[topic, verdict]
    assert checkup.ok == (verdict != "failure")


@pytest.mark.parametrize(
    "form", sorted(FORMS.keys() - {"OneRow", "InfoAsOneDict", "UnboundedActions"})
)
def test_a_sound_env_gets_no_warning(form):
    assert troubles(afterwit.check(f"point_forms:{form}-v0")) == {}


def test_the_command_covers_every_topic_and_exits_by_the_verdict(capsys):
    assert main(["check", "FetchPush-v4"]) == 0
    printed = capsys.readouterr().out
    topics = "spaces seeding batches hidden reward termination success movement speed"
    assert all(topic in printed for topic in topics.split())
    assert "sparse: 0 within 0.05 of the goal, else -1" in printed
    assert main(["check", "toy_envs:Point-v0", "--env-kwargs", '{"hit": -1}']) == 1
    assert main(["check", "FetchPush-v1"]) == 2


class Timed(Point):
    """As in robosuite, resets and the first step are slow, and the horizon terminates."""

    def __init__(self, horizon, fails=0.0):
        super().__init__()
        self.horizon, self.fails, self.compiling = horizon, fails, 14

    def reset(self, **options):
        Clock.now, self.steps = Clock.now + 2, 0
        return super().reset(**options)

    def step(self, action):
        Clock.now, self.steps = Clock.now + 1 / 80, self.steps + 1
        Clock.now, self.compiling = Clock.now + self.compiling, 0
        seen, reward, _, _, info = super().step(action)
        has_failed = self.np_random.random() < self.fails
        return seen, reward, self.steps == self.horizon or has_failed, False, info


class Clock:
    now = 0.0


@pytest.fixture
def slow(monkeypatch):
    monkeypatch.setattr(trial, "time", types.SimpleNamespace(perf_counter=lambda: Clock.now))


@pytest.mark.parametrize(
    "env",
    [lambda: Timed(300), lambda: gym.wrappers.TimeLimit(Timed(300), 300), Timed(40)],
    ids=["bare", "under a TimeLimit", "an instance"],
)
def test_a_slow_env_gets_its_true_speed_and_its_time_limit_is_found_out(env, slow):
    found = troubles(afterwit.check(env))
    assert found["speed", "warning"].startswith("80 steps a second and 2 seconds a reset")
    assert "return truncated" in found["termination", "warning"]


def test_an_instance_whose_episodes_outlast_the_check_is_not_passed(slow):
    assert ("termination", "skipped") in troubles(
        afterwit.check(gym.wrappers.TimeLimit(Timed(300), 300))
    )


@pytest.mark.parametrize(("horizon", "is_named"), [(12, True), (None, False)])
def test_a_time_limit_is_told_from_failures(horizon, is_named):
    assert ("return truncated" in str(afterwit.check(lambda: Timed(horizon, 0.06)))) == is_named


@pytest.mark.parametrize(("pushed_at", "moved"), [(None, "0 of"), (15, "40 of")])
def test_an_object_that_only_settles_has_not_been_moved(pushed_at, moved):
    class Settling(Timed):
        def observe(self):
            height = 0.1 * max(0, 6 - self.steps) + 0.3 * (self.steps >= (pushed_at or np.inf))
            return super().observe() | {"achieved_goal": np.array([0, height])}

    assert f"achieved goal in {moved}" in str(afterwit.check(lambda: Settling(20)))


def test_a_failure_names_its_place():
    def build():
        return json.loads("{")

    gym.register("Unbuildable-v0", build)
    place = rf"at .*decoder\.py:\d+ in raw_decode, from {re.escape(__file__)}:\d+ in build"
    with pytest.raises(afterwit.InputError, match=place):
        afterwit.check("Unbuildable-v0")
    assert f"{__file__}:" in str(afterwit.check(with_step(lambda *_: 1 / 0)))


def reading(entry):
    class Reading(Point):
        def compute_reward(self, achieved, desired, info):
            small = np.linalg.norm(achieved - desired, axis=-1) / 100
            return -np.sum(info.get("entry", 0)) - small

        def step(self, action):
            seen, _, *flags, info = super().step(action)
            info["entry"] = entry(seen["achieved_goal"] - seen["desired_goal"], action)
            return seen, self.compute_reward(seen["achieved_goal"], self.goal, info), *flags, info

    return lambda: gym.wrappers.TimeLimit(Reading(), 20)


@pytest.mark.parametrize(
    "entry",
    [
        lambda offset, _: np.linalg.norm(offset),
        lambda offset, _: 100 * abs(offset[1]),
        lambda offset, _: np.tanh(3 * np.linalg.norm(offset)),
        lambda offset, _: offset**2,
    ],
)
def test_a_reward_that_reads_the_real_goals_distance_is_refused(entry, tmp_path):
    assert "reads info['entry']" in troubles(afterwit.check(reading(entry)))["batches", "failure"]
    with pytest.raises(afterwit.InputError, match="holds only for the real goal"):
        afterwit.train("her", reading(entry), out=tmp_path / "run")


def test_a_reward_may_read_what_no_goal_changes():
    assert afterwit.check(reading(lambda _, action: np.square(action).sum())).ok
