"""What holds for every algorithm in the project. A new one is tested by being in ALGORITHMS."""

import functools
import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import afterwit
from afterwit.config.algorithms import ALGORITHMS
from afterwit.core.settings import names
from afterwit.drivers.host import HostDriver
from runs import logged, weights
from toy_envs import point, small_network
from toy_tasks import Odd
from version_1 import COMPASS, SCREEN

# Each takes those that it has. Episodes do not end with cycles, so resuming must restore them.
SMALL = {
    "num_envs": 2,
    "rollout_length": 12,
    "cycle_length": 12,
    "hidden": 16,
    "layers": 1,
    "batch_size": 12,
    "epochs": 2,
    "learning_starts": 40,
    "cold_updates": 2,
    "eval_interval": 80,
    "eval_episodes": 2,
    "checkpoint_seconds": 0,
}
ACTIONS = {
    "box": spaces.Box(np.array([[0, -np.inf], [5, -3]]), np.array([[1, 2], [5, 9]]), dtype=float),
    "lone number": spaces.Box(-2, 7, ()),
    "whole numbers": spaces.Box(-3, 3, (2,), np.int16),
    "discrete": spaces.Discrete(3, start=-4),
    "multi-discrete": spaces.MultiDiscrete([[2, 1], [4, 3]], start=[[1, 0], [-2, 7]]),
    "multi-binary": spaces.MultiBinary([2, 2]),
}
TAKES = {
    **dict.fromkeys(["her", "ddpg", "td3", "sac", "tqc"], ("box", "lone number")),
    "iql": ("box", "multi-discrete"),
    **dict.fromkeys(["acer", "dqn"], ("discrete",)),
}
# Names that share a recipe share its code, and each compilation costs seconds.
ONE_OF_EACH = ["td3", "sac", "tqc", "ppo", "a2c", "trpo", "acktr", "acer", "dqn", "bc", "gail"]
ONE_OF_EACH += ["iql"]
# What else gives an algorithm state to lose.
STATEFUL = {
    "ddpg": {
        "parameter_noise": 0.2,
        "noise": "ou",
        "action_noise": 0.1,
        "normalise_returns": True,
        "diagnostics": True,
    },
    "dqn": {"parameter_noise": True, "frame_stack": 2, "prioritised_replay": True},
}


def train(algorithm, env, out, **changes):
    known = {name for record in ALGORITHMS[algorithm].records for name in names(record)}
    settings = {**{n: v for n, v in SMALL.items() if n in known}, "steps": 240, **changes}
    settings = {name: value for name, value in settings.items() if value is not None}
    return afterwit.train(algorithm, env, out=out, quiet=True, **settings)


def demos_for(algorithm, make, folder):
    if algorithm not in ("bc", "gail", "iql"):
        return {}
    (actions := make().action_space).seed(0)
    afterwit.record(lambda _: actions.sample(), make, episodes=2, out=folder / "demos.npz")
    if algorithm == "iql":
        return {"data": folder / "demos.npz", "updates": 20}
    return {"demos": folder / "demos.npz"}


