"""The update against numbers worked by hand, on networks whose outputs are set through biases."""

import jax
import numpy as np
import pytest

from afterwit.algorithms.ddpg import DDPG, DDPGSettings, Networks
from afterwit.core.spaces import Spaces
from afterwit.core.steps import Batch, ValueScale
from afterwit.networks.inputs import Encoder, InputSettings
from toy_envs import Point

SPACES = Spaces.of(Point())
SCALE = ValueScale(-20.0, 0.0, 1.0)
PLAIN = {
    "hidden": 4,
    "layers": 1,
    "logistic_critic": False,
    "prediction_weight": 0,
}


def build(**options):
    settings = DDPGSettings(**{**PLAIN, **options})
    ddpg = DDPG(settings, SPACES, Encoder(InputSettings(), 2, (1.0, 1.0)))
    return ddpg, ddpg.initial_state(np.random.default_rng(0))


def constant(state, action, output):
    """Networks that always give this action and this output of the critic."""
    networks = jax.tree.map(np.zeros_like, state.online)
    networks.actor.layers[-1][:, -1] = np.arctanh(action)
    networks.critic.layers[-1][0, -1] = output
    return networks


def batch_of(reward, discount):
    rng, rows = np.random.default_rng(1), len(reward)
    seen = jax.tree.map(lambda z: rng.normal(size=z.shape).astype("f4"), SPACES.zeros(rows))
    action = rng.uniform(-1, 1, (rows, 2)).astype("f4")
    return Batch(seen, action, np.float32(reward), np.float32(discount), seen, seen.state)


@pytest.mark.parametrize(
    ("clip", "expected"), [(True, [-10, -1, -20, 0]), (False, [-10, -1, -24, 3])]
)
def test_targets_come_from_the_target_networks_and_are_bounded(clip, expected):
    ddpg, state = build(clip_targets=clip)
    state = state._replace(target=constant(state, 0, -10), online=constant(state, 0, 77))
    batch = batch_of([-1, -1, -15, 3], [0.9, 0, 0.9, 0])
    np.testing.assert_allclose(jax.jit(ddpg.targets)(state, batch, SCALE), expected, rtol=1e-6)


def test_losses():
    ddpg, state = build(action_penalty=2)
    state = state._replace(target=constant(state, 0, -10))
    batch = batch_of([-1, -1], [0.9, 0])  # Targets of -10 and -1.
    _, metrics = jax.jit(ddpg.loss)(constant(state, 0.5, -4), state, batch, SCALE)
    np.testing.assert_allclose(metrics, [(6**2 + 3**2) / 2, 4 + 2 * 0.25, -4], rtol=1e-5)


def test_the_logistic_critic_has_the_squared_errors_gradient_at_mid_range():
    ddpg, state = build(logistic_critic=True)
    online, batch = constant(state, 0, 0), batch_of([-4], [0])
    gradients, metrics = jax.jit(jax.grad(ddpg.loss, has_aux=True))(online, state, batch, SCALE)
    assert metrics.mean_Q == -10
    slope = 20 / 4  # Of Q against the output.
    assert gradients.critic.layers[-1][0, -1] == pytest.approx(2 * (-10 + 4) * slope)


def test_each_loss_reaches_only_its_own_network():
    ddpg, state = build(output_scale=1, prediction_weight=1)
    batch = batch_of([-1, 0, -1], [0.9] * 3)
    losses = jax.jacobian(lambda *arguments: ddpg.loss(*arguments)[1])
    of = jax.jit(losses)(state.online, state, batch, SCALE)

    def reached(networks: Networks):
        return [any(np.any(layer) for layer in network.layers) for network in networks]

    assert reached(of.critic_loss) == [False, True]
    assert reached(of.actor_loss) == [True, False]


def test_slow_copies_move_at_their_interval_and_only_counted_batches_are_used():
    ddpg, start = build(target_interval=3, target_rate=0.25, average_rate=0.5, learning_rate_end=0)
    batches = jax.tree.map(lambda v: np.stack([v] * 5), batch_of([-1, 0], [0.9] * 2))
    learn = jax.jit(ddpg.learn)
    first = start.online.actor.layers[-1]

    state, _ = learn(start, batches, 2, SCALE, 0.0)
    assert state.updates == 2
    np.testing.assert_array_equal(state.target.actor.layers[-1], first)

    state, _ = learn(start, batches, 3, SCALE, 0.0)
    moved = state.online.actor.layers[-1] - first
    assert np.abs(moved).max() > 1e-3
    np.testing.assert_allclose(state.target.actor.layers[-1], first + 0.25 * moved, atol=1e-7)
    np.testing.assert_allclose(state.averaged_actor.layers[-1], first + 0.5 * moved, atol=1e-7)

    state, _ = learn(start, batches, 3, SCALE, 1.0)  # The schedule has reached 0.
    np.testing.assert_array_equal(state.online.actor.layers[-1], first)
