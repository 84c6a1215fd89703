"""The libraries cannot all be installed together, so these envs have their interfaces."""

from types import SimpleNamespace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from afterwit.jax_envs.make import from_object


class State(NamedTuple):
    obs: Any
    reward: Any = 0.0
    done: Any = 0.0
    metrics: Any = {}  # noqa: RUF012


class LikeBrax:
    action_size = 1

    def reset(self, rng):
        return State(jax.random.uniform(rng, (1,)))

    def step(self, state, action):
        return State(state.obs + action, action[0], (state.obs + action)[0] > 2)


class AutoResetWrapper(SimpleNamespace):
    pass


class EpisodeWrapper(SimpleNamespace):
    pass


class Box(SimpleNamespace):
    pass


class LikeGymnax:
    default_params = SimpleNamespace(max_steps_in_episode=5)

    def observation_space(self, params):
        return Box(low=-9, high=9, shape=(1,))

    action_space = observation_space

    def reset_env(self, key, params):
        return (position := jax.random.uniform(key, (1,))), position

    def step_env(self, key, state, action, params):
        return state + action, state + action, action[0], jnp.any(state + action > 2), {}


WRAPPED = AutoResetWrapper(env=EpisodeWrapper(env=LikeBrax(), episode_length=5, action_repeat=1))


@pytest.mark.parametrize("given", [WRAPPED, LikeGymnax()], ids=["brax", "gymnax"])
def test_starts_are_new_and_last_observations_are_true(given):
    env = from_object(given)
    start = env.reset(seed=0)[0]
    steps = [env.step(np.ones(1)) for _ in range(2)]
    assert [step[1:4] for step in steps] == [(1, False, False), (1, True, False)]
    np.testing.assert_allclose(steps[-1][0], start + 2, 1e-6)
    assert env.reset()[0] != start
    ends = [env.step(np.zeros(1))[2:4] for _ in range(5)]
    assert ends == [(False, False)] * 4 + [(False, True)]
