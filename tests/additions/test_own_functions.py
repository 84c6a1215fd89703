import runpy
from pathlib import Path

import numpy as np
import pytest

import afterwit
from replays import episode, replay_for, sample
from runs import weights
from toy_envs import Point

GENTLENESS = runpy.run_path(Path(__file__).parents[2] / "examples/own_bonus.py")["gentleness"]
SMALL = {"sizing": False, "hidden": 8, "layers": 1, "batch_size": 16, "eval_episodes": 0}


def test_a_bonus_refunds_its_share_of_a_miss_and_nothing_at_the_goal():
    def by_step(steps, goals):
        return steps.index / 4 + (steps.achieved_goal(steps.index + 1) - goals)[:, 1]

    replay = replay_for(Point(miss=-10), bonus=by_step, hindsight="none", n_step=1)
    replay.add(episode(Point(miss=-10), 0, [[x, 0] for x in (9, 8, 7, 0, 5, 5, 5)], [0, 0]))
    batch = sample(replay)
    rewards = dict(zip(batch.observation.state[:, 1].tolist(), batch.reward, strict=True))
    assert [rewards[step] for step in range(6)] == [-10, -7.5, 0, -2.5, 0, 0]


@pytest.mark.parametrize(
    ("bonus", "message"),
    [(lambda *_: 0.5, "a finite number for each step"), (lambda *_: 1 / 0, "ZeroDivisionError")],
)
def test_a_faulty_bonus_is_named(bonus, message):
    replay = replay_for(Point(), bonus=bonus)
    replay.add(episode(Point(), 0, np.zeros((3, 2)), [9, 9]))
    with pytest.raises(afterwit.InputError, match=message):
        sample(replay)


@pytest.mark.parametrize("driver", ["host", "compiled"])
def test_the_example_changes_what_either_driver_learns(driver, tmp_path):
    options = {"steps": 800, "learning_starts": 400, "driver": driver, "quiet": True, **SMALL}
    for name, bonus in {"paid": GENTLENESS, "unpaid": lambda s, g: 0 * GENTLENESS(s, g)}.items():
        run = afterwit.train(
            "her", "jax/PlanarPusher-v0", out=tmp_path / name, bonus=bonus, **options
        )
        assert run.policy.info["driver"] == driver
    assert weights(tmp_path / "paid") != weights(tmp_path / "unpaid")
