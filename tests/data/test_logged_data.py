import re
import tracemalloc

import numpy as np
import pytest

import afterwit
from afterwit.cli.main import main
from afterwit.data import layouts
from extras import require
from logged import play
from toy_envs import point, steer

# Two episodes, of three steps and of two. An observation is its episode, and its time.
SEEN = np.array([[0, 0], [0, 1], [0, 2], [0, 3], [1, 0], [1, 1], [1, 2]], "f4")
ACTIONS = np.array([[0.1], [0.2], [0.3], [0.4], [0.5]], "f4")
STEPS, LAST = np.array([0, 1, 2, 4, 5]), np.array([0, 0, 1, 0, 1])
PADDED = np.insert(ACTIONS, [3, 5], 0, axis=0)
LAYOUTS = {
    "ours": {"observations": SEEN, "actions": ACTIONS, "lengths": [3, 2]},
    "flags": {"observations": SEEN, "actions": ACTIONS, "truncations": LAST > 0},
    "D4RL": {
        "observations": SEEN[STEPS],
        "next_observations": SEEN[STEPS + 1],
        "actions": ACTIONS,
        "terminals": 0 * LAST,
        "timeouts": LAST,
    },
    "OGBench": {"observations": SEEN, "actions": PADDED, "terminals": [0, 0, 0, 1, 0, 0, 1]},
    "OGBench's compact": {
        "observations": SEEN,
        "actions": PADDED,
        "terminals": [0, 0, 1, 1, 0, 1, 1],
        "valids": [1, 1, 1, 0, 1, 1, 0],
    },
}


def require_the_two_episodes(data):
    assert (data.lengths.tolist(), data.terminated.tolist()) == ([3, 2], [False, False])
    np.testing.assert_array_equal(data.columns["observations"], SEEN)
    np.testing.assert_array_equal(data.columns["actions"][STEPS], ACTIONS)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_steps_from_a_file_and_from_arrays(layout, tmp_path):
    np.savez_compressed(tmp_path / "log.npz", **LAYOUTS[layout])
    require_the_two_episodes(layouts.read(str(tmp_path / "log.npz")))
    require_the_two_episodes(data := layouts.read(layouts.Arrays([LAYOUTS[layout]])))
    data.save(tmp_path / "copy.npz")
    assert layouts.read(str(tmp_path / "copy.npz")).checksum() == data.checksum()


def test_a_folders_files_are_joined_and_a_fault_names_its_file_and_row(tmp_path):
    np.savez(tmp_path / "a.npz", observations=SEEN[:4], actions=ACTIONS[:3])
    np.savez(tmp_path / "b.npz", observations=SEEN[4:], actions=ACTIONS[3:])
    (tmp_path / "._a.npz").write_text("a Mac's")
    require_the_two_episodes(layouts.read(str(tmp_path)))
    np.savez(tmp_path / "b.npz", observations=SEEN[4:], actions=[[0.4], [np.nan]])
    with pytest.raises(afterwit.InputError, match=r"b\.npz: actions, row 1 .*nan"):
        afterwit.train("iql", data=tmp_path, out=tmp_path / "run")


def test_a_recording_and_a_minari_dataset_are_data_too(tmp_path, monkeypatch):
    afterwit.record(steer, point, episodes=2, out=tmp_path / "shown.npz")
    recorded = layouts.read(str(tmp_path / "shown.npz"))
    assert recorded.lengths.tolist() == [20, 20]

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env = require("minari").DataCollector(point())
    for seed in (1000, 1001):
        seen = env.reset(seed=seed)[0]
        for _ in range(20):
            seen = env.step(steer(seen))[0]
    with pytest.warns(UserWarning):
        env.create_dataset("point/steer-v0")
    data = layouts.read("point/steer-v0")
    assert data.lengths.tolist() == [20, 20]
    assert data.columns.keys() == recorded.columns.keys()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"lengths": [3, 3]}, "lengths add up to 6, and there are 5 actions"),
        ({"observations": SEEN[:6]}, "observations has 6 rows"),
        ({"rewards": [1, 2]}, "rewards has 2 rows, and actions 5"),
        ({"actions": ["a"] * 5}, "actions: it is not an array of numbers"),
        ({"actions": np.where(ACTIONS > 0.35, np.inf, 0)}, "actions, row 3 (episode 1, step 0)"),
    ],
)
def test_bad_data_is_refused_with_its_cause(changes, message, tmp_path):
    data = LAYOUTS["ours"] | changes
    with pytest.raises(afterwit.InputError, match=re.escape(message)):
        afterwit.train("iql", data=data, out=tmp_path / "run")
    assert message in str(checkup := afterwit.check(data=data))
    assert not checkup.ok


