import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from afterwit.replay.priorities import SumTree
from replays import episode, replay_for, sample
from toy_envs import Point


@settings(max_examples=30, deadline=None, derandomize=True)
@given(seed=st.integers(0, 999), size=st.integers(1, 70))
def test_the_sum_tree_agrees_with_a_running_sum(seed, size):
    rng, tree, naive = np.random.default_rng(seed), SumTree(size), np.zeros(size)
    for _ in range(5):
        leaves = rng.integers(size, size=size)
        values = np.r_[rng.integers(0, 4, size - 1), 1].astype(float)
        tree.set(leaves, values)
        naive[leaves] = values
        sums = rng.random(50) * naive.sum()
        assert tree.total == naive.sum()
        assert tree.find(sums).tolist() == np.searchsorted(naive.cumsum(), sums, "right").tolist()
        assert naive[tree.find(np.array([tree.total]))] > 0


@pytest.mark.parametrize(("progress", "beta"), [(0, 0.4), (0.5, 0.7), (1, 1)])
def test_draws_follow_the_errors_and_weights_undo_that(progress, beta):
    replay = replay_for(Point(), prioritised_replay=True, priority_exponent=0.5)
    replay.add(episode(Point(), 0, np.zeros((3, 2)), [9, 9]))
    replay.update_priorities(np.array([[0, 1]]), np.array([[1.0, -9.0]]))
    replay.add(episode(Point(), 1, np.zeros((2, 2)), [9, 9]))  # New steps get the highest so far.
    batch = sample(replay, 30_000, progress)
    kinds = (batch.observation.state @ [2, 1]).astype(int)
    np.testing.assert_allclose(np.bincount(kinds) / len(kinds), np.array([1, 3, 3]) / 7, atol=0.01)
    assert batch.weight.mean() == pytest.approx(1)
    assert batch.weight[kinds == 0][0] / batch.weight[kinds == 1][0] == pytest.approx(3**beta, 1e-3)
