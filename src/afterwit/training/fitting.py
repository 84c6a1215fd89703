"""Fitting an off-policy learner's settings to an env, after the quick checks of that env."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from afterwit.algorithms.ddpg import DDPGSettings
from afterwit.algorithms.replay_learner import ImitationSettings
from afterwit.core import code
from afterwit.core.errors import InputError
from afterwit.core.settings import Settings, names
from afterwit.core.spaces import Spaces, goal_shape
from afterwit.demos.demonstrations import DemoSettings
from afterwit.envs import trial
from afterwit.envs.goals import Goals, try_out
from afterwit.envs.make import Env, EnvSource, time_limit
from afterwit.envs.trial import Trial
from afterwit.networks.inputs import InputSettings
from afterwit.replay import hindsight
from afterwit.replay.episodes import LONGEST_PIECE
from afterwit.replay.movement import MovementSettings
from afterwit.replay.sampler import ReplaySettings
from afterwit.training.exploration import ExplorationSettings
from afterwit.training.replay_agent import OffPolicySettings
from afterwit.training.run_settings import RunSettings

_TRIAL_LENGTH = 3
_TRIAL_EPISODES, _TRIAL_EPISODES_OF_AN_INSTANCE = 8, 2  # A robot is slow to reset.
_SHORTEST_HORIZON, _LONGEST_HORIZON, _USUAL_TIME_LIMIT = 20, 200, 100
_USUAL_LEAST_DEVIATION = 0.01
# The additions that need a goal's tolerance, and the values that switch them off.
_NEED_SPARSE_REWARD: dict[str, Any] = {
    "swap_met_goals": 0.0,
    "goal_jitter": 0.0,
    "movement_share": 0.0,
    "movement_bonus": 0.0,
    "novelty_bonus": 0.0,
    "closeness_bonus": 0.0,
    "goal_direction": False,
    "logistic_critic": False,
    "prediction_weight": 0.0,
}


def defaults(chosen: Mapping[str, Any], source: EnvSource) -> dict[str, Any]:
    """What follows from the user's choices, unless they have chosen that too."""
    values = for_any_replay(chosen, source)
    if is_on(chosen.get("parameter_noise")):  # Normalised layers take one scale of noise.
        values |= {"action_noise": 0, "random_actions": 0, "layer_norm": True}
    if is_on(chosen.get("normalise_returns")):
        values["logistic_critic"] = False
    return values


def for_any_replay(chosen: Mapping[str, Any], source: EnvSource) -> dict[str, Any]:
    values: dict[str, Any] = {}
    if source.is_instance:  # It learns between episodes, so nothing delays a robot's next action.
        values |= {"num_envs": 1, "cycle_length": LONGEST_PIECE, "overlap": False}
    if code.is_function(chosen.get("hindsight")):
        values |= dict.fromkeys(hindsight.ADDITIONS, 0)
    return values


def is_on(value: Any) -> bool:
    """For a switch or an amount as the user gave it, which has not been checked yet."""
    return str(value).lower().strip("0.") not in ("", "none", "false", "off", "no")


def fit(
    settings: Settings, env: Env, is_instance: bool, notices: list[str]
) -> tuple[Settings, Goals | None]:
    """Resolves what is automatic, and switches off what the env cannot support."""
    _require_goals_for_hindsight(settings, env)
    spaces = Spaces.of(env)
    if not spaces.has_real_actions:
        raise InputError(
            f"her, ddpg, td3, sac and tqc need continuous actions, not {env.action_space}; "
            "try dqn, which also takes hindsight, or ppo."
        )
    if spaces.has_open_bounds:
        notices.append(
            f"Some actions have no bound, so they are kept from {spaces.action_low} to "
            f"{spaces.action_high}; give the action space bounds to choose others."
        )
    _refuse_what_is_idle(settings, spaces)
    settings, goals, played = fit_replay(settings, env, is_instance, notices)
    return _fit_inputs(settings, played), goals


