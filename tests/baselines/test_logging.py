import json

import gymnasium as gym
import numpy as np
import pytest

import afterwit
from afterwit.baselines import bench, logger
from extras import require


def test_rows_reach_every_format_and_text_stays_text(logs, monkeypatch, capsys):
    monkeypatch.setenv("OPENAI_LOG_FORMAT", "stdout,log,csv,json")
    logger.logkv_mean("a", 1)
    logger.logkv_mean("a", np.float32(2))
    logger.dumpkvs()
    logger.logkvs({"b": "=1,2", "c": np.int64(3)})
    logger.dump_tabular()
    logger.debug("hidden")
    logger.warn("shown", 7)
    assert (logs / "progress.csv").read_text() == 'a,b,c\n1.5,,\n,"\'=1,2",3\n'
    assert json.loads((logs / "progress.json").read_text().splitlines()[1]) == {"b": "=1,2", "c": 3}
    text = (logs / "log.txt").read_text()
    assert "shown 7" in text and "hidden" not in text and text in capsys.readouterr().out


def test_tensorboard_files_read_back_also_when_cut(logs):
    require("tensorboardX")
    logger.configure(logs, ["tensorboard"])
    for row in ({"b": 1}, {"a": 0.5, "b": 2}, {"b": 3}):
        logger.logkvs(row)
        logger.dumpkvs()
    logger.reset()
    frame = logger.read_tb(logs).fillna(-1)
    assert frame.to_dict() == {"a": {0: -1, 1: 0.5, 2: -1}, "b": {0: 1, 1: 2, 2: 3}}
    (file,) = logs.glob("tb/*")
    file.write_bytes(file.read_bytes()[:-3])
    with pytest.warns(UserWarning, match="no whole event"):
        assert logger.read_tb(file).b.tolist() == [1, 2]
    with pytest.raises(afterwit.InputError, match="Could not read"):
        logger.read_tb(logs / "missing")


def test_an_earlier_runs_rows_are_kept(logs):
    logger.logkv("a", 1)
    logger.dumpkvs()
    logger.configure()
    logger.logkv("a", 2)
    with pytest.raises(afterwit.InputError, match="already holds a run"):
        logger.dumpkvs()
    assert (logs / "progress.csv").read_text() == "a\n1\n"


def test_a_scope_gives_the_outer_logger_back(logs, tmp_path):
    logger.logkv("outer", 1)
    with logger.scoped_configure(tmp_path / "inner", ["csv"]):
        logger.profile("work")(lambda: None)()
        assert list(logger.dumpkvs()) == ["wait_work"]
    assert (logger.get_dir(), logger.dumpkvs()) == (str(logs), {"outer": 1})


def test_monitors_write_baselines_format_and_never_overwrite(tmp_path):
    for name in ("0.monitor.csv", "0.1.monitor.csv"):
        env = gym.make("toy_envs:Point-v0", max_episode_steps=1)
        env = bench.Monitor(env, tmp_path / "0", info_keywords=["is_success"])
        env.reset(seed=0)
        episode = env.step(np.float32([1, 0]))[-1]["episode"]
        header, rest = (tmp_path / name).read_bytes().decode().split("\n", 1)
        assert json.loads(header[1:])["env_id"] == "Point-v0"
        assert rest == f"r,l,t,is_success\r\n-1.0,1,{episode['t']},False\r\n"
