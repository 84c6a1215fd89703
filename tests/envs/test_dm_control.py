"""The DeepMind Control Suite by name, against the real packages."""

import sys

import numpy as np
import pytest

import afterwit
from afterwit.envs.make import EnvSource, time_limit

CHEETAH = "dm_control/cheetah-run"


def test_a_task_is_the_stock_one_and_knows_its_time_limit():
    with EnvSource(CHEETAH).opened() as env:
        from dm_control import suite

        stock = suite.load("cheetah", "run", task_kwargs={"random": 3})
        stock.reset(), env.reset(seed=3)
        for action in np.random.default_rng(0).uniform(-1, 1, (1000, 6)):
            theirs, (seen, reward, terminated, truncated, _) = stock.step(action), env.step(action)
            assert (reward, terminated, truncated) == (theirs.reward, False, theirs.last())
        np.testing.assert_array_equal(seen["velocity"], theirs.observation["velocity"])
        assert truncated and time_limit(env) == 1000
        assert env.metadata["render_fps"] == pytest.approx(100)


@pytest.mark.filterwarnings("ignore:The budget ends")
def test_a_run_holds_each_action_for_two_steps_and_its_model_finds_the_task_again(tmp_path):
    short = {"env_kwargs": {"task_kwargs": {"time_limit": 0.2}}, "eval_episodes": 0, "hidden": 8}
    run = afterwit.train("sac", CHEETAH, steps=200, out=tmp_path, quiet=True, **short)
    assert run.policy.info["action_repeat"] == 2
    assert list(afterwit.evaluate(run.dir, episodes=1).lengths) == [20]


def test_a_wrong_name_and_a_missing_package_are_named(monkeypatch):
    with pytest.raises(afterwit.InputError, match=CHEETAH):
        EnvSource("dm_control/cheetah-ran").make()
    monkeypatch.setitem(sys.modules, "shimmy", None)
    with pytest.raises(afterwit.InputError, match="pip install shimmy dm-control"):
        EnvSource(CHEETAH).make()


def test_hyphens_may_stand_for_underscores():
    with EnvSource("dm_control/finger-turn-hard").opened() as env:
        assert env.spec.name == "finger-turn_hard"
