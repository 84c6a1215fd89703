"""Only what the policy finishes by itself is its success."""

import functools
import json

import gymnasium as gym
import numpy as np
import pytest

import afterwit
from afterwit.cli.main import main
from afterwit.drivers.collection import Collector
from afterwit.drivers.pending import PendingSteps
from afterwit.drivers.rollouts import RolloutBuffer
from afterwit.envs.make import EnvSource
from afterwit.envs.vectors import make_vector
from afterwit.run import loop, scoring
from desk import HELP, OPEN, Desk, last_row, train
from untrained import stochastic

HELPERS = pytest.mark.parametrize("helper", ["gym-hil", "hil-serl"])


@pytest.fixture(scope="module")
def policy():
    return stochastic(Desk.observation_space, Desk.action_space)


@HELPERS
@pytest.mark.parametrize("kind", ["plain", "workers", "vector"])
def test_the_executed_action_is_stored_and_no_rollout_counts_it(policy, helper, kind):
    make = functools.partial(Desk, helper=helper)
    source = EnvSource(gym.vector.SyncVectorEnv([make] * 2) if kind == "vector" else make)
    vector = make_vector(source, 2, workers=int(kind == "workers"))
    buffer, pending = RolloutBuffer(policy._actor, 2, 4), PendingSteps()
    explore = buffer.explorer(policy._actor, lambda out, _: out[:, :1], np.random.default_rng(0))
    steps, episodes = Collector(vector, 0).collect(explore, 4, pending=pending)
    vector.close()
    executed = vector.spaces.to_env_action(steps.action)
    assert executed == pytest.approx(steps.next_observation.state[..., :1])
    assert (executed[:, 0, 0] == HELP).tolist() == [False, True, False, False]
    played = buffer.segments(steps).played
    assert played.is_step[:, 0].tolist() == [True, False, True, True]
    assert played.cut[0].all()
    restored = PendingSteps()
    restored.arrays = pending.arrays
    for one in (*episodes, *restored.episodes):
        assert (one.success, one.any_success, one.assisted) == (0, False, 0.25)


@HELPERS
def test_an_assisted_episode_is_no_success_in_a_run_in_eval_or_in_a_recording(helper, tmp_path):
    with pytest.warns(UserWarning, match="assisted"):
        run = train(OPEN, tmp_path, env_kwargs={"helper": helper}, until_success=0.5)
        recorded = afterwit.record(tmp_path, out=tmp_path / "demos.npz", episodes=1)
        score = afterwit.evaluate(tmp_path, episodes=3)
    row = last_row(tmp_path)
    assert not run.solved
    assert (row["train/success_rate"], row["train/assisted_episodes"]) == (0, 8)
    assert (row["test/any_step_success_rate"], row["test/assisted_episodes"]) == (0, 2)
    assert (score.success_rate, score.assisted_episodes, recorded.success_rate) == (0, 3, 0)
    with np.load(tmp_path / "demos.npz") as demos:
        assert demos["actions"].tolist() == demos["observations"][1:, :1].tolist()
        assert demos["actions"][1] == HELP


def test_a_takeover_that_hides_its_action_is_refused():
    class Hides(Desk):
        def step(self, action):
            return *super().step(action)[:4], {"is_intervention": True}

    with pytest.raises(afterwit.InputError, match="teleop_action"):
        Collector(make_vector(EnvSource(Hides), 1), 0).collect(lambda *_: np.zeros((1, 1)), 1)


@pytest.mark.parametrize(("wage", "returns"), [(1, (4, 1, 4, 1)), (-1, (-4, -4, -4, -4))])
def test_an_episode_that_blows_up_fails_and_never_gains_by_it(policy, wage, returns):
    with pytest.warns(UserWarning, match="2 of 4 episodes blew up"):
        score = afterwit.evaluate(policy, lambda: Desk(fragile=True, wage=wage), episodes=4)
    assert (score.episodes, score.dropped_episodes, score.success_rate) == (4, 2, 0.5)
    assert (score.returns, score.successes) == (returns, (True, False) * 2)


def test_success_is_not_confirmed_while_tests_blow_up(tmp_path, capsys):
    options = {"eval_env_kwargs": {"fragile": True}, "eval_episodes": 10, "quiet": False}
    assert not train(OPEN, tmp_path, until_success=0.9, **options).solved
    row = last_row(tmp_path)
    assert row["test/success_rate"] == pytest.approx(1 - row["test/dropped_episodes"] / 10)
    assert f"{row['test/dropped_episodes']:.0f} of 10 episodes blew up" in capsys.readouterr().err
    assert main(["eval", str(tmp_path), "--episodes=4", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["dropped_episodes"] == 2


def test_a_long_episode_is_played_to_its_end(policy):
    score = afterwit.evaluate(policy, lambda: Desk(length=10_500), episodes=1)
    assert (score.returns, score.success_rate, score.cut_episodes) == ((10_500,), 1, 0)


def test_an_endless_episode_is_cut_and_has_no_success_rate(tmp_path, monkeypatch):
    monkeypatch.setattr(scoring, "LONGEST_EPISODE", 50)
    monkeypatch.setattr(loop, "LONGEST_ENDLESS_TEST", 20)
    with pytest.warns(UserWarning, match="2 of 2 episodes were cut after 20 steps"):
        train(OPEN, tmp_path, env_kwargs={"length": -1})
    assert "test/success_rate" not in (row := last_row(tmp_path))
    assert (row["test/cut_episodes"], row["test/mean_return"]) == (2, 20)
    with pytest.warns(UserWarning, match="cut after 50 steps"):
        score = afterwit.evaluate(tmp_path)
    assert (score.success_rate, score.cut_episodes) == (None, scoring.ENVS)
    with pytest.raises(afterwit.InputError, match="episodes that end"):
        train(OPEN, tmp_path / "other", env_kwargs={"length": -1}, until_success=0.5)


@pytest.mark.parametrize(("release", "warnings"), [("4.2.0", 0), ("5.0.0", 1)])
def test_shipped_policies_warn_only_of_a_mujoco_that_is_untried(
    release, warnings, monkeypatch, recwarn
):
    trained = dict(afterwit.load("FetchReach-v4").info["versions"])
    monkeypatch.setattr("afterwit.run.models.versions", lambda: trained | {"mujoco": release})
    recwarn.clear()
    afterwit.load("FetchReach-v4")
    assert len(recwarn) == warnings
