"""What stored infos and W&B's own metadata may hold, and what is no secret."""

import numpy as np
import pytest

from afterwit.core import infos, sharing
from afterwit.logs.trackers import TRACKERS
from extras import require


@pytest.mark.parametrize(
    "info",
    [{"api_key": "hush"}, {"robot": {"url": "ws://me:hush@arm"}}, {"tokens": 1, "token": ["hush"]}],
)
def test_a_stored_info_holds_no_secret(info):
    content = infos.to_bytes(np.array([None, {"force": np.ones(2), **info}]))
    assert b"hush" not in content.tobytes()
    assert infos.from_bytes(content)[1]["force"].tolist() == [1, 1]


def test_a_stored_infos_path_comes_back_only_on_its_machine(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    info = {"scene": "/home/me/scene.xml", "phase": "lift"}
    content = infos.to_bytes(np.array([info]))
    assert b"/home/me" not in content.tobytes()
    assert infos.from_bytes(content).tolist() == [info]


def test_the_names_of_an_envs_keys_are_kept():
    sources = {"achieved_goal": ["/cube/pose", 0, 3]}
    params = {"success_key": "stage_101_done", "goal_places": {"sources": sources}}
    assert sharing.shareable(params) == params


def test_wandb_gets_neither_the_script_nor_its_path(tmp_path, monkeypatch):
    wandb = require("wandb")
    variables = {"MODE": "offline", "ERROR_REPORTING": "false", "SAVE_CODE": "true"}
    variables |= {f"{kind}_DIR": str(tmp_path) for kind in ("CONFIG", "CACHE", "DATA")}
    for name, value in variables.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    runs, init = [], wandb.init
    monkeypatch.setattr(wandb, "init", lambda **given: runs.append(init(**given)) or runs[0])
    try:
        with TRACKERS["wandb"](tmp_path, {}, 0):
            assert (runs[0].settings.save_code, runs[0].settings.program) == (False, "afterwit")
    finally:
        wandb.teardown()
