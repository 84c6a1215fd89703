"""Exploring in a compiled loop. A cycle's random numbers are drawn at once."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from afterwit.algorithms.learner import Learner
from afterwit.core.steps import Observation
from afterwit.drivers.compiled.collection import Behaviour
from afterwit.drivers.compiled.program import Plan
from afterwit.drivers.exploration import NoiseSettings
from afterwit.maths.moments import Tensor

Outputs = Callable[[Observation], Tensor]  # The policy's.


def action_noise(
    learner: Learner, outputs: Outputs, plan: Plan, keys: Tensor, shape: tuple[int, int]
) -> tuple[Behaviour, Any]:
    """The behaviour policy, whose memory is its noise, and its draws as `shape`: [time, env]."""
    own, width = learner.settings[NoiseSettings], learner.network.spaces.action_width

    def behaviour(noise: Tensor, seen: Observation, episode_start: Tensor, draws: Any) -> Any:
        noise, uniform = own.advanced(noise, episode_start, draws[0]), draws[1]
        action = learner.act(outputs(seen), noise)
        action = own.exploring(action, noise, uniform[:, :1], uniform[:, 1:])
        return noise, jnp.where(plan.is_warming_up, own.warming_up(noise), action), ()

    normal = jax.random.normal(keys[0], (*shape, width))
    return behaviour, (normal, jax.random.uniform(keys[1], (*shape, 1 + width)))


def epsilon_greedy(
    learner: Learner, outputs: Outputs, plan: Plan, keys: Tensor, shape: tuple[int, int]
) -> tuple[Behaviour, Any]:
    network = learner.network

    def behaviour(memory: Tensor, seen: Observation, episode_start: Tensor, draws: Any) -> Any:
        is_random, random, noise = draws
        return memory, jnp.where(is_random, random, learner.act(outputs(seen), noise)), ()

    like = network.distribution.noise(np.random.default_rng(0), shape[1])
    chance, choice = jax.random.uniform(keys[0], (2, *shape, 1))
    return behaviour, (
        plan.is_warming_up | (chance < plan.epsilon),
        (choice * network.spaces.action_classes[0]).astype("i4"),
        jax.random.gumbel(keys[1], (shape[0], *like.shape)),
    )
