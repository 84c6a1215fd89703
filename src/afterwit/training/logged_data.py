"""What a run on logged data does first: read it, choose the form of its env, and check the two."""

import contextlib
import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.wrappers import TimeLimit

from afterwit.algorithms.bc import BCSettings
from afterwit.algorithms.her import HindsightSettings
from afterwit.config.run_settings import RunSettings
from afterwit.core import code
from afterwit.core.errors import InputError
from afterwit.core.settings import Settings
from afterwit.core.spaces import single_spaces
from afterwit.core.spaces.goals import goal_shape
from afterwit.data.dataset import REWARDS, Dataset
from afterwit.data.demonstrations import DemoSettings
from afterwit.data.faults import NO_STEPS, has_achieved_goals
from afterwit.data.recording import part_of
from afterwit.data.stand_in import StandIn
from afterwit.data.viewed import as_seen_in
from afterwit.data.wanted import Wanted
from afterwit.drivers.offline import DataSettings
from afterwit.envs import goal_in_info
from afterwit.envs.goals import for_known_env
from afterwit.envs.make import AnyEnv, EnvSource, method
from afterwit.goals.functions import reads_info
from afterwit.goals.task import GoalSettings, GoalTask
from afterwit.training import views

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

        where, found = str(copy) if copy and copy.is_file() else given, dict[str, Any]()
        values = settings.values()
        source = source if source.env is no_env else views.applied(source, settings)
        with contextlib.nullcontext() if source.env is no_env else source.opened() as env:
            # As when the run began, though it has settled its own image_size since.
            size = found["data_image_size"] = about.get("data_image_size", values["image_size"])
            wanted = Wanted.by(env, values["observation_keys"], size)
            data = demos.read(where, env, wanted, _needs_infos(settings, env))
            if not data.lengths.any():
                raise InputError(f"Could not use the data {given}: {NO_STEPS}.")
            # A run of an earlier release, which read whole numbers as they are, goes on so.
            one_hot, own_data = about.get("one_hot", "data_checksum" not in about), data
            if env is None:
                source = views.applied(_stand_in(data, source.goal_in_info, one_hot), settings)
            data = as_seen_in(env or source.make(), data)
            is_whole, settings = _goals(env, data, settings)
            source = dataclasses.replace(source, goal_in_info=is_whole or source.goal_in_info)
            if env is None:
                settings = _without_env(settings, about)
                found["one_hot"] = one_hot
                shapes = {part_of(name): own_data.shape_of(name) for name in own_data.observations}
                if not source.goal_in_info:
                    found["data_parts"] = {"shapes": shapes, "keys": wanted.keys}
                source = _stand_in(own_data, source.goal_in_info, one_hot).viewed(source.view)
            tested = source.make() if env is None else source.with_goal(env)
            demos.require_fit(data, given, tested, values["control_rate"])
        if about.get("data_checksum", checksum := data.checksum()) != checksum:
            raise InputError(
                f"The data {given} is not what this run has learned from. Give the original as "
                "data, or start a new run with this one as init."
            )
        found |= {"data_checksum": checksum, "goal_in_info": source.goal_in_info}
        found |= {"without_env": env is None, "data": settings.savable()["data"]}
        is_copied = not isinstance(given, str) or data.nbytes <= _LARGEST_COPY
        # The options for demos apply, so they must not be called unused.
        return LoggedData(data, source, settings.replace(data=data, demos="data"), found, is_copied)


def with_samples(settings: Settings) -> Settings:
    """bc counts its budget in samples, which it calls steps."""
    cloning = settings.get(BCSettings)
    if not cloning or (updates := settings[DataSettings].updates) is None:
        return settings
    if settings.was_asked("steps"):
        raise InputError("steps and updates both set the budget of bc; give one of them.")
    return settings.replace(steps=updates * cloning.batch_size, updates=None)


def _stand_in(data: Dataset, is_whole: bool, one_hot: bool) -> EnvSource:
    limit, one_hot = max(1, int(np.median(data.lengths))), one_hot and not is_whole
    return EnvSource(lambda: TimeLimit(StandIn(data, one_hot), limit), goal_in_info=is_whole)


def _relabels(settings: Settings) -> bool:
    return settings[HindsightSettings].hindsight != "none"


def _goals(env: AnyEnv | None, data: Dataset, settings: Settings) -> tuple[bool, Settings]:
    """Whether the goal is the whole observation, and the settings with hindsight decided."""
    has_goals = goal_shape(single_spaces(env)[0]) is not None if env else has_achieved_goals(data)
    if has_goals or not _relabels(settings):
        return False, settings
    if goal_in_info.gives_goal(env):
        return True, settings
    own, cloning = settings.get(GoalSettings), settings.get(BCSettings)
    is_asked = "hindsight" not in settings.defaulted or bool(own and (own.task or own.tolerance))
    if not is_asked and (REWARDS in data.columns or cloning):
        return False, settings.replace(hindsight="none")
    if env is None:
        return True, settings
    why = "" if REWARDS in data.columns else "The data has no rewards, so it needs hindsight. "
    raise InputError(
        f"{why}Hindsight needs an env that sets goals: as desired_goal in its observations, or "
        "as a whole observation in the info['goal'] of reset(). Or leave the env out, and the "
        "policy learns to reach any observation."
    )


def _without_env(settings: Settings, about: Mapping[str, Any]) -> Settings:
    own = settings[RunSettings]
    needs: dict[str, Any] = {"until_success": own.until_success, "eval_env": "eval_env" in about}
    cloning = settings.get(BCSettings)  # Its steps are samples.
    needs |= {"steps": 0 if cloning else own.steps, "workers": own.workers}
    needs |= {"video_interval": own.video_interval}
    for name in filter(needs.get, needs):
        raise InputError(f"{name} needs an env, and this run has none.")
    settings.ignore("there is no env", "eval_episodes", "info_keys")
    return settings.replace(eval_episodes=0)


def _needs_infos(settings: Settings, env: AnyEnv | None) -> bool:
    if not (own := settings.get(GoalSettings)):
        return False
    task: GoalTask = for_known_env(own.declared(), env) if env else own.declared()
    functions = [task.reward, task.terminated]
    if env and not (task.reward or task.tolerance):
        functions += [method(env, "compute_reward"), method(env, "compute_terminated")]
    places = task.achieved, task.desired, task.tip
    return any(map(callable, places)) or any(reads_info(one) for one in functions if one)
