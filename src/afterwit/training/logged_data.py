"""What a run on logged data does first: read it, choose the form of its env, and check the two."""

import dataclasses
import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from afterwit.algorithms.bc import BCSettings
from afterwit.algorithms.her import HindsightSettings
from afterwit.config.run_settings import RunSettings
from afterwit.core import code
from afterwit.core.errors import InputError
from afterwit.core.settings import Settings
from afterwit.core.spaces import single_spaces
from afterwit.core.spaces.goals import goal_shape
from afterwit.data import faults, layouts
from afterwit.data.dataset import REWARDS, Dataset
from afterwit.data.demonstrations import DemoSettings
from afterwit.data.stand_in import StandIn
from afterwit.drivers.offline import DataSettings
from afterwit.envs import goal_in_info
from afterwit.envs.goals import for_known_env
from afterwit.envs.make import AnyEnv, EnvSource, method
from afterwit.goals.functions import reads_info
from afterwit.goals.task import GoalSettings, GoalTask

_LARGEST_COPY = 100_000_000  # Bytes. A larger file stays where it is.


def no_env() -> AnyEnv:
    """Stands for the env of a run that has none."""
    raise InputError("env must be given; only iql and bc can learn from data alone.")


@dataclasses.dataclass(frozen=True)
class LoggedData:
    data: Dataset
    source: EnvSource
    settings: Settings
    about: Mapping[str, Any]  # For params.json.
    is_copied: bool

    @staticmethod
    def of(
        settings: Settings, source: EnvSource, about: Mapping[str, Any], copy: Path | None
    ) -> "LoggedData | None":
        """`copy` is where a resumed run may have kept its data."""
        own, demos = settings.get(DataSettings), settings[DemoSettings]
        if not own:
            return None
        if settings.get(BCSettings):  # On demos and an env, it clones the goals that they had.
            if not (own.data or _relabels(settings) or source.env is no_env):
                return None
            if "hindsight" in settings.defaulted:
                settings = settings.replace(hindsight="future")
        if own.data and demos.demos:
            raise InputError("data and demos both name logged episodes; give one of them.")
        if not (given := own.data or demos.demos):
            raise InputError(f"{about['algorithm']} needs data: logged episodes to learn from.")
        if not (settings[RunSettings].steps or own.updates):
            raise InputError("updates and steps are both 0, so nothing would be learned.")
        if not (copy and copy.is_file()) and given == code.UNSAVED:
            raise InputError("data was given as arrays, which are not saved; pass it again.")

        with_env = source.env is not no_env
        where = str(copy) if copy and copy.is_file() else given
        if with_env:
            with source.opened() as env:
                data = read(where, demos, _needs_infos(settings, env))
                is_whole, settings = _goals_with(env, data, settings)
                is_whole |= source.goal_in_info
                source = dataclasses.replace(source, goal_in_info=is_whole)
                require_fit(data, given, source.with_goal(env), demos)
        else:
            data = read(where, demos, _needs_infos(settings, None))
            is_whole, settings = _goals_without_env(data, _without_env(settings, about))
            source = stand_in(data, is_whole)
            with source.opened() as env:
                require_fit(data, given, env, demos)
        if about.get("data_checksum", checksum := data.checksum()) != checksum:
            raise InputError(
                f"The data {given} is not what this run has learned from. Give the original as "
                "data, or start a new run with this one as init."
            )
        found: dict[str, Any] = {"data_checksum": checksum, "goal_in_info": is_whole}
        found["without_env"] = not with_env
        found["data"] = settings.savable()["data"]
        is_copied = not isinstance(given, str) or data.nbytes <= _LARGEST_COPY
        # The options for demos apply, so they must not be called idle.
        return LoggedData(data, source, settings.replace(data=data, demos="data"), found, is_copied)


def with_samples(settings: Settings) -> Settings:
    """bc counts its budget in samples, which it calls steps."""
    cloning = settings.get(BCSettings)
    if not cloning or (updates := settings[DataSettings].updates) is None:
        return settings
    if settings.was_asked("steps"):
        raise InputError("steps and updates both set the budget of bc; give one of them.")
    return settings.replace(steps=updates * cloning.batch_size, updates=None)


