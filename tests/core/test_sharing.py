"""What people share holds no secret, and no path of their machine."""

import dataclasses
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import afterwit
from afterwit.core import code, sharing
from desk import OPEN, TINY, train


@pytest.mark.parametrize(
    "values",
    [
        {"apiKey": "hush"},
        {"HF_TOKEN": "hush"},
        {"robot": [{"db_password": "hush"}]},
        {"credentials": {"user": "me", "word": "hush"}},
        {"headers": {"X-Api-Key": "hush"}},
        {"pairs": [["Authorization", "Bearer hush"]]},
        {"wandb_key": "hush0123"},
        {"url": "wss://me:hush@host/a"},
        {"url": "https://me:a@hush/x@host/a"},
        {"url": "https://host/a?b=1&access_token=hush"},
        {"db": "host=a password=hush"},
        {"argv": ["--token", "hush"]},
        {"xml": "/home/hush/arm.xml"},
        {"xml": "C:\\Users\\hush\\arm.xml"},
        {"uri": "file:///home/hush/a"},
        {"command": "sim --scene=/home/hush/a"},
    ],
)
def test_these_are_withheld(values):
    shared = sharing.shareable(values)
    assert "hush" not in json.dumps(shared)
    assert sharing.withheld(shared) and sharing.matches(shared, values)
    assert sharing.shareable(shared) == shared


def test_these_are_kept():
    values = {"goal_key": "robot0_eef_pos", "key": "object-state", "max_tokens": 4096}
    values |= {"use_auth": True, "api_key": None, "auth_mode": "basic", "author": "me"}
    values |= {"url": "http://host:80/a/b?c=1", "xml": "assets/arm/a.xml", "id": "jax/Push-v0"}
    assert sharing.shareable(values) == values


def holders(folder, text):
    return [p.name for p in folder.rglob("*") if p.is_file() and text.encode() in p.read_bytes()]


def test_a_run_holds_no_secret_and_asks_for_it(tmp_path):
    link = {"host": "arm", "token": "hush-1"}
    run = train(OPEN, tmp_path, env_kwargs={"link": link, "wage": 2})
    assert afterwit.evaluate(run.policy, episodes=1).returns == (8,)
    for use in (afterwit.evaluate, afterwit.resume):
        with pytest.raises(afterwit.InputError, match=r"link\.token again in env_kwargs"):
            use(tmp_path)
    with pytest.raises(afterwit.InputError, match=r"link\.token"):
        train(OPEN, tmp_path / "other", config=tmp_path / "params.json")
    again = {"link": {"token": "hush-2"}}
    env = afterwit.make_env(afterwit.load(tmp_path), env_kwargs=again)
    assert env.unwrapped.link == {"host": "arm", "token": "hush-2"}
    assert "changes" not in afterwit.resume(tmp_path, steps=64, env_kwargs=again).policy.info
    assert afterwit.resume(tmp_path, env_kwargs=again | {"wage": 3}).policy.info["changes"]
    assert holders(tmp_path, "hush") == holders(tmp_path, str(tmp_path)) == []


def test_an_error_does_not_quote_a_secret(tmp_path):
    with pytest.raises(afterwit.InputError, match="api_key") as refusal:
        train(OPEN, tmp_path, env_kwargs={"api_key": "hush-1"})
    assert "hush" not in str(refusal.value)


def test_a_path_comes_back_on_its_own_machine_and_is_asked_for_on_another(tmp_path, monkeypatch):
    run, scene = tmp_path / "run", str(tmp_path / "my scenes" / "a.xml")
    train(OPEN, run, env_kwargs={"link": scene})
    assert holders(run, str(tmp_path)) == []
    assert afterwit.make_env(afterwit.load(run)).unwrapped.link == scene
    assert afterwit.resume(run, steps=64, quiet=True).steps == 64
    monkeypatch.setattr(sharing, "cache_folder", lambda: tmp_path / "elsewhere")
    with pytest.raises(afterwit.InputError, match="needs link again"):
        afterwit.resume(run, steps=96)
    assert "changes" not in afterwit.resume(run, env_kwargs={"link": "/srv/a.xml"}).policy.info


def test_a_run_resumes_on_another_machine_from_its_own_copy_of_the_data(tmp_path, monkeypatch):
    (logs := tmp_path / "logs").mkdir()
    rows = np.random.default_rng(0).uniform(-1, 1, (20, 3))
    np.savez(logs / "a.npz", observations=rows[:, :2], actions=rows[:, 2:], lengths=[10, 10])
    run = tmp_path / "run"
    afterwit.train("bc", data=logs / "a.npz", out=run, steps=8, batch_size=8, hidden=8, quiet=True)
    assert holders(run, str(tmp_path)) == []
    shutil.rmtree(logs)
    monkeypatch.setattr(sharing, "cache_folder", lambda: tmp_path / "elsewhere")
    assert afterwit.resume(run, steps=16, quiet=True).steps == 16


def test_a_learners_secret_field_is_withheld_and_asked_for(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")

    @dataclasses.dataclass
    class Licensed(code.lookup("own_on_policy:Reinforce")):
        licence_key: str = ""

    monkeypatch.setattr("desk.Licensed", Licensed, raising=False)
    options = {**TINY, "steps": 16, "quiet": True, "licence_key": "hush-1"}
    afterwit.train("desk:Licensed", OPEN, out=tmp_path, **options)
    with pytest.raises(afterwit.InputError, match="needs licence_key again"):
        afterwit.resume(tmp_path)
    assert afterwit.resume(tmp_path, steps=32, licence_key="hush-2", quiet=True).steps == 32
    assert holders(tmp_path, "hush") == []
