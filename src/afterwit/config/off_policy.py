"""Resolving an off-policy algorithm's settings with an env, and building its driver."""

import math
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from afterwit.additions import assembly, hidden_goals
from afterwit.additions.demonstrations import ImitationSettings
from afterwit.additions.features import FeatureSettings
from afterwit.additions.sizing import SizingSettings, sized
from afterwit.additions.survey import survey
from afterwit.algorithms.her import HindsightSettings
from afterwit.algorithms.learner import Learner
from afterwit.config import networks, senses
from afterwit.config.run_settings import RunSettings
from afterwit.core import code
from afterwit.core.errors import InputError
from afterwit.core.settings import Settings, names
from afterwit.core.spaces import Spaces, single_spaces
from afterwit.core.spaces.goals import goal_shape
from afterwit.core.steps import Steps
from afterwit.data.demonstrations import Demonstrations, DemoSettings
from afterwit.drivers.collection import SignalSettings
from afterwit.drivers.curriculum import CurriculumDriver
from afterwit.drivers.diagnostics import DiagnosedDriver
from afterwit.drivers.driver import Driver
from afterwit.drivers.exploration import ActionNoise, EpsilonGreedy, EpsilonSettings, NoiseSettings
from afterwit.drivers.off_policy import OffPolicyDriver, OffPolicySettings
from afterwit.drivers.stalls import StallDriver
from afterwit.envs import jax_names, masks, trial
from afterwit.envs.goals import goals_of, play_for
from afterwit.envs.make import AnyEnv, EnvSource, time_limit
from afterwit.envs.trial import Trial
from afterwit.goals import sparse
from afterwit.goals.task import Goals, GoalSettings, GoalTask
from afterwit.networks import heads
from afterwit.networks.inputs import InputSettings
from afterwit.ranks.group import Group
from afterwit.replay.buffer import ReplaySettings
from afterwit.replay.episodes import LONGEST_PIECE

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
    "approach_bonus": 0.0,
    "progress_bonus": 0.0,
    "curriculum": None,
    "stall_steps": 0,
    "goal_direction": False,
    "logistic_critic": False,
    "prediction_weight": 0.0,
}


def implied(chosen: Mapping[str, Any], source: EnvSource) -> dict[str, Any]:
    """What follows from the user's choices, unless they have chosen that too."""
    values: dict[str, Any] = {}
    if isinstance(source.env, gym.vector.VectorEnv):  # Its code may not bear a second thread.
        values["overlap"] = False
        if not chosen.get("until_success"):
            values["eval_episodes"] = 0  # A test would cut short the episodes of all its envs.
    elif source.is_instance:  # It learns between episodes, so nothing delays a robot's next action.
        values |= {"num_envs": 1, "cycle_length": LONGEST_PIECE, "overlap": False}
    if code.is_function(chosen.get("hindsight")):
        values |= dict.fromkeys(assembly.GOAL_MIX, 0)
    if _is_on(chosen.get("normalise_returns")):
        values["logistic_critic"] = False
    return values


def implied_for_continuous(chosen: Mapping[str, Any], source: EnvSource) -> dict[str, Any]:
    # Normalised layers take one scale of noise.
    for_noise = {"action_noise": 0, "random_actions": 0, "layer_norm": True}
    return implied(chosen, source) | (for_noise if _is_on(chosen.get("parameter_noise")) else {})


def implied_for_discrete(chosen: Mapping[str, Any], source: EnvSource) -> dict[str, Any]:
    return implied(chosen, source) | (
        {"head_norm": True} if _is_on(chosen.get("parameter_noise")) else {}
    )