def read(source: str | layouts.Arrays, own: DemoSettings, with_infos: bool = False) -> Dataset:
    data = layouts.read(source, unpickle=own.unpickle_demos, with_infos=with_infos)
    if own.demo_episodes:
        if (count := len(data.lengths)) < own.demo_episodes:
            wanted = f"demo_episodes is {own.demo_episodes}"
            raise InputError(f"The data {source} holds {count} episodes, and {wanted}.")
        data = data.first_episodes(own.demo_episodes)
    if not data.lengths.any():
        raise InputError(
            f"Could not use the data {source}: every row ends an episode, so no action has an "
            "observation after it."
        )
    for fault in itertools.islice(faults.in_numbers(data), 1):
        raise InputError(f"Could not use the data {source}: {fault}.")
    return data


def require_fit(data: Dataset, name: Any, env: AnyEnv, own: DemoSettings) -> None:
    for fault in faults.against(data, env, own):
        raise InputError(f"The data {name} does not fit the env: {fault}.")


def stand_in(data: Dataset, is_whole: bool) -> EnvSource:
    limit = max(1, int(np.median(data.lengths)))
    return EnvSource(lambda: gym.wrappers.TimeLimit(StandIn(data), limit), goal_in_info=is_whole)


def _relabels(settings: Settings) -> bool:
    return settings[HindsightSettings].hindsight != "none"


def _goals_with(env: AnyEnv, data: Dataset, settings: Settings) -> tuple[bool, Settings]:
    """Whether the goal is the whole observation, and the settings with hindsight decided."""
    if goal_shape(single_spaces(env)[0]) is not None or not _relabels(settings):
        return False, settings
    if goal_in_info.gives_goal(env):
        return True, settings
    cloning = settings.get(BCSettings)
    if not _asks_for_goals(settings) and (REWARDS in data.columns or cloning):
        return False, settings.replace(hindsight="none")
    lacks = "" if REWARDS in data.columns else "The data has no rewards, so it needs hindsight. "
    raise InputError(
        f"{lacks}Hindsight needs an env that sets goals: as desired_goal in its observations, or "
        "as a whole observation in the info['goal'] of reset(). Or leave the env out, and the "
        "policy learns to reach any observation."
    )


def _goals_without_env(data: Dataset, settings: Settings) -> tuple[bool, Settings]:
    if faults.has_achieved_goals(data) or not _relabels(settings):
        return False, settings
    if REWARDS in data.columns and not _asks_for_goals(settings):
        return False, settings.replace(hindsight="none")
    return True, settings


def _asks_for_goals(settings: Settings) -> bool:
    own = settings.get(GoalSettings)
    return "hindsight" not in settings.defaulted or bool(own and (own.task or own.tolerance))


def _without_env(settings: Settings, about: Mapping[str, Any]) -> Settings:
    own = settings[RunSettings]
    needs: dict[str, Any] = {"until_success": own.until_success, "eval_env": "eval_env" in about}
    cloning = settings.get(BCSettings)  # Its steps are samples.
    needs |= {"steps": 0 if cloning else own.steps, "workers": own.workers}
    needs |= {"video_interval": own.video_interval}
    for name in filter(needs.get, needs):
        raise InputError(f"{name} needs an env, and this run has none.")
    settings.mark_idle("there is no env", "eval_episodes", "info_keys")
    return settings.replace(eval_episodes=0)


def _needs_infos(settings: Settings, env: AnyEnv | None) -> bool:
    if not (own := settings.get(GoalSettings)):
        return False
    task: GoalTask = for_known_env(own.declared(), env) if env else own.declared()
    functions = [task.reward, task.terminated]
    if env and not (task.reward or task.tolerance):
        functions += [method(env, "compute_reward"), method(env, "compute_terminated")]
    return any(reads_info(function) for function in functions if function)
