import json
import runpy
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import afterwit
import runs
from afterwit.cli.main import main
from afterwit.core.interrupts import how_to_resume
from extras import require
from logged import play
from toy_envs import Point, point

EXAMPLES = Path(__file__).parents[2] / "examples"
SMALL = {"hidden": 32, "layers": 2, "batch_size": 64, "quiet": True}


class GoalInInfo(gym.Wrapper):
    """The point as OGBench would have it."""

    num_tasks = 2

    def __init__(self):
        super().__init__(point(ends=True))
        self.observation_space = self.env.observation_space["observation"]
        self.tasks = []

    def reset(self, *, seed=None, options=None):
        self.tasks.append((options or {}).get("task_id"))
        seen = self.env.reset(seed=seed)[0]
        return seen["observation"], {"goal": seen["desired_goal"]}

    def step(self, action):
        seen, *rest, info = self.env.step(action)
        return seen["observation"], *rest, {"success": info["is_success"]}

    def compute_reward(self):
        raise AssertionError("It takes no goals, so it is not for hindsight.")


def success(policy, env=point):
    return afterwit.evaluate(policy, env, episodes=40).success_rate


@pytest.mark.learning
def test_iql_learns_from_play_and_fine_tuning_does_not_collapse(tmp_path):
    tests = {"eval_interval": 200, "eval_episodes": 20, "learning_starts": 100}
    options = SMALL | tests | {"updates": 1400, "steps": 600}
    run = afterwit.train("iql", point, data=play(), out=tmp_path, **options)
    rows = runs.progress(run.dir)[6:]
    assert [int(row["total/steps"]) for row in rows] == [0, 200, 400, 600]
    assert min(float(row["test/success_rate"]) for row in rows) >= 0.9


@pytest.mark.parametrize("algorithm", ["iql", "bc"])
@pytest.mark.learning
def test_any_observation_is_a_goal_and_the_env_may_give_one_in_info(algorithm, tmp_path):
    logs = [log | {"observations": log["observations"]["observation"]} for log in play(100)]
    run = afterwit.train(
        algorithm, data=logs, updates=1400, hindsight="future", out=tmp_path, **SMALL
    )
    assert any("validation" in name for name in runs.progress(run.dir)[-1])
    assert success(run.dir, env := GoalInInfo()) >= 0.8
    assert env.tasks[-40:].count(1) == env.tasks[-40:].count(2) == 20
    with pytest.raises(afterwit.InputError, match="on data alone"):
        afterwit.evaluate(run.dir)


def test_an_envs_own_compute_reward_is_left_alone_if_it_takes_no_goals(tmp_path):
    logs = [log | {"observations": log["observations"]["observation"]} for log in play(3)]
    run = afterwit.train("iql", GoalInInfo, data=logs, updates=10, out=tmp_path, **SMALL)
    assert "test/success_rate" in runs.progress(run.dir)[-1]


def test_without_goals_iql_learns_from_rewards_and_outdoes_its_data(tmp_path):
    class Homing(Point):
        def __init__(self):
            super().__init__(dense=True)
            self.observation_space = self.observation_space["observation"]

        def observe(self):
            self.goal = np.zeros(2)
            return self.position

    def homing():
        return gym.wrappers.TimeLimit(Homing(), 20)

    (actions := homing().action_space).seed(0)
    afterwit.record(lambda _: actions.sample(), homing, episodes=40, out=tmp_path / "log.npz")
    options = SMALL | {"updates": 1400, "eval_episodes": 0, "out": tmp_path / "run"}
    run = afterwit.train("iql", homing, data=tmp_path / "log.npz", **options)
    assert success(run.policy, homing) >= 0.9


def test_a_run_on_data_alone_resumes_exactly_without_its_source(tmp_path):
    options = SMALL | {"data": play(), "tolerance": 0.15, "updates": 300, "eval_interval": 100}
    whole = afterwit.train("iql", out=tmp_path / "whole", **options)
    cut = afterwit.train("iql", out=tmp_path / "cut", callback=lambda _: True, **options)
    assert runs.weights(cut.dir) != runs.weights(whole.dir)
    params = json.loads((cut.dir / "params.json").read_text())
    assert how_to_resume(cut.dir, 0, params).endswith(f"afterwit resume {cut.dir}")
    afterwit.resume(cut.dir, quiet=True)
    assert runs.weights(cut.dir) == runs.weights(whole.dir)
    assert runs.progress(cut.dir) == runs.progress(whole.dir)
    assert afterwit.plot(whole.dir).axes[0].get_xlabel() == "Updates"


def test_the_command_takes_data_with_an_env_or_none_and_resumes_into_fine_tuning(tmp_path, capsys):
    afterwit.record("FetchReach-v4", episodes=3, out=(data := tmp_path / "log.npz"))
    flags = f"--data {data} --updates 20 --hidden 8 --layers 1 --quiet --out".split()
    assert main(["train", "iql", *flags, str(tmp_path / "alone")]) == 0
    assert main(["train", "iql", *flags, str(tmp_path / "run"), "FetchReach-v4"]) == 0
    assert main(["resume", str(tmp_path / "run"), "--steps", "100"]) == 0
    assert "Trained for 20 updates on the data and 100 steps." in capsys.readouterr().out
    assert json.loads((tmp_path / "alone" / "params.json").read_text())["without_env"]
    assert main(["train", "her", "--out", str(tmp_path / "her")]) == 2
    assert "env must be given" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"steps": 100}, "steps needs an env"),
        ({"env": point, "hindsight": "none"}, "no desired goals"),
        ({"env": point, "updates": 0}, "nothing would be learned"),
        ({"env": "Pendulum-v1"}, "Hindsight needs an env that sets goals"),
        ({"env": point, "data": None}, "iql needs data"),
    ],
)
def test_what_cannot_work_is_refused(options, message, tmp_path):
    with pytest.raises(afterwit.InputError, match=message):
        afterwit.train("iql", out=tmp_path, **{"data": play(2), "updates": 1} | options)


def test_settings_that_need_an_env_or_steps_are_pointed_out(tmp_path):
    options = SMALL | {"updates": 1, "eval_episodes": 5, "data_share": 0.2}
    afterwit.train("iql", data=play(2), out=tmp_path, **options)
    said = (tmp_path / "log.txt").read_text()
    assert "eval_episodes has no effect, because there is no env" in said
    assert "data_share has no effect, because steps is 0" in said


@pytest.mark.learning
def test_the_example_goes_from_logs_to_an_exported_policy(tmp_path, monkeypatch, capsys):
    runtime = require("onnxruntime")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(EXAMPLES)
    runpy.run_path(str(EXAMPLES / "logged_data.py"), run_name="__main__")
    assert int(capsys.readouterr().out.split()[-1].rstrip("%")) >= 80
    inputs = {one.name for one in runtime.InferenceSession("arm.onnx").get_inputs()}
    assert inputs == {"observation", "achieved_goal", "desired_goal"}
