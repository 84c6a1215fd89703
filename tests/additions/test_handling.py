"""What a task with one object gets: the tip's offset, and the bonuses for carrying."""

import dataclasses

import numpy as np
import pytest

from afterwit.additions.features import Features, FeatureSettings
from afterwit.additions.sizing import for_a_flow, for_logs, sized
from afterwit.additions.survey import Survey
from afterwit.config.algorithms import find
from afterwit.config.sources import resolve
from afterwit.core.steps import Observation
from afterwit.envs.make import EnvSource
from replays import episode, replay_for
from toy_envs import Point, point

TIP = {"approach_from": (0, 1), "approach_to": (2, 3)}


def handled(path, tips, **options):
    """A buffer with one episode whose state is the tip, and its steps."""
    replay, tips = replay_for(point(), **TIP, **options), np.array(tips, float)[:, None]
    steps = episode(Point(), 0, path, [1, 0])
    now, then = steps.observation._replace(state=tips[:-1]), steps.next_observation
    replay.add(steps._replace(observation=now, next_observation=then._replace(state=tips[1:])))
    replay.measure()
    return replay, replay.at(np.arange(len(path) - 1))


@pytest.mark.parametrize(("progress", "paid"), [(0.0, 0.3), (0.4, 0.15), (0.5, 0)])
def test_carrying_pays_while_the_object_follows_the_tip_and_ends_by_half_time(progress, paid):
    # Both still, carried, carried with a slip of a fifth, struck, and left behind.
    path = [[x, 0] for x in (0, 0, 0.1, 0.2, 0.3, 0.3)]
    tips = [[x, 0.5] for x in (0, 0, 0.1, 0.22, 0.22, 0.4)]
    replay, steps = handled(path, tips, carry_bonus=0.3)
    (carry,) = replay.sampler.bonuses
    steps = dataclasses.replace(steps, progress=progress)
    expected = paid * np.array([0, 1, 1, 0, 0])
    np.testing.assert_allclose(carry(steps, steps.before("desired_goal")), expected, atol=1e-6)


@pytest.mark.parametrize(("carry", "counts"), [(0, [0, 0, 1, 0]), (0.3, [1, 1, 1, 0])])
def test_novelty_counts_from_where_a_carried_object_starts(carry, counts):
    path = [[0, 0], [0.3, 0], [0.6, 0.1], [1, 0], [1, 0.5]]
    _, steps = handled(path, path, carry_bonus=carry, novelty_bonus=0.8)
    assert (steps.take("cell") > 0).tolist() == counts


def test_the_tips_offset_and_the_change_of_a_repeated_frame_by_hand():
    settings = FeatureSettings(
        tip_offset=True, approach_from=(0, 1), approach_to=(4, 5), repeated_state=(2, 4, 0)
    )
    seen = Observation(np.array([3.0, 4, 2.5, 5]), np.array([2.0, 3]), np.zeros(2), np.zeros(0))
    features, parts = Features(settings, (1.0, 1.0)), [seen.state, seen.achieved_goal]
    added = np.concatenate(features.tip_offset(seen, parts)[2:])
    np.testing.assert_allclose(added, [2, 2, 2 / 3, 2 / 3, np.log(3)], 1e-6)
    assert features.changes(seen, parts)[0].tolist() == [3, 4, 0.5, -1]


def chosen(tip=(0, 1), **given):
    settings = resolve("her", find("her"), EnvSource(point), None, {}, given).replace(gamma=0.99)
    found = Survey(320, distance=5, speed=0, tip=tip, target=(2, 3) if tip else ())
    return sized(settings, found, goal_width=2, limit=100, least_envs=1)[0].values()


def test_sizing_gives_an_object_a_short_horizon_and_the_tips_additions_if_it_finds_one():
    names = "gamma", "n_step", "progress_bonus", "tip_offset", "carry_bonus"
    assert [chosen()[name] for name in names] == [0.96, 3, 0.5, True, 0.3]
    assert [chosen(tip=())[name] for name in names] == [0.96, 3, 0.5, False, 0]


@pytest.mark.parametrize(
    ("steps", "repeat", "updates"),
    [(10_000, 1, 2), (20_000, 1, 1.6), (40_000, 2, 1.6), (100_000, 2, 1), (500_000, 1, 0.4)],
)
def test_a_small_budget_of_actions_buys_more_updates_for_each(steps, repeat, updates):
    values = chosen(steps=steps, action_repeat=repeat)
    assert (values["updates_per_step"], values["num_envs"]) == (updates, 2 if updates > 1 else 4)


@pytest.mark.parametrize(
    ("steps", "given", "updates"),
    [(100_000, {}, 120_000), (99_999, {}, 50_000), (100_000, {"updates": 7}, 7)],
)
def test_a_flow_gets_more_updates_on_ample_logs(steps, given, updates):
    settings = resolve("iql", find("iql"), EnvSource(point), None, {}, given)
    assert for_a_flow(for_logs(settings, steps, True), steps).values()["updates"] == updates


@pytest.mark.parametrize(("steps", "weight"), [(0, 0.5), (1000, 1.5)])
def test_the_actor_trusts_its_critic_more_where_new_steps_will_correct_it(steps, weight):
    settings = resolve("iql", find("iql"), EnvSource(point), None, {}, {"steps": steps})
    assert for_logs(settings, 2500, True).values()["q_weight"] == weight
