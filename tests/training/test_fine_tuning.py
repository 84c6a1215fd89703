"""`init` across algorithms. Only the last test makes updates."""

import gymnasium as gym
import numpy as np
import pytest

import afterwit
from afterwit.run.loop import Loop
from toy_envs import steer
from version_1 import COMPASS, FOLDER, POINT, SCREEN, actions


def by_compass(seen):
    way = seen["desired_goal"] - seen["achieved_goal"]
    axis = np.abs(way).argmax()
    return 2 * axis + (way[axis] > 0)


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
    ("model", "algorithm"),
    [("bc", "her"), ("trpo", "sac"), ("sac", "her"), ("sac", "ppo"), ("bc", "acktr")],
)
def test_a_policy_starts_another_algorithm_and_acts_as_it_did(model, algorithm, started_from):
    run, before = started_from(model, algorithm), unit_actions(afterwit.load(FOLDER / model))
    assert unit_actions(afterwit.load(run.dir)) == pytest.approx(
        before.clip(-0.999, 0.999), abs=1e-5
    )
    assert run.policy.info["hidden"] == 8
    critics_fit = (model, algorithm) == ("sac", "her")
    assert ("only its policy is taken over" in (run.dir / "log.txt").read_text()) != critics_fit


def test_large_actions_survive_two_changes_of_head(started_from, tmp_path):
    policy = afterwit.load(FOLDER / "trpo")
    policy._actor.weights["action"][0] = 8 * policy._actor.weights["action"][0]
    policy.save(path := tmp_path / "bold.safetensors")
    before = unit_actions(afterwit.load(path))
    assert (np.abs(before) == 1).any() and ((np.abs(before) > 0.5) & (np.abs(before) < 1)).any()
    for algorithm in ("sac", "ppo"):
        path = started_from(path, algorithm, out=tmp_path / algorithm).dir
        assert unit_actions(afterwit.load(path)) == pytest.approx(before, abs=1.1e-3)
        afterwit.export(path, out=tmp_path / f"{algorithm}.onnx")
    with pytest.raises(afterwit.InputError, match="would choose other actions"):
        started_from(path, "sac", out=tmp_path / "other", action_output="tanh")


def test_a_policy_from_data_alone_keeps_its_actions_on_an_env(started_from, tmp_path):
    rng = np.random.default_rng(0)
    seen, taken = rng.uniform(-1, 1, (21, 3)), rng.uniform(-0.5, 1.5, (20, 1))
    data = [{"observations": seen, "actions": taken, "rewards": np.ones(20)}]
    small = {"data": data, "hidden": 8, "batch_size": 8, "output_scale": 1}
    first = afterwit.train("iql", out=tmp_path / "first", quiet=True, **small)
    tuned = started_from(first.dir, "sac", "Pendulum-v1", out=tmp_path / "tuned")
    again = afterwit.resume(tuned.dir, quiet=True)
    assert again.policy.act(seen) == pytest.approx(first.policy.act(seen), abs=1e-5)
    scores = [afterwit.evaluate(run.dir, "Pendulum-v1", episodes=1) for run in (first, tuned)]
    assert scores[0].returns == pytest.approx(scores[1].returns, rel=1e-3)


def test_a_policy_from_data_that_codes_observations_otherwise_is_refused(started_from, tmp_path):
    def env():
        cells = gym.spaces.Discrete(4, start=1)
        return gym.wrappers.TransformObservation(gym.make("CartPole-v1"), lambda _: 1, cells)

    data = [{"observations": np.arange(21) % 3 + 1, "actions": np.arange(20) % 2}]
    first = afterwit.train("bc", data=data, out=tmp_path / "first", hidden=8, quiet=True)
    with pytest.raises(afterwit.InputError, match="codes its whole-number observations"):
        started_from(first.dir, "ppo", env, out=tmp_path / "tuned")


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


@pytest.mark.learning
@pytest.mark.parametrize(
    ("algorithm", "env", "expert"),
    [("her", POINT, steer), ("sac", POINT, steer), ("dqn", COMPASS, by_compass)],
)
def test_a_clone_survives_the_start_of_fine_tuning_also_across_a_resume(
    algorithm, env, expert, tmp_path
):
    afterwit.record(expert, env, episodes=150, out=tmp_path / "demos.npz")
    options = {"quiet": True, "eval_episodes": 0}
    clone = afterwit.train("bc", env, demos=tmp_path / "demos.npz", out=tmp_path / "bc", **options)
    first, rates = afterwit.evaluate(clone.policy, episodes=50).success_rate, []

    def score(report):
        rates.append(afterwit.evaluate(report.policy, episodes=50).success_rate)
        return len(rates) == 3

    options |= {"init": clone.dir, "steps": 2000, "eval_interval": 200, "learning_starts": 200}
    run = afterwit.train(algorithm, env, out=tmp_path / "run", callback=score, **options)
    afterwit.resume(run.dir, callback=score, quiet=True)
    assert first > 0.6 and len(rates) > 6
    assert min(rates) > first - 0.15
