"""The statistics that Baselines logs of a DDPG, against networks with known outputs."""

import gymnasium as gym
import jax
import numpy as np
import pytest

import afterwit
from afterwit.drivers.collection import Collector
from afterwit.envs.make import EnvSource
from afterwit.envs.vectors import make_vector
from afterwit.run.scoring import noting_values
from learners import reading_the_first_action, with_constants
from on_policy import driver_for, policy_of, rng
from runs import progress, weights
from toy_envs import QUICK, point


def driver_whose_q_is_3_plus_twice_the_first_action():
    plain = {"logistic_critic": False, "scale_values": False, "prediction_weight": 0}
    plain |= {"activation": "relu", "critic_norm": False, "test_network": "online"}
    driver = driver_for("her", point, diagnostics=True, **plain, **QUICK)
    state = with_constants(driver.state, (np.arctanh([0.5, -0.1]), [0]))
    driver.state = state._replace(critics=[reading_the_first_action(state.critics[0], 2, 3)])
    return driver


def test_exploring_actions_are_as_taken_and_their_q_is_the_actors():
    driver = driver_whose_q_is_3_plus_twice_the_first_action()
    steps, _ = Collector(make_vector(EnvSource(point), 2), 0).collect(
        lambda *_: np.float32([[1, 0], [-0.5, 0.5]]), 3
    )
    expected = {"exploring_action_mean": 0.25, "exploring_action_square": 0.375, "exploring_Q": 4}
    assert driver.diagnose(steps) == pytest.approx(expected)


def test_the_reference_batch_stays_the_first():
    driver = driver_whose_q_is_3_plus_twice_the_first_action()
    first = jax.tree.map(lambda values: values[0], driver.buffer.blank(1, 2))._replace(
        action=np.float32([[1, 0], [0, 0]])
    )
    expected = {"Q": (4, 1), "actor_Q": (4, 0), "action": (0.2, 0.3)}
    for batch in (first, jax.tree.map(np.negative, first)):
        found = driver.after_learning(rng(), batch)
        for name, pair in expected.items():
            ours = [found[f"reference_{name}_{statistic}"] for statistic in ("mean", "std")]
            assert ours == pytest.approx(pair, abs=1e-6)


def test_a_test_notes_the_q_of_every_step():
    policy, values = noting_values(policy_of(driver_whose_q_is_3_plus_twice_the_first_action()))
    afterwit.evaluate(policy, lambda: gym.wrappers.TimeLimit(point(), 3), episodes=2)
    assert values == pytest.approx([4] * 6)


def test_diagnostics_change_no_weight(tmp_path):
    for on in (False, True):
        options = {"steps": 240, "diagnostics": on, "parameter_noise": 0.1, **QUICK}
        afterwit.train("her", point, out=tmp_path / str(on), quiet=True, **options)
        assert ("test/mean_Q" in progress(tmp_path / str(on))[-1]) == on
    assert weights(tmp_path / "True") == weights(tmp_path / "False")
