import errno
import json
import sys
import types
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import afterwit
from afterwit.cli.main import main
from afterwit.core import cores
from afterwit.run.report import Report
from afterwit.training import runs
from extras import require
from written_runs import write_run

TINY = "--steps 16 --num-envs 1 --rollout-length 8 --eval-interval 8 --eval-episodes 1 --hidden 4"


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    require("optuna")
    monkeypatch.chdir(tmp_path)


def test_a_sweep_resumes_a_cut_trial_and_reruns_the_best_on_fresh_seeds(
    tmp_path, monkeypatch, capsys
):
    (tmp_path / "space.toml").write_text("learning-rate = { low = 1e-4, high = 1e-2, log = true }")
    command = f"sweep a2c CartPole-v1 --space space.toml --trials 1 --seeds 1 --out s {TINY}"
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("optuna.Trial.report", lambda *_: 1 / 0)
        main([*command.split(), "--cores=1"])
    assert main([*command.split(), "--cores=1"]) == 0
    assert "On fresh seeds:" in capsys.readouterr().out
    rerun, trial = afterwit.load_results("s")
    best = json.loads((tmp_path / "s/best.json").read_text())["learning_rate"]
    assert rerun.params["learning_rate"] == trial.params["learning_rate"] == best
    assert (trial.params["seed"], rerun.params["seed"]) == (0, 1)
    assert list(trial.progress["total/steps"]) == [8, 16]
    assert main([*command.split(), "--gamma=0.5"]) == 2
    assert "a sweep with other arguments" in capsys.readouterr().err


def test_poor_trials_are_pruned_and_failed_ones_passed_over(monkeypatch):
    def train(algorithm, env, *, out, callback, gamma, hidden, seed=0, label, **_):
        """Success is gamma throughout, and one width blows up."""
        if hidden == [4, 4]:
            raise afterwit.Error("critic_loss became nan.")
        write_run(out, [gamma] * 4, env, seed=seed, label=label)
        policy = types.SimpleNamespace(info={"budget": 4})
        stops = callback and any(
            callback(Report(n + 1, {"epoch": n}, policy, out)) for n in range(4)
        )
        return runs.Run(policy, out, 4, None, stop_reason="callback" if stops else "steps")

    monkeypatch.setattr(runs, "train", train)
    space = {"gamma": {"low": 0, "high": 1}, "hidden": [4, 8, 16, [4, 4]]}
    found = afterwit.sweep("ppo", "CartPole-v1", space, 12, cores=1, seeds=2, quiet=True)
    trials = found.study.trials
    assert {trial.state.name for trial in trials} == {"COMPLETE", "PRUNED", "FAIL"}
    highest = max(trial.params["gamma"] for trial in trials if trial.state.name != "FAIL")
    assert 0 < found.best["gamma"] == highest < 1
    assert (len(trials), found.table.runs[0], found.table.iqm[0]) == (12, 2, pytest.approx(highest))


@pytest.mark.parametrize(
    ("space", "settings", "message"),
    [
        ({}, {}, "names no setting"),
        ({"gama": [0.9]}, {}, "did you mean 'gamma'"),
        ({"gamma": {"low": 0.5, "high": 2}}, {}, "gamma must be"),
        ({"gamma": {"low": 0, "high": 1, "log": True}}, {}, "gamma must be a list of choices"),
        ({"gamma": 0.9}, {}, "gamma must be a list of choices"),
        ({"seed": [1, 2]}, {}, "seed cannot be searched"),
        ({"gamma": [0.9]}, {"gamma": 0.5}, "both set and searched"),
        ({"gamma": [0.9]}, {"network": print}, "only what JSON can hold"),
        ({"gamma": [0.9]}, {"seeds": 10**9}, "seeds must be at most 1,000"),
        ({"gamma": [0.9]}, {"trials": 10**9}, "trials must be at most"),
        ({"epochs": range(1, 2000)}, {}, "more than 1,000 choices"),
        ({"trust": [True]}, {}, "trust cannot be searched"),
        ({"env_kwargs": [1]}, {}, "must be a table"),
        ({"env_kwargs": [{"token": "a"}, {"token": "b"}]}, {}, "only in a secret"),
        ({"gamma": [0.9]}, {"y": "distance"}, "see info_keys"),
    ],
)
def test_a_bad_space_writes_nothing(space, settings, message, tmp_path):
    with pytest.raises(afterwit.InputError, match=message):
        afterwit.sweep("ppo", "CartPole-v1", space, **settings)
    assert not any(tmp_path.iterdir())


