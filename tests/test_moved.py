"""Programs that import from a module's released name keep working."""

import importlib

import pytest

import afterwit
from afterwit.moved import MOVED

HOMES = {
    "logs.results": ["Result", "load_results"],
    "networks.policy": ["Policy"],
    "replay.hindsight": ["ReplayedSteps"],
    "tools.check": ["Checkup", "check"],
    "training.evaluation": ["Score"],
    "training.models": ["evaluate", "load", "make_env"],
    "training.recorder": ["Report"],
    "training.runs": ["Run", "resume", "train"],
}


@pytest.mark.parametrize(("old", "new"), MOVED.items())
def test_an_old_name_gives_the_module_itself(old, new):
    package, _, name = old.rpartition(".")
    assert getattr(__import__(package, fromlist=[name]), name) is importlib.import_module(new)
    assert importlib.import_module(old).__spec__.name == new


@pytest.mark.parametrize(("home", "names"), HOMES.items())
def test_a_public_name_is_still_where_it_was_released(home, names):
    module = importlib.import_module(f"afterwit.{home}")
    assert [getattr(module, name) for name in names] == [getattr(afterwit, name) for name in names]
