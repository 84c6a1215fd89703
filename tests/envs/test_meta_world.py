import importlib.metadata
import types
import warnings

import numpy as np
import pytest

from afterwit.core.errors import InputError
from afterwit.envs import meta_world, rendering
from afterwit.envs.make import EnvSource, method, time_limit
from afterwit.tools.suites import read_suite
from extras import require, require_opengl

TASKS = list(meta_world.tasks())
OPEN_SIDED = {"disassemble", "stick-push"}  # Their flags stay up past the end of the goal.


@pytest.fixture(autouse=True)
def stock_envs():
    return require("metaworld.env_dict").ALL_V3_ENVIRONMENTS


def make(task):
    return EnvSource(f"metaworld/{task}").make()


def scripted(env, task, seed, noise=0.0):
    """Yields each action of an episode of Meta-World's own policy, and what it led to."""
    policy = require("metaworld.policies").ENV_POLICY_MAP[f"{task}-v3"]()
    random = np.random.default_rng(seed)
    seen, is_over = env.reset(seed=seed)[0], False
    while not is_over:
        with warnings.catch_warnings(action="ignore"):  # Of gains that get clipped.
            action = policy.get_action(np.r_[seen["observation"], env.unwrapped._stock._target_pos])
        action = np.clip(action + noise * random.normal(size=4), -1, 1).astype(np.float32)
        seen, reward, terminated, is_over, info = env.step(action)
        assert not terminated
        yield action, seen, reward, info["success"]


def test_the_table_and_the_suite_have_every_task(stock_envs):
    assert len(TASKS) == 50
    assert {f"{task}-v3" for task in TASKS} == set(stock_envs)
    suite = [task.env for task in read_suite("MetaWorld50", {})]
    assert suite == [f"metaworld/{task}" for task in TASKS]


@pytest.mark.parametrize("task", TASKS)
def test_a_goal_is_met_when_the_envs_own_flag_is_up(task):
    env = make(task)
    for seed in range(5):  # A noisy script sometimes fails.
        start, _ = env.reset(seed=seed)
        assert env.observation_space.contains(start)
        compute_reward = method(env, "compute_reward")
        assert compute_reward(start["achieved_goal"], start["desired_goal"], None) == -1
        steps = [
            (*step, task != "stick-push" or env.unwrapped._stock.touching_main_object)
            for step in scripted(env, task, seed, noise=0.1)
        ]
        _, seen, rewards, flags, is_held = zip(*steps, strict=True)
        assert len(flags) == 200
        achieved, desired = (
            np.array([one[key] for one in seen]) for key in ("achieved_goal", "desired_goal")
        )
        assert (desired == start["desired_goal"]).all()
        np.testing.assert_array_equal(compute_reward(achieved, desired, None), rewards)
        met, flags = np.array(rewards) == 0, np.array(flags)
        if task in OPEN_SIDED:
            flags &= achieved[:, 2] <= desired[:, 2] + 0.05
        np.testing.assert_array_equal(met & is_held, flags)  # No goal can say that it is held.
        if met.any():
            break
    assert met.any()


@pytest.mark.parametrize("task", TASKS)
def test_an_episode_is_the_stock_envs_to_the_bit_whatever_came_before(task, stock_envs):
    env = make(task)
    env.reset(seed=7)
    for _ in range(20):
        env.step(np.array([0.3, 1, -1, 1], np.float32))
    start, _ = env.reset(seed=0)
    stock = stock_envs[f"{task}-v3"]()
    stock._set_task_called, stock._last_rand_vec = True, env.unwrapped._stock._last_rand_vec
    expected = stock.reset()[0][:36]
    is_stale = np.isin(np.arange(36), [4, 22]) & (task == "window-close")
    np.testing.assert_array_equal(start["observation"][~is_stale], expected[~is_stale])
    for step, (action, seen, _, flag) in enumerate(scripted(env, task, seed=0)):
        expected, *_, info = stock.step(action)
        fresh = ~is_stale | (step > 0)
        np.testing.assert_array_equal(seen["observation"][fresh], expected[:36][fresh])
        assert flag == bool(info["success"])


def test_a_seed_fixes_the_placements_and_each_reset_draws_new_ones():
    def starts(env, seed):
        seen = [env.reset(seed=seed)[0], env.reset()[0], env.reset()[0]]
        return np.array([np.r_[one["observation"][4:6], one["desired_goal"]] for one in seen])

    env = make("pick-place")
    first, other = starts(env, 3), starts(env, 4)
    np.testing.assert_array_equal(starts(env, 3), first)
    np.testing.assert_array_equal(starts(make("pick-place"), 3), first)
    assert len(np.unique(np.r_[first, other])) == 2 * first.size


@pytest.mark.parametrize(
    ("task", "gap", "reward"),
    [
        ("push", [0.03, 0.03, 0.02], 0),
        ("push", [0.03, 0.03, 0.03], -1),
        ("door-open", [0.07, 9, 9], 0),
        ("assembly", [0.014, 0.014, 0.049], 0),
        ("assembly", [0.015, 0.015, 0], -1),
        ("stick-pull", [0.049, 0.039, 0.059, 0.11, 0, 0], 0),
        ("stick-pull", [0, 0.041, 0, 0, 0, 0], -1),
        ("stick-pull", [0, 0, 0, 0.1, 0.1, 0], -1),
    ],
)
def test_balls_cylinders_and_boxes(task, gap, reward):
    assert make(task).unwrapped.compute_reward(np.array(gap), np.zeros(len(gap)), None) == reward


def test_the_protocol_is_declared():
    env = make("reach")
    assert (time_limit(env), method(env, "default_action_repeat")) == (200, 2)


def test_a_wrong_name_gets_the_nearest():
    with pytest.raises(InputError, match="did you mean 'metaworld/pick-place'"):
        make("pick-place-v3")


@pytest.mark.parametrize("versions", [[], ["3.0.0"]])
def test_a_missing_or_older_package_gets_the_install_command(versions, monkeypatch):
    found = [types.SimpleNamespace(version=version) for version in versions]
    monkeypatch.setattr(importlib.metadata, "distributions", lambda name: found)
    with pytest.raises(InputError, match=r"run: pip install --no-deps metaworld==3\.1\.1$"):
        make("pick-place")


def test_it_draws_itself_and_drawing_changes_no_step():
    require_opengl()
    action, unseen = np.ones(4, np.float32), make("push")
    source = EnvSource("metaworld/push", {"width": 64, "height": 48})
    with rendering.opened(source, "rgb_array") as env:
        env.reset(seed=0), unseen.reset(seed=0)
        picture = rendering.frame(env)
        after = env.step(action)[0]["observation"]
    assert picture.shape == (48, 64, 3)
    assert picture.std() > 10
    np.testing.assert_array_equal(after, unseen.step(action)[0]["observation"])