def test_a_full_disk_or_a_fault_of_every_trial_costs_no_trial(monkeypatch):
    faults = [OSError(errno.ENOSPC, "No space"), FileNotFoundError(errno.ENOENT, "No data")]

    def train(algorithm, env, *, out, seed=0, **_):
        if faults:
            raise afterwit.Error("Could not go on.") from faults.pop(0)
        return runs.Run(None, write_run(out, [1], env, seed=seed), 4, None)

    monkeypatch.setattr(runs, "train", train)
    arguments = "ppo", "CartPole-v1", {"epochs": np.arange(2, 3), "gamma": [np.float32(0.5)]}, 1
    for message in ("^Could not go on", "^No trial has finished"):
        with pytest.raises(afterwit.Error, match=message):
            afterwit.sweep(*arguments, cores=1, seeds=1)
    found = afterwit.sweep(*arguments, cores=1, seeds=1)
    assert found.best == {"epochs": 2, "gamma": 0.5}
    assert [trial.state.name for trial in found.study.trials] == ["FAIL", "COMPLETE"]


def test_an_envs_arguments_come_from_all_sources_and_no_secret_is_kept(capsys):
    def make(api_key, token, password, **_):
        assert (api_key, token, password) == ("hush-1", "hush-2", "hush-3")
        return gym.make("CartPole-v1").unwrapped

    gym.register("ThreeKeys-v0", make)
    Path("c.toml").write_text("env_kwargs = { api_key = 'hush-1' }")
    Path("s.toml").write_text("env_kwargs = [{ token = 'hush-2', max_episode_steps = 3 }]")
    command = f"sweep a2c ThreeKeys-v0 --space s.toml --config c.toml --trials 2 --seeds 1 {TINY}"
    command = [*command.split(), "--env-kwargs", '{"password": "hush-3"}']
    assert main([*command, f"--cores={min(2, cores.available())}"]) == 0
    assert list(afterwit.table("runs").iqm) == [3, 3]
    assert "hush" not in "".join(capsys.readouterr())
    files = [file for file in Path("runs").rglob("*") if file.is_file()]
    assert not [file for file in files if b"hush" in file.read_bytes()]


@pytest.mark.parametrize(
    "entry", ['eval_env = ["gift.code:A-v0"]', 'eval_env_kwargs = [{ a = "gift.code:f" }]']
)
def test_a_space_file_imports_no_code_that_came_with_it(entry):
    Path("gift").mkdir()
    Path("gift/code.py").touch()
    Path("gift/space.toml").write_text(entry)
    with pytest.raises(afterwit.InputError, match="--trust"):
        afterwit.sweep("a2c", "CartPole-v1", "gift/space.toml")
    assert "gift" not in sys.modules


def test_a_sweep_on_data_alone_is_scored_by_its_held_out_loss():
    rows = np.random.default_rng(0).uniform(-1, 1, (80, 8))
    np.savez("log.npz", observations=rows, actions=rows, rewards=np.ones(80), lengths=[4] * 20)
    options = {
        "data": "log.npz",
        "updates": 2,
        "hidden": 8,
        "batch_size": 8,
        "seeds": 1,
        "cores": 1,
    }
    with pytest.raises(afterwit.InputError, match="y=validation_loss"):
        afterwit.sweep("iql", None, {"gamma": [0.9]}, 1, **options)
    options |= {"y": "validation_loss", "lower_is_better": True}
    found = afterwit.sweep("iql", None, {"gamma": [0.9]}, 1, **options)
    assert (found.best, found.table.measure[0]) == ({"gamma": 0.9}, "validation_loss")
