"""Resolving an on-policy algorithm's settings with an env, and building its driver."""

import math
from collections.abc import Mapping
from typing import Any

import gymnasium as gym

from afterwit.additions.features import FeatureSettings
from afterwit.algorithms.bc import BC
from afterwit.algorithms.gail import GAILSettings
from afterwit.algorithms.learner import Learner
from afterwit.config import networks, off_policy, offline, senses
from afterwit.config.run_settings import RunSettings
from afterwit.core.errors import InputError
from afterwit.core.settings import Settings
from afterwit.core.spaces import Spaces
from afterwit.data.demonstrations import Demonstrations, DemoSettings
from afterwit.drivers.cloning import CloningDriver, PretrainingSettings
from afterwit.drivers.driver import Driver
from afterwit.drivers.imitation import GAILDriver
from afterwit.drivers.on_policy import OnPolicyDriver, ReplayingDriver, RolloutSettings
from afterwit.drivers.rollouts import RewardSettings
from afterwit.envs import masks
from afterwit.envs.make import AnyEnv, EnvSource
from afterwit.networks.settings import NetworkSettings
from afterwit.ranks.group import Group
from afterwit.replay.segments import SegmentSettings

_SHORTEST_ROLLOUT, _SHORTEST_TO_REMEMBER = 5, 32


def implied(chosen: Mapping[str, Any], source: EnvSource) -> dict[str, Any]:
    """What follows from the user's choices, unless they have chosen that too."""
    values: dict[str, Any] = {}
    if "minibatches" in chosen:
        values["batch_size"] = None
    if "rollout_steps" in chosen:
        values["rollout_length"] = None
    if isinstance(source.env, gym.vector.VectorEnv) and not chosen.get("until_success"):
        values["eval_episodes"] = 0  # A test would cut short the episodes of all its envs.
    return values


def build(
    learner: Learner,
    settings: Settings,
    env: AnyEnv,
    is_instance: bool,
    notices: list[str],
    group: Group,
) -> tuple[Driver, Settings]:
    spaces, seed = Spaces.of(env, masks.source(settings)), settings[RunSettings].seed
    settings = networks.resolve(senses.for_env(settings, learner, env), learner, spaces, notices)
    if not isinstance(learner, BC):
        settings = _resolve_rollouts(settings, env, is_instance, notices)
    _check_demos(learner, settings)
    settings = learner.resolve(settings, spaces)
    if (network := settings[NetworkSettings]).value_network is None:
        is_costly = network.is_recurrent or network.convolutions
        settings = settings.replace(value_network="shared" if is_costly else "separate")
    if isinstance(learner, BC) and settings.values()["data"]:
        return offline.build_cloning(learner, settings, env, notices, group)
    goals = None
    if settings[FeatureSettings].goal_direction:
        settings, goals, _ = off_policy.probe(settings, env, is_instance, notices)

    learner = networks.bind(
        learner, settings, spaces, goals, group, settings.values().get("num_envs", 1)
    )
    demos, replay = Demonstrations.of(settings, env), settings.get(SegmentSettings)
    driver: Driver
    if demos and isinstance(learner, BC):
        driver = CloningDriver(learner, demos, seed, group)
    elif demos and settings.get(GAILSettings):
        driver = GAILDriver(learner, seed, group, notices, demos)
    else:
        kind = ReplayingDriver if replay and replay.replay_ratio else OnPolicyDriver
        driver = kind(learner, seed, group, notices)
    driver.demonstrations = demos
    return driver, settings


def _resolve_rollouts(
    settings: Settings, env: AnyEnv, is_instance: bool, notices: list[str]
) -> Settings:
    own = settings[RolloutSettings]
    given = env.num_envs if isinstance(env, gym.vector.VectorEnv) else 1 if is_instance else None
    if given not in (None, own.num_envs) and settings.was_asked("num_envs"):
        raise InputError(
            f"num_envs is {own.num_envs}, but the env instance or vector has {given}; "
            "pass a function that returns a new, single env."
        )
    if own.rollout_length is not None:
        settings.mark_idle("rollout_length is set", "rollout_steps")
    envs = given or own.num_envs
    shortest = (
        _SHORTEST_TO_REMEMBER if settings[NetworkSettings].rnn_state_width else _SHORTEST_ROLLOUT
    )
    shortest *= not settings.was_asked("rollout_steps")
    length = own.rollout_length or max(shortest, math.ceil(own.rollout_steps / envs))
    if (replay := settings.get(SegmentSettings)) and replay.replay_ratio:
        if replay.buffer_size < 2 * length * envs:
            raise InputError(f"buffer_size must hold two rollouts, {2 * length * envs:,} steps.")
        if replay.learning_starts > settings[RunSettings].steps:
            notices.append("The budget ends before replay starts; see learning_starts.")
    return settings.replace(num_envs=envs, rollout_length=length)


def _check_demos(learner: Learner, settings: Settings) -> None:
    gail, is_bc = settings.get(GAILSettings), isinstance(learner, BC)
    if settings[DemoSettings].demos is None:
        if gail or is_bc:
            name = "gail" if gail else "bc"
            raise InputError(f"{name} needs demos; afterwit record makes them from a policy.")
        settings.mark_idle("there are no demos", "pretrain_steps")
    elif is_bc:
        settings.mark_idle("bc only copies actions", "entropy_weight", "value_network", "workers")
    elif not settings[PretrainingSettings].pretrain_steps:
        settings.mark_idle("pretrain_steps is 0", *[] if gail else ["demos"])
    elif settings[NetworkSettings].rnn_state_width:
        raise InputError(
            "An LSTM that carries its state cannot be cloned from demos; set lstm_window."
        )
    if gail:
        if settings[RewardSettings].gamma == 1 and gail.absorbing_state:
            raise InputError("absorbing_state needs a gamma below 1.")
        settings.mark_idle("gail never sees the env's rewards", "clip_rewards")
