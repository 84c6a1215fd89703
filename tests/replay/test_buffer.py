import time

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from afterwit import InputError
from afterwit.algorithms.her import Strategy
from point_forms import Effort, Ending
from replays import episode, replay_for, sample
from toy_envs import Point

ENVS = {
    "continuing": Point,
    "ending": Ending,
    "dense and ending": lambda: Ending(dense=True),
    "reads info": lambda: Effort("sequence"),
}


@settings(max_examples=80, deadline=None, derandomize=True, phases=[Phase.generate])
@given(
    seed=st.integers(0, 999),
    n_step=st.integers(1, 4),
    capacity=st.integers(12, 90),
    kind=st.sampled_from(sorted(ENVS)),
    strategy=st.sampled_from(["future", "final", "episode", "random", "none"]),
    prioritised=st.booleans(),
)
def test_batches_agree_with_a_naive_walk(seed, n_step, capacity, kind, strategy, prioritised):
    """Unequal episodes, moving goals, crashes, blow-ups, cut cycles, and a ring that wraps."""
    rng, env = np.random.default_rng(seed), ENVS[kind]()
    options = {"n_step": n_step, "hindsight": strategy, "prioritised_replay": prioritised}
    replay = replay_for(env, capacity=capacity, **options)
    stored = {}
    for number in range(20):
        length = rng.integers(1, 10)
        path = rng.integers(0, 4, (length + 1, 2)) / 4
        goals = 5 + rng.integers(0, 2, (length + 1, 2)).astype(float)  # Never on the path.
        infos = [{"effort": effort} for effort in rng.random(length).tolist()]
        crash, broken = rng.random() < 0.3, number % 7 == 3
        if rng.random() < 0.5:
            goals[-2:] = path[-1]
        steps = episode(
            env, number, path, goals, crash=crash, ends=env.ends, broken=broken, infos=infos
        )
        cut = rng.integers(length + 1)
        for part in (slice(cut), slice(cut, None)):
            replay.add(steps.at(part))
        if not broken:
            stored[number] = path, goals, crash, infos
    living = [(n, t) for n, (path, *_) in stored.items() for t in range(len(path))][-capacity:]
    outcomes = [(n, t + 1) for n, t in living if (n, t + 1) in living]

    _, (rows,) = replay.sample(rng, 1, 200, 0)
    drawn, sampler = replay.at(rows), replay.sampler
    new_goals = Strategy(strategy)(drawn, None, rng)
    relabelled = rng.random(200) < 0.8 * (strategy != "none")
    batch = sampler.transitions(drawn, new_goals, relabelled, rng)
    for row, (number, start) in enumerate(batch.observation.state.astype(int).tolist()):
        assert (number, start + 1) in outcomes
        path, goals, crash, infos = stored[number]
        if relabelled[row]:
            sources = {
                "future": [(n, t) for n, t in outcomes if n == number and t > start],
                "final": [(number, len(path) - 1)],
                "episode": [(n, t) for n, t in outcomes if n == number],
                "random": outcomes,
            }[strategy]
            assert new_goals[row].tolist() in [stored[n][0][t].tolist() for n, t in sources]
            goals = np.broadcast_to(new_goals[row], path.shape)
        total, discount, now = 0.0, 1.0, start
        while now < min(start + n_step, len(path) - 1) and discount:
            reward = env.compute_reward(path[now + 1], goals[now], infos[now])
            crashed = crash and now == len(path) - 2
            total += discount * (reward - 5 * crashed)
            met = (path[now + 1] == goals[now]).all()
            discount *= 0 if crashed or (env.ends and met) else 0.5
            now += 1
        assert batch.reward[row] == pytest.approx(total, abs=1e-5)
        assert batch.discount[row] == discount
        assert batch.observation.desired_goal[row].tolist() == goals[start].tolist()
        assert batch.next_observation.state[row].tolist() == [number, now]
        assert batch.next_observation.desired_goal[row].tolist() == goals[now].tolist()
        assert batch.action[row] == pytest.approx([number / 1000, start / 1000])
        assert batch.state_change[row].tolist() == [0, 1]


