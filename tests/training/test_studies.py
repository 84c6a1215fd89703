"""Own metrics, a test env of its own, curricula, and changes of mind."""

import json
import shutil

import gymnasium as gym
import numpy as np
import pytest

import afterwit
from afterwit.baselines.events import read_scalars
from afterwit.cli.main import main
from afterwit.config import stable_baselines3
from afterwit.config.algorithms import ALGORITHMS
from afterwit.envs.make import EnvSource
from afterwit.envs.vectors import make_vector
from afterwit.envs.vectors.training_envs import TrainingEnvs
from afterwit.envs.vectors.users_vector import UsersVector
from afterwit.replay.buffer import ReplayBuffer
from replays import step_rows
from toy_envs import QUICK
from untrained import stochastic

ENV = "toy_envs:Measured-v0"


def results(path):
    (result,) = afterwit.load_results(path)
    return result


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """After 200 steps its radius shrinks to 1e-9, which meets no goal."""
    buffers, seen, init = [], [], ReplayBuffer.__init__

    def callback(report):
        seen.append(report.envs.get_attr("radius"))
        report.envs.set_attr("radius", np.float64(1e-9))
        report.log("mine/level", report.steps // 200)
        report.row["mine/added"], report.row["mine/text"] = np.float32(0.5), "words"
        with pytest.raises(afterwit.InputError, match="logs test/distance itself"):
            report.log("test/distance", 1)
        return report.steps == 600

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            ReplayBuffer, "__init__", lambda s, *a, **k: buffers.append(s) or init(s, *a, **k)
        )
        run = afterwit.train(
            "her",
            ENV,
            out=tmp_path_factory.mktemp("study") / "run",
            steps=800,
            env_kwargs={"radius": 0.3},
            eval_env_kwargs={"radius": 0.25},
            info_keys=["distance", "radius", "distanse"],
            log_formats="csv,log,json,tensorboard",
            label="shrinking",
            prediction_weight=0,
            callback=callback,
            **QUICK,
        )
    return run, seen, buffers[0]


@pytest.fixture
def copy(study, tmp_path):
    return shutil.copytree(study[0].dir, tmp_path / "run")


def test_info_keys_reach_every_log(study):
    logs = results(study[0].dir)
    assert list(logs.monitor)[4:] == ["distance", "radius", "distanse"]
    assert ((logs.monitor.distance < logs.monitor.radius) == logs.monitor.is_success).all()
    means = logs.monitor.distance.to_numpy().reshape(3, 10).mean(1)
    assert list(logs.progress["train/distance"]) == pytest.approx(means)
    board = read_scalars(study[0].dir / "tb")
    assert list(board["test/distance"].values()) == pytest.approx(logs.progress["test/distance"])
    assert (study[0].dir / "log.txt").read_text().count("no number 'distanse'") == 1
    (line,) = afterwit.plot(study[0].dir, y="distance", smooth=0).axes[0].lines
    assert line.get_label() == "shrinking"
    assert list(line.get_ydata()) == list(logs.progress["test/distance"])


def test_a_callbacks_numbers_join_its_row_and_the_log_says_why_it_stopped(study):
    run = study[0]
    header, *rows = (line.split(",") for line in (run.dir / "progress.csv").read_text().split())
    assert [row[header.index("mine/level")] for row in rows] == ["1", "2", "3"]
    assert list(results(run.dir).progress["mine/added"]) == [0.5] * 3
    assert read_scalars(run.dir / "tb")["mine/level"] == {200: 1, 400: 2, 600: 3}
    text = (run.dir / "log.txt").read_text()
    assert text.count("mine/text must be one number") == 1
    assert "because the callback returned True" in text
    assert (run.steps, run.stop_reason) == (600, "callback")


def test_a_curriculum_reaches_training_and_hindsight_but_not_the_tests(study):
    run, seen, buffer = study
    progress = results(run.dir).progress
    assert seen == [(0.3, 0.3), (1e-9, 1e-9), (1e-9, 1e-9)]
    assert list(progress["train/radius"]) == pytest.approx([0.3, 1e-9, 1e-9], abs=1e-15)
    assert list(progress["test/radius"]) == [0.25] * 3
    steps = buffer.at(step_rows(buffer))
    near = steps.after("achieved_goal") + 0.01
    reward, _ = buffer.sampler.outcome(steps, near, np.ones(len(steps), bool))
    assert (reward < 0).all()  # Also on steps that were played under the old radius.


