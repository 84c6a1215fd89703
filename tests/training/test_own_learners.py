"""The learners in examples/, which use public names alone, get all that ours do."""

import ast
import json
from pathlib import Path

import pytest

import afterwit
from afterwit.core import code
from runs import logged, weights
from toy_envs import QUICK, point

EXAMPLES = Path(__file__).parents[2] / "examples"
ROLLOUTS = {"hidden": 16, "layers": 1, "num_envs": 2, "rollout_length": 12, "eval_episodes": 2}
LEARNERS = {
    "own_off_policy:TwinDDPG": {**QUICK, "hindsight": "future", "prioritised_replay": True},
    "own_on_policy:Reinforce": {**ROLLOUTS, "eval_interval": 200},
}


@pytest.fixture(autouse=True)
def importable(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)


def kind(name):
    return code.lookup(name)


@pytest.mark.parametrize("name", LEARNERS)
def test_an_example_is_short_and_imports_nothing_private(name):
    text = (EXAMPLES / f"{name.partition(':')[0]}.py").read_text()
    nodes = list(ast.walk(ast.parse(text)))
    assert not [n for n in nodes if isinstance(n, ast.ImportFrom) and "afterwit" in n.module]
    used = {
        n.attr for n in nodes if isinstance(n, ast.Attribute) and ast.unparse(n.value) == "afterwit"
    }
    assert {"Learner", "train"} <= used <= set(afterwit.__all__)
    assert text.count("\n") < 150


@pytest.mark.parametrize("name", LEARNERS)
def test_it_resumes_exactly_and_loads_without_its_code(name, tmp_path):
    options = {"steps": 480, "quiet": True, **LEARNERS[name]}
    whole = afterwit.train(kind(name)(), point, out=tmp_path / "whole", **options)
    cut = afterwit.train(
        kind(name)(), point, out=tmp_path / "cut", callback=lambda _: True, **options
    )
    assert weights(cut.dir) != weights(whole.dir)
    with pytest.raises(afterwit.InputError, match="pass it as learner"):
        afterwit.resume(cut.dir, env=point)
    with pytest.raises(afterwit.InputError, match=r"learner has .* not .*0\.123"):
        afterwit.resume(cut.dir, env=point, learner=kind(name)(0.123))
    afterwit.resume(cut.dir, env=point, learner=kind(name)(), quiet=True)
    assert (weights(cut.dir), logged(cut.dir)) == (weights(whole.dir), logged(whole.dir))
    assert {"train/critic_loss", "train/value_loss"} & logged(whole.dir)[0][-1].keys()
    scores = [afterwit.evaluate(one, point, episodes=3) for one in (whole.policy, whole.dir)]
    assert scores[0] == scores[1]


@pytest.mark.parametrize("name", LEARNERS)
@pytest.mark.processes
def test_it_runs_on_two_ranks_and_resumes_by_its_name(name, tmp_path):
    options = {"steps": 240, "quiet": True, "ranks": 2, **LEARNERS[name], "eval_episodes": 0}
    afterwit.train(name, "toy_envs:Point-v0", out=tmp_path, **options)  # It compares their weights.
    params = json.loads((tmp_path / "params.json").read_text())
    assert (params["learner"], params["ranks"]) == (name, 2)
    if "on_policy" in name:
        assert afterwit.resume(tmp_path, steps=288, quiet=True).steps == 288


@pytest.mark.learning
def test_the_off_policy_example_learns_from_hindsight(tmp_path):
    small = {
        "hidden": 32,
        "layers": 2,
        "batch_size": 64,
        "learning_starts": 400,
        "eval_episodes": 0,
    }
    learner = kind("own_off_policy:TwinDDPG")()
    run = afterwit.train(learner, point, hindsight="future", steps=4000, out=tmp_path, **small)
    assert afterwit.evaluate(run.dir, point, episodes=30).success_rate > 0.8


def test_the_on_policy_example_learns(tmp_path):
    small = {"rollout_steps": 256, "learning_rate": 0.005, "eval_episodes": 0}
    learner = kind("own_on_policy:Reinforce")()
    run = afterwit.train(learner, "CartPole-v1", steps=20_000, out=tmp_path, **small)
    assert afterwit.evaluate(run.dir, episodes=10).mean_return > 150
