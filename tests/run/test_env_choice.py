"""Every command builds the env by one rule."""

import functools
import json

import pytest

import afterwit
from afterwit.core import code
from desk import OPEN, SHUT, Desk, last_row, train


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    own = {"env_kwargs": {"length": 2, "wage": 3}, "eval_env_kwargs": {"wage": 5}, "label": "base"}
    return train(OPEN, tmp_path_factory.mktemp("desk") / "run", **own).dir


def params(path):
    return json.loads((path / "params.json").read_text())


@pytest.mark.parametrize(
    ("env", "kwargs", "total"),
    [
        (None, None, 10),
        (OPEN, None, 10),
        ("OpenDesk-v0", {}, 10),
        (None, {"length": 3}, 15),
        (OPEN, {"wage": 7}, 14),
        (SHUT, None, 4),
        (SHUT, {"wage": 2}, 8),
    ],
)
def test_eval_and_record_put_arguments_on_top_of_that_envs_own(run, env, kwargs, total, tmp_path):
    options = {"episodes": 1, "env_kwargs": kwargs}
    assert afterwit.evaluate(run, env, **options).returns == (total,)
    assert afterwit.record(run, env, out=tmp_path / "a.npz", **options).returns == (total,)


def test_make_env_builds_the_training_env(run):
    env = afterwit.make_env(afterwit.load(run), env_kwargs={"is_open": False}).unwrapped
    assert (env.wage, env.length, env.is_open) == (3, 2, False)


def test_a_config_of_another_env_brings_none_of_its_envs(run, tmp_path):
    with pytest.warns(UserWarning, match="that of another env"):
        new = train(SHUT, tmp_path, config=run / "params.json", until_success=0.5)
    assert not new.solved
    assert (last_row(tmp_path)["test/mean_return"], params(tmp_path)["label"]) == (4, "")


@pytest.mark.parametrize(
    ("change", "returns", "label"),
    [
        ({"seed": 1}, (6, 10), "base"),
        ({"env_kwargs": {"length": 4}}, (12, 20), ""),
        ({"eval_env_kwargs": {"length": 4}}, (6, 20), ""),
        ({"eval_env": SHUT}, (6, 4), ""),
        ({"gamma": 0.5}, (6, 10), ""),
        ({"gamma": 0.5, "label": "new"}, (6, 10), "new"),
    ],
)
def test_a_config_keeps_its_envs_and_its_label_only_for_a_like_run(
    run, change, returns, label, tmp_path
):
    train(OPEN, tmp_path, config=run / "params.json", **change)
    row = last_row(tmp_path)
    assert (row["train/mean_return"], row["test/mean_return"]) == returns
    assert params(tmp_path)["label"] == label


def test_a_toml_config_gives_arguments_and_init_and_params_pass_them_on(run, tmp_path):
    (config := tmp_path / "a.toml").write_text(f"init = '{run}'\n[env_kwargs]\nlength = 2\n")
    first = train(OPEN, tmp_path / "first", config=config, env_kwargs={"wage": 2})
    again = train(OPEN, tmp_path / "again", config=first.dir / "params.json")
    assert last_row(again.dir)["train/mean_return"] == 4
    assert params(again.dir)["init"] == params(first.dir)["init"] is not None
    fresh = train(OPEN, tmp_path / "fresh", config=first.dir / "params.json", init="")
    assert params(fresh.dir)["init"] is None


def test_a_test_env_with_no_id_is_asked_for(tmp_path):
    train(SHUT, tmp_path, eval_env=Desk)
    assert params(tmp_path)["eval_env_function"].startswith("Desk#")
    with pytest.raises(afterwit.InputError, match="tested on an env with no id"):
        afterwit.evaluate(tmp_path)
    with pytest.raises(afterwit.InputError, match="must be given again"):
        afterwit.resume(tmp_path)


def test_env_functions_are_told_apart_by_all_but_their_seed():
    def maker(wage, seed):
        return lambda: Desk(wage=wage, link=seed)

    assert code.identity(maker(1, seed=0)) == code.identity(maker(1, seed=5))
    others = [maker(1, 0), maker(2, 0), lambda: Desk(True), lambda: Desk(False), Desk, Desk()]
    others += [Desk(wage=2), functools.partial(Desk, wage=2), functools.partial(Desk, wage=3)]
    assert len(set(map(code.identity, others))) == len(others)
