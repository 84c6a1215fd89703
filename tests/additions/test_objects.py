from types import SimpleNamespace

import numpy as np
import pytest

import afterwit
from afterwit.additions.curriculum import later_turn
from afterwit.additions.survey import settling_steps
from afterwit.goals.objects import Objects, find_objects
from extras import require
from hard_envs import Crane, crane
from replays import episode, replay_for, sample
from toy_envs import QUICK


@pytest.mark.parametrize(
    ("misses", "turn"),
    [([0.6, 9, 9], 0), ([0.4, 0.6, 9], 1), ([0, 0.4, 0.6], 2), ([0.1, 0.4, 0.2], 1)],
)
def test_the_turn_is_the_first_object_that_is_out_of_place_or_else_the_farthest(misses, turn):
    assert Objects(3).turn(np.outer(misses, [0.6, 0.8]).ravel()) == turn


@pytest.mark.parametrize("count", range(1, 8))
def test_objects_that_are_all_in_place_meet_the_goal(count):
    assert np.linalg.norm(np.full(count, Objects(count).tolerance)) < 1 + 1e-9


def test_the_object_whose_turn_it_is_comes_first_and_the_robot_stays_put():
    objects, turns = Objects(3, (1, 3, 5)), np.array([0, 2])
    assert objects.state_in_turn(np.tile(np.arange(8), (2, 1)), turns).tolist() == [
        [0, 1, 2, 3, 4, 5, 6, 7],
        [0, 5, 6, 1, 2, 3, 4, 7],
    ]
    assert objects.in_turn(np.arange(6), np.array(1)).tolist() == [2, 3, 4, 5, 0, 1]


def test_objects_are_found_only_where_the_state_lists_like_things_apart():
    robot, first, second, speeds = np.random.default_rng(0).normal(size=(4, 200, 3))

    def found(first, second, between=speeds, tolerance=(0.1,) * 6):
        state = np.c_[robot, first, between, second, speeds]
        return find_objects(state, np.c_[first, second], np.array(tolerance))

    assert found(first, second) == Objects(2, (3, 9))
    assert found(first, second, between=speeds[:, :0]) == Objects()
    assert found(first, 5 * second) == Objects()
    assert found(first, second + 50) == Objects()
    assert found(first, second, tolerance=[0.1] * 3 + [0.5] * 3) == Objects()


def test_a_drop_at_the_start_of_most_episodes_is_settling_and_a_rare_push_is_not():
    drop, push, rest = np.array([[1, 1, 0, 0, 0, 0], [0, 0, 0, 1, 0, 0], [0] * 6])
    assert settling_steps([drop, drop, drop + push, rest]) == 2
    assert settling_steps([push, rest, rest]) == 0
    assert settling_steps([np.r_[np.ones(9), 0, 1, 0]] * 3) == 9  # It slides on, and stops.


def replayed(path, goal, **options):
    """For each step of the path, its goal and reward."""
    replay = replay_for(crane(), goal_objects=2, n_step=1, prediction_weight=0, **options)
    replay.add(episode(Crane(), 0, path, goal))
    batch = sample(replay, 50)
    rows = np.unique(batch.observation.state[:, 1], return_index=True)[1]
    return batch.observation.desired_goal[rows], batch.reward[rows]


def test_a_hindsight_goal_is_for_the_object_that_moves():
    path = [[0, 0, x, 0] for x in (0, 0.7, 1)]
    goals, rewards = replayed(path, [5, 5, 5, 5], hindsight="final", hindsight_ratio=1e9)
    assert goals.tolist() == [[0, 0, 1, 0]] * 2
    # One object has half of the tolerance of 0.4, so a miss of 0.3 is a miss.
    assert rewards.tolist() == [-1, 0]


@pytest.mark.parametrize(("settling_steps", "expected"), [(0, [-1.5, -2, -1]), (1, [-1, -2, -1])])
def test_a_real_goal_keeps_its_turn_and_moving_another_object_costs(settling_steps, expected):
    path = [[0, 0, x, 0] for x in (0, 0.1, 1, 1)]
    goals, rewards = replayed(path, [5, 5, 9, 9], hindsight="none", settling_steps=settling_steps)
    np.testing.assert_allclose(goals, [[5, 5, x, 0] for x in (0, 0.1, 1)])
    np.testing.assert_allclose(rewards, expected, rtol=0.05)  # The tolerance is probed.


