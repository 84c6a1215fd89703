"""What the learner gets from a declared task, and from the sparse form of a dense reward."""

import json
import sys

import gymnasium as gym
import numpy as np
import pytest

import afterwit
from afterwit import GoalTask, InputError
from afterwit.core.settings import Settings
from afterwit.data.demonstrations import Demonstrations, DemoSettings
from afterwit.formats import trees
from replays import episode, goals_of, replay_for, sample
from toy_envs import QUICK, Point, point, steer


def distance(achieved, desired):
    return np.linalg.norm(achieved - desired, axis=-1)


def pays_three(achieved, desired, info):
    return 3.0 * (distance(achieved, desired) < 0.5)


def is_near(achieved, desired, info):
    return distance(achieved, desired) < 0.5


TASK = GoalTask(reward=pays_three, terminated=is_near, tolerance=0.5)


def bare(**options):
    """The point, with no compute_reward in sight."""

    class Bare(gym.Env):
        def __init__(self):
            inner = Point(dense=True, **options)
            self.observation_space, self.action_space = inner.observation_space, inner.action_space
            self.reset, self.step = inner.reset, inner.step

    return gym.wrappers.TimeLimit(Bare(), 20)


def along_x(env, *places, goal=0.0, **options):
    return episode(env, 0, [[x, 0] for x in (9, *places)], [goal, 0], **options)


def outcomes(replay):
    """The reward and the discount of each step, in their order."""
    batch = sample(replay)
    times, first = np.unique(batch.observation.state[:, 1], return_index=True)
    assert times.tolist() == list(range(len(times)))
    return batch.reward[first].tolist(), batch.discount[first].tolist()


def real_steps(env, *episodes, **settings):
    replay = replay_for(env, hindsight="none", n_step=1, **settings)
    for one in episodes:
        replay.add(one)
    return replay


def test_a_tolerance_makes_a_goal_env_of_one_with_no_compute_reward():
    with pytest.raises(InputError, match=r"has none.*--tolerance"):
        goals_of(bare())
    replay = real_steps(bare(), along_x(Point(dense=True), 2, 0.31, 0.29), tolerance=0.3)
    assert outcomes(replay) == ([-1, -1, 0], [0.5] * 3)


@pytest.mark.parametrize("tolerance", [[0.1, np.inf], "0.1,inf", np.array([0.1, 1e9])])
def test_each_number_of_a_goal_may_have_its_own_tolerance(tolerance):
    steps = episode(Point(), 0, [[9, 9], [0.09, 7], [0.11, 0]], [0, 0])
    assert outcomes(real_steps(bare(), steps, tolerance=tolerance))[0] == [0, -1]


def test_real_and_relabelled_steps_get_the_declared_task_whatever_step_paid():
    replay = replay_for(Point(), task=TASK, n_step=1)
    replay.add(along_x(Point(), 2, 0.4, 0.1, 1))
    batch = sample(replay)
    near = is_near(batch.next_observation.achieved_goal, batch.observation.desired_goal, None)
    assert set(near[batch.observation.desired_goal[:, 0] == 0]) == {True, False}
    np.testing.assert_array_equal(batch.reward, 3 * near)
    np.testing.assert_array_equal(batch.discount, 0.5 * ~near)
    assert replay.value_scale()[:2] == (0, 3)


def test_what_is_declared_is_not_searched_for():
    asked = []

    class Untouchable(Point):
        def compute_reward(self, *arguments):
            pytest.fail("compute_reward was called")

        compute_terminated = compute_reward

    def reward(achieved, desired, info):
        asked.append(np.abs([achieved, desired]).max())
        return pays_three(achieved, desired, None)

    goals = goals_of(Untouchable(), task=GoalTask(reward, tolerance=0.4))
    assert (goals.hit, goals.miss, *goals.tolerance) == pytest.approx((3, 0, 0.4, 0.4))
    assert max(asked) < 3


def test_a_tolerance_that_is_left_out_is_found_from_the_declared_reward():
    np.testing.assert_allclose(goals_of(bare(), task=GoalTask(pays_three)).tolerance, 0.5, 1e-4)


def test_a_declared_termination_alone_keeps_the_envs_reward():
    replay = real_steps(Point(), along_x(Point(), 2, 0.4, 0.1), task=GoalTask(terminated=is_near))
    assert outcomes(replay) == ([-1, -1, 0], [0.5, 0, 0])


