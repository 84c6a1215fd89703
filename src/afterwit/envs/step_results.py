"""Reading what an env's step gives: its reward, its success flag, and whether it blew up."""

import contextlib
import math
import reprlib
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from afterwit.core import infos
from afterwit.core.errors import InputError, describe
from afterwit.core.steps import Array


class Stopped(Exception):
    """A robot raised an exception in a step, and the run goes on with a new episode."""


def reward_of(reward: Any) -> float:
    """Envs also return arrays of one number, which float() refuses."""
    try:
        return reward if type(reward) is float else np.asarray(reward, np.float64).item()
    except (TypeError, ValueError) as error:
        raise InputError(f"step() must return one reward, a number ({describe(error)}).") from None


def success_of(info: Mapping[str, Any]) -> float:
    """1 or 0, or NaN if the env does not say."""
    for key in infos.SUCCESS_KEYS:
        if key in info:
            return float(is_true(key, info[key]))
    return np.nan


def is_true(key: str, flag: Any) -> bool:
    """bool() alone would take "False", NaN and [False] for success."""
    if flag is None or isinstance(flag, int | np.bool_):
        return bool(flag)
    with contextlib.suppress(TypeError, ValueError):
        number = np.asarray(flag).item()
        if not math.isnan(number):
            return bool(number)
    raise InputError(f"info[{key!r}] must be True, False or a number, not {reprlib.repr(flag)}.")


def blow_up_errors(*more: type[Exception]) -> tuple[type[Exception], ...]:
    mujoco = sys.modules.get("mujoco")  # If it is not loaded, the env does not use it.
    return (FloatingPointError, *([mujoco.FatalError] if mujoco else []), *more)


def instabilities_of(env: Any) -> Array:
    """A live view of the env's `instabilities`, which is empty unless it runs on MuJoCo."""
    mujoco = sys.modules.get("mujoco")
    data = getattr(env.unwrapped, "data", None)
    is_mujoco = mujoco and isinstance(data, mujoco.MjData)
    return instabilities(data, mujoco) if is_mujoco else np.zeros(0)


def instabilities(data: Any, mujoco: Any) -> Array:
    """How often MuJoCo met a NaN or a huge value. It then restarts silently, so nothing shows."""
    first, last = mujoco.mjtWarning.mjWARN_BADQPOS, mujoco.mjtWarning.mjWARN_BADCTRL
    counters: Array = data.warning.number[int(first) : int(last) + 1]
    return counters
