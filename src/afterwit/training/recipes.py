"""The algorithms by name, and how their settings are fitted to an env."""

import math
from typing import Any

from afterwit.algorithms.ddpg import DDPGSettings
from afterwit.core.errors import InputError, unknown
from afterwit.core.settings import Settings
from afterwit.core.spaces import Spaces, goal_shape
from afterwit.envs.goals import Goals
from afterwit.envs.make import Env, time_limit
from afterwit.networks.inputs import InputSettings
from afterwit.replay.movement import MovementSettings
from afterwit.replay.sampler import ReplaySettings
from afterwit.training.agent import Agent, Recipe
from afterwit.training.exploration import ExplorationSettings
from afterwit.training.off_policy import OffPolicyAgent, OffPolicySettings
from afterwit.training.run_settings import RunSettings

# The additions that need a goal's tolerance, and the values that switch them off.
_NEED_SPARSE_REWARD: dict[str, Any] = {
    "swap_met_goals": 0.0,
    "goal_jitter": 0.0,
    "movement_share": 0.0,
    "movement_bonus": 0.0,
    "novelty_bonus": 0.0,
    "goal_direction": False,
    "logistic_critic": False,
}


def _build_ddpg(settings: Settings, env: Env, notices: list[str]) -> tuple[Agent, Settings]:
    hindsight = settings[ReplaySettings].hindsight != "none"
    if hindsight and goal_shape(env.observation_space) is None:
        raise InputError(
            "Hindsight needs a goal env, whose observations are dicts with achieved_goal and "
            "desired_goal; train ddpg on this one instead."
        )
    spaces = Spaces.of(env)
    settings = _fit_to_time_limit(settings, time_limit(env))
    values, idle = settings.values(), settings.idle()
    additions = {n: off for n, off in _NEED_SPARSE_REWARD.items() if values[n] and n not in idle}
    goals = None
    if spaces.goal_shape is not None and (hindsight or additions):
        goals = Goals(env, settings[RunSettings].seed, notices)
    if additions and (goals is None or goals.tolerance is None):
        settings.refuse_if_asked(dict.fromkeys(additions, "it needs goals with a sparse reward"))
        settings = settings.replace(**additions)
        notices.append(
            f"Switched off, as they need goals with a sparse reward: {', '.join(additions)}."
        )
    own = settings[OffPolicySettings]
    if not own.learning_starts:
        settings.refuse_if_asked({"warm_up_noise": "learning_starts is 0"})
    cycle = own.num_envs * (own.cycle_length or 0)
    first_update = max(1, math.ceil(own.learning_starts / cycle)) * cycle + 1
    if settings[RunSettings].steps < (first_update if own.overlap else own.learning_starts):
        notices.append("The budget ends before the first update; raise steps to learn anything.")
    return OffPolicyAgent(settings, spaces, goals), settings


def _fit_to_time_limit(settings: Settings, limit: int | None) -> Settings:
    values = settings.values()
    for name in ("gamma", "cycle_length"):
        if values[name] is None:
            if limit is None:
                raise InputError(f"{name} is auto, but the env has no time limit; give a value.")
            values[name] = 1 - 1 / limit if name == "gamma" else limit
    return settings.replace(**values)


_DDPG_RECORDS = (
    RunSettings,
    OffPolicySettings,
    ReplaySettings,
    MovementSettings,
    ExplorationSettings,
    InputSettings,
    DDPGSettings,
)

RECIPES = {
    "her": Recipe(_DDPG_RECORDS, _build_ddpg),
    "ddpg": Recipe(_DDPG_RECORDS, _build_ddpg),
}


def recipe(algorithm: str) -> Recipe:
    if algorithm not in RECIPES:
        raise unknown("algorithm", str(algorithm), RECIPES)
    return RECIPES[algorithm]