def build(
    learner: Learner,
    settings: Settings,
    env: AnyEnv,
    is_instance: bool,
    notices: list[str],
    group: Group,
) -> tuple[Driver, Settings]:
    spaces = Spaces.of(env, masks.source(settings))
    is_instance &= not isinstance(env, gym.vector.VectorEnv)  # Only a single env may be a robot.
    if settings[HindsightSettings].hindsight != "none" and spaces.goal_shape is None:
        raise InputError(
            "Hindsight needs a goal env, whose observations are dicts with achieved_goal and "
            "desired_goal; train ddpg, td3, sac, tqc or dqn without it on this one."
        )
    settings = senses.for_env(_for_actions(settings, learner, env, notices), learner, env)
    settings = for_episodes(networks.resolve(settings, learner, spaces, notices), env, is_instance)
    _mark_idle(settings, learner)
    said_before = len(notices)
    probed, goals, played = probe(settings, env, is_instance, notices)
    settings, lines = _sized(probed, env, goals, is_instance, group)
    if probed[GoalSettings].sparse_reward and not settings[GoalSettings].sparse_reward:
        del notices[said_before:]  # They are about the sparse form, which sizing has dropped.
        settings = settings.replace(first_threshold=None)
        settings, goals, played = probe(settings, env, is_instance, notices)
    notices += lines
    if isinstance(env, gym.vector.VectorEnv):
        settings = for_a_vector(settings, env.num_envs)
    settings = learner.resolve(senses.for_replay(for_inputs(settings, played), spaces), spaces)
    if goals and settings.get(SignalSettings) not in (None, SignalSettings()):
        raise InputError("Hindsight needs the env's own rewards and endings, unclipped.")
    if spaces.goal_shape is not None and settings[HindsightSettings].hindsight == "none":
        notices.append("This env has goals, and hindsight is off; --hindsight future turns it on.")
    if _ends_before_learning(settings):
        notices.append("The budget ends before the first update; raise steps to learn anything.")

    learner = assembly.with_additions(learner, settings, spaces)
    learner = networks.bind(learner, settings, spaces, goals, group)
    own = settings[OffPolicySettings]
    demos, preprocessor = Demonstrations.of(settings, env), learner.network.preprocessor
    if demos and group.share(own.batch_size) < 2:
        raise InputError("With demos, batch_size must be at least 2 for each rank.")

    def as_stored(episode: Steps) -> Steps:
        if signals := settings.get(SignalSettings):
            return preprocessor.compress_steps(signals.applied_to(episode))
        return preprocessor.compress_steps(episode._replace(action=episode.action.clip(-1, 1)))

    hides_goals = bool(goals) and hidden_goals.are_hidden(played.episodes)
    if hides_goals and preprocessor.frames <= (time_limit(env) or 1):
        notices.append(
            "The env shows its goal only when an episode starts, and the network forgets it; use "
            "--network lstm, with an lstm_window above the episode's length."
        )
    size = max(group.share(settings[ReplaySettings].buffer_size), LONGEST_PIECE + 1)
    episodes = list(map(as_stored, demos.with_rewards(goals) if demos else ()))
    buffer = assembly.replay_buffer(
        settings.replace(buffer_size=size), preprocessor, goals, episodes, hides_goals
    )
    envs, noise = group.share(own.num_envs), settings.get(NoiseSettings)
    exploration = (
        ActionNoise(noise, envs, spaces.action_width, group)
        if noise
        else EpsilonGreedy(settings[EpsilonSettings], envs, group)
    )
    value = settings.values().get
    kind = assembly.composed(
        OffPolicyDriver,
        {
            StallDriver: value("stall_steps"),
            CurriculumDriver: value("curriculum"),
            DiagnosedDriver: value("diagnostics"),
        },
    )
    driver = kind(learner, buffer, exploration, settings[RunSettings].seed, group)
    driver.one_episode, driver.demonstrations = is_instance, demos
    return driver, settings


