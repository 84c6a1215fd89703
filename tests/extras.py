"""What a test needs and a user's machine may lack. With CI set, its absence is a failure."""

import importlib
import os

import pytest

from afterwit.envs import opengl


def require(module):
    return importlib.import_module(module) if os.environ.get("CI") else pytest.importorskip(module)


def require_opengl():
    if problem := opengl.prepare(window=False):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(problem)
