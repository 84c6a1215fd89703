"""DDPG and TD3 against numbers worked by hand."""

import jax
import numpy as np
import pytest

from afterwit.algorithms.ddpg import DDPG, PlainQ
from afterwit.algorithms.her import Hindsight, Strategy
from afterwit.core.steps import ValueScale
from learners import (
    CONTEXT,
    batch_of,
    losses,
    reached,
    reading_the_first_action,
    started,
    with_constants,
)
from on_policy import driver_for
from toy_envs import point


def after_updates(ddpg, state, count):
    update = jax.jit(ddpg.update)
    for done in range(count):
        state, _ = update(state, batch_of([-1, 0], [0.9] * 2), CONTEXT._replace(updates=done))
    return state


def test_the_paper_preset_runs_the_plain_classes():
    driver = driver_for("her", point, preset="paper", buffer_size=2000)
    learner, sampler = driver.learner, driver.buffer.sampler
    assert (type(learner), type(learner.q_form), type(sampler)) == (DDPG, PlainQ, Hindsight)
    assert sampler.goal_choosers == [Strategy("future")]
    lists = sampler.bonuses, sampler.row_choosers, sampler.trackers, sampler.edits
    assert not any(lists)
    # Cloning waits for a takeover, and adds nothing before one.
    (cloning,) = learner._extra_losses
    assert cloning.of_policy(learner, None, driver.buffer.blank(1, 2)) == (0, {})


@pytest.mark.parametrize(
    ("clip", "expected"), [(True, [-10, -1, -20, 0]), (False, [-10, -1, -24, 3])]
)
def test_targets_come_from_the_lower_target_critic_and_are_bounded(clip, expected):
    ddpg, state = started("td3", clip_targets=clip, critics=2)
    state = with_constants(state, online=(0, [7, 7]), target=(0, [-3, -10]))
    batch = batch_of([-1, -1, -15, 3], [0.9, 0, 0.9, 0])
    np.testing.assert_allclose(ddpg.targets(state, batch, CONTEXT), expected, rtol=1e-6)


def test_the_targets_action_gets_clipped_noise():
    noise = {"target_noise": 0.2, "target_noise_clip": 0.3, "clip_targets": False}
    ddpg, state = started("td3", activation="relu", critic_norm=False, **noise)
    state = with_constants(state, target=(np.arctanh(0.8), [0]))
    state = state._replace(target_critics=[reading_the_first_action(state.critics[0])])
    actions = ddpg.targets(state, batch_of([0] * 9000, [1] * 9000), CONTEXT)
    assert (actions.min(), actions.max()) == pytest.approx((0.5, 1))
    assert np.mean(actions < 0.6) == pytest.approx(0.159, abs=0.015)


def test_the_losses_by_hand():
    ddpg, state = started("ddpg", action_penalty=2)
    state = with_constants(state, online=(np.arctanh(0.5), [-4]), target=(0, [-10]))
    batch = batch_of([-1, -1], [0.9, 0])  # Targets of -10 and -1.
    metrics = losses(ddpg, state, batch, CONTEXT._replace(scale=ValueScale(-20, 0, 1000)))
    np.testing.assert_allclose(metrics.pop("td_errors"), [6, 3], rtol=1e-5)
    expected = {"critic_loss": (6**2 + 3**2) / 2, "actor_loss": 4 + 2 * 0.25, "mean_Q": -4000}
    assert {name: float(value) for name, value in metrics.items()} == pytest.approx(expected)
    weighed = losses(ddpg, state, batch._replace(weight=np.float32([0.5, 1.5])))["critic_loss"]
    assert weighed == pytest.approx((0.5 * 6**2 + 1.5 * 3**2) / 2)


def test_each_loss_reaches_only_its_own_networks():
    moved = reached(*started("td3", prediction_weight=1, critics=2, weight_decay=0))
    assert moved == {"critic_loss": [False, True, True], "actor_loss": [True, False, False]}


def test_a_delayed_actor_waits_and_so_does_its_optimiser():
    ddpg, start = started("td3", actor_interval=2)
    state = after_updates(ddpg, start, 1)
    np.testing.assert_array_equal(state.weights["action"][0], start.weights["action"][0])
    assert (state.critics[0]["q"][0] != start.critics[0]["q"][0]).any()
    state = after_updates(ddpg, start, 5)
    assert (state.weights["action"][0] != start.weights["action"][0]).any()
    assert (state.critic_optimiser.count, state.actor_optimiser.count) == (5, 2)


def test_the_target_and_the_averaged_actor_move_at_their_interval():
    ddpg, start = started("ddpg", target_interval=3, target_rate=0.25, average_rate=0.5)
    first = start.weights["action"][0]
    np.testing.assert_array_equal(after_updates(ddpg, start, 2).target_weights["action"][0], first)

    state = after_updates(ddpg, start, 3)
    moved = state.weights["action"][0] - first
    assert np.abs(moved).max() > 1e-3
    np.testing.assert_allclose(state.target_weights["action"][0], first + 0.25 * moved, atol=1e-6)
    np.testing.assert_allclose(
        ddpg.test_weights(state)["action"][0], first + 0.5 * moved, atol=1e-6
    )


def test_layer_norm_ignores_a_shift_and_a_scale_of_the_hidden_units():
    ddpg, (weights, *_) = started("ddpg", layer_norm=True, hidden=5)
    moved = weights | {"trunk_dense0": [4 * part + 1 for part in weights["trunk_dense0"]]}
    seen = batch_of([0] * 6, [0] * 6).observation
    np.testing.assert_allclose(ddpg.network(moved, seen), ddpg.network(weights, seen), atol=1e-4)
