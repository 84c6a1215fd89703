import dataclasses
import re
import subprocess
import sys
from pathlib import Path

import pytest

import afterwit
from afterwit.cli import main as commands
from afterwit.config import algorithms, learner_fields
from afterwit.config.algorithms import ALGORITHMS
from afterwit.core.settings import rules_of
from written_runs import write_run

OWN = "own_off_policy:TwinDDPG"


@pytest.fixture
def help_of(monkeypatch, capsys):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")

    def run(*arguments, columns=100):
        monkeypatch.setenv("COLUMNS", str(columns))
        with pytest.raises(SystemExit, match="0"):
            commands.main(arguments)
        return capsys.readouterr().out

    return run


def flags_in(text):
    return {flag.replace("-", "_") for flag in re.findall(r"^  --([\w-]+)", text, re.MULTILINE)}


@pytest.mark.parametrize("name", [*ALGORITHMS, OWN, "own_on_policy:Reinforce"])
def test_help_has_a_dozen_settings_on_one_screen_and_help_all_has_every_one(name, help_of):
    short = help_of("train", name, "--help")
    assert len(flags_in(short) - {"out", "preset", "help_all"}) == 12
    assert len(short.splitlines()) <= 24
    assert max(map(len, short.splitlines())) <= 100
    assert len(help_of("train", name, "-h", columns=80).splitlines()) <= 40
    algorithm = algorithms.find(name)
    found = {name for name, rules in rules_of(algorithm.records).items() if rules["found"]}
    every = flags_in(help_of("train", name, "--help-all"))
    assert algorithm.names - algorithm.excluded - found <= every
    assert not found & every


def test_help_all_groups_the_settings_under_their_records_headings(help_of):
    groups = help_of("train", "her", "--help-all").split("\n\n")
    (hindsight,) = (group for group in groups if group.startswith("Hindsight:"))
    assert {"hindsight", "hindsight_ratio"} <= flags_in(hindsight)
    assert "gamma" not in flags_in(hindsight)


def test_every_record_has_a_heading_and_every_description_is_a_sentence_of_its_own():
    for record in {record for algorithm in ALGORITHMS.values() for record in algorithm.records}:
        assert not record.__doc__.startswith(f"{record.__name__}("), "it has no docstring"
        for field in dataclasses.fields(record):
            text = field.metadata["help"]
            assert re.fullmatch(r"[A-Z].*\.", text), field.name
            assert not re.match(r"(And|Or|But|Likewise|The same|Its?|Their|That)\b", text), text


@pytest.mark.parametrize("before", ["", "--out ppo", "--quiet", "--out=ppo", "--no-double-q"])
def test_the_algorithm_is_the_first_word_that_is_no_flags_value(before, help_of):
    assert "settings of dqn" in help_of("train", *before.split(), "dqn", "--help")


def test_the_fields_of_a_users_learner_are_flags(help_of):
    assert {"tau", "action_penalty", "hindsight"} <= flags_in(help_of("train", OWN, "--help"))
    algorithm = algorithms.find(OWN)
    changed, rest = learner_fields.applied(algorithm, {"tau": "1e-2", "gamma": "0.9"})
    assert (changed.learner.tau, algorithm.learner.tau, rest) == (0.01, 0.05, {"gamma": "0.9"})
    with pytest.raises(afterwit.InputError, match="tau must be a finite number"):
        learner_fields.applied(algorithm, {"tau": "slow"})


def test_a_flag_reaches_a_users_learner_and_resume_restores_it(help_of, tmp_path):
    flags = "--baseline-weight 0.25 --steps 16 --num-envs 1 --rollout-steps 8 --eval-episodes 0"
    train = ["train", "own_on_policy:Reinforce", "CartPole-v1", "--out", str(tmp_path)]
    assert commands.main([*train, *flags.split()]) == 0
    assert commands.main(["resume", str(tmp_path), "--steps", "24"]) == 0
    info = afterwit.load(tmp_path).info
    assert (info["steps"], info["learner_fields"]) == (24, {"baseline_weight": 0.25})


LIGHT = """
import contextlib, sys
from afterwit.cli.main import _COMMANDS, main
from afterwit.config.algorithms import ALGORITHMS

def imports_none(commands, *heavy):
    for command in commands:
        with contextlib.suppress(SystemExit):
            assert main(command.split()) == 0
        found = sys.modules.keys() & {"jax", "mujoco", "scipy", *heavy}
        assert not found, (command, found)

helps = [*(f"{name} --help" for name in _COMMANDS), *(f"train {a} --help-all" for a in ALGORITHMS)]
imports_none(["--help", *helps, "bench --list"], "pandas", "matplotlib")
imports_none(["table ."], "matplotlib")
imports_none(["plot ."])
"""


def test_help_and_the_commands_that_only_read_logs_import_nothing_heavy(tmp_path):
    for seed in range(2):
        write_run(tmp_path / str(seed), [0, seed], seed=seed)
    done = subprocess.run([sys.executable, "-c", LIGHT], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
