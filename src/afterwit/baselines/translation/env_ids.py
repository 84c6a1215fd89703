"""Today's ids for those that Gym has retired."""

import re
import warnings

import gymnasium as gym

from afterwit.envs import games
from afterwit.envs.make import import_robotics

_OLDEST_MUJOCO = 4  # Earlier versions of Gym's own tasks need the abandoned mujoco-py.


def current_id(env_id: str) -> str:
    """The newest version of a retired task, with a warning. Any other id is left as it is."""
    if ":" in env_id or games.kind_of(env_id) != "none":
        return env_id
    if env_id not in gym.registry:
        import_robotics()
    task = re.sub(r"-v\d+$", "", env_id)
    versions = [spec for spec in gym.registry.values() if spec.id.startswith(f"{task}-v")]
    if not versions:
        return env_id
    newest = max(versions, key=lambda spec: spec.version or 0)
    if own := gym.registry.get(env_id):
        is_gyms = str(newest.entry_point).startswith("gymnasium.envs.mujoco")
        is_retired = is_gyms and (own.version or 0) < _OLDEST_MUJOCO
        if not is_retired and "MujocoPy" not in str(own.entry_point):
            return env_id
    elif task != env_id and int(env_id.rpartition("-v")[2]) > (newest.version or 0):
        return env_id
    warnings.warn(f"{env_id} is retired; using {newest.id}, whose scores may differ.", stacklevel=2)
    return newest.id