def probe(
    settings: Settings, env: AnyEnv, is_instance: bool, notices: list[str]
) -> tuple[Settings, Goals | None, Trial]:
    """Plays a few steps, and switches off the additions that the env's reward cannot support."""
    values, idle = settings.values(), settings.idle()
    additions = {n: v for n, v in _NEED_SPARSE_REWARD.items() if values.get(n) and n not in idle}
    replays = values.get("hindsight") and (values["hindsight"] != "none" or values["demos"])
    own, has_goals = settings.get(GoalSettings), goal_shape(single_spaces(env)[0]) is not None
    task = own.declared() if own else GoalTask()
    is_asked = task != GoalTask() or bool(own and own.sparse_reward)
    if is_asked and not has_goals:
        raise InputError(
            "task, tolerance and sparse_reward need a goal env, whose observations are dicts "
            "with achieved_goal and desired_goal."
        )
    needs_reward = has_goals and bool(replays or additions or is_asked)
    episodes = _TRIAL_EPISODES_OF_AN_INSTANCE if is_instance else _TRIAL_EPISODES
    played = play_for(
        task if needs_reward else None,
        env,
        # The seeds of a JAX env then find the same constants, and so share one compiled program.
        0 if jax_names.behind(env) else settings[RunSettings].seed,
        episodes,
        _TRIAL_LENGTH,
        mask=masks.source(settings),
    )
    goals = None
    if needs_reward:
        settings, goals = probed_goals(settings, played, task, notices)
    if own:
        if goals and (bool(additions) if own.sparse_reward is None else own.sparse_reward):
            goals = sparse.learned_form(goals, played.steps, own.first_threshold)
        if isinstance(goals, sparse.LearnedSparseForm):
            settings = settings.replace(sparse_reward=True, first_threshold=goals.first)
        else:
            settings = settings.replace(tolerance=task.tolerance)
            settings.mark_idle("no tolerance is learned", "sparse_reward", "first_threshold")
    if additions and (goals is None or goals.tolerance is None or values["goal_images"]):
        settings = settings.replace(**additions)
        notices.append(
            f"Switched off, as they need goals with a sparse reward: {', '.join(additions)}."
        )
    return settings, goals, played


def probed_goals(
    settings: Settings, played: Trial, task: GoalTask, notices: list[str]
) -> tuple[Settings, Goals]:
    """The settings gain what probing has found out about rotations."""
    features = settings[FeatureSettings]
    goals = goals_of(played, task, notices, features.goal_quaternions)
    is_signed = features.signed_quaternions
    return settings.replace(
        goal_quaternions=goals.geometry.quaternions,
        signed_quaternions=goals.geometry.signed if is_signed is None else is_signed,
    ), goals


def _sized(
    settings: Settings,
    env: AnyEnv,
    goals: Goals | None,
    is_instance: bool,
    group: Group,
) -> tuple[Settings, list[str]]:
    # A resumed run, or one from a params.json, has all its settings.
    if "measured" not in settings.defaulted or not settings[SizingSettings].sizing:
        return settings, []
    if goals is None or goals.tolerance is None or settings[InputSettings].goal_images:
        settings.mark_idle("it needs goals with a tolerance", "sizing")
        return settings, []
    found = group.gather(survey(env, goals, is_instance) if group.leads else None)[0]
    assert found is not None
    limit, least_envs = time_limit(env), max(group.size, settings[RunSettings].workers)
    return sized(settings, found, len(goals.tolerance), limit or _USUAL_TIME_LIMIT, least_envs)


def _for_actions(settings: Settings, learner: Learner, env: AnyEnv, notices: list[str]) -> Settings:
    spaces, actions = Spaces.of(env), single_spaces(env)[1]
    if learner.head not in heads.BOUNDED:
        if len(spaces.action_classes) != 1:
            raise InputError(
                f"dqn learns a Q for each action, so it needs Discrete actions, "
                f"not {actions}; try ppo, or for continuous ones sac."
            )
        needs_a_layer = settings.values()["head_norm"] and not settings.values()["head_layers"]
        return settings.replace(head_layers=(64,)) if needs_a_layer else settings
    if not spaces.has_real_actions:
        raise InputError(
            f"her, ddpg, td3, sac and tqc need continuous actions, not {actions}; "
            "try dqn, which also takes hindsight, or ppo."
        )
    if spaces.has_open_bounds:
        notices.append(
            f"Some actions have no bound, so they are kept from {spaces.action_low} to "
            f"{spaces.action_high}; give the action space bounds to choose others."
        )
    return settings


