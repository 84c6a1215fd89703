import pytest

from afterwit.maths.estimates import change_interval, interquartile_mean, interval


def test_the_interquartile_mean_drops_a_quarter_at_each_end():
    assert interquartile_mean([100, 1, 2, 3, 4, 9, -50, 0]) == 2.5
    assert interquartile_mean([100, 1], [3, -50]) == 2
    assert interquartile_mean([1, 2, 6]) == 3


def test_intervals_match_the_exact_bootstrap():
    # Five draws from 0 0 0 1 1: the mean of the middle three is 0 in 34% and 1 in 9% of cases.
    assert interval([0, 0, 0, 1, 1]) == (0, 1)
    # Seven draws with one 1 have three or more in 6.5%, and four or more in 1.0% of cases.
    assert interval([0] * 6 + [1]) == pytest.approx((0, 2 / 5))
    assert interval([5]) is None


def test_seeds_are_redrawn_within_their_own_task():
    assert interval([0, 0], [1, 1]) == (0.5, 0.5)
    assert change_interval([3, 3], [0, 1]) == (-3, -2)