@pytest.mark.parametrize(
    ("options", "real_share"),
    [
        ({"hindsight_ratio": 4}, 0.2),
        ({"hindsight_ratio": 1}, 0.5),
        ({"hindsight": "none"}, 1),
        ({"hindsight_ratio": 4, "real_goal_share": 0.5}, 0.6),
    ],
)
def test_the_share_of_real_goals(options, real_share):
    replay = replay_for(Point(), **options)
    replay.add(episode(Point(), 0, [[t, 0] for t in range(11)], [-9, -9]))
    goals = sample(replay, 20_000).observation.desired_goal
    assert np.mean(goals[:, 0] == -9) == pytest.approx(real_share, abs=0.015)


@pytest.mark.parametrize(
    ("strategy", "weights"),
    [
        ("future", [0, 0, 1, 1, 1, 0, 0]),  # The step's own outcome is among them.
        ("final", [0, 0, 0, 0, 1, 0, 0]),
        ("episode", [0, 1, 1, 1, 1, 0, 0]),
        ("random", [0, 1, 1, 1, 1, 0, 1]),
        (lambda steps, _: steps.achieved_goal(steps.index + 2), [0, 0, 0, 1, 0, 0, 0]),
        (lambda steps, _: steps.achieved_goal(steps.episode_length + 9), [0, 0, 0, 0, 1, 0, 0]),
    ],
)
def test_where_each_strategy_finds_goals_for_step_1(strategy, weights):
    replay = replay_for(Point(), hindsight=strategy, hindsight_ratio=1e9)
    replay.add(episode(Point(), 0, [[t, 0] for t in range(5)], [-9, -9]))
    replay.add(episode(Point(), 1, [[5, 0], [6, 0]], [-9, -9]))
    seen = sample(replay, 40_000).observation
    from_step_1 = seen.desired_goal[seen.state[:, 1] == 1, 0].astype(int)
    shares = np.bincount(from_step_1, minlength=7) / len(from_step_1)
    np.testing.assert_allclose(shares, np.divide(weights, sum(weights)), atol=0.02)


@pytest.mark.parametrize("prize", [10, -0.5])
def test_what_step_adds_for_the_real_goal_is_not_paid_for_missing_a_new_one(prize):
    env = Ending()
    replay = replay_for(env, hindsight="episode", hindsight_ratio=1e9, n_step=1)
    steps = episode(env, 0, [[0, 0], [1, 0], [2, 0]], [2, 0], ends=True)
    replay.add(steps._replace(reward=steps.reward + prize * steps.terminated))
    assert set(sample(replay).reward.tolist()) == {-1, 0}


def test_rounding_does_not_turn_a_dense_success_into_a_failure():
    env = Ending(dense=True)
    replay = replay_for(env, hindsight=lambda steps, _: steps.achieved_goal(0), hindsight_ratio=1e9)
    steps = episode(env, 0, [[0, 0], [1, 0]], [1.1, 0], ends=True)
    replay.add(steps._replace(reward=steps.reward - 1e-7))
    assert sample(replay).discount.all()


def test_an_ending_after_holding_the_goal_is_not_copied_to_missed_goals():
    replay = replay_for(Point(), hindsight="episode", hindsight_ratio=1e9, n_step=1)
    replay.add(episode(Point(), 0, [[0, 0], [1, 0], *[[2, 0]] * 4], [2, 0], ends=True))
    batch = sample(replay)
    last, missed = batch.observation.state[:, 1] == 4, batch.reward == -1
    np.testing.assert_array_equal(batch.discount == 0, last & ~missed)


def test_a_crash_that_overrides_a_dense_reward_is_no_met_goal():
    class Overridden(Point):
        def compute_reward(self, achieved, desired, info):
            return -9.0 if info.get("crashed") else -np.linalg.norm(achieved - desired)

    env = Overridden()
    replay = replay_for(env, hindsight_ratio=1e9, n_step=1)
    steps = episode(
        env, 0, [[0, 0], [1, 0], [2, 0]], [9, 9], crash=True, infos=[{}, {"crashed": 1}]
    )
    replay.add(steps._replace(success=steps.success * np.nan))
    batch = sample(replay)
    np.testing.assert_array_equal(batch.discount == 0, batch.observation.state[:, 1] == 1)