def test_a_missing_end_and_a_damaged_file_are_found(tmp_path):
    unmarked = LAYOUTS["D4RL"] | {"timeouts": 0 * LAST}
    assert "next_observations, row 2: it differs" in str(afterwit.check(data=unmarked))
    np.savez(tmp_path / "log.npz", **LAYOUTS["ours"])
    (tmp_path / "log.npz").write_bytes((tmp_path / "log.npz").read_bytes()[:-50])
    assert "not a whole .npz" in str(afterwit.check(data=tmp_path / "log.npz"))


def test_check_names_every_misfit_with_an_env(tmp_path, capsys):
    logs = play(3)
    assert "60 steps" in str(checkup := afterwit.check(point, data=logs))
    assert checkup.ok
    logs[1]["actions"][4, 1] = 4.5
    logs[2]["observations"]["observation"][7, 0] = np.nan
    failures = [f.message for f in afterwit.check(point, data=logs).findings if f.verdict != "ok"]
    assert "entry 2: observations/observation, row 7" in failures[0]
    assert "entry 1: actions, row 4" in failures[1]

    np.savez(tmp_path / "log.npz", **LAYOUTS["ours"])
    assert main(["check", "--data", str(tmp_path / "log.npz")]) == 0
    assert main(["check", "Pendulum-v1", "--data", str(tmp_path / "log.npz")]) == 1
    assert "observations have shape (2,), not (3,)" in capsys.readouterr().out


@pytest.mark.parametrize("files", [1, 8])
def test_loading_takes_under_twice_the_datas_size(tmp_path, files):
    rows = 400_000 // files
    arrays = {"observations": np.ones((rows, 20), "f4"), "actions": np.ones((rows, 4), "f4")}
    for number in range(files):
        np.savez(tmp_path / f"{number}.npz", **arrays, terminals=np.arange(rows) % 1000 == 999)
    tracemalloc.start()
    try:
        size = layouts.read(str(tmp_path)).nbytes
        assert size < tracemalloc.get_traced_memory()[1] < 1.5 * size
    finally:
        tracemalloc.stop()


def read(**arrays):
    return layouts.read(layouts.Arrays([arrays]))


PAID = {"observations": SEEN, "actions": ACTIONS, "rewards": np.ones(5)}


@pytest.mark.parametrize(
    "marks",
    [
        {"lengths": [3, 2], "terminations": [0, 0, 0, 0, 1]},
        {"lengths": [3, 2], "terminated": [0, 0, 0, 0, 1], "truncated": [0, 0, 1, 0, 0]},
        {"lengths": [3, 2], "terminals": [0, 0, 0, 0, 1], "timeouts": [0, 0, 1, 0, 0]},
        {"lengths": [3, 2], "endings": [-1, -1], "terminations": [0, 0, 0, 0, 1]},
        {"truncations": LAST, "endings": [0, 1]},
        {"dones": LAST, "timeouts": [0, 0, 1, 0, 0]},
    ],
)
def test_a_termination_counts_however_it_is_marked(marks):
    data = read(**PAID, **marks)
    assert (data.lengths.tolist(), data.terminated.tolist()) == ([3, 2], [False, True])


@pytest.mark.parametrize("name", ["dones", "terminals"])
def test_an_end_of_no_stated_kind_is_a_termination_if_it_comes_before_the_time_limit(name):
    logs = [
        {"observations": np.arange(n), "actions": np.ones(n), "rewards": np.arange(n) + 1}
        | {name: np.arange(n) == n - 1}
        for n in (4, 2, 4)
    ]
    data = layouts.read(layouts.Arrays(logs))
    assert (data.lengths.tolist(), data.terminated.tolist()) == ([3, 2, 3], [False, True, False])
    assert data.columns["rewards"][data.lasts[1] - 1] == 2
    assert layouts.read(layouts.Arrays(logs[:2]), limit=4).terminated.tolist() == [False, True]
    assert not layouts.read(layouts.Arrays(logs[::2]), limit=9).terminated.any()


def test_d4rls_qlearning_form_shows_its_time_limits_only_as_jumps():
    seen = np.array([0, 1, 2, 10, 11, 20, 21, 22.0])
    after = np.array([1, 2, 3, 11, 20, 21, 22, 23.0])  # After a termination comes the next start.
    steps = {"actions": np.ones(8), "rewards": np.ones(8), "terminals": seen == 11}
    data = read(observations=seen, next_observations=after, **steps)
    assert (data.lengths.tolist(), data.terminated.tolist()) == ([3, 2, 3], [False, True, False])
    assert data.columns["observations"].tolist() == [0, 1, 2, 3, 10, 11, 11, 20, 21, 22, 23]
    with pytest.raises(afterwit.InputError, match="put the rows in order"):
        read(observations=seen[::-1], next_observations=after[::-1], **steps)


