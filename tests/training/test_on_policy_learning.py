"""The learning tests of OpenAI Baselines, and one that needs real memory."""

import gymnasium as gym
import pytest
from gymnasium import spaces

import afterwit
from toy_tasks import Identity

ALL = ["ppo", "a2c", "trpo", "acktr", "acer"]
RECURRENT = ["ppo", "a2c", "acer"]
IDENTITIES = {
    "discrete": (lambda: spaces.Discrete(10), 0.9),
    "multi-discrete": (lambda: spaces.MultiDiscrete([3, 3]), 0.9),
    "box": (lambda: spaces.Box(-1, 1, (1,)), -0.01),  # Always 0 would score -0.17.
}


def score(algorithm, env, out, episodes, **settings):
    afterwit.train(algorithm, env, out=out, quiet=True, eval_episodes=0, **settings)
    return afterwit.evaluate(out, env, episodes=episodes).mean_return


@pytest.mark.parametrize(
    ("algorithm", "space"),
    [(a, s) for a in ALL for s in IDENTITIES if a != "acer" or s == "discrete"],
)
@pytest.mark.learning
def test_identity(algorithm, space, tmp_path):
    def env():
        return gym.wrappers.TimeLimit(Identity(IDENTITIES[space][0]()), 100)

    # While its deviation is wide, clipping makes it best to aim too far, so that must shrink.
    more = {"learning_rate": 0.015} if (algorithm, space) == ("a2c", "box") else {}
    per_step = score(algorithm, env, tmp_path, 5, steps=12_000, gamma=0.5, **more) / 100
    assert per_step > IDENTITIES[space][1]


@pytest.mark.parametrize("algorithm", ALL)
@pytest.mark.learning
def test_cartpole(algorithm, tmp_path):
    assert score(algorithm, "CartPole-v1", tmp_path, 10, steps=20_000) > 150


@pytest.mark.parametrize("algorithm", ALL)
@pytest.mark.learning
def test_a_picture(algorithm, tmp_path):
    more = {"network": "cnn_small", "steps": 5000, "rollout_steps": 64, "schedule": "constant"}
    more |= {"epochs": 1} if algorithm in ("ppo", "trpo") else {}
    more |= {"minibatches": 2} if algorithm == "ppo" else {}
    more |= {"learning_rate": 0.002, "steps": 8000} if algorithm in RECURRENT else {}
    assert score(algorithm, "toy_tasks:Picture-v0", tmp_path, 100, **more) > 0.9


@pytest.mark.parametrize("algorithm", RECURRENT)
@pytest.mark.learning
def test_a_fixed_sequence(algorithm, tmp_path):
    more = {
        "network": "lnlstm",
        "lstm_width": 32,
        "steps": 30_000 if algorithm == "a2c" else 12_000,
    }
    assert score(algorithm, "toy_tasks:FixedSequence-v0", tmp_path, 1, **more) / 5 > 0.7


@pytest.mark.parametrize("algorithm", RECURRENT)
@pytest.mark.learning
def test_the_default_lstm_remembers(algorithm, tmp_path):
    budget = {"steps": 100_000, "until_success": 0.95, "eval_interval": 2000}
    assert afterwit.train(
        algorithm, "toy_tasks:Recall-v0", network="lstm", out=tmp_path, **budget
    ).solved
