"""Gymnasium's CartPole-v1 in JAX."""

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.experimental.functional import FuncEnv


class CartPole(FuncEnv):
    max_episode_steps = 500
    observation_space = gym.spaces.Box(-np.inf, np.inf, (4,))
    action_space = gym.spaces.Discrete(2)

    def initial(self, rng, params=None):
        return jax.random.uniform(rng, (4,), minval=-0.05, maxval=0.05)

    def transition(self, state, action, rng, params=None):
        _, speed, angle, spin = state
        sine, cosine = jnp.sin(angle), jnp.cos(angle)
        push = (20.0 * action - 10 + 0.05 * spin**2 * sine) / 1.1
        turn = (9.8 * sine - cosine * push) / (0.5 * (4 / 3 - 0.1 * cosine**2 / 1.1))
        return state + 0.02 * jnp.stack([speed, push - 0.05 * turn * cosine / 1.1, spin, turn])

    def observation(self, state, rng, params=None):
        return state

    def reward(self, state, action, next_state, rng, params=None):
        return 1.0

    def terminal(self, state, rng, params=None):
        return (jnp.abs(state[0]) > 2.4) | (jnp.abs(state[2]) > np.radians(12))