def test_progress_is_that_of_the_object_whose_turn_it_is():
    path = [[x, 0, 5, 5] for x in (0, 1, 2, 4, 3)]  # Towards its goal at 3.4, past it, and back.
    options = {"hindsight": "none", "progress_bonus": 0.5, "movement_share": 1e-9}
    rewards = replayed(path, [3.4, 0, 9, 9], **options)[1]
    # The top speed is 1.1, which is the 70% quantile of 1, 1, 1 and 2.
    np.testing.assert_allclose(rewards + 1, 0.5 * np.array([1, 1, 0.8, 0.2]) / 1.1, rtol=1e-4)


@pytest.mark.parametrize(("first_goal", "gap"), [(9, 0.8), (0.8, 3.2)])
def test_a_lasting_bonus_draws_the_tip_to_the_object_whose_turn_it_is(first_goal, gap):
    options = {"hindsight": "none", "approach_bonus": 0.7, "carry_bonus": 0.1}
    options |= {"approach_from": (0,), "approach_to": (10,), "movement_share": 1e-9}
    replay = replay_for(crane(), goal_objects=2, n_step=1, prediction_weight=0, **options)
    for _ in range(200):  # Until all but its lasting part has faded. The tip is at 0.
        replay.add(episode(Crane(), 0, [[0.8, 0, 3.2, 0]] * 2, [first_goal, 0, 9, 9]))
    expected = 0.5 * (1 - np.log(gap / 0.2) / np.log(32))
    np.testing.assert_allclose(sample(replay, 5).reward + 1, expected, atol=0.01)


def test_a_place_is_as_familiar_whichever_object_went_there_and_wherever_the_other_lay():
    replay = replay_for(crane(), goal_objects=2, novelty_bonus=0.8)
    path = [[0, 0, 2, 2], [1, 1, 2, 2], [0, 0, 2, 2], [0, 0, 1, 1], [0, 0, 2, 2], [0, 0, 3, 3]]
    replay.add(episode(Crane(), 0, path, [0, 0, 2, 2]))
    middle, first, again, second, outside = replay.at(np.arange(5)).take("cell")
    assert middle == again
    assert len({middle, first, second, outside}) == 4
    assert outside == 0


def test_practice_starts_at_any_turn_and_leaves_the_objects_before_it_where_they_are():
    practice = SimpleNamespace(achieved_goal=np.zeros(6), desired_goal=np.ones(6))
    rng = np.random.default_rng(0)
    goals = {tuple(later_turn(3, practice, rng)) for _ in range(50)}
    assert goals == {(1, 1, 1, 1, 1, 1), (0, 0, 1, 1, 1, 1), (0, 0, 0, 0, 1, 1)}


def test_sizing_finds_the_objects_and_a_saved_or_exported_policy_takes_them_in_turn(tmp_path):
    run = afterwit.train("her", crane, out=tmp_path, steps=200, quiet=True, **QUICK)
    assert "A goal places 2 objects" in run.policy.info["measured"]
    seen = crane().reset(seed=0)[0]
    second_turn = seen | {"desired_goal": np.r_[seen["achieved_goal"][:2], 1, 1]}
    other_second = seen | {"desired_goal": np.r_[seen["desired_goal"][:2], 1, 1]}
    policy = afterwit.load(tmp_path)
    np.testing.assert_allclose(policy.act(other_second), run.policy.act(seen), atol=1e-7)

    runtime = require("onnxruntime")
    afterwit.export(tmp_path, out=tmp_path / "policy.onnx")
    session = runtime.InferenceSession(tmp_path / "policy.onnx")
    for one in (seen, second_turn):
        inputs = {part.name: np.float32(one[part.name][None]) for part in session.get_inputs()}
        np.testing.assert_allclose(session.run(None, inputs)[0][0], policy.act(one), atol=1e-5)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"goal_objects": 3}, "must divide the 4 numbers"),
        ({"goal_objects": 2, "object_states": (2, 8)}, "leave room"),
        ({"goal_objects": 2, "object_states": (6, 2)}, "rising"),
        ({"goal_objects": 2, "goal_direction": False}, "needs goal_direction"),
        ({"goal_objects": 2, "goal_periods": (0, 0, 0, 6)}, "goal_periods"),
    ],
)
def test_settings_that_do_not_fit_several_objects_are_refused(tmp_path, options, cause):
    with pytest.raises(afterwit.InputError, match=cause):
        afterwit.train("her", crane, out=tmp_path, **QUICK | options)
