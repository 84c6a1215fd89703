"""The additions to DDPG's losses, against numbers worked by hand."""

import jax
import numpy as np
import pytest

from afterwit.core.steps import ValueScale
from afterwit.maths.moments import Moments
from learners import CONTEXT, batch_of, losses, reading_the_first_action, started, with_constants


def test_the_logistic_critic_has_the_squared_errors_gradient_at_mid_range():
    ddpg, state = started("ddpg", logistic_critic=True)
    state, batch = with_constants(state, online=(0, [0])), batch_of([-4], [0])
    assert losses(ddpg, state, batch)["mean_Q"] == -10
    regression = jax.grad(ddpg.regression_loss)
    gradient = regression(np.zeros((1, 1, 1)), np.float32([-4]), state, batch, CONTEXT)
    slope = 20 / 4  # Of Q against the output.
    assert gradient.item() == pytest.approx(2 * (-10 + 4) * slope)


@pytest.mark.parametrize("pop_art", [True, False])
def test_pop_art_leaves_unnormalised_outputs_unchanged(pop_art):
    ddpg, state = started(
        "ddpg", normalise_returns=True, pop_art=pop_art, critics=2, prediction_weight=1
    )
    others = [ddpg.critic.init(np.random.default_rng(seed)) for seed in (1, 2)]
    state, batch = jax.device_put(state._replace(target_critics=others)), batch_of([0] * 5, [0] * 5)

    def read(state):
        outputs = ddpg.critic_outputs(
            state.critics + state.target_critics, batch.observation, batch.action
        )
        return ddpg.q(outputs, state, CONTEXT), outputs[..., 1:]

    before = read(state)
    for targets in ([100, 300], [-50, 50]):
        moments = state.extras["return_moments"].updated(np.float32(targets)[:, None])
        state = ddpg.q_form.renormalised(state, moments)
        assert np.allclose(read(state)[0], before[0], atol=1e-3) == pop_art
        np.testing.assert_array_equal(read(state)[1], before[1])
    assert np.ravel(state.extras["return_moments"][1:]) == pytest.approx([100, 16_250])


@pytest.mark.parametrize("unit", [1, 2])
def test_a_normalised_critic_learns_standardised_targets(unit):
    ddpg, state = started("ddpg", normalise_returns=True, clip_targets=False)
    extras = state.extras | {"return_moments": Moments(9, np.float32([10]), np.float32([4]))}
    state, batch = (
        with_constants(state._replace(extras=extras), (0, [1])),
        batch_of([18 / unit], [0]),
    )
    context = CONTEXT._replace(scale=ValueScale(-20, 0, unit))
    outputs, targets = np.ones((1, 1, 1)), ddpg.targets(state, batch, context)
    loss, metrics = ddpg.critic_loss(state.critics, outputs, targets, state, batch, context)
    assert (loss, metrics["td_errors"][0]) == (3**2, 6 / unit)
    assert ddpg.actor_loss(state.weights, state, batch, context)[1]["mean_Q"] == 12


def test_the_l2_penalty_covers_only_the_critics_hidden_weights():
    ddpg, state = started("ddpg", critic_l2=0.1)
    state = with_constants(state, (0, [0]))
    state.weights["trunk_dense0"][0][:] = state.critics[0]["critic_dense0"][1][:] = 7
    state.critics[0]["critic_dense0"][0][:2, 0] = [3, 4]
    assert losses(ddpg, state, batch_of([0], [0]))["critic_loss"] == pytest.approx(0.1 * 25 / 2)


def test_the_side_task_is_the_standardised_change_of_the_state():
    ddpg, state = started("ddpg", prediction_weight=3)
    batch = batch_of([0, 0], [0, 0])._replace(state_change=np.float32([[1, 10], [3, 30]]))
    state = ddpg.observe(with_constants(state, (0, [[0, 1, 0]])), batch)
    # The errors are 2 and 1, and then 0 and -1.
    assert losses(ddpg, state, batch)["critic_loss"] == pytest.approx(3 * (1.5 + 0.5 + 0 + 0.5) / 4)


@pytest.mark.parametrize("algorithm", ["ddpg", "sac"])
@pytest.mark.parametrize(("q_filter", "expected"), [(True, 0.81 / 2), (False, (0.81 + 5.21) / 2)])
def test_cloning_counts_demonstrated_rows_that_are_within_the_margin(algorithm, q_filter, expected):
    learner, state = started(
        algorithm, demos="any", q_filter=q_filter, activation="relu", critic_norm=False
    )
    state = with_constants(state, ([0, 0, -20, -20], [0]))
    state = state._replace(critics=[reading_the_first_action(state.critics[0])])
    shown = np.float32([[-0.9, 0], [-1.1, 2], [9, 9]])
    batch = batch_of([0] * 3, [0] * 3)._replace(action=shown, demonstrated=np.float32([1, 1, 0]))
    assert losses(learner, state, batch)["cloning_loss"] == pytest.approx(expected)


def test_demonstrations_change_the_actors_gradient():
    ddpg, state = started("ddpg", demos="any", cloning_weight=3, q_filter=False)
    batch = batch_of([0], [0])._replace(action=np.float32([[0.5, -1]]), demonstrated=np.ones(1))
    state = with_constants(state, (0, [0]))
    (cloning,) = ddpg._extra_losses
    gradients, _ = jax.grad(cloning.of_policy, 1, has_aux=True)(
        ddpg, state.weights, batch, state, CONTEXT
    )
    assert gradients["action"][1].tolist() == [-3, 6]
