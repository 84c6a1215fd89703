"""Held actions, a named success flag and declared goals, from training to export."""

import contextlib
import sys
import warnings

import gymnasium as gym
import numpy as np
import onnxruntime
import pandas as pd
import pytest

import afterwit
from afterwit.data.demonstrations import DemoSettings
from afterwit.data.viewed import as_seen_in
from afterwit.drivers.collection import Collector
from afterwit.envs import trial
from afterwit.envs.goals import goals_of
from afterwit.envs.make import EnvSource, time_limit
from afterwit.envs.vectors import make_vector
from afterwit.envs.view import View
from afterwit.formats import folder
from afterwit.goals.new_steps import NewSteps
from afterwit.goals.outcomes import Outcomes

TINY = {"hidden": 8, "layers": 1, "batch_size": 8, "eval_episodes": 2, "quiet": True}
HER = TINY | {"overlap": False, "sizing": False, "num_envs": 2, "learning_starts": 10}


class Puck(gym.Env):
    """It observes the time, its target, the tip, and the puck, which trails the tip."""

    observation_space = gym.spaces.Box(-99, 99, (7,), np.float64)
    action_space = gym.spaces.Box(-1, 1, (2,), np.float32)

    def __init__(self, ends_at=None):
        self.ends_at, self.actions = ends_at, []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.r_[0, self.np_random.uniform(-1, 1, 6)]
        return self.state.copy(), {"puck": self.state[5:].copy()}

    def step(self, action):
        self.actions.append(action.copy())
        self.state[0] += 1
        self.state[3:] += np.r_[0.1 * action, 0.05 * action]
        ends = bool(self.state[0] == self.ends_at)
        info = {"won": self.state[0] >= 5, "success": False, "puck": self.state[5:].copy()}
        return self.state.copy(), 1.0, ends, False, info


def puck(**options):
    return gym.wrappers.TimeLimit(Puck(**options), 7)


def test_a_held_action_counts_every_step_of_the_env(tmp_path):
    run = afterwit.train(
        "a2c", puck, steps=70, action_repeat=3, success_key="won", num_envs=1, out=tmp_path / "run",
        hidden=8, eval_episodes=2, quiet=True,
    )  # fmt: skip
    episodes = pd.read_csv(run.dir / folder.MONITOR, comment="#")
    assert run.steps == 70
    assert episodes["l"].tolist() == episodes["r"].tolist() == [7] * 10

    policy, env = afterwit.load(run.dir), puck()
    score = afterwit.evaluate(policy, env, episodes=1)
    assert (policy.action_repeat, score.lengths, score.returns) == (3, (7,), (7,))
    assert score.success_rate == 1
    actions = np.array(env.unwrapped.actions)
    np.testing.assert_array_equal(actions, actions[[0, 0, 0, 3, 3, 3, 6]])
    assert len(np.unique(actions, axis=0)) == 3

    assert afterwit.resume(run.dir, env=puck, steps=84, quiet=True).steps == 84
    with pytest.raises(afterwit.InputError, match="action_repeat is 3, and cannot be changed"):
        afterwit.resume(run.dir, env=puck, action_repeat=2)


def test_only_a_default_of_our_own_name_is_taken():
    def having(name):
        env = puck()
        setattr(env.unwrapped, name, 2)
        return EnvSource(env, view=View(None)).make()

    assert time_limit(having("default_action_repeat")) == 4
    assert time_limit(having("action_repeat")) == 7


def test_hindsight_gets_the_last_reward_of_a_held_action_and_the_logs_their_sum():
    source = EnvSource("FetchPush-v4", view=View(2, pays_last=True))
    collector = Collector(make_vector(source, 1), 0)
    steps, (episode,) = collector.collect(lambda *_: np.zeros((1, 4)), 25)
    assert steps.reward.ravel().tolist() == [-1] * 25
    assert (episode.reward, episode.length) == (-50, 50)


def test_a_success_key_that_the_env_never_gives_is_refused():
    env = EnvSource(puck, view=View(7, "wno")).make()
    env.reset(seed=0)
    with pytest.raises(afterwit.InputError, match="'wno', but an episode's last info has won"):
        env.step(np.zeros(2))


