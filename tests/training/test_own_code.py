"""The user's own env instance, network and hindsight function."""

import copy
import json

import equinox as eqx
import gymnasium as gym
import numpy as np
import pytest

import afterwit
from afterwit.cli.main import main
from afterwit.core import files
from toy_envs import QUICK, Point, point, small_network

ANY_NETWORK = {name: v for name, v in QUICK.items() if name not in ("hidden", "layers")}
ONE_ENV = {name: v for name, v in QUICK.items() if name not in ("num_envs", "cycle_length")}


class Robot(gym.Wrapper):
    """Exists once, and keeps the actions of each episode."""

    def __init__(self, env):
        super().__init__(env)
        self.episodes, self.over, self.closed = [], True, False

    def __reduce_ex__(self, protocol):
        raise AssertionError("copied")

    def reset(self, **arguments):
        self.episodes.append([])
        self.over = False
        return self.env.reset(**arguments)

    def step(self, action):
        assert not self.over
        self.episodes[-1].append(action.tobytes())
        result = self.env.step(action)
        self.over = result[2] or result[3]
        return result

    def close(self):
        self.closed = True


def stored(folder):
    pieces = sorted(folder.glob("checkpoint/replay-*"), key=lambda p: int(p.stem.split("-")[1]))
    rows = [files.load_arrays(piece, "replay")[0] for piece in pieces]
    return {name: np.concatenate([piece[name] for piece in rows]) for name in rows[0]}


@pytest.mark.learning
def test_one_instance_is_checked_trained_and_scored(tmp_path):
    robot = Robot(point(ends=True))
    with pytest.raises(AssertionError, match="copied"):
        copy.deepcopy(robot)
    assert afterwit.check(robot).ok
    checked = [tuple(actions[:2]) for actions in robot.episodes if actions]
    assert len(set(checked)) == len(checked)
    budget = {"steps": 10_000, "eval_interval": 1500, "until_success": 0.9}
    run = afterwit.train("her", robot, out=tmp_path, **budget)
    assert run.solved
    assert afterwit.evaluate(run.policy, robot, episodes=30).success_rate > 0.8
    assert afterwit.resume(tmp_path, env=robot, steps=run.steps + 50).steps == run.steps + 50
    assert not robot.closed


def test_tests_on_an_instance_never_splice_training_episodes(tmp_path):
    robot = Robot(gym.wrappers.TimeLimit(Point(), 1300))
    afterwit.train("her", robot, out=tmp_path, steps=3000, **{**ONE_ENV, "eval_episodes": 1})
    rows = stored(tmp_path)
    moves = np.abs(np.diff(rows["state"], axis=0))[rows["steps_left"][:-1] > 0]
    assert len(moves) == 3000 + 86  # With those of the checks.
    assert moves.max() <= 0.2 + 1e-6


def test_an_instance_refuses_what_needs_copies(tmp_path):
    with pytest.raises(afterwit.InputError, match="instance"):
        afterwit.train("her", point(), out=tmp_path, num_envs=2)


@pytest.mark.filterwarnings("error:.*has no effect")
@pytest.mark.parametrize("setting", [{"cycle_length": 7}, {"network": small_network, "hidden": 8}])
def test_what_own_code_makes_idle_is_pointed_out(setting, tmp_path):
    with pytest.raises(UserWarning, match=f"{list(setting)[-1]} has no effect"):
        afterwit.train("her", point(), out=tmp_path, quiet=True, **setting)


@pytest.mark.parametrize("algorithm", ["her", "td3", "sac", "tqc"])
@pytest.mark.learning
def test_an_own_network_learns_saves_and_resumes(algorithm, tmp_path):
    options = {"hindsight": "future", "steps": 12_000, "eval_interval": 1200, "batch_size": 64}
    run = afterwit.train(
        algorithm, point, network=small_network, until_success=0.9, out=tmp_path, **options
    )
    assert run.solved
    seen, _ = point().reset(seed=0)
    loaded = afterwit.load(tmp_path, network=small_network)
    np.testing.assert_array_equal(loaded.act(seen), run.policy.act(seen))
    with pytest.raises(afterwit.InputError, match="network was a function"):
        afterwit.resume(tmp_path, env=point)
    assert afterwit.resume(tmp_path, env=point, network=small_network).steps == run.steps


def test_a_model_file_never_runs_the_network_that_it_names(tmp_path, capsys):
    name = "toy_envs:small_network"
    afterwit.train("sac", "toy_envs:Point-v0", network=name, out=tmp_path, steps=200, **ANY_NETWORK)
    assert json.loads((tmp_path / "params.json").read_text())["network"] == name
    assert main(["eval", str(tmp_path)]) == 2
    assert "pass it as network" in capsys.readouterr().err
    assert main(["eval", str(tmp_path), "--network", name, "--episodes", "2"]) == 0
    with pytest.raises(afterwit.InputError, match="other shapes"):
        afterwit.load(tmp_path, network=lambda i, o, key: eqx.nn.Linear(i, o, key=key))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"network": lambda i, o, key: eqx.nn.Linear(i, 1, key=key)}, r"shape \(2,\)"),
        ({"network": lambda: None}, "must return an Equinox module"),
        ({"network": "toy_envs:absent"}, "not a function"),
        ({"hindsight": lambda steps, rng: steps.index}, "a finite goal for each step"),
    ],
)
def test_own_code_that_does_not_fit_is_refused(settings, message, tmp_path):
    with pytest.raises(afterwit.InputError, match=message):
        afterwit.train("her", point, out=tmp_path, steps=400, **ANY_NETWORK, **settings)


@pytest.mark.learning
def test_an_own_hindsight_function_teaches_the_task_with_its_goals_unchanged(tmp_path):
    def soon(steps, rng):
        return steps.achieved_goal(steps.index + rng.integers(1, 10, len(steps.index)))

    budget = {"steps": 12_000, "eval_interval": 1200, "until_success": 0.9}
    run = afterwit.train("her", point, hindsight=soon, out=tmp_path, **budget)
    assert run.solved
    assert (run.policy.info["hindsight"], run.policy.info["goal_jitter"]) == ("function", 0)


@pytest.mark.parametrize(("image_size", "width"), [(16, 16 * 16 * 3), (0, 48 * 48 * 3)])
def test_an_image_is_stored_once_as_bytes(image_size, width, tmp_path):
    options = {**QUICK, "steps": 40, "image_size": image_size, "buffer_size": 2000}
    afterwit.train("her", "point_forms:Image-v0", out=tmp_path, **options)
    rows = stored(tmp_path)
    assert (rows["pixels"].shape, rows["pixels"].dtype) == ((42, width), np.uint8)
    assert sum(values.nbytes for values in rows.values()) < 42 * (width + 60)
