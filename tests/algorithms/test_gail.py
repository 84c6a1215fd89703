"""The discriminator against numbers worked by hand."""

import math

import jax
import numpy as np
import pytest

from afterwit.algorithms.gail import Discriminator, GAILSettings, absorption


def test_the_loss_and_the_reward_at_odds_of_three_to_one():
    judge = Discriminator(GAILSettings(discriminator_hidden=2, discriminator_entropy=0.5))
    weights = jax.tree.map(np.zeros_like, judge.init(np.random.default_rng(0), 2).weights)
    weights["logit"][1][:] = math.log(3)
    rows = np.ones((4, 2), "f4")
    assert judge.reward(weights, rows) == pytest.approx([math.log(4)] * 4)
    loss, metrics = jax.jit(judge.loss)(weights, rows, rows, rows[:, :1])
    confusion, entropy = -math.log(1 / 4 * 3 / 4), math.log(4) - 0.75 * math.log(3)
    assert (loss, metrics["discriminator_accuracy"]) == pytest.approx(
        (confusion - entropy / 2, 0.5)
    )


@pytest.mark.parametrize(("right", "share"), [(4, 1), (3, 1 / 16), (2, 0), (1, 0)])
def test_the_gradient_penalty_fades_with_the_accuracy(right, share):
    judges = [
        Discriminator(GAILSettings(gradient_penalty=weight, penalty_fade=fade))
        for weight, fade in ((0, 0), (1, 0), (1, 4))
    ]
    weights = judges[0].init(np.random.default_rng(0), 2).weights
    weights["logit"][0] *= 30
    row = np.ones((1, 2), "f4")
    row *= np.sign(judges[0].logits(weights, row))  # With no biases yet, the logit is odd.
    expert = row * np.float32([[1]] * right + [[-1]] * (4 - right))
    mix = np.full((4, 1), 0.5, "f4")
    none, whole, faded = (float(judge.loss(weights, -expert, expert, mix)[0]) for judge in judges)
    assert whole - none > 0.01
    assert faded - none == pytest.approx(share * (whole - none), abs=1e-5)


@pytest.mark.parametrize(
    ("expert", "policy", "expected"),
    [
        (0, 0, (0, 0)),  # Plain GAIL.
        (0.1, 0.1, (9 * math.log(2), 0)),  # Ending pays what going on pays under a perfect match.
        (0, 0.1, (0, math.log(2))),
        (0.1, 0.025, (9 * math.log(3.5), math.log(0.5 / 0.8))),
    ],
)
def test_the_absorbing_state_pays_as_the_expert_uses_it(expert, policy, expected):
    assert absorption(expert, policy, gamma=0.9) == pytest.approx(expected)