SLICES = afterwit.GoalTask(achieved=slice(5, 7), desired="1:3", tip="3:5", tolerance=0.1)
FUNCTIONS = afterwit.GoalTask(
    achieved=lambda seen, info: info["puck"],
    desired=lambda seen, info: seen[1:3],
    tip=lambda seen, info: seen[3:5],
    tolerance=0.1,
)
OWN = np.arange(7.0)


def keyed():
    spans = {"time": slice(1), "target": slice(1, 3), "arm": slice(3, 7)}
    space = gym.spaces.Dict({k: gym.spaces.Box(-99, 99, OWN[at].shape) for k, at in spans.items()})
    return gym.wrappers.TransformObservation(
        puck(), lambda seen: {key: seen[at] for key, at in spans.items()}, space
    )


def seen_as(task, env=puck):
    source = EnvSource(env)
    return source.viewed(View(places=source.places(task))).make()


@pytest.mark.parametrize("task", [SLICES, FUNCTIONS])
def test_the_desired_goal_is_hidden_from_the_state(task):
    env, own = seen_as(task), puck().reset(seed=3)[0]
    seen = env.reset(seed=3)[0]
    assert env.observation_space.contains(seen)
    np.testing.assert_array_equal(seen["observation"], own[[0, 3, 4, 5, 6]])
    np.testing.assert_array_equal(seen["desired_goal"], own[1:3])
    np.testing.assert_array_equal(seen["achieved_goal"], own[5:])


def test_a_key_is_hidden_whole_and_a_constant_hides_nothing():
    by_key = seen_as(afterwit.GoalTask(achieved="arm[-2:]", desired="target"), keyed)
    assert set(by_key.reset(seed=0)[0]) == {"time", "arm", "achieved_goal", "desired_goal"}
    seen = seen_as(afterwit.GoalTask(achieved="arm[2:4]", desired="0.5,-1"), keyed).reset()[0]
    assert "target" in seen
    assert seen["desired_goal"].tolist() == [0.5, -1]


@pytest.mark.parametrize(
    ("env", "places", "message"),
    [
        (puck, {"achieved_goal": "5:9"}, "no part of observation's 7 numbers"),
        (puck, {"achieved_goal": "4:7"}, "has 3 numbers, the desired 2"),
        (puck, {"achieved_goal": "puck"}, "must be a slice"),
        (puck, {"achieved_goal": [1, 2]}, "achieved must be a key"),
        (puck, {"achieved_goal": None}, "no achieved_goal, so that must be declared"),
        (puck, {"achieved_goal": lambda _, info: info["won"]}, r"from reset\(\) as from step"),
        (puck, {"desired_goal": [0, np.nan]}, "finite numbers"),
        (puck, {"tip": "2:4"}, "2:4 is a goal"),
        (puck, {"tip": "3:6"}, "tip has 3 numbers"),
        (puck, {"tolerance": None}, "--tolerance"),
        (keyed, {}, r"needs KEY\[5:7\]"),
        (keyed, {"achieved_goal": "targt"}, "target"),
        (lambda: gym.wrappers.NormalizeObservation(puck()), {}, "would move the declared goals"),
    ],
)
def test_a_wrong_place_is_refused(env, places, message, tmp_path):
    given = {"achieved_goal": "5:7", "desired_goal": "1:3", "tolerance": 0.1} | places
    with pytest.raises(afterwit.InputError, match=message):
        afterwit.train("her", env, out=tmp_path / "run", **given)
    assert not (tmp_path / "run").exists()


@pytest.fixture(scope="module")
def demos(tmp_path_factory):
    path = tmp_path_factory.mktemp("demos") / "plain.npz"
    afterwit.record(lambda seen: np.tanh(seen[1:3] - seen[5:]), puck, out=path, episodes=3)
    return path