def test_a_compute_terminated_that_step_contradicts_is_ignored():
    env = Ending(dense=True)
    replay = replay_for(env, hindsight_ratio=1e9)
    replay.add(episode(env, 0, np.zeros((5, 2)), [0, 0]))
    assert sample(replay).discount.all()


def test_jitter_leaves_an_ignored_number_alone():
    class OnlyX(Point):
        def compute_reward(self, achieved, desired, info):
            return -1.0 * (np.abs(achieved - desired)[..., 0] > 0.3)

    replay = replay_for(OnlyX(), hindsight_ratio=1e9, goal_jitter=1)
    for number in range(5):
        replay.add(episode(OnlyX(), number, np.zeros((5, 2)), [9, number]))
    assert not sample(replay).observation.desired_goal.any()


def test_goals_that_were_already_met_are_swapped():
    replay = replay_for(Point(), hindsight_ratio=1e9, swap_met_goals=0.7)
    replay.add(episode(Point(), 0, np.zeros((11, 2)), [-9, -9]))
    goals = sample(replay, 20_000).observation.desired_goal
    assert np.mean(goals[:, 0] == -9) == pytest.approx(0.7, abs=0.015)


def one_move(env, movement, still_episodes):
    """Only step 11 of the last episode moves the achieved goal."""
    replay = replay_for(env, hindsight="none", n_step=1, **movement)
    for number in range(still_episodes):
        replay.add(episode(env, number, np.zeros((21, 2)), [9, 9]))
    replay.add(episode(env, 99, [[0, 0]] * 12 + [[1, 0]] * 9, [9, 9]))
    return replay


def test_the_movement_share_comes_from_the_steps_before_a_move():
    movement = {"movement_share": 1}
    states = sample(one_move(Point(), movement, 3)).observation.state
    assert set(map(tuple, states.tolist())) == {(99, t) for t in range(4, 12)}


@pytest.mark.parametrize(("still_episodes", "fade"), [(3, 1), (1, 0.8), (0, 0)])
def test_the_movement_bonus_fades_and_follows_the_rewards_scale(still_episodes, fade):
    movement = {"movement_bonus": 0.5}
    batch = sample(one_move(Point(miss=-10), movement, still_episodes))
    moving = (batch.observation.state == [99, 11]).all(axis=1)
    np.testing.assert_allclose(batch.reward, np.where(moving, -10 + 5 * fade, -10))


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        (Point(), (-20, 0, 1)),
        (Point(miss=0, hit=1), (0, 20, 1)),
        (Ending(miss=0, hit=1), (0, 1, 0.05)),
        (Ending(), (-20, 0, 1)),
    ],
)
def test_bounds_on_q_follow_the_reward(env, expected):
    assert replay_for(env, gamma=0.95).value_scale() == pytest.approx(expected)


def test_the_upper_bound_allows_for_a_reward_for_staying_alive():
    env = Ending(miss=0, hit=1)
    replay = replay_for(env, gamma=0.95)
    steps = episode(env, 0, [[0, 0], [1, 0], [2, 0]], [2, 0], ends=True)
    replay.add(steps._replace(reward=steps.reward + 0.1))
    assert replay.value_scale().highest == pytest.approx(0.1 / 0.05)  # More than the goal's 1.1.


def test_a_crash_counts_once_in_the_lower_bound():
    replay = replay_for(Point(miss=-0.1), gamma=0.95)
    replay.add(episode(Point(miss=-0.1), 0, np.zeros((3, 2)), [9, 9], crash=True))
    assert replay.value_scale().lowest == pytest.approx(-5.1)


def test_a_dense_rewards_unit_is_its_deviation():
    replay = replay_for(Point(dense=True))
    replay.add(episode(Point(dense=True), 0, [[0, 0], [100, 0], [700, 0]], [0, 0]))
    assert replay.value_scale().unit == pytest.approx(300)


def test_an_ending_at_the_goal_is_inferred_from_real_episodes():
    env = Point(ends=True)
    replay = replay_for(env, n_step=1, hindsight_ratio=1e9)
    replay.add(episode(env, 0, [[0, 0], [1, 0], [2, 0]], [2, 0], ends=True))
    batch = sample(replay)
    assert set(zip(batch.reward.tolist(), batch.discount.tolist(), strict=True)) == {
        (0, 0),
        (-1, 0.5),
    }


