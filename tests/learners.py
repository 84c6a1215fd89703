"""Tiny off-policy learners, and networks whose outputs a test sets through their biases."""

import jax
import numpy as np

from afterwit.algorithms.learner import Context
from afterwit.config.algorithms import ALGORITHMS
from afterwit.core.settings import Settings
from afterwit.core.spaces import Spaces
from afterwit.core.steps import Batch, Inputs, ValueScale
from afterwit.ranks.group import ALONE
from afterwit.training import networks
from toy_envs import Point

SPACES = Spaces.of(Point())
INPUTS = 6
CONTEXT = Context(0.0, 0.1, 0, 0, ValueScale(-20.0, 0.0, 1.0))
PLAIN = {
    "logistic_critic": False,
    "prediction_weight": 0,
    "actor_share": 1,
    "magnify_inputs": False,
}


def started(name, **options):
    """A learner, by default with no addition but the averaged actor, and its first state."""
    algorithm = ALGORITHMS[name]
    plain = {name: value for name, value in PLAIN.items() if name in algorithm.names}
    small = {"hidden": 4, "layers": 1, "output_scale": 1}
    settings = Settings(algorithm.records, {**algorithm.defaults, **plain, **small, **options})
    learner, rng = (
        networks.bind(algorithm.learner, settings, SPACES, None, ALONE),
        np.random.default_rng(0),
    )
    return learner, learner.init(learner.network.init(rng), rng)


def constant(state, actor, critics):
    """Weights with which the actor, and each critic, always gives these outputs."""
    weights, zeroed = jax.tree.map(np.zeros_like, (state.weights, state.critics))
    heads = [weights[name] for name in ("action", "state_deviation") if name in weights]
    for head, outputs in zip(heads, np.resize(actor, (len(heads), 2)), strict=True):
        head[1][:] = outputs
    for critic, outputs in zip(zeroed, critics, strict=True):
        critic["q"][1][:] = outputs
    return weights, zeroed


def with_constants(state, online=None, target=None):
    """Each is the actor's outputs and the critics'."""
    if online:
        weights, critics = constant(state, *online)
        state = state._replace(weights=weights, critics=critics)
    if target:
        weights, critics = constant(state, *target)
        state = state._replace(target_weights=weights, target_critics=critics)
    return state


def reading_the_first_action(critic, factor=1, offset=0):
    """For a ReLU critic with no norm: Q is `offset` plus `factor` times that number."""
    critic = jax.tree.map(np.zeros_like, critic)
    critic["critic_dense0"][0][-2, :2] = 1, -1
    critic["q"][0][:2, 0], critic["q"][1][0] = (factor, -factor), offset
    return critic


def batch_of(reward, discount):
    rng, rows = np.random.default_rng(1), len(reward)
    seen = Inputs(rng.normal(size=(rows, INPUTS)).astype("f4"), np.zeros((rows, 0), "u1"))
    action = rng.uniform(-1, 1, (rows, 2)).astype("f4")
    return Batch(seen, action, np.float32(reward), np.float32(discount), seen, seen.vector[:, :2])


def losses(learner, state, batch, context=CONTEXT):
    """The metrics of an update."""
    return jax.jit(learner.update)(state, batch, context)[1]


def reached(learner, state):
    """For each loss, whether an update by it alone moves the actor and each critic."""
    moved = {}
    for name, other in (("critic_loss", "actor_loss"), ("actor_loss", "critic_loss")):
        alone = learner.bind(learner.settings, learner.network, learner.allreduce)
        setattr(alone, other, lambda *_: (0.0, {"entropy": 0.0}))
        after = jax.jit(alone.update)(state, batch_of([-1, 0, -1], [0.9] * 3), CONTEXT)[0]
        pairs = zip((state.weights, *state.critics), (after.weights, *after.critics), strict=True)
        moved[name] = [not jax.tree.all(jax.tree.map(np.array_equal, *pair)) for pair in pairs]
    return moved
