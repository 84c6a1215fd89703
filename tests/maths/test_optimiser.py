import numpy as np
import pytest

from afterwit.maths.optimiser import clip_by_global_norm


def test_gradients_are_clipped_by_the_norm_of_them_all():
    gradients = {"first": [np.array([3.0, 0.0], "f4")], "second": [np.array([[4.0]], "f4")]}
    clipped = clip_by_global_norm(gradients, 1.0)
    assert np.allclose(clipped["first"], [[0.6, 0]]) and np.allclose(clipped["second"], 0.8)
    assert np.array_equal(clip_by_global_norm(gradients, 6.0)["first"], gradients["first"])


@pytest.mark.parametrize("shape", [(64, 64), (7744, 256)])
def test_a_matrix_of_any_size_is_clipped_as_in_double_precision(shape):
    matrix = np.random.default_rng(0).normal(size=shape).astype("f4")
    expected = matrix * 10 / np.linalg.norm(matrix.astype("f8"))
    assert np.allclose(clip_by_global_norm([matrix], 10.0)[0], expected, rtol=1e-4, atol=0)
