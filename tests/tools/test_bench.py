import importlib.util
import json
from pathlib import Path

import gymnasium as gym
import gymnasium_robotics
import numpy as np
import pytest
from gymnasium.envs.classic_control import CartPoleEnv

import afterwit
from afterwit.cli.main import main
from afterwit.core.errors import InputError
from afterwit.envs import meta_world
from afterwit.envs.make import EnvSource
from afterwit.tools import bench
from afterwit.tools.scores import Scores
from afterwit.tools.suites import Task, read_suite, shipped
from extras import require
from written_runs import write_run

PUSH = "bench Fetch1M --only push --seeds 4 --steps 20k"


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_finished(out, finals):
    """Runs of PUSH whose last tenth, two tests, averages to each of `finals`."""
    for seed, final in enumerate(finals):
        folder = Path(out, "FetchPush-v4", f"her-{seed}")
        write_run(folder, [0] * 18 + [final - 0.1, final + 0.1], seed=seed)
        (folder / "bench-settings.json").write_text("{}")


def end_each_job_with(monkeypatch, outcome):
    def run_jobs(waiting, _):
        while waiting:
            yield waiting.pop(0), outcome

    monkeypatch.setattr(bench, "run_jobs", run_jobs)


def test_a_suite_trains_and_carries_on_and_keeps_no_secret(capsys):
    Path("mine.toml").write_text(
        'algorithm = "a2c"\nseeds = 1\nenvs = ["Guarded-v0"]\n[settings]\nhidden = 8\n'
        "eval-episodes = 1\nlstm_width = 8\n"
        "env_kwargs = { max_episode_steps = 5, password = 'open-sesame' }\n"
    )
    gym.register("Guarded-v0", lambda password: {"open-sesame": CartPoleEnv}[password]())
    assert main(["bench", "mine.toml", "--steps", "80"]) == 0
    out = Path("runs/bench-mine")
    assert f"{out}/Guarded-v0/a2c-0: lstm_width has no effect" in capsys.readouterr().err
    assert json.loads((out / "Guarded-v0/a2c-0/params.json").read_text())["hidden"] == 8
    (scores,) = json.loads((out / "scores.json").read_text())
    assert (scores["steps"], scores["measure"], scores["values"]) == (80, "return", [5])
    assert (out / "curves.png").is_file()

    assert main(["bench", "mine.toml", "--steps", "160"]) == 0
    assert "Resuming from 80 steps" in (out / "Guarded-v0/a2c-0/output.txt").read_text()
    assert not [file for file in out.rglob("*.*") if b"sesame" in file.read_bytes()]


def test_a_run_that_has_used_its_seconds_is_finished(capsys):
    Path("mine.toml").write_text(
        'algorithm = "a2c"\nseeds = 1\nsteps = "1M"\nenvs = ["CartPole-v1"]\n'
        "settings = { hidden = 8, num_envs = 1, rollout_length = 80, max_seconds = 0.01 }\n"
    )
    assert main(["bench", "mine.toml"]) == main(["bench", "mine.toml"]) == 0
    assert "Runs to train: 0 of 1" in capsys.readouterr().out


def test_finished_runs_are_scored_and_compared(capsys):
    write_finished("good", [0.1, 0.8, 0.9, 0.9])
    write_finished("best", [0.8, 0.8, 0.9, 0.9])
    write_finished("bad", [0.1, 0.2, 0.3, 0.4])
    assert main([*PUSH.split(), "--out", "best"]) == 0
    shown = " ".join(capsys.readouterr().out.split())
    assert "Runs to train: 0 of 4" in shown
    assert "FetchPush-v4 her success 4 0.85 0.8 to 0.9" in shown
    assert main([*PUSH.split(), "--out", "good", "--compare", "best/scores.json"]) == 0
    assert "REGRESSION" not in capsys.readouterr().out
    assert main([*PUSH.split(), "--out", "bad", "--compare", "best"]) == 1
    assert "0.85 REGRESSION" in " ".join(capsys.readouterr().out.split())
    assert main([*PUSH.split(), "--steps", "30k", "--compare", "best"]) == 2
    assert "has no score for any" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("before", "after", "is_worse"),
    [
        ([-100, -101], [-110, -111], True),
        ([-100, -101], [-102, -103], False),
        ([0.2, 1.0], [0.1, 0.7], False),
        ([0.9], [0.8], True),
        ([0.8], [0.9], False),
    ],
)
def test_a_regression_is_both_clear_and_large(before, after, is_worse):
    old, new = (Scores("Env-v0", "ppo", 1, "return", values) for values in (before, after))
    assert new.is_worse_than(old, 0.05) == is_worse


def test_runs_of_another_experiment_are_not_taken_over(capsys):
    write_finished("out", [0.5])
    assert main([*PUSH.split(), "--out", "out", "--steps", "10k"]) == 2
    assert "is past 10,000 steps" in capsys.readouterr().err
    Path("out/FetchPush-v4/her-0/bench-settings.json").write_text('{"gamma": 0.5}')
    assert main([*PUSH.split(), "--out", "out"]) == 2
    assert "not trained with these settings" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("finished", "kind", "exit_code"), [([], InputError, 2), ([0.5], afterwit.Error, 1)]
)
def test_failed_runs_fail_the_benchmark(finished, kind, exit_code, monkeypatch, capsys):
    end_each_job_with(monkeypatch, kind("It broke."))
    write_finished("out", finished)
    assert main([*PUSH.split(), "--out", "out", "--cores", "1"]) == exit_code
    assert capsys.readouterr().out.count("It broke.") == (1 if kind is InputError else 3)


