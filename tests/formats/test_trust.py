"""Other people's files: the code that they name, and headers that were edited."""

import importlib
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import afterwit
from afterwit.cli.main import main
from afterwit.core import files
from afterwit.formats import trust

MODULE = "import pathlib, toy_envs\npathlib.Path('ran').touch()\n"
FILES = {
    "model.safetensors": ("model", "info"),
    "checkpoint/state.safetensors": ("checkpoint", "params"),
}


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    for name in [name for name in sys.modules if name.split(".")[0] in ("theirs", "note")]:
        del sys.modules[name]


@pytest.fixture
def received(short_run):
    """Copies the run, with a module and with changes to its settings or its headers."""

    def receive(folder="theirs", module="theirs/note.py", header=None, **changes):
        shutil.copytree(short_run.dir, folder, dirs_exist_ok=True)
        Path(module).parent.mkdir(exist_ok=True)
        Path(module).write_text(MODULE)
        importlib.invalidate_caches()
        for name, (kind, key) in FILES.items():
            arrays, old = files.load_arrays(Path(folder, name), kind)
            new = old | {key: old[key] | changes} | (header or {})
            files.save_arrays(Path(folder, name), kind, arrays, new)
        params = Path(folder, "params.json")
        params.write_text(json.dumps(json.loads(params.read_text()) | changes))

    return receive


@pytest.mark.parametrize(
    ("folder", "module"),
    [
        ("theirs", "theirs.note"),
        ("theirs/runs/a", "theirs.note"),
        (".", "note"),
        (".", "theirs.note"),
    ],
)
@pytest.mark.parametrize("command", ["eval", "play --video a.gif", "record --out a.npz", "resume"])
def test_an_env_module_that_came_with_a_run_is_refused(received, capsys, folder, module, command):
    received(folder, module.replace(".", "/") + ".py", env=f"{module}:Point-v0")
    assert main([*command.split(), folder]) == 2
    assert "--trust" in capsys.readouterr().err
    assert not Path("ran").exists()


@pytest.mark.parametrize("consent", ["--trust", "--env=theirs.note:Point-v0"])
def test_it_runs_when_the_user_says_so(received, consent):
    received(env="theirs.note:Point-v0")
    assert main(["eval", "theirs", "--episodes=1", consent]) == 0
    assert Path("ran").exists()


def test_a_loaded_policy_remembers_where_it_came_from(received):
    received(env="theirs.note:Point-v0")
    for use in (afterwit.make_env, afterwit.evaluate):
        with pytest.raises(afterwit.InputError, match="trust=True"):
            use(afterwit.load("theirs"))
    assert afterwit.make_env(afterwit.load("theirs", trust=True)).spec.id == "Point-v0"


@pytest.mark.parametrize("module", ["note", "theirs.note"])
def test_a_module_apart_from_the_run_is_imported_and_announced(received, capsys, module):
    received("runs/a", module.replace(".", "/") + ".py", env=f"{module}:Point-v0")
    assert main(["eval", "runs/a", "--episodes=1"]) == 0
    assert f"importing {module} from" in capsys.readouterr().err


def test_a_model_may_lie_beside_a_module_that_the_user_has_trained_with(received):
    received(".", "note.py", env="note:Point-v0")
    with pytest.raises(afterwit.InputError, match="already holds a run"):
        afterwit.train("her", "note:Point-v0", out=".")
    assert "note" not in sys.modules
    assert main(["eval", "model.safetensors", "--episodes=1"]) == 0


@pytest.mark.parametrize(
    "changes",
    [
        {"network": "theirs.note:f"},
        {"hindsight": "theirs.note:f"},
        {"hindsight": "os:abort"},
        {"network": "pytest.__main__:f"},
        {"env_kwargs": {"wrappers": [{"entry_point": "theirs.note:f"}]}},
    ],
)
def test_functions_and_arguments_are_held_to_the_same_rule(received, capsys, changes):
    received(**changes)
    ((name, value),) = changes.items()
    text = repr(json.dumps(value)) if name == "env_kwargs" else json.dumps([value])
    suite = f"envs = ['Pendulum-v1']\nalgorithm = 'sac'\nsteps = 1\nsettings.{name} = {text}"
    Path("theirs/suite.toml").write_text(suite)
    train = "train her toy_envs:Point-v0 --config theirs/params.json"
    for command in ("resume theirs", train, "bench theirs/suite.toml"):
        assert main(command.split()) == 2
        assert "--trust" in capsys.readouterr().err
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    "values",
    [
        {"eval_env": ["Pendulum-v1", "theirs.note:Point-v0"]},
        {"algorithm": "theirs.note:Learner"},
        {"a_later_setting": [["theirs.note:f"]]},
        {"eval_env_kwargs": [{"wrapper": "theirs.note:f"}]},
        {"env_kwargs": '{"wrapper": "theirs.note:f"}'},
        {"unpickle_demos": [False, True]},
        {"trust": True},
    ],
)
def test_one_call_covers_every_entry_and_choice_of_a_file(received, values):
    received()
    with pytest.raises(afterwit.InputError, match="--trust"):
        trust.check(Path("theirs/space.toml"), values, trust=False)
    trust.check(Path("theirs/space.toml"), values, trust=True)
    assert not Path("ran").exists()


class Toucher:
    def __reduce__(self):
        return Path("ran").touch, ()


@pytest.mark.parametrize(
    "command", ["resume theirs", "train her toy_envs:Point-v0 --config theirs/params.json"]
)
def test_no_file_can_ask_for_unpickling(received, capsys, command):
    received(demos="theirs/demos.npz", unpickle_demos=True)
    np.savez("theirs/demos.npz", obs=np.array([Toucher()]), acs=np.zeros(1))
    assert main(command.split()) == 2
    assert "--trust" in capsys.readouterr().err
    assert not Path("ran").exists()
    main([*command.split(), "--trust"])
    assert Path("ran").exists()


@pytest.mark.parametrize(
    "edit",
    [
        {"env": 3},
        {"env_kwargs": [1]},
        {"versions": "new"},
        {"algorithm": []},
        {"header": {"spaces": {}}},
        {"header": {"info": None, "params": None}},
        {"header": {"head": [], "tally": {"steps": "many"}}},
    ],
)
@pytest.mark.parametrize("command", ["eval", "resume"])
def test_an_edited_header_is_an_error_that_names_the_file(received, capsys, edit, command):
    received(**edit)
    assert main([command, "theirs"]) == 2
    assert "theirs" in capsys.readouterr().err


def test_an_entry_that_only_acting_uses_is_checked_on_loading(received):
    received(header={"goal_precision": "x"})
    with pytest.raises(afterwit.InputError, match=r"model\.safetensors has an entry"):
        afterwit.load("theirs")


def test_escape_characters_stay_text(received, capsys):
    received(env="\x1b]0;title\x07:A-v0", versions={"mujoco": "\x1b[2J\x9b"})
    with pytest.warns(UserWarning, match=r"\\x1b\[2J\\x9b"):
        afterwit.load("theirs")
    main(["eval", "theirs"])
    assert "\x1b" not in capsys.readouterr().err
