import numpy as np
import pytest

from afterwit.maths.conjugate_gradient import conjugate_gradient
from afterwit.maths.returns import advantages, retrace
from afterwit.maths.schedules import share_left

REWARD, DISCOUNT = np.array([1.0, 2, 3, 4]), np.array([0.5, 0.5, 0, 0])
VALUE = np.array([2.0, 4, 8, 1])


@pytest.mark.parametrize(
    ("gae_lambda", "expected"),
    [(0, [1, 2, -5, 3]), (0.5, [1.1875, 0.75, -5, 3]), (1, [2.75 - 2, 3.5 - 4, 3 - 8, 4 - 1])],
)
def test_gae_by_hand(gae_lambda, expected):
    assert advantages(REWARD, DISCOUNT, VALUE, gae_lambda).tolist() == expected


def test_retrace_by_hand():
    q, ratio = np.array([9.0, 5, 7, 9]), np.array([9, 3, 0.5, 9])
    second = 2 + 0.5 * (8 + 0.5 * (3 - 7))
    first = 1 + 0.5 * (4 + 1 * (second - 5))
    assert retrace(REWARD, DISCOUNT, q, VALUE, ratio).tolist() == [first, second, 3, 4]


def test_retrace_on_policy_with_q_equal_to_v_is_the_return():
    assert retrace(REWARD, DISCOUNT, VALUE, VALUE, np.ones(4)).tolist() == [2.75, 3.5, 3, 4]


@pytest.mark.parametrize("seed", range(3))
def test_conjugate_gradient_against_a_direct_solve(seed):
    rng = np.random.default_rng(seed)
    root, b = rng.normal(size=(8, 8)), rng.normal(size=8)
    matrix = root @ root.T + np.eye(8)
    np.testing.assert_allclose(
        conjugate_gradient(matrix.dot, b, 8), np.linalg.solve(matrix, b), 1e-4
    )
    assert not conjugate_gradient(matrix.dot, np.zeros(8), 8).any()


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        ("constant", [1, 1, 1]),
        ("linear", [0.8, 0.5, 0.05]),
        ("middle_drop", [0.8, 0.075, 0.075]),
        ("double_linear_con", [0.6, 0.125, 0.125]),
        ("double_middle_drop", [0.8, 0.075, 0.125]),
    ],
)
def test_schedules(schedule, expected):
    assert [share_left(schedule, p, end=0.05) for p in (0.2, 0.5, 1)] == pytest.approx(expected)
