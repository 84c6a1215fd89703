"""What a Baselines user passes as an env, in a form that the core takes."""

import dataclasses
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import batch_space

from afterwit.baselines.bench.monitor import monitors_in
from afterwit.baselines.common.vec_env import DummyVecEnv, VecEnv, VecEnvWrapper, VecNormalize
from afterwit.baselines.common.vec_env.vec_env import CUT_SHORT, LAST_OBSERVATION, unstacked
from afterwit.baselines.translation.env_ids import current_id
from afterwit.core.errors import InputError
from afterwit.envs.make import Env, EnvLike
from afterwit.envs.step_results import success_of

Episodes = list[dict[str, Any]]


@dataclasses.dataclass
class Adapted:
    env: EnvLike
    count: int | None = None  # Of its envs, unless the core may build any number.
    # From its Monitors, if any. They see whole games and raw rewards, where the core may not.
    monitored: Episodes | None = None
    normaliser: VecNormalize | None = None

    @property
    def is_instance(self) -> bool:
        return isinstance(self.env, gym.Env | gym.vector.VectorEnv)


def adapt(env: Any, *, takes_vectors: bool) -> Adapted:
    monitored: Episodes = []
    if isinstance(env, str):
        return Adapted(current_id(env))
    if isinstance(env, DummyVecEnv) and env.num_envs == 1:
        env = env.envs[0]
    if isinstance(env, gym.Env):
        return Adapted(_Tapped(env, monitored), 1, monitored if monitors_in(env) else None)
    if isinstance(env, gym.vector.VectorEnv):
        return Adapted(env, env.num_envs)
    if not isinstance(env, VecEnv):
        if not callable(env):
            raise InputError(f"env must be a VecEnv or a Gymnasium env, not {type(env).__name__}.")
        return Adapted(env)
    found = monitored if env.is_monitored else None, _normaliser_in(env)
    if takes_vectors:
        return Adapted(_AsVector(env, monitored), env.num_envs, *found)
    if not isinstance(env, VecEnvWrapper) and hasattr(env, "env_fns"):
        build = env.env_fns[0]
        return Adapted(lambda: _unmonitored(build()), env.num_envs)
    if env.num_envs > 1:
        raise InputError(
            f"ddpg, deepq and her step their envs one by one, which {type(env).__name__} cannot; "
            "give it one env, or pass the vector inside it."
        )
    return Adapted(_Tapped(_AsSingle(env), monitored), 1, *found)


def _normaliser_in(env: VecEnv) -> VecNormalize | None:
    if isinstance(env, VecNormalize):
        return env
    return _normaliser_in(env.venv) if isinstance(env, VecEnvWrapper) else None


def _unmonitored(env: Env) -> Env:
    """Some of the core's copies only play tests, which do not belong in a monitor file."""
    for monitor in monitors_in(env):
        monitor.results_writer = None
    return env


class _Tapped(gym.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: Env, monitored: Episodes) -> None:
        super().__init__(env)
        self._monitored = monitored

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        if "episode" in result[-1]:
            self._monitored.append(result[-1]["episode"])
        return result


class _AsVector(gym.vector.VectorEnv[Any, Any, Any]):
    def __init__(self, venv: VecEnv, monitored: Episodes) -> None:
        self._venv, self._monitored, self.num_envs = venv, monitored, venv.num_envs
        self.metadata = {"autoreset_mode": gym.vector.AutoresetMode.SAME_STEP}
        self.single_observation_space = venv.observation_space
        self.single_action_space = venv.action_space
        self.observation_space = batch_space(venv.observation_space, venv.num_envs)
        self.action_space = batch_space(venv.action_space, venv.num_envs)

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        self._venv.seed(seed)
        return self._venv.reset(), {}

    def step(self, actions: Any) -> Any:
        seen, rewards, dones, infos = self._venv.step(actions)
        dones, merged = np.array(dones, bool), {}
        cut = np.array([info.get(CUT_SHORT, False) for info in infos])
        if dones.any():
            self._monitored += [info["episode"] for info in infos if "episode" in info]
            present = unstacked(self.single_observation_space, seen, self.num_envs)
            last = [i.get(LAST_OBSERVATION, o) for i, o in zip(infos, present, strict=True)]
            success = np.array([success_of(info) for info in infos])
            outcome = {"is_success": success == 1, "_is_success": ~np.isnan(success)}
            merged = {"final_obs": last, "final_info": outcome}
        return seen, rewards, dones & ~cut, dones & cut, merged


class _AsSingle(gym.Env[Any, Any]):
    """A vector of one."""

    def __init__(self, venv: VecEnv) -> None:
        self._venv, self._next_start = venv, None
        self.observation_space, self.action_space = venv.observation_space, venv.action_space

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        start, self._next_start = self._next_start, None
        if start is None:  # Otherwise the vector has already reset itself.
            self._venv.seed(seed)
            (start,) = unstacked(self.observation_space, self._venv.reset(), 1)
        return start, {}

    def step(self, action: Any) -> Any:
        batch, (reward,), (done,), (info,) = self._venv.step(np.asarray(action)[None])
        (seen,) = unstacked(self.observation_space, batch, 1)
        cut, self._next_start = info.pop(CUT_SHORT, False), seen if done else None
        return info.pop(LAST_OBSERVATION, seen), reward, done and not cut, cut, info
