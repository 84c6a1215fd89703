"""A bug in RL rarely crashes, so these make it learn."""

import json
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import pytest

import afterwit
from pusher import pusher
from toy_envs import point

PLAIN_LOOP = """
import json, sys
import afterwit, gymnasium, gymnasium_robotics
policy, env = afterwit.load(sys.argv[1]), gymnasium.make(sys.argv[2])
returns, successes = [], []
for seed in range(20):
    observation, _ = env.reset(seed=seed)
    policy.reset()
    total, truncated = 0.0, False
    while not truncated:
        observation, reward, _, truncated, info = env.step(policy.act(observation))
        total += float(reward)
    returns.append(total)
    successes.append(float(info["is_success"]))
print(json.dumps([returns, sum(successes) / 20]))
"""


def test_her_solves_reach_and_scores_the_same_on_the_stock_env_in_a_new_process(tmp_path):
    run = afterwit.train("her", "FetchReach-v4", steps=5000, until_success=0.9, out=tmp_path)
    assert run.solved
    score = afterwit.evaluate(run.policy, "FetchReach-v4", episodes=20)
    assert score.success_rate >= 0.85
    command = [sys.executable, "-c", PLAIN_LOOP, tmp_path, "FetchReach-v4"]
    printed = subprocess.run(command, capture_output=True, check=True, text=True).stdout
    assert json.loads(printed) == [list(score.returns), score.success_rate]
    model, best = (afterwit.load(tmp_path / f"{name}.safetensors") for name in ("model", "best"))
    assert model.info["steps"] == best.info["steps"] == run.steps


@pytest.mark.learning
def test_her_learns_to_push_and_needs_its_hindsight(tmp_path):
    def success(hindsight):
        options = {"steps": 8000, "eval_episodes": 0, "out": tmp_path / hindsight}
        run = afterwit.train("her", pusher, hindsight=hindsight, sizing=False, **options)
        return afterwit.evaluate(run.policy, pusher).success_rate

    assert success("future") >= 0.9
    assert success("none") < 0.5


# Luck finds the point's usual goal so often that plain DDPG learns it too. So these forms train
# on a goal a fifth as wide, for so many steps, and are scored on the usual one.
# tests/replay/test_forms.py checks the rewards of every form.
NEED_HINDSIGHT = {"Sparse": 5600, "Ends": 3200, "PaysOneAndEnds": 3200}


def best_success_after_small_goals(form, out, **settings):
    env, rates = f"point_forms:{form}-v0", []

    def with_a_small_goal():
        made = gym.make(env)
        made.unwrapped.radius /= 5
        return made

    def score(report):
        rates.append(afterwit.evaluate(report.policy, env).success_rate)
        return rates[-1] >= 0.9

    budget = {"steps": NEED_HINDSIGHT[form], "eval_interval": 800, "eval_episodes": 0}
    budget["sizing"] = False  # Its bonus for near misses would teach without hindsight.
    afterwit.train("her", with_a_small_goal, out=out, callback=score, **budget | settings)
    return max(rates)


@pytest.mark.parametrize("form", NEED_HINDSIGHT)
@pytest.mark.learning
def test_hindsight_solves_a_sparse_goal_env_of_any_form(form, tmp_path):
    assert best_success_after_small_goals(form, tmp_path) >= 0.9


@pytest.mark.parametrize(
    "settings",
    [{"hindsight": "final"}, {"hindsight": "episode"}, {"prioritised_replay": True, "n_step": 3}],
    ids=str,
)
@pytest.mark.learning
def test_other_ways_to_replay_learn(settings, tmp_path):
    assert best_success_after_small_goals("Sparse", tmp_path, steps=9600, **settings) >= 0.9


@pytest.mark.parametrize(("form", "steps"), [("Sparse", 9600), ("Ends", 3200)])
@pytest.mark.learning
def test_without_hindsight_the_same_training_fails(form, steps, tmp_path):
    assert best_success_after_small_goals(form, tmp_path, steps=steps, hindsight="none") < 0.8


@pytest.mark.parametrize("form", ["Dense", "DenseAndCrashes", "TinyUnitsDense", "Image"])
@pytest.mark.learning
def test_the_default_recipe_solves_the_other_forms(form, tmp_path):
    """They are dense or slower, so this does not show that hindsight helps."""
    env = f"point_forms:{form}-v0"
    assert afterwit.train("her", env, steps=30_000, until_success=0.9, out=tmp_path).solved


@pytest.mark.learning
def test_random_goals_do_not_stop_learning(tmp_path):
    """Like real goals, they are seldom met."""
    options = {"hindsight": "random", "steps": 16_000, "eval_interval": 1200}
    assert afterwit.train("her", point, until_success=0.9, out=tmp_path, **options).solved


@pytest.mark.parametrize("algorithm", ["td3", "sac", "tqc"])
@pytest.mark.learning
def test_other_learners_solve_reach_with_hindsight(algorithm, tmp_path):
    options = {"hindsight": "future", "steps": 10_000, "until_success": 0.9}
    assert afterwit.train(algorithm, "FetchReach-v4", out=tmp_path, **options).solved


@pytest.mark.learning
def test_the_example_solves_its_own_env(tmp_path):
    example = Path(__file__).parents[2] / "examples" / "own_goal_env.py"
    command = [sys.executable, example]
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, check=True, text=True)
    assert "warn" not in (printed.stdout + printed.stderr).lower()
    assert int(printed.stdout.rpartition("Success: ")[2].strip("%\n")) >= 85


@pytest.mark.learning
def test_the_paper_preset_learns_and_needs_its_hindsight(tmp_path):
    def success(hindsight):
        small = {"num_envs": 2, "batch_size": 128, "hidden": 32, "steps": 6000, "eval_episodes": 0}
        out = tmp_path / hindsight
        run = afterwit.train("her", point, preset="paper", hindsight=hindsight, out=out, **small)
        return afterwit.evaluate(run.policy, point).success_rate

    assert success("future") > max(0.8, success("none") + 0.3)


@pytest.mark.parametrize("algorithm", ["ddpg", "sac"])
@pytest.mark.learning
def test_the_pendulum_swings_up(algorithm, tmp_path):
    run = afterwit.train(algorithm, "Pendulum-v1", steps=10_000, eval_episodes=0, out=tmp_path)
    assert afterwit.evaluate(run.policy, episodes=20).mean_return > -250
