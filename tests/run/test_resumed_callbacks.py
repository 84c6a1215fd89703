"""`resume` keeps what a callback did to the envs, and a closed pipe costs no run."""

import os
import sys

import gymnasium as gym
import numpy as np
import pytest

import afterwit
from afterwit.envs.vectors import training_envs
from desk import OPEN, Desk, last_row, train
from vec_envs import VecEnv


def promote(report):
    report.envs.set_attr("wage", np.array([1, 1], "f4"))
    report.envs.call("give_raise", by=np.float32(2))


class Reachable(VecEnv):
    def env_method(self, name, *arguments, indices=None, **keywords):
        chosen = self._envs if indices is None else [self._envs[index] for index in indices]
        return [env.get_wrapper_attr(name)(*arguments, **keywords) for env in chosen]


MAKERS = {
    "vector": lambda: gym.vector.SyncVectorEnv([Desk] * 2, autoreset_mode="SameStep"),
    "VecEnv": lambda: Reachable([Desk] * 2),
}


@pytest.mark.parametrize(
    "kind", ["id", "workers", "new vector", "same vector", "new VecEnv", "same VecEnv"]
)
def test_calls_and_arrays_are_there_once_after_resuming(kind, tmp_path):
    make = MAKERS.get(kind.split()[-1], lambda: OPEN)
    env, seen = make(), []
    train(env, tmp_path, callback=promote, workers=int(kind == "workers"))
    env = make() if "new" in kind else env
    afterwit.resume(
        tmp_path, steps=64, env=env, callback=lambda r: seen.append(r.envs.get_attr("raises"))
    )
    assert (last_row(tmp_path)["train/mean_return"], seen) == (4 * 6, [(1, 1)])


def test_an_instance_gets_its_attributes_back_and_no_call(tmp_path):
    train(Desk(), tmp_path, callback=promote, num_envs=1)
    (robot := Desk()).give_raise = None
    with pytest.warns(UserWarning, match="had a callback"):
        afterwit.resume(tmp_path, env=robot, quiet=True)
    assert (robot.wage.tolist(), robot.raises) == ([3, 3], 1)


def test_a_change_that_cannot_be_saved_is_refused_by_name(tmp_path):
    train(OPEN, tmp_path, callback=lambda report: report.envs.set_attr("link", print))
    with pytest.raises(afterwit.InputError, match=r"set_attr\('link'\).*pass env_kwargs"):
        afterwit.resume(tmp_path, steps=64)
    assert afterwit.resume(tmp_path, steps=64, env_kwargs={"link": 1}).steps == 64


def test_values_keep_their_types():
    values = [(1, 2.0), {3: {"a"}}, np.float32(1), np.array(False), np.ones((0, 2), "u1"), None]
    assert repr(training_envs._from_json(training_envs._to_json(values))) == repr(values)


def test_a_run_goes_on_when_nobody_reads_it(tmp_path, monkeypatch):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as closed, monkeypatch.context() as patch:  # noqa: PTH123
        patch.setattr(sys, "stderr", closed)
        assert train(OPEN, tmp_path, quiet=False).steps == 32


def test_an_escape_character_in_out_stays_text(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = train(OPEN, "a\x1b[2Jb", quiet=False)
    assert "a\\x1b[2Jb" in capsys.readouterr().err
    assert "\x1b" not in (run.dir / "log.txt").read_text()