@pytest.mark.parametrize("task", [SLICES, FUNCTIONS])
def test_recorded_steps_are_seen_as_the_env_would_be(task, demos):
    source = EnvSource(puck)
    env = source.viewed(View(3, "won", source.places(task), pays_last=True)).make()
    own = DemoSettings().read(str(demos), None, with_infos=True)
    data = as_seen_in(env, own)
    seen, actions = own.columns["observations"], own.columns["actions"]
    assert data.lengths.tolist() == [3, 3, 3]
    np.testing.assert_array_equal(data.columns["observations/observation"][4:8, 0], [0, 3, 6, 7])
    np.testing.assert_allclose(data.columns["observations/achieved_goal"][1:4], seen[[3, 6, 7], 5:])
    np.testing.assert_allclose(data.columns["actions"][1], actions[3:6].mean(0), rtol=1e-6)
    assert [info["is_success"] for info in data.columns["infos"][:3]] == [False, True, True]


def test_a_policy_with_declared_goals_takes_the_envs_own_observation(demos, tmp_path):
    options = {"task": SLICES, "action_repeat": 2, "success_key": "won", "demos": demos}
    with warnings.catch_warnings(record=True) as said:
        run = afterwit.train("her", puck, steps=56, out=tmp_path / "run", **options, **HER)
    assert not [one for one in said if "compute_reward" in str(one.message)]
    assert afterwit.resume(run.dir, env=puck, steps=84, quiet=True).steps == 84
    policy, env = afterwit.load(run.dir), puck()
    assert (policy.info["approach_from"], policy.info["approach_to"]) == ([1, 2], [5, 6])

    score = afterwit.evaluate(policy, env, episodes=1, seed=0)
    assert (score.returns, score.success_rate) == ((7,), 1)
    batch = np.array([puck().reset(seed=seed)[0] for seed in range(3)])
    np.testing.assert_allclose(policy.act(batch)[0], env.unwrapped.actions[0], atol=1e-5)

    session = onnxruntime.InferenceSession(afterwit.export(policy, tmp_path / "policy.onnx"))
    (actions,) = session.run(None, {"observation": batch.astype("f4")})
    np.testing.assert_allclose(actions, policy.act(batch), atol=1e-4)
    assert session.get_modelmeta().custom_metadata_map["action_repeat"] == "2"

    recorded = afterwit.record(policy, puck, out=tmp_path / "own.npz", episodes=1, seed=0)
    assert (recorded.lengths, recorded.success_rate) == ((7,), 1)
    data = DemoSettings().read(str(tmp_path / "own.npz"), None)
    np.testing.assert_allclose(data.columns["actions"][:7], env.unwrapped.actions, atol=1e-5)
    assert data.columns["observations"].shape == (8, 7)


def test_functions_are_asked_for_again(tmp_path):
    run = afterwit.train("her", puck, task=FUNCTIONS, steps=28, out=tmp_path / "run", **HER)
    seen, info = puck().reset(seed=0)
    for use in (lambda policy: policy.act(seen), lambda policy: afterwit.evaluate(policy, puck)):
        with pytest.raises(afterwit.InputError, match="achieved was a function"):
            use(afterwit.load(run.dir))
    policy = afterwit.load(run.dir, task=FUNCTIONS)
    action = run.policy.act(seen, info=info)
    np.testing.assert_array_equal(policy.act(seen, info=info), action)
    both = policy.act(np.array([seen, OWN]), info={"puck": np.array([seen[5:], OWN[5:]])})
    np.testing.assert_allclose(both[0], action, atol=1e-5)
    assert afterwit.evaluate(policy, puck, episodes=1).returns == (7,)
    assert afterwit.resume(run.dir, env=puck, task=FUNCTIONS, steps=42, quiet=True).steps == 42
    with pytest.raises(afterwit.InputError, match="ONNX cannot hold"):
        afterwit.export(policy, tmp_path / "policy.onnx")


@pytest.mark.parametrize("env", [puck, None])
def test_logged_data_of_the_plain_env_gets_the_declared_goals(env, demos, tmp_path):
    options = {"data": demos, "task": SLICES, "action_repeat": 2, "out": tmp_path / "run"}
    run = afterwit.train(
        "iql", env, updates=2, **options, **TINY | {"eval_episodes": bool(env) * 1}
    )
    policy = afterwit.resume(run.dir, env=env, updates=4, quiet=True).policy
    assert (policy.act(OWN) != policy.act(OWN + np.eye(7)[1])).all()


