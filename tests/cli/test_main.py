import json
import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import afterwit
from afterwit.cli.main import main
from afterwit.run.loop import Loop
from toy_envs import QUICK
from written_runs import write_run

FLAGS = [f"--{name}={value}" for name, value in QUICK.items()]
TRAIN = ["train", "her", "toy_envs:Point-v0", *FLAGS]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("trian", "did you mean 'train'"),
        ("train her", "env must be given"),
        ("train hre FetchPush-v4", "did you mean 'her'"),
        ("train her FetchPsuh-v4", "did you mean 'FetchPush-v4'"),
        ("train her FetchPush-v1", "use FetchPush-v4"),
        ("train her FetchPush-v2", "use FetchPush-v4"),
        ("train her FetchPush", "use FetchPush-v4"),
        ("train her nowhere:Env-v0", "Could not import the module 'nowhere'"),
        ("train her Pendulum-v1", "needs a goal env"),
        ("train her CartPole-v1", "needs a goal env"),
        ("train ddpg CartPole-v1", "continuous"),
        ("train acer Pendulum-v1", "acer learns a Q for each action"),
        ("train trpo CartPole-v1 --network lstm --lstm-window 0", "lstm_window must be at least 1"),
        ("train acktr CartPole-v1 --network lnlstm", "acktr cannot train the recurrent"),
        ("train acktr CartPole-v1 --network toy_envs:small_network", "no network of your own"),
        ("train trpo CartPole-v1 --value-network shared", "must be separate"),
        ("train ppo CartPole-v1 --network cnn", "needs an image"),
        ("train ppo toy_tasks:Picture-v0 --network cnn", "too small"),
        ("train ppo CartPole-v1 --network lsmt", "did you mean 'lstm'"),
        ("train ppo CartPole-v1 --network lstm --batch-size 50", "whole sequences of 32"),
        ("train ppo CartPole-v1 --batch-size 5000", "does not fit"),
        ("train ppo CartPole-v1 --rollout-length 1e11", "this machine has"),
        ("train ppo CartPole-v1 --workers 9", "at most num_envs"),
        ("train acer CartPole-v1 --buffer-size 10", "two rollouts"),
        ("train a2c CartPole-v1 --hindsight future", "Unknown setting"),
        ("train ddpg Pendulum-v1 --until-success 0.9", "is_success"),
        ("train her FetchPush-v4 --gama 0.9", "did you mean '--gamma'"),
        ("train her FetchPush-v4 --gamma 1.5", "gamma must be at least 0 and below 1"),
        ("train her FetchPush-v4 --steps -5", "steps must be at least 1"),
        ("train her FetchPush-v4 --until-success 90", "at most 1"),
        ("train her FetchPush-v4 --buffer-size 1e12", "this machine has"),
        ("train her FetchPush-v4 --preset papr", "did you mean 'paper'"),
        ("train her FetchPush-v4 --config absent.toml", "absent.toml"),
        ("train her FetchPush-v4 --env-kwargs {a:1}", "not JSON"),
        ("""train her FetchPush-v4 --env-kwargs '{"colour": 1}'""", "colour"),
        ("train her FetchPush-v4 --out junk/run", "Could not create"),
        ("train her FetchPush-v4 surplus", "Unexpected argument 'surplus'"),
        ("train dqn Pendulum-v1", "dqn learns a Q for each action"),
        ("train dqn CartPole-v1 --network lstm --frame-stack 16", "at most 250"),
        ("train ppo CartPole-v1 --preprocess atari", "needs the id of such a game"),
        ("train gail Pendulum-v1", "gail needs demos"),
        ("train gail Pendulum-v1 --clip-range 0.1", "Unknown setting 'clip_range'"),
        ("train bc Pendulum-v1 --demos junk", "empty, cut short or damaged"),
        ("record FetchReach-v4 --out junk/demos.npz", "no folder that can be written to"),
        ("eval junk", "damaged"),
        ("eval absent", "not a model file"),
        ("eval junk --episodes 0", "episodes must be at least 1"),
        ("resume .", "holds no run"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(
    command, message, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    Path("junk").write_text("not a model")
    assert main(shlex.split(command)) == 2
    printed = capsys.readouterr()
    assert (printed.out, printed.err.count("\n")) == ("", 1)
    assert message in printed.err
    assert [path.name for path in tmp_path.iterdir()] == ["junk"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train ppo CartPole-v1 --lstm-width 8", "no effect, because network is mlp"),
        ("train ppo CartPole-v1 --batch-size 8 --minibatches 2", "no effect"),
        ("train ppo CartPole-v1 --initial-deviation 0.1", "discrete"),
        ("train dqn CartPole-v1 --frame-skip 2", "not prepared as a game"),
        ("train ppo ALE/Pong-v5 --buttons B", "no effect, because the game is atari's"),
        ("train ddpg Pendulum-v1 --ou-theta 0.3", "no effect, because noise is gaussian"),
        ("train ddpg Pendulum-v1 --preset baselines --noise ou", "action_noise is 0"),
        ("train her FetchReach-v4 --demo-share 0.5", "there are no demos"),
    ],
)
def test_an_idle_setting_gets_one_line_and_the_run_goes_on(
    command, message, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr(Loop, "_is_over", lambda _: True)  # Which spares a compilation.
    assert main([*command.split(), "--out", str(tmp_path), "--quiet"]) == 0
    (line,) = capsys.readouterr().err.splitlines()
    assert "has no effect, because" in line
    assert message in line
    assert line.rpartition("warning: ")[2] in (tmp_path / "log.txt").read_text()


def test_flags_take_effect_and_an_unreached_target_exits_with_1(tmp_path, capsys):
    options = (
        "--steps 0.04k --until-success 1 --no-overlap --clip-targets false --log-formats csv,json"
    )
    assert main([*TRAIN, "--out", str(tmp_path), *options.split()]) == 1
    assert "without reaching 100%" in capsys.readouterr().out
    params = json.loads((tmp_path / "params.json").read_text())
    names = ("steps", "overlap", "clip_targets", "log_formats")
    assert [params[name] for name in names] == [40, False, False, ["csv", "json"]]


def test_eval_prints_one_json_object(short_run, capsys):
    assert main(["eval", str(short_run.dir), "--episodes", "7", "--seed", "3", "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    score = afterwit.evaluate(short_run.policy, episodes=7, seed=3)
    assert (printed["episodes"], printed["mean_return"]) == (7, score.mean_return)
    assert printed["success_interval"][0] <= score.success_rate == printed["success_rate"]


def test_ctrl_c_saves_and_the_printed_command_resumes(tmp_path):
    out = tmp_path / "a run; with $odd 'name'"
    command = [sys.executable, "-m", "afterwit", *TRAIN, "--steps", "1e9", "--out", out]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, cwd=Path(__file__).parents[1]
    ) as child:
        try:
            next(line for line in child.stderr if "success" in line)
            child.send_signal(signal.SIGINT)
            said = child.communicate(timeout=120)[1]
        finally:
            child.kill()
    assert child.returncode == 130
    assert "Traceback" not in said
    total = afterwit.load(out).info["steps"] + 80
    _, *arguments = shlex.split(said.rpartition("Continue with: ")[2])
    assert main([*arguments, "--steps", str(total)]) == 0
    assert afterwit.load(out).info["steps"] == total
    assert any((Path(os.environ["XDG_CACHE_HOME"]) / "afterwit" / "jax").iterdir())


@pytest.mark.parametrize(
    "words", ["--help", "check -h", "sweep -h", "bench --list", "table . --y return"]
)
def test_a_command_that_trains_nothing_needs_no_jax_and_no_reader(words, tmp_path):
    write_run(tmp_path / "a", [1])
    write_run(tmp_path / "b", [1], eval_env="FetchPush-v4", eval_env_kwargs={"hard": True})
    reader, closed = os.pipe()
    os.close(reader)
    command = [sys.executable, "-X", "importtime", "-m", "afterwit", *words.split()]
    result = subprocess.run(command, stdout=closed, stderr=subprocess.PIPE, text=True, cwd=tmp_path)
    os.close(closed)
    assert result.returncode == 0
    assert all(line.startswith("import time:") for line in result.stderr.splitlines())
    assert not re.search(r"\| +(jax|mujoco)\b", result.stderr)


def test_a_path_reaches_the_terminal_as_text(tmp_path, capsys):
    write_run(tmp_path / "run", [1])
    assert main(["plot", str(tmp_path), "--out", str(tmp_path / "\x1b[2J.svg")]) == 0
    assert capsys.readouterr().out.endswith("\\x1b[2J.svg\n")
