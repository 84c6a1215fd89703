"""In every form of the point task, replay pays what the env would have under the new goal."""

import contextlib

import numpy as np
import pytest

from afterwit.config.algorithms import find
from afterwit.config.sources import resolve
from afterwit.envs.make import EnvSource
from afterwit.ranks.group import ALONE
from afterwit.training.parts import Parts
from point_forms import FORMS, Crashing, Effort
from replays import STILL, sample
from toy_envs import Point

GAMMA = 0.9
NO_BONUS = {"sizing": False, "n_step": 1, "gamma": GAMMA, "eval_episodes": 0, **STILL}


def replayed(form, **settings):
    """A batch from play that mostly heads for the goal, so that real goals are met too."""
    algorithm, source, rng = (
        find("her"),
        EnvSource(f"point_forms:{form}-v0"),
        np.random.default_rng(0),
    )
    scale = FORMS[form][1].get("scale", 1)

    def explore(seen, _):
        way = (seen.desired_goal - seen.achieved_goal) / scale
        return (way + rng.normal(size=way.shape)).clip(-1, 1)

    with contextlib.ExitStack() as stack:
        given = resolve("her", algorithm, source, None, {}, NO_BONUS | settings)
        parts = Parts.build(stack, algorithm, source, given, ALONE)
        parts.driver.buffer.add(parts.collector.collect(explore, 120)[0])
    batch = sample(parts.driver.buffer, 1000)
    place = batch.next_observation.achieved_goal / scale
    distance = np.linalg.norm(place - batch.observation.desired_goal / scale, axis=1)
    crashed = (np.abs(place).max(axis=1) >= 1) & (FORMS[form][0] is Crashing)
    return batch, distance, crashed


@pytest.mark.parametrize("form", FORMS)
def test_relabelled_rewards_and_endings_are_the_envs(form):
    (kind, options), (batch, distance, crashed) = FORMS[form], replayed(form, sparse_reward=False)
    met = distance < Point.radius
    paid = np.where(met, options.get("hit", 0), options.get("miss", -1))
    expected = (-distance if options.get("dense") else paid) - 25 * crashed
    expected = expected - 0.1 * (batch.action**2).mean(axis=1) * (kind is Effort)
    np.testing.assert_allclose(batch.reward, expected, atol=1e-4)
    assert 0.1 < met.mean() < 0.9 and crashed.any() == (kind is Crashing)

    ends = crashed | (met & kind(**options).ends)
    # Under a dense reward only real successes tell where a goal ends.
    is_clear = np.abs(distance - Point.radius) > 0.01 * bool(options.get("dense"))
    np.testing.assert_allclose(batch.discount[is_clear], GAMMA * ~ends[is_clear], atol=1e-6)


@pytest.mark.parametrize("form", [form for form in FORMS if FORMS[form][1].get("dense")])
def test_by_default_a_dense_reward_is_replayed_in_its_sparse_form(form):
    batch, distance, crashed = replayed(form)
    is_clear = (np.abs(distance - Point.radius) > 0.01) & ~crashed
    np.testing.assert_array_equal(
        batch.reward[is_clear], -1.0 * (distance > Point.radius)[is_clear]
    )
    assert (batch.reward[crashed] < -1 / (1 - GAMMA)).all()  # Or crashing would be a way out.