def check_contract(algorithm, make, folder, own=None, **changes):
    def crash(report):
        if report.steps > total // 2:
            raise ZeroDivisionError

    changes |= demos_for(algorithm, make, folder)
    total = 2400 if algorithm == "bc" else 240  # Its cycles are longer.
    changes |= {"steps": total, "eval_interval": total // 3}
    whole = train(algorithm, make, folder / "whole", **changes)
    with pytest.raises(ZeroDivisionError):
        train(algorithm, make, folder / "cut", callback=crash, **changes)
    cut = afterwit.load(folder / "cut", network=own)
    assert 0 < cut.info["steps"] < total
    assert algorithm == "bc" or weights(folder / "cut") != weights(whole.dir)
    assert afterwit.resume(folder / "cut", env=make, network=own, quiet=True).steps == total
    assert weights(folder / "cut") == weights(whole.dir)
    assert logged(folder / "cut") == logged(whole.dir)

    scores = [
        afterwit.evaluate(p, make, episodes=3)
        for p in (whole.policy, afterwit.load(whole.dir, network=own))
    ]
    assert scores[0] == scores[1]
    return whole


def test_sampling_ahead_changes_no_result_and_the_switch_interval_comes_back(tmp_path, monkeypatch):
    before, runs = sys.getswitchinterval(), []
    for is_slowest in (False, True):
        fixed = property(lambda _, answer=is_slowest: answer, lambda *_: None)
        monkeypatch.setattr(HostDriver, "is_bottleneck", fixed)
        out = train("her", point, tmp_path / str(is_slowest), updates_per_cycle=50).dir
        runs.append((weights(out), logged(out)))
    assert runs[0] == runs[1]
    assert sys.getswitchinterval() == before


def test_the_short_list_has_every_recipe():
    recipes = {name: (id(one.learner), one.records) for name, one in ALGORITHMS.items()}
    assert {recipes[name] for name in ONE_OF_EACH} == set(recipes.values())


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_the_seed_decides_the_weights_through_a_crash_and_a_model_file(algorithm, tmp_path):
    make = (lambda: Odd(ACTIONS["discrete"])) if algorithm in ("acer", "dqn") else point
    check_contract(algorithm, make, tmp_path, **STATEFUL.get(algorithm, {}))


@pytest.mark.parametrize("algorithm", ["her", "a2c"])  # The agents do this.
def test_another_seed_changes_the_weights_and_init_takes_them(algorithm, tmp_path):
    whole = train(algorithm, point, tmp_path / "whole")
    again = {"config": whole.dir / "params.json", "quiet": True}
    other = afterwit.train(algorithm, point, seed=1, out=tmp_path / "other", **again)
    assert weights(other.dir) != weights(whole.dir)
    with pytest.raises(ZeroDivisionError):  # On the first reward after any checks.
        rewards = iter(range(30 if algorithm == "her" else 6, -1, -1))
        afterwit.train(
            algorithm,
            lambda: gym.wrappers.TransformReward(point(), lambda r: r + 0 / next(rewards)),
            init=whole.dir,
            out=tmp_path / "init",
            **again,
        )
    assert weights(tmp_path / "init") == weights(whole.dir)


@pytest.mark.parametrize(
    ("algorithm", "actions"),
    # The other forms give an algorithm nothing new, so one of each family stands for all.
    [
        (algorithm, actions)
        for algorithm in ONE_OF_EACH
        for actions in (
            ACTIONS if algorithm in ("td3", "a2c", "acer") else ("box", "multi-discrete")
        )
    ],
)
def test_odd_spaces_train_or_are_refused_by_name(algorithm, actions, tmp_path):
    def make():
        return Odd(ACTIONS[actions])

    if actions not in TAKES.get(algorithm, ACTIONS):
        with pytest.raises(afterwit.InputError, match=algorithm):
            train(algorithm, make, tmp_path, **demos_for(algorithm, make, tmp_path))
        return
    run = train(algorithm, make, tmp_path, steps=120, **demos_for(algorithm, make, tmp_path))
    env, policy = make(), afterwit.load(run.dir)
    assert env.action_space.contains(policy.act(env.reset(seed=0)[0]))


@pytest.mark.parametrize("algorithm", ["ppo", "acer"])
def test_recurrent_networks_keep_the_contract(algorithm, tmp_path):
    more = {"network": "lnlstm", "lstm_width": 4, "frame_stack": 2, "hidden": None, "layers": None}
    check_contract(algorithm, lambda: Odd(ACTIONS["discrete"]), tmp_path, **more)


@pytest.mark.parametrize(
    ("algorithm", "network"),
    [("her", "conv_only"), ("sac", "lstm"), ("dqn", "lnlstm"), ("trpo", "lstm"), ("bc", "lstm")],
)
def test_every_family_takes_convolutions_and_memory(algorithm, network, tmp_path):
    more = {"network": network, "hidden": None, "layers": None}
    more |= (
        {"convs": [2, 4, 2], "frame_stack": 2}
        if "conv" in network
        else {"lstm_width": 4, "lstm_window": 3}
    )
    make = functools.partial(gym.make, COMPASS if algorithm == "dqn" else SCREEN)
    check_contract(algorithm, make, tmp_path, **more)


def test_an_own_trunk_keeps_the_contract(tmp_path):
    check_contract("trpo", point, tmp_path, small_network, network=small_network, layers=None)
    with pytest.raises(afterwit.InputError, match="pass it as network"):
        afterwit.load(tmp_path / "whole")


def test_an_instance_gives_whole_rollouts_and_a_spent_schedule_is_pointed_out(tmp_path):
    env, small = point(), {"hidden": 16, "layers": 1, "quiet": True}
    run = afterwit.train("a2c", env, steps=160, learning_rate_end=0, out=tmp_path, **small)
    assert (run.policy.info["num_envs"], run.policy.info["rollout_length"]) == (1, 80)
    afterwit.resume(tmp_path, env=env, steps=320, quiet=True)
    assert (tmp_path / "log.txt").read_text().count("learning rate stays at 0;") == 1


def test_a_weight_that_turns_nan_stops_the_run_and_spares_the_model(tmp_path):
    with pytest.raises(afterwit.Error, match=r"became (nan|-?inf)"):
        train("a2c", point, tmp_path, learning_rate=1e38)
    assert np.isfinite(afterwit.load(tmp_path).act(point().reset(seed=0)[0])).all()
