import jax
import numpy as np
import optax

from afterwit.maths.soap import refresh_bases, scale_by_soap

SHAPES = [(4, 5), (2, 4), (3, 17)]  # The first two share a padded stack.


def gradients(rng):
    return [rng.normal(size=shape).astype("f4") for shape in SHAPES]


def test_it_is_adam_until_the_first_refresh():
    rng = np.random.default_rng(0)
    soap, adam = scale_by_soap(), optax.scale_by_adam(b2=0.99)
    ours, theirs = soap.init(gradients(rng)), adam.init(gradients(rng))
    update, adam_update = jax.jit(soap.update), jax.jit(adam.update)
    for _ in range(3):
        given = gradients(rng)
        (steps, ours), (expected, theirs) = update(given, ours), adam_update(given, theirs)
        for step, wanted in zip(steps, expected, strict=True):
            np.testing.assert_allclose(step, wanted, atol=1e-5)


def test_refreshing_finds_the_eigenvectors_and_keeps_the_momentum():
    rng, soap = np.random.default_rng(1), scale_by_soap()
    state, update, refresh = soap.init(gradients(rng)), jax.jit(soap.update), jax.jit(refresh_bases)
    momentum, left = 0, 0
    for _ in range(3):
        given = gradients(rng)
        momentum = 0.9 * momentum + 0.1 * given[1]
        left = 0.99 * left + 0.01 * given[1] @ given[1].T
        state = refresh(update(given, state)[1])
    for _ in range(200):
        state = refresh(state)

    padded = jax.tree.map(lambda values: np.array(values)[1], state.stacks[0])
    unrotated = padded.left_basis @ padded.momentum @ padded.right_basis.T
    np.testing.assert_allclose(unrotated[:2, :4], momentum, atol=1e-4)
    rotated = padded.left_basis.T @ padded.left @ padded.left_basis
    np.testing.assert_allclose(rotated, np.diag([*np.linalg.eigvalsh(left)[::-1], 0, 0]), atol=1e-5)


def test_it_beats_adam_on_correlated_inputs():
    rng = np.random.default_rng(2)
    mixing = np.logspace(0, -2, 8)[:, None] * np.linalg.qr(rng.normal(size=(8, 8)))[0]
    inputs = (rng.normal(size=(200, 8)) @ mixing).astype("f4")
    truth = rng.normal(size=(8, 8)).astype("f4")

    def error_after_training(optimiser, refresh):
        weights = np.zeros((8, 8), "f4")
        state, update = optimiser.init(weights), jax.jit(optimiser.update)
        for index in range(300):
            step, state = update((weights - truth) @ inputs.T @ inputs / 200, state)
            weights = weights - 0.03 * np.array(step)
            state = refresh(state) if index % 10 == 0 else state
        return np.abs(weights - truth).mean()

    soap = error_after_training(scale_by_soap(), jax.jit(refresh_bases))
    assert soap < error_after_training(optax.scale_by_adam(b2=0.99), lambda state: state) / 3