def for_episodes(settings: Settings, env: AnyEnv, is_instance: bool) -> Settings:
    own, limit = settings[OffPolicySettings], time_limit(env)
    if is_instance:
        if own.num_envs != 1:
            raise InputError(
                f"num_envs is {own.num_envs}, but an env instance exists once; "
                "pass a function that returns a new env."
            )
        settings.mark_idle("on an instance, a cycle is an episode", "cycle_length")
        settings = settings.replace(cycle_length=LONGEST_PIECE)
    elif own.cycle_length is None:
        if limit is None:
            raise InputError("cycle_length is auto, but the env has no time limit; give a value.")
        settings = settings.replace(cycle_length=limit)
    if (replay := settings[ReplaySettings]).gamma is not None:
        settings.mark_idle("gamma is set", "horizon_share")
        return settings
    limit = limit or _USUAL_TIME_LIMIT
    horizon = np.clip(replay.horizon_share * limit, min(limit, _SHORTEST_HORIZON), _LONGEST_HORIZON)
    if horizon != replay.horizon_share * limit:
        settings.mark_idle(f"the horizon stops at {horizon:g}; set gamma", "horizon_share")
    return settings.replace(gamma=1 - 1 / horizon)


def for_a_vector(settings: Settings, envs: int) -> Settings:
    """A cycle keeps its number of steps, so that learning follows as closely as ever."""
    own = settings[OffPolicySettings]
    if settings.values().get("stall_steps"):
        settings.mark_idle("the envs of a vector cannot be reset one by one", "stall_steps")
        settings = settings.replace(stall_steps=0)
    if own.num_envs == envs:
        return settings
    if settings.was_asked("num_envs"):
        raise InputError(f"num_envs is {own.num_envs}, but the vector has {envs}; leave it out.")
    if not (settings.was_asked("cycle_length") or own.updates_per_cycle):
        settings = settings.replace(
            cycle_length=math.ceil((own.cycle_length or 1) * own.num_envs / envs)
        )
    return settings.replace(num_envs=envs)


def for_inputs(settings: Settings, played: Trial) -> Settings:
    inputs, seen = settings[InputSettings], played.steps.observation
    if inputs.achieved_goal_input is None and not inputs.relative_goals:
        if inputs.goal_images:
            is_shown = np.array_equal(seen.pixels, seen.achieved_goal) and not inputs.critic_only
        else:
            is_shown = bool(trial.shows(seen.state, seen.achieved_goal).all())
        settings = settings.replace(achieved_goal_input=not is_shown)
    if inputs.least_deviation is None:
        # Goals in tiny units would be lost under the usual floor.
        spread = np.ptp(np.r_[seen.achieved_goal, seen.desired_goal], axis=0).max(initial=0)
        floor = 10.0 ** math.floor(math.log10(spread / 2)) if spread else math.inf
        settings = settings.replace(least_deviation=min(_USUAL_LEAST_DEVIATION, floor))
    return settings


def _mark_idle(settings: Settings, learner: Learner) -> None:
    own, idle, value = settings[HindsightSettings], settings.mark_idle, settings.values().get
    if own.hindsight == "none" or not own.hindsight_ratio:
        idle(
            "hindsight is none" if own.hindsight == "none" else "hindsight_ratio is 0",
            *assembly.GOAL_MIX,
        )
    if settings[DemoSettings].demos is None:
        idle("there are no demos", *names(ImitationSettings))
    if value("movement_share") == 1:
        idle("movement_share is 1", "prioritised_replay")
    if not value("learning_starts"):
        idle("learning_starts is 0", "warm_up_noise")
        if learner.head == "deterministic" and not value("action_noise"):
            idle("action_noise is 0", "noise", "noise_correlation", "ou_theta", "ou_time_step")
    if learner.head not in heads.BOUNDED:
        idle("dqn has only Q values", "value_network", "initial_deviation")
        idle("dqn clones by a margin", "q_filter", "q_margin")


def _ends_before_learning(settings: Settings) -> bool:
    own = settings[OffPolicySettings]
    cycle = own.num_envs * (own.cycle_length or 0)
    first_update = max(1, math.ceil(own.learning_starts / cycle)) * cycle + 1
    return settings[RunSettings].steps < (first_update if own.overlap else own.learning_starts)


def _is_on(value: Any) -> bool:
    """For a switch or an amount as the user gave it, which has not been checked yet."""
    return str(value).lower().strip("0.") not in ("", "none", "false", "off", "no")