def test_the_envs_own_success_is_no_failure_under_a_tighter_tolerance():
    steps = along_x(Point(), 2, 0.1, ends=True)
    assert outcomes(real_steps(Point(), steps, tolerance=0.05)) == ([-1, -1], [0.5, 0.5])


def test_failing_never_pays_under_a_declared_task():
    steps = along_x(Point(), 2, 1, crash=True)
    assert outcomes(real_steps(bare(), steps, tolerance=0.3)) == ([-1, -2], [0.5, 0])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        *(({"tolerance": bad}, "above 0") for bad in (0, -1, "x", np.nan, np.inf, [], True, {})),
        ({"tolerance": [1, 1, 1]}, "3 numbers, a goal 2"),
        ({"tolerance": 1, "task": TASK}, "its task's 0.5"),
        ({"tolerance": 1, "sparse_reward": False}, "cannot be off"),
        ({"task": pays_three}, "must be an afterwit.GoalTask"),
        ({"task": "toy_envs:NOTHING"}, "toy_envs:NOTHING"),
        ({"task": GoalTask(lambda a, d, info: info["force"])}, r"^reward\(.*KeyError"),
    ],
)
def test_a_bad_declaration_is_refused(given, message):
    with pytest.raises(InputError, match=message):
        goals_of(Point(), **given)


class Tiring(Point):
    def compute_reward(self, achieved, desired, info):
        return np.exp(-distance(achieved, desired)) - info.get("effort", 0)


@pytest.mark.parametrize("given", [{"tolerance": 0.15}, {"sparse_reward": True}])
def test_the_sparse_form_keeps_the_terms_that_no_goal_changes(given):
    env, infos = Tiring(), [{"effort": 0.25}, {"effort": 0.5}, {}, {}]
    steps = along_x(env, 0.16, 0.14, 0.14, 2, crash=True, infos=infos)
    rewards, discounts = outcomes(real_steps(env, steps, **given))
    assert rewards == pytest.approx([-1.25, -0.5, 0, -1 - 5 - 1], abs=1e-5)
    assert discounts == [0.5, 0.5, 0.5, 0]


@pytest.mark.parametrize("first", [0.01, 0.9])
def test_the_success_flag_corrects_the_first_threshold_on_old_steps_too(first):
    env, settings = Point(dense=True), {"sparse_reward": True, "first_threshold": first}
    replay = real_steps(env, along_x(env, 0.8, 0.5), **settings)
    for _ in range(2):
        replay.add(along_x(env, 0.8, 0.5, 0.151, 0.149, 0.1))
    batch = sample(replay)
    np.testing.assert_array_equal(batch.reward, -1.0 * (batch.observation.state[:, 1] < 3))
    np.testing.assert_allclose(replay.task.tolerance, 0.15, atol=1.1e-3)
    assert replay.task.notices[1:] == ["The env's successes show that a goal is met within 0.15."]
    resumed = trees.restore(real_steps(env, **settings), trees.to_arrays(replay))
    np.testing.assert_array_equal(resumed.task.tolerance, replay.task.tolerance)


def test_a_threshold_keeps_the_rewards_geometry():
    class Weighted(Point):
        def compute_reward(self, achieved, desired, info):
            return -(((achieved - desired) ** 2) @ [1, 0])

    goals = goals_of(Weighted(), sparse_reward=True, first_threshold=0.04)
    np.testing.assert_allclose(goals.tolerance, [0.2, np.inf], rtol=1e-3)


@pytest.mark.parametrize(
    ("places", "flags", "tolerance"),
    [
        ([0.5, 0.1, 0.9], [0, 1, 1], 0.3),  # It stays on.
        ([0.01, 0.1, 0.1], [0, 0, 1], 0.1),  # The goal must be held.
        ([0.5, 0.001, 0.001], [0, 0, 0], 0.3 / 8),  # It is never set.
        ([0.5, 0.001, 0.001], [np.nan] * 3, 0.3),
    ],
)
def test_a_flag_that_is_no_plain_threshold_does_little_harm(places, flags, tolerance):
    env = Point(dense=True)
    steps = along_x(env, *places)._replace(success=np.array(flags, float)[:, None])
    replay = real_steps(env, steps, sparse_reward=True, first_threshold=0.3)
    np.testing.assert_allclose(replay.task.tolerance, tolerance, rtol=1e-3)


