import gymnasium as gym
import numpy as np
import pytest

import afterwit
import runs
from hard_envs import walled
from toy_envs import QUICK, Point, point

HARD = {"preset": "hard", "progress_bonus": 0.8, "plan_routes": True, "stall_steps": 30}


def train(env, out, **options):
    return afterwit.train("her", env, out=out, quiet=True, **QUICK | options)


def test_a_users_curriculum_steers_exploration_and_the_envs_goals_are_stored(tmp_path):
    asked = []

    def corner(practice, rng):
        past = practice.past_desired_goals(5), practice.past_achieved_goals(7)
        asked.append((practice.steps, *past, practice.distance(np.zeros(2), np.array([0.3, 0]))))
        return np.array([0.9, 0.9])

    chosen = train(walled, tmp_path / "a", steps=600, curriculum=corner)
    steps, desired, achieved, distance = asked[-1]
    assert steps >= 400
    assert (desired == np.float32([0.5, -0.9])).all()
    assert (achieved.shape, distance) == ((7, 2), pytest.approx(2, rel=0.1))

    own = train(walled, tmp_path / "b", steps=600, curriculum=lambda now, _: now.desired_goal)
    plain = train(walled, tmp_path / "c", steps=600)
    assert runs.weights(own.dir) == runs.weights(plain.dir) != runs.weights(chosen.dir)


@pytest.mark.parametrize(
    ("function", "message"),
    [(lambda *_: [1.0], "2 finite numbers"), (lambda *_: 1 / 0, "ZeroDivisionError")],
)
def test_a_faulty_curriculum_is_named(tmp_path, function, message):
    with pytest.raises(afterwit.InputError, match=message):
        train(point, tmp_path, steps=400, curriculum=function)


def test_a_stalled_episode_is_cut_in_training_and_never_in_a_test(tmp_path):
    class Stuck(Point):
        def step(self, action):
            *result, info = super().step(np.float32([1, 0]))
            return *result, info | {"height": 3}

    def stuck():
        return gym.wrappers.TimeLimit(Stuck(), 20)

    run = train(stuck, tmp_path, steps=200, stall_steps=7, info_keys=["height"])
    assert {length for _, length in runs.episodes(run.dir)} == {7}
    row = runs.progress(run.dir)[-1]
    assert (float(row["test/mean_length"]), float(row["train/height"])) == (20, 3)


def test_the_hard_preset_resumes_exactly_and_keeps_its_parts(tmp_path):
    whole = train(walled, tmp_path / "whole", steps=800, **HARD)
    cut = train(walled, tmp_path / "cut", steps=800, callback=lambda r: r.steps >= 400, **HARD)
    assert cut.steps < whole.steps
    for change in ({"curriculum": None}, {"progress_bonus": 0}, {"stall_steps": 0}):
        with pytest.raises(afterwit.InputError, match="cannot be changed"):
            afterwit.resume(cut.dir, env=walled, **change)
    afterwit.resume(cut.dir, env=walled, quiet=True)
    assert runs.weights(cut.dir) == runs.weights(whole.dir)
    assert runs.logged(cut.dir) == runs.logged(whole.dir)
