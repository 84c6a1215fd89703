import gymnasium as gym
import numpy as np
import pytest

import afterwit
from afterwit.cli.main import main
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
