"""The libraries cannot all be installed together, so these envs have their interfaces.

.ci/test_extras.py runs the real ones.
"""

import contextlib
import dataclasses
import sys
from types import SimpleNamespace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import afterwit
from afterwit.jax_envs.make import from_object


class State(NamedTuple):
    obs: Any
    reward: Any = 0.0
    done: Any = 0.0
    metrics: Any = {}  # noqa: RUF012
    info: Any = {}  # noqa: RUF012

    def replace(self, **changes):
        return self._replace(**changes)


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


class LikePlayground(LikeBrax):
    _config = {"episode_length": 5, "action_repeat": 3}  # noqa: RUF012


@pytest.mark.parametrize(
    "given", [LikePlayground(), EpisodeWrapper(env=LikeBrax(), episode_length=5, action_repeat=3)]
)
def test_actions_are_repeated_and_the_time_limit_counts_the_repeats(given):
    env = from_object(given)
    start = env.reset(seed=0)[0]
    steps = [env.step(np.full(1, 0.125)) for _ in range(2)]
    assert [step[1:4] for step in steps] == [(0.375, False, False), (0.375, False, True)]
    np.testing.assert_allclose(steps[-1][0], start + 0.75, 1e-6)


class Geared(LikeBrax):
    def step(self, state, action):
        return super().step(state, action * self.sys["gear"] * self.sys["scale"])


class DomainRandomizationVmapWrapper:
    action_size = 1

    def __init__(self, env):
        self.env, self._in_axes = env, {"gear": 0, "scale": None}
        self._sys_v = {"gear": jnp.array([1.0, 2.0, 3.0]), "scale": 0.125}

    @contextlib.contextmanager
    def v_env_fn(self, model):
        self.env.sys = model
        yield self.env
        del self.env.sys


def test_each_episode_keeps_one_of_the_randomised_models():
    randomised = DomainRandomizationVmapWrapper(Geared())
    env = from_object(EpisodeWrapper(env=randomised, episode_length=5, action_repeat=1))
    paid = set()
    for seed in range(20):
        env.reset(seed=seed)
        paid.add(tuple(8 * env.step(np.ones(1))[1] for _ in range(2)))
    assert paid == {(1, 1), (2, 2), (3, 3)}


def test_a_training_wrapper_that_cannot_be_taken_out_is_refused():
    with pytest.raises(afterwit.InputError, match="cannot take AutoResetWrapper out"):
        from_object(SimpleNamespace(env=WRAPPED))


def test_a_state_may_hold_an_array_that_is_not_traced():
    """As MJX's does. From Python 3.13 on, dataclasses compare such a field even with itself."""

    @jax.tree_util.register_dataclass
    @dataclasses.dataclass
    class Data:
        position: Any

        def __eq__(self, other):
            raise ValueError("The truth value of an empty array is ambiguous.")

    class WithData(LikeBrax):
        def reset(self, rng):
            return super().reset(rng).replace(info={"data": Data(0.0)})

        def step(self, state, action):
            return super().step(state, action).replace(info=state.info)

    env = from_object(WithData())
    env.reset(seed=0)
    assert env.step(np.ones(1))[1] == 1


def test_brax_can_validate_a_model_of_mujoco_4(monkeypatch):
    seen = []
    mjcf = SimpleNamespace(validate_model=lambda mj: seen.append((mj.nq, *mj.geom_solmix)))
    monkeypatch.setitem(sys.modules, "brax.io.mjcf", mjcf)
    from_object(LikeBrax())
    mjcf.validate_model(SimpleNamespace(nq=7))
    mjcf.validate_model(SimpleNamespace(nq=7, geom_solmix=[2]))
    assert seen == [(7, 1), (7, 2)]
