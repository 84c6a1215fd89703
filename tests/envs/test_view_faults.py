"""Scores, takeovers and demonstrations where actions are held or goals are declared."""

import contextlib

import gymnasium as gym
import numpy as np
import pytest

import afterwit
from afterwit.cli.main import main
from afterwit.core.settings import Settings
from afterwit.core.steps import Episode
from afterwit.data.demonstrations import Demonstrations, DemoSettings
from afterwit.drivers.collection import Collector
from afterwit.envs.make import EnvSource
from afterwit.envs.vectors import make_vector
from afterwit.envs.view import View
from afterwit.run.counters import Counters

TINY = {"hidden": 8, "layers": 1, "batch_size": 8, "eval_episodes": 0, "quiet": True}


class Clock(gym.Env):
    """It observes its four steps and a target. `events` are a step's info, by its number."""

    observation_space = gym.spaces.Box(-9, 9, (2,), np.float64)
    action_space = gym.spaces.Box(-1, 1, (1,), np.float32)

    def __init__(self, events=None):
        self.events = events or {}

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.array([0.0, 3.0]), {}

    def step(self, action):
        self.time += 1
        info = {"won": False} | self.events.get(self.time, {})
        return np.array([info.get("seen", self.time), 3.0]), 100.0, False, self.time == 4, info


def held(events):
    return EnvSource(lambda: Clock(events), view=View(2, "won"))


def collect(events):
    return Collector(make_vector(held(events), 1), 0).collect(lambda *_: np.full((1, 1), 0.2), 2)


@pytest.fixture
def demos(tmp_path):
    afterwit.record(lambda seen: seen[:1] / 4, Clock, out=tmp_path / "demos.npz", episodes=2)
    return tmp_path / "demos.npz"


def test_demos_are_held_and_get_the_declared_goals(demos):
    task = afterwit.GoalTask(achieved="0:1", desired="1:2", tolerance=0.5)
    source = EnvSource(Clock)
    env = source.viewed(View(2, None, source.places(task))).make()
    episode = Demonstrations.of(Settings([DemoSettings], {"demos": demos}), env).episodes[0]
    assert episode.next_observation.achieved_goal.ravel().tolist() == [2, 4]
    assert episode.observation.desired_goal.ravel().tolist() == [3, 3]
    assert episode.action.ravel().tolist() == [0.125, 0.625]
    assert episode.reward.tolist() == [200, 200]


def test_a_success_amid_an_action_counts_on_any_step(tmp_path):
    events = {1: {"won": True}}
    _, (episode,) = collect(events)
    assert (episode.success, episode.any_success) == (0, True)
    options = {"action_repeat": 2, "success_key": "won", "num_envs": 1, "hidden": 8, "quiet": True}
    run = afterwit.train("a2c", Clock, steps=4, out=tmp_path / "run", **options)
    for given, rate in ((events, 1), ({}, 0)):
        score = afterwit.evaluate(run.policy, Clock(given), episodes=2)
        assert (score.success_rate, score.any_step_success_rate) == (0, rate)


@pytest.mark.parametrize("events", [{3: {"seen": np.nan}}, {4: {"seen": np.nan, "won": np.nan}}])
def test_a_blow_up_is_seen_on_any_step_of_an_action(events):
    steps, episodes = collect(events)
    assert (steps.broken.ravel().tolist(), episodes) == ([False, True], [])


def test_a_takeover_amid_an_action_stores_the_mean_of_what_was_executed():
    person = {"is_intervention": True, "teleop_action": np.array([-5.0])}
    steps, (episode,) = collect({1: person, 4: {"won": True}})
    np.testing.assert_allclose(steps.action.ravel(), [-0.4, 0.2], rtol=1e-6)
    assert (episode.assisted, episode.success) == (0.5, 0)


def test_replay_has_one_scale_of_rewards_beside_demos(demos, tmp_path, monkeypatch):
    rewards, collect = set(), Collector.collect

    def noting(*arguments, **options):
        steps, episodes = collect(*arguments, **options)
        rewards.update(steps.reward.ravel().tolist())
        return steps, episodes

    monkeypatch.setattr(Collector, "collect", noting)
    env = gym.wrappers.NormalizeReward(Clock())
    afterwit.train("td3", env, demos=demos, steps=8, out=tmp_path / "run", **TINY)
    assert rewards == {100}


def test_the_command_checks_declared_goals(monkeypatch, capsys):
    spec = gym.envs.registration.EnvSpec("Clock-v0", Clock, max_episode_steps=4)
    monkeypatch.setitem(gym.registry, spec.id, spec)
    places = ["--achieved-goal", "0:1", "--desired-goal", "1:2", "--tip", "0:1"]
    main(["check", spec.id, *places, "--tolerance", "0.5", "--success-key", "won"])
    assert "It is numbers (0,) of the flat state." in capsys.readouterr().out


def test_an_env_that_holds_its_actions_already_shows_its_own_steps(tmp_path):
    options = {"num_envs": 1, "hidden": 8, "steps": 4, "quiet": True}
    run = afterwit.train("a2c", Clock, action_repeat=2, out=tmp_path / "run", **options)
    score = afterwit.record(run.policy, held({}).make(), out=tmp_path / "own.npz", episodes=1)
    assert np.load(tmp_path / "own.npz")["lengths"].tolist() == [4]
    assert (score.lengths, score.success_rate) == ((4,), 0)


def test_an_init_keeps_its_repeat_whatever_the_env_suggests(tmp_path):
    options = {"num_envs": 1, "hidden": 8, "steps": 4, "quiet": True}
    first, env = afterwit.train("a2c", Clock, out=tmp_path / "first", **options), Clock()
    env.default_action_repeat = 2
    run = afterwit.train("a2c", env, init=first.dir, out=tmp_path / "second", **options)
    assert run.policy.action_repeat == 1


def test_a_test_whose_episodes_all_blew_up_has_no_successes():
    counters = Counters()
    counters.next_row(afterwit.Score.of([Episode(0.0, 4, 1.0)]))
    row = counters.next_row(afterwit.Score.of([Episode(0.0, 2, np.nan, broken=True)]))
    assert row["test/success_rate"] == 0


def test_record_leaves_out_an_episode_that_mujoco_restarted(tmp_path):
    class Unstable(gym.Wrapper):
        def reset(self, *, seed=None, options=None):
            self.is_unstable = seed == 0
            return self.env.reset(seed=seed)

        def step(self, action):
            self.unwrapped.data.qvel[0] += 1e20 * self.is_unstable
            return self.env.step(action)

    env = Unstable(gym.make("InvertedPendulum-v5", max_episode_steps=1))
    with contextlib.chdir(tmp_path), pytest.warns(UserWarning, match="1 more episodes blew up"):
        afterwit.record(lambda _: [0], env, out="own.npz", episodes=1, seed=0)


def test_record_refuses_an_env_that_lacks_the_policys_success_key(tmp_path):
    options = {
        "success_key": "done_it",
        "num_envs": 1,
        "hidden": 8,
        "eval_episodes": 0,
        "quiet": True,
    }
    run = afterwit.train(
        "a2c", lambda: Clock({4: {"done_it": True}}), steps=4, out=tmp_path / "run", **options
    )
    with pytest.raises(afterwit.InputError, match="last info has won"):
        afterwit.record(run.policy, Clock, out=tmp_path / "demos.npz", episodes=1)
