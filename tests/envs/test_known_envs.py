"""The traps of published goal envs, on the envs themselves."""

import numpy as np
import pytest

import afterwit
from afterwit.core import files
from afterwit.drivers.collection import Collector
from afterwit.envs.make import EnvSource
from afterwit.envs.vectors import make_vector
from afterwit.goals.functions import Rows
from extras import require
from on_policy import build
from replays import PLAIN, STILL, goals_of, sample
from toy_envs import QUICK

OPEN_ROOM = [[1, 1, 1, 1], [1, 0, 0, 1], [1, 1, 1, 1]]


def played(env_id, steps, act=None, **kwargs):
    """A plain HER driver that has stored so many steps, its notices, and the stock env's reward."""
    source, notices, rng = EnvSource(env_id, kwargs), [], np.random.default_rng(0)
    given = {**PLAIN, **STILL, "n_step": 1, "num_envs": 1, "hindsight_ratio": 1e9, "gamma": 0.5}
    given["sparse_reward"] = False  # So that a dense reward reaches the learner as it is.
    given["sizing"] = False  # So that any notice is about the reward.
    driver, _ = build("her", source.make, notices, **given)
    env = source.make()
    vector = make_vector(source, 1, keep_info=driver.needs_info)
    act = act or (lambda seen, _: rng.uniform(-1, 1, (1, vector.spaces.action_width)))
    collected, _ = Collector(vector, 0).collect(act, steps)
    driver.observe(collected)
    vector.close()
    return driver.buffer, collected, notices, env.get_wrapper_attr("compute_reward")


def rewards_row_by_row(compute_reward, batch):
    pairs = zip(batch.next_observation.achieved_goal, batch.observation.desired_goal, strict=True)
    return np.array([compute_reward(achieved, desired, {}) for achieved, desired in pairs])


def towards_the_goal(seen, _):
    offset = seen.desired_goal - seen.achieved_goal
    return (10 * offset - (seen.state[:, 2:] if offset.shape[1] == 2 else 0)).clip(-1, 1)


@pytest.mark.parametrize(
    "task",
    [
        "HandManipulatePen-v1",
        "HandManipulatePenRotateDense-v1",
        "HandManipulateBlock-v1",
        "HandManipulateEggRotate-v1",
        "HandReach-v3",
        "AntMaze_UMaze-v5",
    ],
)
def test_relabelled_rewards_are_the_envs_own_row_by_row(task):
    replay, _, notices, compute_reward = played(task, 200, max_episode_steps=100)
    batch = sample(replay, 500)
    assert len(set(batch.reward.tolist())) > 1
    np.testing.assert_allclose(batch.reward, rewards_row_by_row(compute_reward, batch), atol=2e-3)
    assert not any("row by row" in notice for notice in notices)


def test_the_pens_batched_reward_is_found_to_be_wrong():
    goals = goals_of(EnvSource("HandManipulatePen-v1").make())
    assert goals.reward.is_replaced
    assert goals.reward(Rows(np.eye(7)[[3]], np.eye(7)[[3]], np.full(1, None))).tolist() == [0]


@pytest.mark.parametrize("continuing", [True, False])
def test_a_maze_pays_one_and_ends_at_a_new_goal_only_if_it_would_at_a_real_one(continuing):
    replay, *_ = played("PointMaze_UMaze-v3", 600, continuing_task=continuing)
    batch = sample(replay)
    outcomes = set(zip(batch.reward.tolist(), batch.discount.tolist(), strict=True))
    assert outcomes == {(0, 0.5), (1, 0.5 * continuing)}
    assert replay.value_scale()[:2] == (0, 1 + continuing)


def test_a_goal_that_moves_within_an_episode_leaves_no_trace_in_new_rewards():
    options = {"maze_map": OPEN_ROOM, "reset_target": True}
    replay, steps, notices, reward = played("PointMaze_UMaze-v3", 300, towards_the_goal, **options)
    assert len(np.unique(steps.observation.desired_goal, axis=0)) > 3
    batch = sample(replay, 5000)
    np.testing.assert_array_equal(batch.reward, rewards_row_by_row(reward, batch))
    assert notices == []


@pytest.mark.parametrize("preset", [None, "paper"])
def test_the_ants_policy_sees_where_it_is(preset, tmp_path):
    few = {"steps": 1, "num_envs": 1, "batch_size": 2, "hidden": 4, "eval_episodes": 0}
    policy = afterwit.train("her", "AntMaze_UMaze-v5", preset=preset, out=tmp_path, **few).policy
    here, _ = EnvSource("AntMaze_UMaze-v5").make().reset(seed=0)
    assert (policy.act(here) != policy.act({**here, "achieved_goal": np.ones(2)})).any()


def test_a_mazes_success_is_read_for_the_last_step_and_for_any(tmp_path):
    kwargs = {"maze_map": OPEN_ROOM, "max_episode_steps": 150}
    run = afterwit.train(
        "her", "PointMaze_UMaze-v3", env_kwargs=kwargs, out=tmp_path, steps=3000, **QUICK
    )
    stored = [files.load_arrays(p, "replay")[0] for p in tmp_path.glob("checkpoint/replay-*")]
    assert max(piece["reward"].max() for piece in stored) == 1
    score = afterwit.evaluate(run.policy, episodes=20)
    assert score.any_step_success_rate == np.mean(np.array(score.returns) > 0) >= score.success_rate


def test_a_parking_crash_keeps_its_penalty_and_ends_under_any_goal():
    require("highway_env")
    replay, steps, _, reward = played(
        "highway_env:parking-v0", 150, lambda *_: np.array([[1, 0.1]])
    )
    assert (steps.reward < -5).any()
    batch = sample(replay, 5000)
    extra = batch.reward - rewards_row_by_row(reward, batch)
    crashed = np.isclose(extra, -5)
    assert crashed.any()
    np.testing.assert_allclose(extra[~crashed], 0, atol=1e-5)
    assert not batch.discount[crashed].any()
    assert batch.discount[~crashed & (batch.reward < -0.12)].all()


def test_panda_ends_at_a_new_goal_though_it_has_no_compute_terminated():
    require("panda_gym")
    replay, steps, *_ = played("panda_gym:PandaReach-v3", 100, towards_the_goal)
    assert steps.terminated.any()
    batch = sample(replay)
    assert set(zip(batch.reward.tolist(), batch.discount.tolist(), strict=True)) == {
        (0, 0),
        (-1, 0.5),
    }
