import json
import shutil
import signal

import gymnasium as gym
import mujoco
import numpy as np
import pytest

import afterwit
from afterwit.core import files
from afterwit.formats import folder
from afterwit.run.counters import Counters
from point_forms import Effort
from runs import episodes, progress, weights
from toy_envs import QUICK, BlowsUp, point

POINT = "toy_envs:Point-v0"


def train(out, env=POINT, **settings):
    return afterwit.train("her", env, out=out, quiet=True, **{**QUICK, "steps": 800, **settings})


def failing_after(steps, fail, make=point):
    """An env function whose envs, between them, call `fail` once after so many steps."""
    count = 0

    def tick(action):
        nonlocal count
        count += 1
        if count == steps:
            fail()
        return action

    return lambda: gym.wrappers.TransformAction(make(), tick, None)


def test_the_run_folder(short_run):
    names = "params.json progress.csv log.txt model.safetensors best.safetensors checkpoint"
    assert all((short_run.dir / name).exists() for name in names.split())
    assert (short_run.dir / "curve.png").read_bytes().startswith(b"\x89PNG")
    kept = [afterwit.load(path).info["steps"] for path in (short_run.dir / "policies").iterdir()]
    assert sorted(kept) == [400, 800]
    params = json.loads((short_run.dir / "params.json").read_text())
    assert (params["hidden"], params["gamma"]) == (16, 0.95)
    assert {"afterwit", "jax", "gymnasium", "mujoco"} <= params["versions"].keys()
    assert (short_run.steps, short_run.solved) == (800, None)


def test_the_best_policy_is_the_one_that_tested_best(short_run):
    def merit(row):
        return [float(row[key]) for key in ("test/success_rate", "test/mean_return", "total/steps")]

    best = max(progress(short_run.dir), key=merit)
    assert afterwit.load(short_run.dir / "best.safetensors").info["steps"] == int(
        best["total/steps"]
    )


def test_the_seed_and_the_saved_params_decide_the_weights(short_run, tmp_path):
    config = short_run.dir / "params.json"
    again = afterwit.train("her", POINT, config=config, out=tmp_path / "again", quiet=True)
    assert weights(again.dir) == weights(short_run.dir)
    assert weights(train(tmp_path / "other", seed=1).dir) != weights(short_run.dir)


def test_an_interrupted_run_ends_as_if_it_never_was(short_run, tmp_path):
    env = failing_after(450, lambda: [signal.raise_signal(signal.SIGINT) for _ in "twice"])
    with pytest.raises(KeyboardInterrupt, match=r"afterwit\.resume\(.*env=\.\.\."):
        train(tmp_path, env)
    assert 0 < afterwit.load(tmp_path).info["steps"] < 800
    with pytest.raises(afterwit.InputError, match="env must be given"):
        afterwit.resume(tmp_path)
    assert afterwit.resume(tmp_path, env=point, quiet=True).steps == 800
    assert weights(tmp_path) == weights(short_run.dir)
    assert progress(tmp_path) == progress(short_run.dir)
    assert episodes(tmp_path) == episodes(short_run.dir)


def test_a_crash_before_any_periodic_checkpoint_doubles_no_row(short_run, tmp_path):
    with pytest.raises(ZeroDivisionError):
        train(tmp_path, failing_after(700, lambda: 1 / 0))
    assert progress(tmp_path)
    afterwit.resume(tmp_path, env=point, quiet=True)
    assert weights(tmp_path) == weights(short_run.dir)
    assert progress(tmp_path) == progress(short_run.dir)
    assert episodes(tmp_path) == episodes(short_run.dir)


def test_checkpoints_write_only_new_replay_and_survive_a_wrapped_buffer(tmp_path):
    small = {"steps": 1600, "buffer_size": 1010, "checkpoint_seconds": 0, "eval_episodes": 0}
    whole = train(tmp_path / "whole", point, **small)
    with pytest.raises(ZeroDivisionError):
        train(tmp_path / "cut", failing_after(1450, lambda: 1 / 0), **small)
    pieces = (tmp_path / "cut" / "checkpoint").glob("replay-*")
    spans = sorted(tuple(map(int, piece.stem.split("-")[1:])) for piece in pieces)
    assert spans[0][0] > 0
    assert {end - start for start, end in spans} == {42}
    assert weights(afterwit.resume(tmp_path / "cut", env=point, quiet=True).dir) == weights(
        whole.dir
    )