def test_an_endless_episode_is_learned_from_in_pieces():
    replay = replay_for(Point(), buffer_size=5000)
    replay.add(episode(Point(), 0, np.zeros((3001, 2)), [9, 9]).at(slice(2500)))
    assert replay.storage.count() == 2000
    assert (sample(replay).discount > 0).all()


def test_a_running_episode_is_stored_once_it_holds_most_steps_and_learning_is_due():
    replay, steps = replay_for(Point()), episode(Point(), 0, np.zeros((101, 2)), [9, 9])
    stored = []
    for start in range(0, 80, 10):
        replay.add(steps.at(slice(start, start + 10)), is_learning=start > 0)
        stored.append(replay.storage.count())
    assert stored == [0, 20, 20, 20, 50, 50, 50, 50]
    batch = sample(replay)
    assert set(batch.observation.state[:, 1]) == set(range(50))
    assert (batch.discount > 0).all()


def test_sampling_does_not_scan_the_buffer():
    def seconds(episodes):
        replay = replay_for(Point(), movement_share=0.75, novelty_bonus=0.5, buffer_size=500_000)
        steps = episode(Point(), 0, np.random.default_rng(0).random((1001, 2)), [0.5, 0.5])
        for _ in range(episodes):
            replay.add(steps)
        times = []
        for _ in range(30):
            start = time.thread_time()
            sample(replay, 8)
            times.append(time.thread_time() - start)
        return min(times)

    assert seconds(1000) < 3 * seconds(2)


def test_a_buffer_larger_than_memory_is_refused():
    with pytest.raises(InputError, match=r"buffer_size .* needs .* GB, but this machine has"):
        replay_for(Point(), buffer_size=10**13)


def test_jitter_shifts_new_goals_only_in_directions_in_which_real_goals_vary():
    replay = replay_for(Point(), hindsight_ratio=1e9, goal_jitter=2)
    for number in range(10):
        replay.add(episode(Point(), number, np.zeros((11, 2)), [number + 5, 9]))
    goals = sample(replay).observation.desired_goal
    assert (goals[:, 0].min(), goals[:, 0].max()) == pytest.approx((-0.3, 0.3), abs=0.01)
    assert not goals[:, 1].any()


def test_closeness_pays_for_a_near_miss():
    replay = replay_for(Point(), closeness_bonus=0.5, hindsight="none", n_step=1)
    replay.add(episode(Point(), 0, [[0.15 * d, 0] for d in (0, 0.5, 2, 16, 99)], [0, 0]))
    batch = sample(replay)
    rewards = dict(zip(batch.observation.state[:, 1].tolist(), batch.reward, strict=True))
    assert [rewards[step] for step in range(4)] == pytest.approx([0, -0.6, -0.9, -1], abs=1e-5)


def test_coasting_can_be_left_out_of_movement():
    def paid_steps(count_coasting):
        movement = {"count_coasting": count_coasting, "movement_bonus": 1}
        replay = one_move(Point(), movement, 9)
        replay.add(episode(Point(), 7, [[x, 0] for x in (0, 0, 3, 5, 6, 6)], [9, 9]))
        batch = sample(replay)
        number, step = batch.observation.state.T
        return set(step[(number == 7) & (batch.reward == 0)].tolist())

    assert (paid_steps(True), paid_steps(False)) == ({1, 2, 3}, {1})


def test_novelty_pays_for_rare_places_within_the_range_of_real_goals():
    replay = replay_for(Point(), novelty_bonus=1, hindsight="none", n_step=1)
    replay.add(episode(Point(), 0, [[0, 0], [0, 0]], [-2, -2]))
    replay.add(episode(Point(), 1, [[0, 0], [1, 0]] * 31, [2, 2]))  # 30 moves end at (0, 0).
    replay.add(episode(Point(), 2, [[0, 1], [0, 0], [1, 1], [7, 7], [7, 7]], [2, 2]))
    batch = sample(replay)
    rewards = dict(zip(map(tuple, batch.observation.state.tolist()), batch.reward, strict=True))
    novelties = [(1 + 31 / 10) ** -0.5, (1 + 1 / 10) ** -0.5, 0, 0]
    assert [1 + rewards[2, step] for step in range(4)] == pytest.approx(novelties)
