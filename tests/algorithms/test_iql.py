import jax
import numpy as np
import pytest
from scipy import optimize, special, stats

from afterwit.algorithms.iql import as_place, as_return, divergence, expectile_loss
from afterwit.algorithms.learner import Context
from afterwit.core.steps import ValueScale


@pytest.mark.parametrize("expectile", [0.5, 0.9])
def test_the_value_loss_is_least_at_scipys_expectile(expectile):
    targets = np.random.default_rng(0).random(50)
    best = optimize.brentq(lambda v: jax.grad(expectile_loss)(v, targets, expectile), -9.0, 9.0)
    assert special.expit(best) == pytest.approx(stats.expectile(targets, expectile), abs=1e-4)


def test_the_divergence_is_zero_at_its_target_and_slopes_by_the_error():
    assert divergence(np.float32(np.log(3)), 0.75) == pytest.approx(0, abs=1e-6)
    assert jax.grad(divergence)(0.0, 0.75) == pytest.approx(-0.25)


def test_a_returns_place_is_the_discount_of_its_steps_to_the_goal():
    context = Context(0, 0, 0, 0, ValueScale(-10.0, 0.0, 1.0))
    three_misses = np.array(-(1 + 0.9 + 0.81))
    assert as_place(three_misses, context) == pytest.approx(0.9**3)
    assert as_return(special.logit(0.9**3), context) == pytest.approx(three_misses)