@pytest.mark.parametrize("algorithm", ["td3", "sac", "tqc"])
def test_every_learner_resumes_exactly_with_priorities_and_info(algorithm, tmp_path):
    def run(out, env):
        more = {"hindsight": "episode", "prioritised_replay": True, "checkpoint_seconds": 0}
        return afterwit.train(algorithm, env, out=out, quiet=True, steps=400, **QUICK, **more)

    def effort():
        return gym.wrappers.TimeLimit(Effort("arrays"), 20)

    whole = run(tmp_path / "whole", effort)
    with pytest.raises(ZeroDivisionError):
        run(tmp_path / "cut", failing_after(400, lambda: 1 / 0, effort))
    assert 0 < afterwit.load(tmp_path / "cut").info["steps"] < 400
    assert weights(afterwit.resume(tmp_path / "cut", env=effort).dir) == weights(whole.dir)
    again = afterwit.train(
        algorithm, effort, config=whole.dir / "params.json", init=whole.dir, steps=40, out=tmp_path
    )
    assert weights(again.dir) == weights(whole.dir)


def test_resume_with_a_new_total(short_run, tmp_path):
    path = shutil.copytree(short_run.dir, tmp_path / "copy")
    with pytest.raises(afterwit.InputError, match="already has 800"):
        afterwit.resume(path, steps=100)
    with pytest.raises(afterwit.InputError, match="use init"):
        afterwit.resume(path, env="FetchReach-v4")
    with pytest.raises(afterwit.InputError, match="made for actions"):
        afterwit.resume(
            path, env=lambda: gym.wrappers.RescaleAction(point(), np.float32(-1), np.float32(1))
        )
    assert afterwit.resume(path, steps="1k", quiet=True).steps == 1000
    assert progress(path)[:-1] == progress(short_run.dir)
    assert json.loads((path / "params.json").read_text())["steps"] == 1000
    assert len(episodes(path)) == 50


def test_schedules_carry_on_to_the_new_total():
    counters = Counters(steps=25)
    counters.change_budget(100)
    assert counters.progress(225) == 0.25
    counters.steps = 125
    assert counters.progress(225) == 0.625


def test_a_damaged_checkpoint_is_refused_and_left_alone(short_run, tmp_path):
    path = shutil.copytree(short_run.dir, tmp_path / "copy")
    next((path / "checkpoint").glob("replay-*")).write_bytes(b"")
    with pytest.raises(afterwit.InputError, match="damaged"):
        afterwit.resume(path, steps=1000)
    assert progress(path) == progress(short_run.dir)


def test_a_run_is_never_overwritten_or_shared(short_run):
    before = weights(short_run.dir)
    with pytest.raises(afterwit.InputError, match="already holds a run"):
        train(short_run.dir, seed=5)
    with folder.locked(short_run.dir), pytest.raises(afterwit.InputError, match="Another process"):
        afterwit.resume(short_run.dir, steps=2000)
    assert weights(short_run.dir) == before


