"""The traced form of drivers/exploration.py. A cycle's random numbers are drawn at once."""

import math
import statistics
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
    decay, size = own.noise_correlation, None
    if own.noise == "ou":
        decay, size = 1 - own.ou_theta * own.ou_time_step, math.sqrt(own.ou_time_step)

    def behaviour(noise: Tensor, seen: Observation, episode_start: Tensor, draws: Any) -> Any:
        (normal, uniform), kept = draws, jnp.where(episode_start, 0.0, decay)[:, None]
        noise = kept * noise + (size or jnp.sqrt(1 - kept**2)) * normal
        action = learner.act(outputs(seen), noise) + own.action_noise * noise
        if own.noise_bursts:
            least = statistics.NormalDist().inv_cdf(1 - own.noise_bursts / 2)
            action += jnp.sign(noise) * (jnp.abs(noise) > least)
        action = jnp.where(uniform[:, :1] < own.random_actions, 2 * uniform[:, 1:] - 1, action)
        action = jnp.where(plan.is_warming_up, own.warm_up_noise * noise, action)
        return noise, action.clip(-1, 1), ()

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
