"""Against the real clients, which write local files and send nothing."""

import json
import subprocess
import sys

import pytest

from afterwit.logs.progress import ProgressLog
from extras import require

PARAMS = {"algorithm": "her", "label": "mine", "seed": 3, "env_kwargs": {"radius": 0.1}}


@pytest.fixture(autouse=True)
def offline(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    variables = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "DO_NOT_TRACK": "true"}
    variables |= {f"WANDB_{kind}_DIR": str(tmp_path) for kind in ("CONFIG", "CACHE", "DATA")}
    variables |= {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_EXPERIMENT_NAME": "study"}
    # Its default store, SQLite, takes ten seconds to set up.
    variables |= {
        "MLFLOW_TRACKING_URI": tmp_path.as_uri() + "/runs",
        "MLFLOW_ALLOW_FILE_STORE": "true",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)


def write_and_resume(folder, name):
    rows = []
    for steps in (100, 200):
        log = ProgressLog(folder, [name], rows, params=PARAMS)
        log.write({"total/steps": steps, "test/success_rate": steps / 400})
        log.extend_last_row({"mine/level": steps // 100})
        log.close()
        rows = log.rows


def test_mlflow_gets_the_settings_and_one_run_across_a_resume(tmp_path):
    mlflow = require("mlflow")
    write_and_resume(tmp_path, "mlflow")
    client = mlflow.MlflowClient()
    (run,) = client.search_runs([client.get_experiment_by_name("study").experiment_id])
    assert (run.info.run_name, run.info.status) == ("mine-3", "FINISHED")
    assert run.data.params["algorithm"] == "her"
    assert not [value for value in run.data.tags.values() if value.startswith("/")]
    for key, expected in {"test/success_rate": [0.25, 0.5], "mine/level": [1, 2]}.items():
        history = client.get_metric_history(run.info.run_id, key)
        assert {one.step: one.value for one in history} == {100: expected[0], 200: expected[1]}


def test_runs_that_start_together_share_one_new_sqlite_store(tmp_path, monkeypatch):
    mlflow = require("mlflow")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/new.db")
    script = (
        "import mlflow, pathlib, sys; from afterwit.logs.trackers import TRACKERS; "
        "print(flush=True); input(); (own := pathlib.Path(sys.argv[1])).mkdir()\n"
        "with TRACKERS['mlflow'](own, {}, 0): pass"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    runs = [subprocess.Popen([sys.executable, "-c", script, name], **pipes) for name in "ab"]
    for run in runs:
        run.stdout.readline()
    for run in runs:
        run.stdin.write(b"\n")
    assert [run.wait() for run in runs] == [0, 0]
    client = mlflow.MlflowClient()
    assert len(client.search_runs([client.get_experiment_by_name("study").experiment_id])) == 2


def test_wandb_gets_the_settings_and_one_run_across_a_resume(tmp_path, monkeypatch):
    wandb = require("wandb")
    monkeypatch.setattr(sys, "argv", [str(tmp_path / "train.py"), "--token=hush"])
    try:
        write_and_resume(tmp_path, "wandb")
    finally:
        wandb.teardown()
    records = [one for file in sorted(tmp_path.rglob("*.wandb")) for one in wandb_records(file)]
    assert not [one for one in records if "hush" in str(one) or str(tmp_path) in str(one)]
    files = (file for file in tmp_path.rglob("*") if file.is_file())
    assert [file.name for file in files if b"hush" in file.read_bytes()] == []
    runs = [one.run for one in records if one.HasField("run")]
    assert len({run.run_id for run in runs}) == 1
    assert (runs[0].display_name, runs[0].run_group) == ("mine-3", "mine")
    assert {item.key: item.value_json for item in runs[0].config.update}["algorithm"] == '"her"'
    rows = [
        {item.key or item.nested_key[0]: json.loads(item.value_json) for item in one.history.item}
        for one in records
    ]
    for key, expected in {"test/success_rate": [0.25, 0.5], "mine/level": [1, 2]}.items():
        logged = {row["total/steps"]: row[key] for row in rows if key in row}
        assert logged == {100: expected[0], 200: expected[1]}


def wandb_records(file):
    """After 7 bytes, each record of a short file has a checksum in 4, a length in 2 and a kind."""
    from wandb.proto.wandb_internal_pb2 import Record

    content = file.read_bytes()[7:]
    while content:
        end = 7 + int.from_bytes(content[4:6], "little")
        yield Record.FromString(content[7:end])
        content = content[end:]


def test_a_tracker_that_fails_does_not_end_the_run(tmp_path):
    log = ProgressLog(tmp_path, ["csv", "tensorboard"], [])
    log._trackers["tensorboard"] = lambda *_: 1 / 0
    with pytest.warns(UserWarning, match="Could not write the tensorboard log"):
        log.write({"total/steps": 1})
    log.close()
    assert (tmp_path / "progress.csv").read_text() == "total/steps\n1\n"