def test_runs_without_a_folder_get_new_ones(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = [train(None, steps=40).dir.as_posix() for _ in range(2)]
    assert names == ["runs/her-toy_envs_Point-v0-0", "runs/her-toy_envs_Point-v0-1"]


def test_init_starts_from_a_models_weights(short_run, tmp_path):
    assert weights(train(tmp_path / "a", init=short_run.dir, steps=40).dir) == weights(
        short_run.dir
    )
    for change in (
        {"hidden": 8},
        {"layers": 2},
        {"activation": "relu"},
        {"input_clip": 3},
    ):
        with pytest.raises(afterwit.InputError, match="does not fit"):
            train(tmp_path / "b", init=short_run.dir, **change)
    assert not (tmp_path / "b").exists()
    train(tmp_path / "c", init=short_run.dir, steps=40, critic_norm=False)
    assert "only its policy is taken over" in (tmp_path / "c" / "log.txt").read_text()


@pytest.mark.parametrize("error", [None, mujoco.FatalError("unstable")])
def test_episodes_that_blow_up_are_counted_and_not_learned_from(tmp_path, error):
    run = train(tmp_path, lambda: BlowsUp(point(), 0.3, error))
    rows = progress(tmp_path)
    dropped = int(rows[-1]["train/dropped_episodes"])
    assert dropped > 0
    assert 0 <= 800 - 5 * dropped - 20 * len(episodes(tmp_path)) < 2 * 20
    assert all(reward <= 0 for reward, _ in episodes(tmp_path))
    assert all(float(row["test/mean_return"]) <= 0 for row in rows)
    assert int(rows[-1]["test/episode"]) == 4 * 3
    assert int(rows[-1]["test/dropped_episodes"]) > 0
    assert afterwit.evaluate(run.policy, lambda: BlowsUp(point(), 0.3, error)).dropped_episodes > 20
    for piece in (run.dir / "checkpoint").glob("replay-*"):
        stored, _ = files.load_arrays(piece, "replay")
        assert stored["reward"].max() <= 0
        assert np.isfinite(stored["state"]).all()


def test_a_reset_that_blows_up_is_retried(tmp_path):
    class BadStarts(gym.Wrapper):
        def reset(self, *, seed=None, options=None):
            if seed % 3 == 0:
                raise mujoco.FatalError("unstable")
            return self.env.reset(seed=seed)

    train(tmp_path, lambda: BadStarts(point()))
    assert len(episodes(tmp_path)) == 40
    assert int(progress(tmp_path)[-1]["train/dropped_episodes"]) > 0


def test_the_user_hears_of_a_rescaled_reward_and_of_too_short_a_budget(tmp_path):
    train(
        tmp_path / "a", lambda: gym.wrappers.TransformReward(point(miss=0, hit=1), lambda r: 10 * r)
    )
    said = (tmp_path / "a" / "log.txt").read_text()
    assert (said.count("different rewards"), said.count("first update")) == (1, 0)
    assert (
        "before the first update" in (train(tmp_path / "b", steps=80).dir / "log.txt").read_text()
    )


def test_an_env_that_always_blows_up_ends_the_run(tmp_path):
    with pytest.raises(afterwit.Error, match="in 100 short random episodes"):
        train(tmp_path, lambda: BlowsUp(point(), 1))
    with pytest.raises(afterwit.Error, match="episodes in a row"):
        train(tmp_path, lambda: BlowsUp(point(), 1), sizing=False)


def test_a_loss_that_turns_nan_stops_the_run_and_spares_the_model(tmp_path):
    with pytest.raises(afterwit.Error, match=r"_loss became (nan|inf)"):
        train(tmp_path, learning_rate=1e30)
    assert np.isfinite(afterwit.load(tmp_path).act(point().reset(seed=0)[0])).all()


def test_an_env_with_no_success_key_has_no_success_rate(tmp_path):
    silent = {"env_kwargs": {"reports": False}}
    with pytest.raises(afterwit.InputError, match="is_success"):
        train(tmp_path, until_success=0.5, **silent)
    run = train(tmp_path, steps=40, **silent)
    assert not any("success" in key for key in progress(tmp_path)[0])
    assert afterwit.evaluate(run.dir, episodes=2).success_rate is None  # It remembers env_kwargs.


def test_max_seconds_ends_a_run_until_it_gets_a_new_budget(tmp_path):
    run = train(tmp_path, max_seconds=1e-6, eval_interval=10_000)
    assert run.steps == QUICK["num_envs"] * run.policy.info["cycle_length"] < 400
    assert [row["total/steps"] for row in progress(tmp_path)] == [str(run.steps)]
    assert afterwit.resume(tmp_path, quiet=True).steps == run.steps
    assert afterwit.resume(tmp_path, steps=400, quiet=True).steps == 400