NOTHING = np.empty((10**11, 0))


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        (PAID | {"lengths": [2**63 - 1, 2**63 - 1, 7]}, "lengths add up to 18,446,744,073,709,55"),
        (PAID | {"lengths": np.array([2**64 - 1, 6], "u8")}, "lengths add up to 18,446"),
        (PAID | {"lengths": [7, -2]}, "lengths include -2"),
        (PAID | {"lengths": NOTHING}, "lengths must be a whole number"),
        (PAID | {"format": "afterwit logged data", "lengths": [2**63 - 1, 4]}, "lengths add up"),
        (PAID | {"truncations": NOTHING}, "truncations has shape (100000000000, 0)"),
        (PAID | {"rewards": NOTHING}, "rewards has 100,000,000,000 rows"),
        ({"observations": NOTHING, "actions": NOTHING}, "actions has shape (100000000000, 0)"),
        ({"observations": SEEN[:, :0], "actions": ACTIONS}, "observations has shape (7, 0)"),
        ({"obs": NOTHING, "acs": NOTHING}, "it holds no steps"),
        ({"obs": NOTHING[None], "acs": ACTIONS[None]}, "obs has 100,000,000,000 rows for 5"),
        (LAYOUTS["ours"] | {"terminations": [0, 1, 0, 0, 0]}, "row 1: it ends an episode where"),
        (LAYOUTS["ours"] | {"terminations": LAST, "endings": [0, 1]}, "endings has 0 for episode"),
        (PAID | {"observations": SEEN[STEPS], "done": LAST}, "done seems to mark episodes"),
        (PAID | {"observations": SEEN[STEPS], "episode_id": STEPS // 3}, "episode_id seems"),
    ],
)
def test_impossible_sizes_and_marks_that_would_be_lost_are_refused(arrays, message, tmp_path):
    np.savez(path := tmp_path / "log.npz", **arrays)
    assert message in str(checkup := afterwit.check(data=path))
    assert not checkup.ok
    with pytest.raises(afterwit.InputError, match=re.escape(message)):
        afterwit.train("iql", data=path, out=tmp_path / "run")


@pytest.mark.parametrize(
    ("logs", "message"),
    [
        ({"observations": np.ones((3, 5, 2)), "actions": np.ones((3, 4, 1))}, "were stacked"),
        ({"observations": SEEN[:3], "actions": [0, 10**11]}, "save them as floats"),
        ([LAYOUTS["ours"], LAYOUTS["ours"] | PAID], "entry 1: rewards is in only some"),
    ],
)
def test_logs_that_would_teach_something_else_than_was_meant_are_refused(logs, message, tmp_path):
    with pytest.raises(afterwit.InputError, match=message):
        afterwit.train("bc", data=logs, out=tmp_path)


def test_resets_at_the_envs_time_limit_must_be_marked():
    steps = np.random.default_rng(0).uniform(0, 0.1, (3, 20, 1))
    walk = {"observations": steps.ravel().cumsum(), "actions": np.ones(60)}
    assert layouts.read(layouts.Arrays([walk]), limit=20).lengths.tolist() == [59]
    with pytest.raises(afterwit.InputError, match="jump every 20 rows"):
        layouts.read(layouts.Arrays([walk | {"observations": steps.cumsum(1).ravel()}]), limit=20)


@pytest.mark.parametrize("kind", [">f8", "f2", "i2", "u1"])
def test_the_way_that_numpy_stores_numbers_makes_no_difference(kind, tmp_path):
    for name in ("a.NPZ", "b.npz"):
        with (tmp_path / name).open("wb") as file:
            seen = np.asfortranarray(SEEN, kind)
            np.savez(file, observations=seen, actions=ACTIONS, truncations=LAST[:, None] * 1.0)
    assert afterwit.check(data=tmp_path).ok
    data = layouts.read(str(tmp_path))
    np.testing.assert_array_equal(data.columns["observations"], np.vstack([SEEN, SEEN]))


def test_the_copies_that_runs_keep_are_read_only_on_request(tmp_path):
    np.savez(tmp_path / "log.npz", **LAYOUTS["ours"])
    data = layouts.read(str(tmp_path))
    for run, name in ((tmp_path, "data"), (tmp_path / "a", "data"), (tmp_path / "r/b", "demos")):
        (run / "checkpoint").mkdir(parents=True)
        (run / "params.json").write_text("{}")
        data.save(run / "checkpoint" / f"{name}.npz")
    for source in (".", "a", "a/checkpoint", "r/b/checkpoint/demos.npz"):
        require_the_two_episodes(layouts.read(str(tmp_path / source)))
    with pytest.raises(afterwit.InputError, match="but the copies that runs keep"):
        layouts.read(str(tmp_path / "r"))