def test_variants_of_one_algorithm_have_their_own_folders_and_rows():
    variants = {"plain": {}, "no hindsight": {"hindsight": "none"}}
    suite = {"algorithm": "her", "steps": 2000, "seeds": 2, "envs": ["A-v0"], "variants": variants}
    for task, final in zip(read_suite(suite, {}), (0.9, 0.1), strict=True):
        for seed in range(2):
            path = write_run(
                "out" / task.folder(seed), [0, final], "A-v0", seed=seed, **task.settings
            )
            (path / "bench-settings.json").write_text(json.dumps(task.settings, sort_keys=True))
    rows = afterwit.bench(suite, "out")
    assert dict(zip(rows.variant, rows.iqm, strict=True)) == {"plain": 0.9, "no hindsight": 0.1}
    assert Path("out/A-v0/no_hindsight-1").is_dir()

    envs = ["A-v0", {"env": "A-v0", "settings": {"hidden": [8]}}]
    plain, narrow = read_suite({"algorithm": "her", "steps": 1, "envs": envs}, {})
    assert (plain.name, narrow.settings) == ("her", {"hidden": [8], "label": "her, hidden=8,"})

    envs = [
        {"env": "A-v0", "settings": {"env_kwargs": {"n": n, "token": "abc"}}} for n in np.arange(2)
    ]
    first, _ = read_suite({"algorithm": "her", "steps": 1, "envs": envs}, {})
    assert first.name == 'her, env_kwargs={"n": 0, "token": "<withheld>"}'


def test_an_env_may_have_its_own_values():
    Path("s.toml").write_text(
        '\ufeffalgorithm = ["ppo", "sac"]\nsteps = "1k"\nsettings = { gamma = 0.9, hidden = 8 }\n'
        'envs = ["A-v0", { env = "B-v0", seeds = 2, algorithm = "td3", settings.hidden = 4 }]\n',
        encoding="utf-8",
    )
    shared = {"gamma": 0.9, "hidden": 8}
    assert read_suite("s.toml", {}) == [
        Task("A-v0", "ppo", 1000, 3, shared),
        Task("A-v0", "sac", 1000, 3, shared),
        Task("B-v0", "td3", 1000, 2, shared | {"hidden": 4}),
    ]
    assert [task.seeds for task in read_suite("s.toml", {"seeds": "7"}, ["b-*"])] == [7]


@pytest.mark.parametrize(
    ("arguments", "content", "message"),
    [
        ("", "", "Name a suite"),
        ("Mujoko1M", "", "did you mean 'Mujoco1M'"),
        ("missing.toml", "", "Could not read missing.toml"),
        ("Fetch --only Pong", "", "No env of Fetch fits 'Pong'"),
        ("Fetch --seeds 0", "", "seeds must be at least 1"),
        ("Fetch --seeds 1e9", "", "seeds must be at most 1,000"),
        (
            "s.toml --algorithm a,b --steps 1",
            "seeds = 999\nenvs = ['A','B','C','D','E','F']",
            "10,000 runs",
        ),
        pytest.param("s.toml", "#" * 1_000_001, "is larger than", id="a large file"),
        ("Fetch --cores 9999", "", "cores must be at most"),
        ("Fetch --tolerance 0.1", "", "no effect"),
        ("Fetch --list --cores 1", "", "no effect"),
        ("Fetch --compare s.toml", "[{}]", "holds no benchmark's scores"),
        ("s.toml", "envs = [", "is not TOML"),
        ("s.toml", "env = 'A'", "did you mean 'envs'"),
        ("s.toml", "envs = [1]", "must be an id"),
        ("s.toml --algorithm ppo", "envs = ['A']", "A has no steps"),
        ("s.toml --algorithm ppo --steps 1", "envs = ['A', 'A']", "twice"),
        ("s.toml --algorithm ppo --steps 1", "envs = ['A']\nsettings.seed = 1", "include seed"),
    ],
)
def test_bad_input_writes_nothing(arguments, content, message, capsys):
    Path("s.toml").write_text(content)
    assert main(["bench", *arguments.split()]) == 2
    assert message in capsys.readouterr().err
    assert not Path("runs").exists()


def test_the_shipped_suites_are_listed(capsys):
    assert main(["bench", "--list"]) == main(["bench", "mujocowalkers", "--list"]) == 0
    shown = capsys.readouterr().out
    assert "Atari50_10M" in shown
    assert "ppo on Humanoid-v5: 4 x 100,000,000 steps" in shown


def test_every_env_of_a_shipped_suite_can_be_built():
    """One env of each class is built. The benchmark checks/shipped-suites builds all."""
    roms, by_class = require("ale_py.roms"), {}
    gym.register_envs(gymnasium_robotics)
    require("metaworld")
    meta_world.register()
    for env in sorted({task.env for name in shipped() for task in read_suite(name, {})}):
        module, _, name = env.rpartition(":")
        if module and not importlib.util.find_spec(module):
            with pytest.raises(InputError, match=f"run: pip install {module.replace('_', '-')}$"):
                EnvSource(env).make()
            continue
        if module:
            importlib.import_module(module)
        spec = gym.spec(name)
        assert "game" not in spec.kwargs or roms.get_rom_path(spec.kwargs["game"]).is_file()
        by_class.setdefault(spec.entry_point, env)
    for env in by_class.values():
        with EnvSource(env).opened() as built:
            assert built.unwrapped.spec.id == env.rpartition(":")[2]
