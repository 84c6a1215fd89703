"""The rule of until_success, on coins in place of policies."""

import numpy as np
import pytest

from afterwit.run.confirmation import is_promising, verdict


def simulate(rate, target, tests, runs=300):
    """For each run, the test at which it passed (or infinity), and the episodes it took in all."""
    rng, results = np.random.default_rng(0), []
    promising = np.array([is_promising(hits, 10, target) for hits in range(11)])
    for _ in range(runs):
        screened = np.flatnonzero(promising[rng.binomial(10, rate, tests)]) + 1
        passed_at, cost = np.inf, 0
        for attempt, test in enumerate(screened, 1):
            successes = episodes = 0
            while (answer := verdict(successes, episodes, target, attempt)) is None:
                successes, episodes = successes + rng.binomial(10, rate), episodes + 10
            cost += episodes
            if answer:
                assert successes / episodes >= target
                passed_at = test
                break
        results.append((passed_at, cost))
    return np.array(results).T


@pytest.mark.parametrize(
    ("rate", "target", "tests", "most"),
    [
        (0.86, 0.9, 400, 0.02),
        (0.88, 0.9, 40, 0.04),
        (0.899, 0.9, 100, 0.1),
        (0.49, 0.5, 100, 0.1),
        (0.09, 0.1, 100, 0.1),
        (0.985, 0.999, 40, 0.1),
        (0.985, 1, 40, 0.1),
    ],
)
def test_a_policy_under_the_target_rarely_passes(rate, target, tests, most):
    assert np.isfinite(simulate(rate, target, tests)[0]).mean() <= most


@pytest.mark.parametrize(("rate", "target"), [(0.97, 0.9), (0.75, 0.5), (0.3, 0.1), (1, 1)])
def test_a_policy_well_over_the_target_passes_within_three_tests(rate, target):
    assert np.isfinite(simulate(rate, target, 3)[0]).mean() >= 0.97


def test_what_a_verdict_costs():
    assert [verdict(n, n, 0.9, 1) for n in (48, 49)] == [None, True]
    assert [verdict(n, n, 1, 1) for n in (298, 299)] == [None, True]
    assert (verdict(7, 10, 0.9, 1), verdict(999, 1000, 1, 1)) == (False, False)
    assert simulate(0.8, 0.9, 10)[1].mean() < 100


def test_a_test_that_only_just_meets_the_target_starts_no_confirmation():
    assert [is_promising(hits, 10, 0.9) for hits in (8, 9, 10)] == [False, False, True]
    assert [is_promising(hits, 100, 0.9) for hits in (93, 94)] == [False, True]
    assert [is_promising(hits, 10, 1) for hits in (9, 10)] == [False, True]
