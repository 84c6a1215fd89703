import jax
import numpy as np
import pytest

from afterwit.algorithms.acer import within_trust_region
from on_policy import prepared, rng

TINY = {"num_envs": 2, "rollout_length": 1, "hidden": 3, "layers": 1, "entropy_weight": 0}


@pytest.mark.parametrize("truncation", [0.5, 2, 100])
def test_bias_correction_makes_up_exactly_for_truncation(truncation):
    """With a true Q, the mean over the behaviour's actions is the on-policy gradient."""
    acer, _, rollout = prepared("acer", "CartPole-v1", truncation=truncation, **TINY)
    policy, behaviour, q = np.array([0.8, 0.2]), np.array([0.1, 0.9]), np.array([3.0, -2])
    rollout = rollout._replace(behaviour=np.log([[behaviour] * 2]), reward=q[None])
    target, ascent = acer.targets(
        np.array([[policy] * 2]), np.array([[q] * 2]), np.eye(2)[None], rollout
    )
    np.testing.assert_allclose(target, [q])
    np.testing.assert_allclose(behaviour @ ascent[0], q - policy @ q, rtol=1e-4)
    on_first = min(truncation, 8) / 0.8 + max(0, 1 - truncation / 8)
    assert ascent[0, 0, 0] == pytest.approx(on_first * (3 - 2), rel=1e-4)


def test_the_trust_region_by_hand():
    policy, averaged = np.array([0.25, 0.75]), np.array([0.5, 0.5])
    k, ascents = -averaged / policy, np.array([[1.0, 0], [-5, 0]])
    kept, held = within_trust_region(ascents, policy, averaged, 1)
    np.testing.assert_allclose(kept, [1, 0])
    np.testing.assert_allclose(held, [-5, 0] - (10 - 1) / (k @ k) * k, rtol=1e-4)
    assert k @ held == pytest.approx(1, rel=1e-4)


def test_the_average_policy_follows_every_update():
    acer, state, rollout = prepared("acer", "CartPole-v1", learning_rate=1, **TINY)
    after, _ = acer.learn(state, rollout, 0, rng())
    expected = jax.tree.map(lambda old, new: 0.99 * old + 0.01 * new, state.weights, after.weights)
    jax.tree.map(
        lambda *pair: np.testing.assert_allclose(*pair, atol=1e-6),
        after.optimiser.average,
        expected,
    )
