"""`init` across algorithms. No run here makes an update, so none compiles one."""

import numpy as np
import pytest

import afterwit
from afterwit.run.loop import Loop
from version_1 import COMPASS, FOLDER, POINT, SCREEN, actions


@pytest.fixture
def started_from(tmp_path, monkeypatch):
    monkeypatch.setattr(Loop, "_is_over", lambda _: True)

    def start(model, algorithm, env=POINT, **settings):
        options = {"out": tmp_path, "quiet": True, "init": FOLDER / model, **settings}
        return afterwit.train(algorithm, env, **options)

    return start


def unit_actions(policy):
    return (np.reshape(actions(policy), (-1, 2)) - [1, 0]) / [1, 4]


@pytest.mark.parametrize(
    ("model", "algorithm", "squash"),
    [
        ("bc", "her", np.tanh),
        ("trpo", "sac", np.tanh),
        ("sac", "her", None),
        ("sac", "ppo", np.arctanh),
        ("bc", "acktr", None),
    ],
)
def test_a_policy_starts_another_algorithm_with_its_own_network(
    model, algorithm, squash, started_from
):
    run, before = started_from(model, algorithm), unit_actions(afterwit.load(FOLDER / model))
    within = np.abs(before) < 0.7  # Only some heads bound their actions by tanh.
    assert within.sum() > 10
    expected = squash(before[within]) if squash else before[within]
    assert unit_actions(run.policy)[within] == pytest.approx(expected, abs=1e-5)
    assert run.policy.info["hidden"] == 8
    critics_fit = (model, algorithm) == ("sac", "her")
    assert ("only its policy is taken over" in (run.dir / "log.txt").read_text()) != critics_fit


def test_convolutions_carry_over_to_an_actor_critic(started_from):
    weights = started_from("a2c", "td3", SCREEN).policy._actor.weights
    theirs = afterwit.load(FOLDER / "a2c")._actor.weights
    np.testing.assert_array_equal(weights["trunk_image0_conv0"][0], theirs["trunk_image0_conv0"][0])


def test_the_same_algorithm_also_takes_the_critics(started_from):
    run, saved = started_from("sac", "sac"), afterwit.load(FOLDER / "sac")
    assert "only its policy" not in (run.dir / "log.txt").read_text()
    for name in ("critics/1/q/0", "log_temperature"):
        np.testing.assert_array_equal(run.policy._extras[name], saved._extras[name])


@pytest.mark.parametrize(
    ("model", "algorithm", "env", "settings", "cause"),
    [
        ("bc", "her", POINT, {"hidden": 9}, "its hidden is 8, not 9"),
        ("sac", "sac", POINT, {"relative_goals": False}, "its relative_goals is True"),
        ("dqn", "ppo", COMPASS, {}, "head has hidden layers"),
        ("bc", "her", SCREEN, {}, "The model was made for"),
    ],
)
def test_networks_that_disagree_are_refused(model, algorithm, env, settings, cause, started_from):
    with pytest.raises(afterwit.InputError, match=cause):
        started_from(model, algorithm, env, **settings)
