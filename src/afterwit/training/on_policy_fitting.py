"""Fitting an on-policy algorithm's settings to an env."""

import math
from collections.abc import Mapping
from typing import Any

import gymnasium as gym

from afterwit.algorithms.policy_gradient import PolicyGradient
from afterwit.core.errors import InputError
from afterwit.core.settings import Settings
from afterwit.core.spaces import Spaces
from afterwit.envs.make import AnyEnv, EnvSource
from afterwit.networks.policy_value import image_axis
from afterwit.networks.trunks import TrunkSettings
from afterwit.replay.segments import SegmentSettings
from afterwit.training.on_policy import RolloutSettings

_SMALLEST_FOR_CNN = 36


def defaults(chosen: Mapping[str, Any], source: EnvSource) -> dict[str, Any]:
    """What follows from the user's choices, unless they have chosen that too."""
    values: dict[str, Any] = {}
    if "minibatches" in chosen:
        values["batch_size"] = None
    if "rollout_steps" in chosen:
        values["rollout_length"] = None
    if isinstance(source.env, gym.vector.VectorEnv) and not chosen.get("until_success"):
        values["eval_episodes"] = 0  # A test would cut short the episodes of all its envs.
    return values


def fit(
    algorithm: type[PolicyGradient], settings: Settings, env: AnyEnv, is_instance: bool
) -> Settings:
    """Resolves what is automatic, and refuses what the algorithm cannot do."""
    spaces = Spaces.of(env)
    settings = _fit_network(algorithm, _fit_rollout(settings, env, is_instance), spaces)
    if spaces.discrete_actions:
        settings.refuse_if_asked({"initial_deviation": "the env's actions are discrete"})
    if not spaces.state and spaces.goal_shape is None:
        names = ("normalise_inputs", "input_clip")
        settings.refuse_if_asked(dict.fromkeys(names, "the env shows only images"))
    length, envs = settings[RolloutSettings].rollout_length or 0, settings[RolloutSettings].num_envs
    replay = settings.get(SegmentSettings)
    if replay and replay.replay_ratio and replay.buffer_size < 2 * length * envs:
        raise InputError(f"buffer_size must hold two rollouts, {2 * length * envs:,} steps.")
    return algorithm.fit(settings, spaces, length, envs)


def _fit_rollout(settings: Settings, env: AnyEnv, is_instance: bool) -> Settings:
    own = settings[RolloutSettings]
    given = env.num_envs if isinstance(env, gym.vector.VectorEnv) else 1 if is_instance else None
    if given not in (None, own.num_envs) and settings.was_asked("num_envs"):
        raise InputError(
            f"num_envs is {own.num_envs}, but the env instance or vector has {given}; "
            "pass a function that returns a new, single env."
        )
    if own.rollout_length is not None:
        settings.refuse_if_asked({"rollout_steps": "rollout_length is set"})
    envs = given or own.num_envs
    length = own.rollout_length or math.ceil(own.rollout_steps / envs)
    return settings.replace(num_envs=envs, rollout_length=length)


def _fit_network(algorithm: type[PolicyGradient], settings: Settings, spaces: Spaces) -> Settings:
    if settings[TrunkSettings].network is None:
        sides = [min(i.shape[image_axis(i.shape) :][:2]) for i in spaces.images]
        is_large = min(sides, default=0) >= _SMALLEST_FOR_CNN
        settings = settings.replace(network="cnn" if is_large else "mlp")
    trunk = settings[TrunkSettings]
    if trunk.is_recurrent and not algorithm.takes_recurrent_networks:
        raise InputError(
            f"{algorithm.__name__.lower()} cannot train the recurrent network {trunk.network}; "
            "use ppo, a2c or acer, or give it frame_stack."
        )
    is_costly = trunk.is_recurrent or trunk.convolutions
    return settings.replace(
        value_network=trunk.value_network or ("shared" if is_costly else "separate")
    )
