"""Every release opens the files of format versions 1 and 2, and resumes them as before."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file

import afterwit
import version_1
import version_2
from runs import logged
from version_1 import actions, last_row, own_network

FOLDER = version_1.FOLDER.parent
RUNS = [f"{old.FOLDER.name}/{name}" for old in (version_1, version_2) for name in old.RUNS]


def expected(name, what):
    values = json.loads((FOLDER / name / "expected.json").read_text())[what]
    rounding = 1e-5 if what == "actions" else 3e-4  # Another processor's, which updates add up.
    return pytest.approx(values, rel=rounding, abs=rounding)


@pytest.mark.parametrize("name", RUNS)
def test_a_model_acts_as_it_did(name):
    assert actions(afterwit.load(FOLDER / name, **own_network(name))) == expected(name, "actions")


def test_a_run_with_noise_on_the_actors_weights_resumes_with_all_its_state(tmp_path):
    """That noise is now drawn in another order, so only what does not depend on it can be equal."""
    out = shutil.copytree(FOLDER / "version-1/ddpg", tmp_path / "ddpg")
    afterwit.resume(out, quiet=True)
    row, then = last_row(out), expected("version-1/ddpg", "resumed_row").expected
    assert row.keys() >= then.keys()
    for column in ("total/steps", "train/episode"):
        assert row[column] == pytest.approx(then[column])
    assert row["train/noise_scale"] == pytest.approx(then["train/noise_scale"], rel=0.03)
    assert row["train/reference_Q_mean"] == pytest.approx(then["train/reference_Q_mean"], rel=0.05)


def test_a_compiled_run_resumes_with_all_its_state(tmp_path):
    """Its sampler now draws in another order, so the weights that it goes on to are other ones."""
    name = "version-2/her-compiled"
    out = shutil.copytree(FOLDER / name, tmp_path / "run")
    afterwit.resume(out, steps=144, quiet=True)
    for file in (FOLDER / name / "checkpoint").glob("*.safetensors"):
        old, new = load_file(file), load_file(out / "checkpoint" / file.name)
        assert [key for key in old if not np.array_equal(old[key], new[key], equal_nan=True)] == []
    resumed = afterwit.resume(out, steps=240, quiet=True)
    assert resumed.steps == 240
    assert actions(resumed.policy) != expected(name, "actions")


@pytest.mark.parametrize("name", sorted(set(RUNS) - {"version-1/ddpg", "version-2/her-compiled"}))
def test_a_run_resumes_to_the_result_that_it_did(name, tmp_path):
    out = shutil.copytree(FOLDER / name, tmp_path / name)
    rows, episodes, _ = logged(out)
    resumed = actions(afterwit.resume(out, quiet=True, **own_network(name)).policy)
    assert resumed == expected(name, "resumed_actions")
    assert resumed != expected(name, "actions") or name.endswith("bc-data")  # Its best stay best.

    row, then = last_row(out), expected(name, "resumed_row")
    assert {column: row.get(column) for column in then.expected} == then
    now_rows, now_episodes, _ = logged(out)
    assert all(old.items() <= new.items() for old, new in zip(rows, now_rows, strict=False))
    assert now_episodes[: len(episodes)] == episodes