def test_with_no_flag_an_ending_near_the_goal_is_a_success_and_a_far_one_a_failure():
    env, settings = Point(dense=True), {"sparse_reward": True, "first_threshold": 0.01}
    steps = along_x(env, 0.2, 0.14, ends=True)
    steps = steps._replace(success=steps.success * np.nan)
    assert outcomes(real_steps(env, steps, **settings)) == ([-1, 0], [0.5, 0])
    far = along_x(env, 0.2, 0.9)._replace(success=steps.success, terminated=steps.terminated)
    assert outcomes(real_steps(env, far, **settings)) == ([-1, -2], [0.5, 0])


def test_check_takes_a_task():
    assert not afterwit.check(bare()).ok
    checkup = afterwit.check(bare(), task=GoalTask(tolerance=0.2))
    assert checkup.ok
    assert "0 within 0.2 of the goal, else -1" in str(checkup)


def test_a_task_object_is_passed_again_to_resume_and_logs_stay_the_envs_own(tmp_path):
    afterwit.train("her", bare, task=TASK, out=tmp_path, steps=80, quiet=True, **QUICK)
    with pytest.raises(InputError, match=r"task .* pass it again"):
        afterwit.resume(tmp_path, env=bare, steps=120)
    with pytest.raises(InputError, match=r"tolerance is 0\.5"):
        afterwit.resume(tmp_path, env=bare, steps=120, task=GoalTask(tolerance=0.1))
    assert afterwit.resume(tmp_path, env=bare, steps=120, task=TASK, quiet=True).steps == 120
    returns = np.loadtxt(tmp_path / "0.monitor.csv", delimiter=",", skiprows=2, usecols=0)
    assert (returns < 0).all()


def test_a_dense_run_records_its_tolerance_and_resumes_exactly(tmp_path):
    given = {"env_kwargs": {"dense": True}, "steps": 600, "quiet": True, **QUICK}
    whole = afterwit.train("her", "toy_envs:Point-v0", out=tmp_path / "a", **given)
    afterwit.train("her", "toy_envs:Point-v0", out=tmp_path / "b", callback=lambda _: True, **given)
    resumed = afterwit.resume(tmp_path / "b", quiet=True)
    seen, _ = Point().reset(seed=0)
    np.testing.assert_array_equal(resumed.policy.act(seen), whole.policy.act(seen))
    params = json.loads((tmp_path / "b" / "params.json").read_text())
    assert (params["sparse_reward"], params["goal_direction"]) == (True, True)
    assert params["learned_tolerance"] == pytest.approx([0.15] * 2, abs=0.02)


def test_a_named_task_that_came_with_a_run_is_imported_only_on_trust(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(sys, "path", sys.path[:])
    (tmp_path / "own_task.py").write_text("import afterwit\nT = afterwit.GoalTask(tolerance=0.2)")
    given = {"task": "own_task:T", "steps": 40, "quiet": True, **QUICK}
    afterwit.train("her", "toy_envs:Point-v0", out="run", **given)
    del sys.modules["own_task"]
    (tmp_path / "own_task.py").rename(tmp_path / "run" / "own_task.py")
    monkeypatch.chdir("run")
    with pytest.raises(InputError, match=r"own_task.*--trust"):
        afterwit.resume(".", steps=80)
    assert "own_task" not in sys.modules
    assert afterwit.resume(".", steps=80, trust=True, quiet=True).policy.info["tolerance"] == 0.2


@pytest.mark.parametrize("given", [{"tolerance": 0.15}, {"sparse_reward": True}, {"task": TASK}])
def test_demonstrations_are_paid_by_the_learners_task(given, tmp_path):
    afterwit.record(steer, lambda: point(dense=True), episodes=5, seed=0, out=tmp_path / "d.npz")
    env = point(dense=True)
    replay = replay_for(
        env.unwrapped, hindsight="none", n_step=1, demos=tmp_path / "d.npz", **given
    )
    settings = Settings([DemoSettings], {"demos": tmp_path / "d.npz"})
    for one in Demonstrations.of(settings, env).with_rewards(replay.task):
        replay.add(one.at((slice(None), None)))
    batch = sample(replay)
    away = distance(batch.next_observation.achieved_goal, batch.observation.desired_goal)
    expected = 3.0 * (away < 0.5) if "task" in given else -1.0 * (away > 0.15)
    is_clear = abs(away - 0.15) > 0.03  # Five episodes bracket the tolerance only so well.
    np.testing.assert_array_equal(batch.reward[is_clear], expected[is_clear])
