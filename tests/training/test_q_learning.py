"""DQN, made to learn."""

import pytest

import afterwit


def train(env, out, **settings):
    return afterwit.train("dqn", env, out=out, quiet=True, **settings)


@pytest.mark.learning
def test_it_balances_the_pole_and_keeps_its_best_model(tmp_path):
    train("CartPole-v1", tmp_path, steps=16_000, eval_interval=4000, eval_episodes=3)
    assert afterwit.evaluate(tmp_path / "best.safetensors", episodes=10).mean_return > 150


@pytest.mark.parametrize(("hindsight", "solves"), [("future", True), ("none", False)])
def test_only_with_hindsight_it_flips_15_bits(hindsight, solves, tmp_path):
    budget = {"steps": 24_000, "eval_interval": 4000, "until_success": 0.9}
    run = train(
        "BitFlipping-v0",
        tmp_path,
        env_kwargs={"bits": 15},
        hindsight=hindsight,
        preset="hindsight",
        **budget,
    )
    assert run.solved == solves


@pytest.mark.learning
def test_it_learns_a_picture_with_priorities_and_noise_on_its_weights(tmp_path):
    more = {"network": "cnn_small", "batch_size": 32, "learning_starts": 200, "eval_episodes": 0}
    more |= {"prioritised_replay": True, "parameter_noise": True}
    run = train("toy_tasks:Picture-v0", tmp_path, steps=1280, **more)
    assert afterwit.evaluate(run.dir).mean_return > 0.9
    assert "train/noise_scale" in (tmp_path / "progress.csv").read_text()