def fit_replay(
    settings: Settings, env: Env, is_instance: bool, notices: list[str]
) -> tuple[Settings, Goals | None, Trial]:
    """The part that holds for DQN too."""
    _require_goals_for_hindsight(settings, env)
    relabels = settings[hindsight.HindsightSettings].hindsight != "none"
    has_goals = goal_shape(env.observation_space) is not None
    if has_goals and not relabels:
        notices.append("This env has goals, and hindsight is off; --hindsight future turns it on.")
    if is_instance:
        _require_one_env(settings[OffPolicySettings])
    settings = _fit_to_time_limit(settings, time_limit(env))
    has_demos = settings[DemoSettings].demos is not None
    if not has_demos:
        settings.refuse_if_asked(dict.fromkeys(names(ImitationSettings), "there are no demos"))

    values, idle = settings.values(), settings.idle()
    additions = {n: v for n, v in _NEED_SPARSE_REWARD.items() if values.get(n) and n not in idle}
    episodes = _TRIAL_EPISODES_OF_AN_INSTANCE if is_instance else _TRIAL_EPISODES
    needs_reward = has_goals and bool(relabels or additions or has_demos)
    play = try_out if needs_reward else trial.play
    played = play(env, settings[RunSettings].seed, episodes, _TRIAL_LENGTH)
    goals = Goals(played, notices) if needs_reward else None
    if additions and (goals is None or goals.tolerance is None):
        settings.refuse_if_asked(dict.fromkeys(additions, "it needs goals with a sparse reward"))
        settings = settings.replace(**additions)
        notices.append(
            f"Switched off, as they need goals with a sparse reward: {', '.join(additions)}."
        )
    if _ends_before_learning(settings):
        notices.append("The budget ends before the first update; raise steps to learn anything.")
    return settings, goals, played


def _require_goals_for_hindsight(settings: Settings, env: Env) -> None:
    relabels = settings[hindsight.HindsightSettings].hindsight != "none"
    if relabels and goal_shape(env.observation_space) is None:
        raise InputError(
            "Hindsight needs a goal env, whose observations are dicts with achieved_goal and "
            "desired_goal; train ddpg, td3, sac, tqc or dqn without it on this one."
        )


def _require_one_env(own: OffPolicySettings) -> None:
    if own.num_envs != 1:
        raise InputError(
            f"num_envs is {own.num_envs}, but an env instance exists once; "
            "pass a function that returns a new env."
        )
    if own.cycle_length != LONGEST_PIECE:
        raise InputError(
            "cycle_length would have no effect: on an instance, a cycle is an episode."
        )


def _fit_to_time_limit(settings: Settings, limit: int | None) -> Settings:
    if settings[OffPolicySettings].cycle_length is None:
        if limit is None:
            raise InputError("cycle_length is auto, but the env has no time limit; give a value.")
        settings = settings.replace(cycle_length=limit)
    if (replay := settings[ReplaySettings]).gamma is not None:
        settings.refuse_if_asked({"horizon_share": "gamma is set"})
        return settings
    limit = limit or _USUAL_TIME_LIMIT
    horizon = np.clip(replay.horizon_share * limit, min(limit, _SHORTEST_HORIZON), _LONGEST_HORIZON)
    if horizon != replay.horizon_share * limit:
        settings.refuse_if_asked({"horizon_share": f"the horizon stops at {horizon:g}; set gamma"})
    return settings.replace(gamma=1 - 1 / horizon)


def _refuse_what_is_idle(settings: Settings, spaces: Spaces) -> None:
    if not settings[OffPolicySettings].learning_starts:
        settings.refuse_if_asked({"warm_up_noise": "learning_starts is 0"})
        if settings.get(DDPGSettings) and not settings[ExplorationSettings].action_noise:
            kinds = ("noise", "noise_correlation", "ou_theta", "ou_time_step")
            settings.refuse_if_asked(dict.fromkeys(kinds, "action_noise is 0"))
    if settings[MovementSettings].movement_share == 1:
        settings.refuse_if_asked({"prioritised_replay": "movement_share is 1"})
    if not spaces.images:
        settings.refuse_if_asked({"image_size": "the env shows no image"})
    if spaces.goal_shape is None:
        about_goals = ("relative_goals", "achieved_goal_input")
        settings.refuse_if_asked(dict.fromkeys(about_goals, "the env has no goals"))


def _ends_before_learning(settings: Settings) -> bool:
    own = settings[OffPolicySettings]
    cycle = own.num_envs * (own.cycle_length or 0)
    first_update = max(1, math.ceil(own.learning_starts / cycle)) * cycle + 1
    return settings[RunSettings].steps < (first_update if own.overlap else own.learning_starts)


def _fit_inputs(settings: Settings, played: Trial) -> Settings:
    inputs, seen = settings[InputSettings], played.steps.observation
    if inputs.achieved_goal_input is None and not inputs.relative_goals:
        is_shown = trial.shows(seen.state, seen.achieved_goal).all()
        settings = settings.replace(achieved_goal_input=not is_shown)
    if inputs.least_deviation is None:
        # Goals in tiny units would be lost under the usual floor.
        spread = np.ptp(np.r_[seen.achieved_goal, seen.desired_goal], axis=0).max(initial=0)
        floor = 10.0 ** math.floor(math.log10(spread / 2)) if spread else math.inf
        settings = settings.replace(least_deviation=min(_USUAL_LEAST_DEVIATION, floor))
    return settings
