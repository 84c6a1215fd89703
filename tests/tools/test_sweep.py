import json
import types

import pytest

import afterwit
from afterwit.cli.main import main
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
        stops = any(callback(Report(n + 1, {"epoch": n}, policy, out)) for n in range(4))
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
        ({"gamma": [0.9]}, {"y": "distance"}, "see info_keys"),
    ],
)
def test_a_bad_space_writes_nothing(space, settings, message, tmp_path):
    with pytest.raises(afterwit.InputError, match=message):
        afterwit.sweep("ppo", "CartPole-v1", space, **settings)
    assert not any(tmp_path.iterdir())