def test_evaluate_takes_the_test_env_and_tells_of_each_episode(study, capsys):
    score = afterwit.evaluate(study[0].dir, episodes=4, reset_options={"goal": [5, 1]})
    assert (score.lengths, score.successes) == ((20,) * 4, (False,) * 4)
    assert score.terminations == (False,) * 4
    assert [(info["note"], info["radius"]) for info in score.infos] == [("text", 0.25)] * 4
    assert score.info_means["distance"] >= 4
    assert main(["eval", str(study[0].dir), "--episodes=2", "--json", "--info-keys=radius"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert (printed["radius"], "distance" in printed) == (0.25, False)


def test_evaluate_draws_actions_from_its_seed():
    env = gym.make("Pendulum-v1")
    policy = stochastic(env.observation_space, env.action_space)
    plain, drawn, again = (
        afterwit.evaluate(policy, "Pendulum-v1", episodes=1, stochastic=flag).returns
        for flag in (False, True, True)
    )
    assert plain != drawn == again


def test_resume_takes_changes_and_keeps_the_replay_and_the_curriculum(copy):
    flags = ["--learning_rate=1e-4", "--info-keys", "radius,is_success", "--no-overlap", "--quiet"]
    assert main(["resume", str(copy), *flags, '--eval-env-kwargs={"radius": 9}']) == 0
    logs = results(copy)
    assert logs.params["changes"] == [
        {
            "steps": 600,
            "learning_rate": [0.003, 0.0001],
            "info_keys": [["distance", "radius", "distanse"], ["radius", "is_success"]],
            "overlap": [True, False],
            "eval_env_kwargs": [{"radius": 0.25}, {"radius": 9}],
        }
    ]
    assert "learning_rate from 0.003 to 0.0001" in (copy / "log.txt").read_text()
    last = logs.progress.iloc[-1]
    assert (last["train/radius"], last["test/radius"]) == (pytest.approx(1e-9, abs=1e-15), 9)
    assert list(logs.monitor.distance.notna()) == [True] * 30 + [False] * 10
    assert any(copy.glob("checkpoint/replay-0-*"))
    afterwit.resume(copy, steps=1000, env_kwargs={"radius": 0.5}, quiet=True)
    assert results(copy).progress.iloc[-1]["train/radius"] == 0.5
    assert [change["steps"] for change in results(copy).params["changes"]] == [600, 800]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"hidden": 32}, "hidden is 16, and cannot be changed"),
        ({"hindsight": "none"}, "hindsight is future, and cannot"),
        ({"prediction_weight": 5}, "does not fit the change of prediction_weight"),
        ({"learning_rat": 1}, "did you mean 'learning_rate'"),
        ({"gamma": 2}, "gamma must be"),
        ({"eval_env": "Pendulum-v1"}, "eval_env must have the training env's spaces"),
        ({"eval_episodes": 0}, "eval_env needs tests"),
        ({"info_keys": "=cmd"}, "A logged name must be"),
        ({"info_keys": "r"}, "the logs already use"),
    ],
)
def test_a_change_that_cannot_be_made_leaves_the_run_alone(copy, change, message):
    before = (copy / "params.json").read_text()
    with pytest.raises(afterwit.InputError, match=message):
        afterwit.resume(copy, **change)
    assert (copy / "params.json").read_text() == before


@pytest.mark.parametrize("kind", ["plain", "workers", *gym.vector.AutoresetMode])
def test_every_vector_hands_over_its_envs_and_their_last_infos(kind):
    source = EnvSource(ENV)
    if isinstance(kind, str):
        vector = make_vector(source, 2, workers=int(kind == "workers"))
    else:
        users = gym.vector.SyncVectorEnv([source.make] * 2, autoreset_mode=kind)
        vector = UsersVector(users, borrowed=False)
    envs = TrainingEnvs(vector, lambda value: [value], 0, None, lambda: None)
    with envs._opened(saved := []):
        envs.set_attr("radius", [np.float32(1), 2])
        with pytest.raises(afterwit.InputError, match="radus"):
            envs.get_attr("radus")
        assert envs.call("grow", factor=3) == (3, 6)
    assert [change[:2] for change in saved] == [["set_attr", "radius"], ["call", "grow"]]
    with pytest.raises(afterwit.InputError, match="only while the callback runs"):
        envs.get_attr("radius")
    vector.reset([0, 1], [0, 1])
    outcomes = [vector.step([0, 1], np.ones((2, 2), "f4")) for _ in range(20)]
    vector.close()
    assert [info["radius"] for info in outcomes[-1].info] == [3, 6]


@pytest.mark.parametrize(
    ("algorithm", "name", "hint"),
    [
        ("ppo", "n_steps", "use rollout_length"),
        ("sac", "n_steps", "use n_step."),
        ("sac", "gradient_steps", "use updates_per_cycle"),
        ("sac", "ent_coef", "use temperature"),
        ("trpo", "target_kl", "use max_kl"),
        ("ppo", "tau", "this algorithm does not have"),
        ("ppo", "verbose", "quiet"),
    ],
)
def test_stable_baselines3s_names_are_pointed_to_ours(algorithm, name, hint, capsys):
    with pytest.raises(afterwit.InputError, match=hint):
        afterwit.train(algorithm, "Pendulum-v1", **{name: 1})
    assert main(["train", algorithm, "Pendulum-v1", f"--{name}", "1"]) == 2
    assert hint in capsys.readouterr().err


def test_every_hint_names_a_setting_that_exists():
    ours = {name for algorithm in ALGORITHMS.values() for name in algorithm.names}
    assert {name for twins in stable_baselines3.NAMES.values() for name in twins} <= ours
    assert not ours & {*stable_baselines3.NAMES, *stable_baselines3.WITHOUT_A_TWIN}
