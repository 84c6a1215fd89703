"""DQN against numbers worked by hand."""

import gymnasium as gym
import jax
import numpy as np
import pytest

from afterwit.additions.demonstrations import MarginCloning
from afterwit.algorithms.learner import Context
from afterwit.core.steps import Batch, Inputs, ValueScale
from afterwit.drivers.exploration import EpsilonGreedy, EpsilonSettings
from afterwit.ranks.group import ALONE
from on_policy import driver_for
from toy_tasks import Identity

WIDE = Context(0.0, 0.001, 0, 0, ValueScale(-100.0, 100.0, 1.0))


def build(**options):
    small = {"hidden": 4, "layers": 1, "dueling": False, **options}
    driver = driver_for("dqn", lambda: Identity(gym.spaces.Discrete(3)), **small)
    return driver.learner, driver.state


def always(state, advantages, value=0):
    weights = jax.tree.map(np.zeros_like, state.weights)
    weights["head_action"][1][:] = advantages
    weights.get("head_state", [0, np.zeros(1)])[1][:] = value
    return weights


def batch_of(action, reward, discount):
    seen = Inputs(np.ones((len(action), 3), "f4"), np.zeros((len(action), 0), "u1"))
    columns = np.float32(action)[:, None], np.float32(reward), np.float32(discount)
    return Batch(seen, *columns, seen, seen.vector)


@pytest.mark.parametrize(
    ("options", "context", "expected"),
    [
        ({}, WIDE, [2, 1]),
        ({"double_q": False}, WIDE, [4, 1]),
        ({}, WIDE._replace(scale=ValueScale(0, 1.5, 1)), [1.5, 1]),
    ],
)
def test_targets(options, context, expected):
    dqn, state = build(**options)
    state = state._replace(
        weights=always(state, [0, 9, 1]), target_weights=always(state, [6, 2, 3])
    )
    assert dqn.targets(state, batch_of([0, 0], [1, 1], [0.5, 0]), context).tolist() == expected


def test_dueling_heads_add_a_value_to_centred_advantages():
    dqn, state = build(dueling=True)
    q = dqn.network(always(state, [1, 2, 6], 10), batch_of([0], [0], [0]).observation)
    assert q.tolist() == [[8, 9, 13]]


def test_the_loss_is_hubers_with_importance_weights_and_a_margin_for_demonstrations():
    dqn, state = build()
    batch, targets = batch_of([1, 2], [0, 0], [0, 0]), np.float32([1.5, 5])
    q = dqn.network(always(state, [0, 1, 2]), batch.observation)
    loss, metrics = dqn.loss(q, targets, batch, WIDE)
    assert (loss, metrics["td_errors"].tolist()) == ((0.125 + 2.5) / 2, [0.5, 3])
    batch = batch._replace(weight=np.float32([2, 0]), demonstrated=np.float32([1, 0]))
    assert dqn.loss(q, targets, batch, WIDE)[0] == 0.125
    cloning, _ = MarginCloning().of_policy(dqn, always(state, [0, 1, 2]), batch)
    assert cloning == pytest.approx(2 * (2 + 0.8 - 1) / 2)


def test_the_target_is_copied_at_its_interval():
    dqn, start = build(target_interval=3)
    states, update, batch = [start], jax.jit(dqn.update), batch_of([0, 1], [1, 2], [0.9, 0])
    for done in range(4):
        states.append(update(states[-1], batch, WIDE._replace(updates=done))[0])
    two, three, four = states[2:]

    def bias(weights):
        return weights["head_action"][1].tolist()

    assert bias(start.weights) == bias(two.target_weights) != bias(two.weights)
    assert (
        bias(three.weights)
        == bias(three.target_weights)
        == bias(four.target_weights)
        != bias(four.weights)
    )


def test_epsilon_falls_over_its_share_of_the_budget():
    exploration, values = (
        EpsilonGreedy(EpsilonSettings(epsilon_end=0.2, exploration_share=0.5), 1, ALONE),
        [],
    )
    for progress in (0, 0.25, 0.5, 1):
        exploration.follow_schedule(progress)
        values.append(exploration.epsilon)
    assert values == pytest.approx([1, 0.6, 0.2, 0.2])
