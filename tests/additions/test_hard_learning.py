import pytest

import afterwit
from hard_envs import crane, globe, walled

SMALL = {"hidden": 32, "layers": 2, "batch_size": 64, "num_envs": 2, "eval_episodes": 0}


def success(env, out, **options):
    run = afterwit.train("her", env, out=out, quiet=True, **SMALL | options)
    return afterwit.evaluate(run.policy, env, episodes=20).success_rate


@pytest.mark.learning
def test_a_curriculum_and_routes_find_the_way_round_a_wall(tmp_path):
    options = {"curriculum": "frontier", "progress_bonus": 0.8, "plan_routes": True}
    assert success(walled, tmp_path, steps=5000, closeness_bonus=0, **options) == 1


@pytest.mark.learning
def test_a_globe_is_turned_to_any_rotation(tmp_path):
    assert success(globe, tmp_path, steps=5000) >= 0.6  # Chance is under 1%.


@pytest.mark.learning
def test_two_parcels_are_delivered_one_after_the_other(tmp_path):
    assert success(crane, tmp_path, steps=9000, hidden=64) >= 0.7