@pytest.mark.parametrize(("ends_at", "is_failure"), [(5, False), (4, True)])
def test_an_ending_on_the_envs_success_is_no_failure(ends_at, is_failure):
    source = EnvSource(lambda: puck(ends_at=ends_at))
    far = afterwit.GoalTask(achieved="5:7", desired=[9, 9], tolerance=0.1)
    played = trial.play(source.viewed(View(1, "won", source.places(far))).make(), 0, 1, 7)
    outcomes = Outcomes(goals_of(played, far, []))
    steps = played.steps
    _, columns = outcomes.describe(outcomes.first(1), NewSteps.of_episode(steps), 0.9)
    assert columns["failed"][-1] == is_failure
    assert columns["reward"][-1] == pytest.approx(-10 if is_failure else -1)


def test_check_suggests_slices_and_takes_them():
    (said,) = (f.message for f in afterwit.check(puck).findings if f.topic == "goals")
    assert "tip: 0:1, 3:7." in said
    assert "touched: 1:3." in said
    assert "tip: arm, time." in str(afterwit.check(keyed))
    checkup = afterwit.check(puck, task=SLICES, success_key="won")
    assert checkup.ok
    assert "It is sparse" in str(checkup)


def test_a_worker_sees_the_env_as_this_process_does():
    source = EnvSource("Pendulum-v1")
    task = afterwit.GoalTask(achieved=lambda seen, _: seen[:2], desired=[1, 0])
    source = source.viewed(View(3, None, source.places(task), pays_last=True))
    played = []
    for workers in (0, 1):
        with contextlib.closing(make_vector(source, 1, workers=workers)) as vector:
            played.append(Collector(vector, 0).collect(lambda *_: np.ones((1, 1)), 67))
    (own, (episode,)), (theirs, (other,)) = played
    np.testing.assert_equal(theirs.next_observation, own.next_observation)
    assert (other.length, other.reward) == (200, episode.reward)


def test_a_takeover_within_a_held_action_is_not_lost():
    class Helped(Puck):
        def step(self, action):
            *results, info = super().step(action)
            helps = {"is_intervention": self.state[0] == 1, "teleop_action": self.state[:2].copy()}
            return *results, info | helps

    env = EnvSource(Helped, view=View(3)).make()
    env.reset(seed=0)
    first, second = (env.step(np.zeros(2))[4] for _ in range(2))
    assert (first["is_intervention"], first["teleop_action"][0]) == (True, 1)
    assert not second["is_intervention"]


def test_the_repeat_follows_a_policy_into_its_env_and_into_a_new_run(tmp_path):
    options = {"steps": 40, "num_envs": 1, "hidden": 8, "eval_episodes": 0, "quiet": True}
    run = afterwit.train("a2c", "Pendulum-v1", action_repeat=4, out=tmp_path / "first", **options)
    env = afterwit.make_env(run.policy)
    assert time_limit(env) == 50
    given, own = (
        afterwit.evaluate(run.policy, one, episodes=1) for one in (gym.Wrapper(env), None)
    )
    assert (given.lengths, given.returns) == ((200,), own.returns)
    later = afterwit.train("a2c", "Pendulum-v1", init=run.dir, out=tmp_path / "later", **options)
    assert later.policy.action_repeat == 4


def test_a_named_function_is_imported_only_on_trust(tmp_path, monkeypatch):
    (tmp_path / "own_angle.py").write_text("def angle(seen, info):\n    return seen[:2]\n")
    monkeypatch.syspath_prepend(tmp_path)
    goals = {"achieved_goal": "own_angle:angle", "desired_goal": "1,0", "tolerance": 0.1}
    run = afterwit.train("her", "Pendulum-v1", steps=20, out=tmp_path / "run", **goals, **HER)
    del sys.modules["own_angle"]
    with pytest.raises(afterwit.InputError, match="--trust"):
        afterwit.evaluate(run.dir, episodes=1)
    assert "own_angle" not in sys.modules
    assert afterwit.evaluate(run.dir, episodes=1, trust=True).lengths == (200,)
