"""Run under mpiexec: one update on each rank's share must equal one update on the joined batch.

Shares are unequal, and some rows hold no step.
"""

import sys
from fractions import Fraction

import gymnasium as gym
import jax
import numpy as np

from afterwit.algorithms.bc import BC
from afterwit.algorithms.gail import Discriminator, GAILSettings
from afterwit.core.steps import ValueScale
from afterwit.maths.allreduce import AllReduce
from afterwit.maths.moments import Moments
from afterwit.ranks.mpi import MPIGroup
from on_policy import driver_for, prepared, rng, update
from toy_envs import point
from toy_tasks import Identity

ROWS, LENGTH = 5, 4
TINY = {"hidden": 4, "layers": 1}
ON_POLICY = {
    "ppo": {"epochs": 1, "minibatches": 1},
    "a2c": {"normalise_advantages": True},
    "acer": {},
    "acktr": {"cold_updates": 0},
    "trpo": {"epochs": 1, "fisher_stride": 1, "batch_size": ROWS * LENGTH, "cg_iterations": 3},
    "bc": {},
}
OFF_POLICY = {"her": {"normalise_returns": True}, "td3": {}, "sac": {}, "tqc": {}, "dqn": {}}


def choices():
    return gym.wrappers.TimeLimit(Identity(gym.spaces.Discrete(3)), 3)


class Dealt:
    """Stands in for a generator, so that a row gets the same noise wherever it is."""

    def __init__(self, rows):
        self.rows, self.permutation = rows, np.arange

    def standard_normal(self, shape, dtype):
        return rng().standard_normal((LENGTH, ROWS), dtype)[:, self.rows]


def on_policy(name, allreduce, rows):
    options = {"num_envs": ROWS, "rollout_length": LENGTH, **TINY, **ON_POLICY[name]}
    learner, state, rollout = prepared(name.replace("bc", "a2c"), choices, **options)
    rollout.weight[-1, 0] = 0
    if name == "bc":
        learner = BC().bind(learner.settings, learner.network, allreduce)
        state = learner.init(state.weights, rng())
    learner.allreduce = allreduce
    return update(learner, state, jax.tree.map(lambda v: v[:, rows], rollout), 0.0, Dealt(rows))[0]


def off_policy(name, allreduce, rows):
    more = {} if name in ("dqn", "her") else {"prediction_weight": 0}
    more |= {} if name == "dqn" else {"actor_share": 1}
    driver = driver_for(
        name, choices if name == "dqn" else point, **TINY, **more, **OFF_POLICY[name]
    )
    driver.learner.allreduce = allreduce
    draws = rng()
    batches = jax.tree.map(
        lambda v: draws.random(v.shape).astype(v.dtype)[:, rows],
        driver.buffer.blank(1, ROWS),
    )
    jax.random.normal = lambda _, shape: rng().normal(size=(ROWS, shape[1])).astype("f4")[rows]
    context = driver._context(0)._replace(scale=ValueScale(-20, 0, 1))
    return jax.jit(driver._compiled.run)(driver.state, driver.moments, batches, 1, context)[:2]


def gail(name, allreduce, rows):
    judge = Discriminator(GAILSettings(discriminator_hidden=4, penalty_fade=1), allreduce)
    own, shown, mix = rng().random((3, 1, ROWS, 2), "f")[:, :, rows]
    return judge.learn(judge.init(rng(), 2), own, shown, mix[..., :1])[0]


def moments(name, allreduce, rows):
    return allreduce.updated(Moments(3.0, np.ones(2), np.ones(2)), rng().random((ROWS, 2))[rows])


def large(name, allreduce, rows):
    """On one core, a large argument can deadlock a callback."""
    values = rng().random((ROWS, 300_000), "f")[rows]
    return jax.jit(lambda own: allreduce.mean(jax.numpy.sin(own).mean(0), len(rows)))(values)


UPDATES = dict.fromkeys(ON_POLICY, on_policy) | dict.fromkeys(OFF_POLICY, off_policy)
UPDATES |= {"gail": gail, "moments": moments, "large": large}

if __name__ == "__main__":
    group, names = MPIGroup(), sys.argv[1:] or list(UPDATES)
    group.take_own_cores()
    own = np.arange(group.rank, ROWS, group.size)
    shared = {
        n: jax.device_get(UPDATES[n](n, AllReduce(group.total, Fraction(len(own), ROWS)), own))
        for n in names
    }
    copies = group.gather([leaf.tobytes() for leaf in jax.tree.leaves(shared)])
    assert all(copy == copies[0] for copy in copies)
    for name in names[group.rank :: group.size]:
        joined = UPDATES[name](name, AllReduce(), np.arange(ROWS))
        if name == "acktr":  # Eigenvectors are not unique.
            joined, shared[name] = (
                (s.weights, s.optimiser.factors) for s in (joined, shared[name])
            )
        for ours, theirs in zip(*map(jax.tree.leaves, (shared[name], joined)), strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-5, err_msg=name)
        print(f"equal: {name}", flush=True)
