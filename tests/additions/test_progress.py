import itertools

import numpy as np
import pytest

from afterwit.additions.routes import Map
from replays import episode, replay_for
from toy_envs import Point, point

# Up, across and down again, in steps of 0.1.
ARCH = np.r_[
    np.c_[np.full(10, -0.5), np.arange(10) / 10],
    np.c_[np.arange(-5, 5) / 10, np.ones(10)],
    np.c_[np.full(11, 0.5), np.arange(10, -1, -1) / 10],
]


def bonuses(path, goal, **options):
    replay = replay_for(point(), progress_bonus=0.8, **options)
    replay.add(episode(Point(), 0, path, goal))
    rows = np.arange(len(path) - 1)
    replay.measure()
    (bonus,) = replay.sampler.bonuses
    return bonus(replay.at(rows), np.tile(np.float32(goal), (len(rows), 1)))


def test_progress_at_top_speed_earns_all_standing_half_and_retreat_nothing():
    path = [[0, 0], [0.1, 0], [0.2, 0], [0.2, 0], [0.1, 0], [0.15, 0]]
    np.testing.assert_allclose(bonuses(path, [1, 0]), [0.8, 0.8, 0.4, 0, 0.6], atol=1e-5)


def test_an_object_earns_nothing_for_lying_still_and_loses_by_retreat():
    path = [[0, 0], [0.1, 0], [0.2, 0], [0.2, 0], [0.1, 0], [0.15, 0]]
    paid = bonuses(path, [1, 0], movement_share=0.5)
    np.testing.assert_allclose(paid, [0.8, 0.8, 0, -0.8, 0.4], atol=1e-5)


def test_along_a_route_the_way_round_is_progress_though_it_leads_away():
    assert (bonuses(ARCH, ARCH[-1])[:9] < 0.4).all()
    assert (bonuses(ARCH, ARCH[-1], plan_routes=True) > 0.4).all()
    assert (bonuses(ARCH, ARCH[0], plan_routes=True)[2:] < 0.4).all()


@pytest.mark.parametrize("seed", range(3))
def test_waypoints_lead_to_every_place_that_a_walk_has_joined_and_skip_at_most_one(seed):
    rng = np.random.default_rng(seed)
    points = 0.5 + np.cumsum(np.r_[np.eye(2), -np.eye(2)][rng.integers(4, size=150)], axis=0)
    found = Map.of(points, np.arange(len(points) - 1))
    cells = [tuple(one) for one in points]
    near = {cell: {cell} for cell in cells}
    for one, other in itertools.pairwise(cells):
        near[one].add(other)
        near[other].add(one)
    for here, goal in rng.choice(points, (20, 2)):
        for _ in points:
            aim = found.aim(here[None], goal[None])[0]
            assert near[tuple(here)] & near[tuple(aim)]
            here = aim
        assert (here == goal).all()


def test_no_route_crosses_from_one_episode_to_the_next():
    points = np.array([[0.5, 0.5], [0.5, 1.5], [0.5, 2.5], [0.5, 3.5], [9.5, 0.5], [9.5, 1.5]])
    apart = Map.of(points, np.array([0, 1, 2, 4]))
    assert apart.aim(points[:1], points[5:]).tolist() == [[9.5, 1.5]]
    assert Map.of(points, np.arange(5)).aim(points[:1], points[5:])[0, 0] == 0.5


def test_a_wide_world_gets_a_coarser_map():
    points = np.random.default_rng(0).uniform(0, 300, (5000, 2))
    assert 500 < len(Map.of(points, np.arange(0, 5000, 2)).places) <= 1000
