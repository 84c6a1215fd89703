import numpy as np

from afterwit.maths.moments import Moments


def test_running_moments_equal_those_of_all_rows():
    values = np.random.default_rng(0).normal(5, 3, (60, 2))
    moments = Moments.initial(2)
    for part in np.split(values, [1, 20]):
        moments = moments.updated(part)
    np.testing.assert_allclose(moments.mean, values.mean(axis=0), rtol=1e-6)
    np.testing.assert_allclose(moments.variance, values.var(axis=0), rtol=1e-6)


def test_the_deviation_has_a_floor():
    moments = Moments(1, np.array([1.0, 1.0]), np.array([4.0, 0.0]))
    np.testing.assert_allclose(moments.standardise(np.array([2.0, 2.0]), 0.01), [0.5, 100])
