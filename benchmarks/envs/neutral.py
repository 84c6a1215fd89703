"""Registers the env that $BENCHMARK_ENV names as Task-v0, an id that says nothing."""

import dataclasses
import importlib
import os

import gymnasium as gym

_module, _, _id = os.environ["BENCHMARK_ENV"].rpartition(":")
importlib.import_module(_module or "gymnasium_robotics")
gym.registry["Task-v0"] = dataclasses.replace(gym.spec(_id), id="Task-v0")
