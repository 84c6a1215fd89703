"""The table of tasks is valid, and the runner keeps and sums up its rows."""

import importlib
from pathlib import Path

import pytest

import afterwit
from afterwit.config.algorithms import ALGORITHMS

ROOT = Path(__file__).parents[1]


@pytest.fixture
def benchmarks(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    return importlib.import_module("benchmarks.__main__")


def test_every_task_names_a_measure_settings_and_data_that_exist(benchmarks):
    tasks, not_settings = benchmarks.tasks.read(), {"preset", "env_kwargs", "seeds"}
    for task in tasks.values():
        assert callable(benchmarks.runner.measure_of(task))
        assert task.split in ("", "tuning", "held-out")
        if task.algorithm and not task.measure.startswith(("peers.", "baselines.")):
            named = {*task.arguments, *task.options.get("off", ())} - not_settings
            assert named - set(ALGORITHMS[task.algorithm].names) == set(), task.name
        assert {task.settings.get(key) for key in ("data", "demos")} <= {None, *tasks}
    assert {row["task"] for row in benchmarks.results.read(benchmarks.results.FILE)} <= set(tasks)


def test_metaworld_has_the_published_mean_and_a_third_of_its_tasks_for_tuning(benchmarks):
    tasks = benchmarks.tasks.select(["metaworld"])
    assert [task.split for task in tasks] == ["tuning"] * 17 + ["held-out"] * 33
    assert sum(task.published["100k"] for task in tasks) / 50 == pytest.approx(0.68, abs=0.005)


def test_a_run_adds_its_row_once_and_a_failed_run_none(benchmarks, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(benchmarks.runner, "commit", lambda: "abc1234")
    file = tmp_path / "tuning.csv"
    words = ["run", "cartpole/a2c", "--seeds", "7", "--results", str(file), "--runs", str(tmp_path)]
    words += ["--set", "steps=200", "num_envs=2", "hidden=16", "episodes=2"]
    assert benchmarks.main(words) == 0
    (row,) = benchmarks.results.read(file)
    assert (row["task"], row["seed"], row["cores"]) == ("cartpole/a2c", 7, 1)
    assert row["commit"] == "abc1234"
    assert row["figures"]["steps"] == 200 and row["figures"]["return"] >= 8
    line = "| `cartpole/a2c` | episodes=2 hidden=16 num_envs=2 steps=200 | 1 | 7 | 200 |"
    assert line in capsys.readouterr().out

    assert benchmarks.main(words) == 0
    assert benchmarks.main([*words, "gamma=2"]) == 1
    assert "gamma must" in capsys.readouterr().err
    assert benchmarks.results.read(file) == [row]


@pytest.mark.parametrize(("stamp", "hidden"), [("abc1234", 8), ("earlier", 16)])
def test_a_stopped_run_is_resumed_unless_the_code_has_changed(
    benchmarks, tmp_path, monkeypatch, stamp, hidden
):
    monkeypatch.setattr(benchmarks.runner, "commit", lambda: "abc1234")
    monkeypatch.setattr(benchmarks.runner, "_run_name", lambda *_: "run")
    file, folder = tmp_path / "rows.csv", tmp_path / "rows/run"
    small = {"steps": 400, "num_envs": 2, "eval_interval": 100, "hidden": 8}
    stopped = afterwit.train("a2c", "CartPole-v1", out=folder, callback=lambda _: True, **small)
    assert stopped.steps < 400
    folder.with_suffix(".commit").write_text(stamp)

    words = ["run", "cartpole/a2c", "--seeds", "0", "--results", str(file), "--runs", str(tmp_path)]
    words += ["--set", "steps=400", "num_envs=2", "hidden=16", "episodes=2"]
    assert benchmarks.main(words) == 0
    (row,) = benchmarks.results.read(file)
    assert row["figures"]["steps"] == 400 and afterwit.load(folder).info["hidden"] == hidden
    assert ("seconds" in row["figures"]) == (hidden == 16)


def test_the_summary_has_each_seeds_latest_row_and_counts_each_task_once(benchmarks, tmp_path):
    results, file = benchmarks.results, tmp_path / "results.csv"
    for commit, task, seed, success in [
        ("old", "push", 101, 0.1),
        ("new", "push", 101, 0.8),
        ("new", "push", 102, 1.0),
        ("new", "reach", 101, 0.5),
    ]:
        row = {"commit": commit, "task": f"metaworld/{task}", "seed": seed, "success": success}
        results.append(file, row | {"curve": [(4000, 0.25)]})
    rows = results.read(file)
    assert rows[0]["curve"] == [(4000, 0.25)]
    table = results.summary(rows, benchmarks.tasks.select(["metaworld"]))
    assert "| `metaworld/push` | tuning | 101, 102 | 80%; 100% |" in table
    assert table.endswith(
        "| tuning | 1 | 90% | 1 |\n| held-out | 1 | 50% | 0 |\n| all | 2 | 70% | 1 |"
    )
