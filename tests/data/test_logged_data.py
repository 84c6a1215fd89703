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
