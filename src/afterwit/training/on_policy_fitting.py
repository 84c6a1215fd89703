"""Fitting an on-policy algorithm's settings to an env."""

import math
from collections.abc import Mapping
from typing import Any

import gymnasium as gym

from afterwit.algorithms.gail import GAILSettings
from afterwit.algorithms.policy_gradient import PolicyGradient
from afterwit.core.errors import InputError
from afterwit.core.settings import Settings
from afterwit.core.spaces import Spaces
from afterwit.demos.demonstrations import DemoSettings
from afterwit.envs.make import AnyEnv, EnvSource
from afterwit.networks.policy_value import image_axis, pictures_in
from afterwit.networks.trunks import TrunkSettings
from afterwit.replay.segments import SegmentSettings
from afterwit.training.cloning import PretrainingSettings
from afterwit.training.on_policy import RolloutSettings
from afterwit.training.run_settings import RunSettings

_SMALLEST_FOR_CNN = 36
_SHORTEST_ROLLOUT, _SHORTEST_TO_REMEMBER = 5, 32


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
    algorithm: type[PolicyGradient],
    settings: Settings,
    env: AnyEnv,
    is_instance: bool,
    notices: list[str],
) -> Settings:
    """Resolves what is automatic, and refuses what the algorithm cannot do."""
    spaces = Spaces.of(env)
    settings = fit_network(algorithm, _fit_rollout(settings, env, is_instance), spaces, notices)
    if settings[DemoSettings].demos is None:
        settings.refuse_if_asked({"pretrain_steps": "there are no demos"})
    elif settings[PretrainingSettings].pretrain_steps:
        if settings[TrunkSettings].is_recurrent:
            raise InputError("A recurrent network cannot be cloned from demos; try frame_stack.")
    elif settings.get(GAILSettings) is None:
        raise InputError("demos would have no effect, because pretrain_steps is 0.")
    length, envs = settings[RolloutSettings].rollout_length or 0, settings[RolloutSettings].num_envs
    replay = settings.get(SegmentSettings)
    if replay and replay.replay_ratio and replay.buffer_size < 2 * length * envs:
        raise InputError(f"buffer_size must hold two rollouts, {2 * length * envs:,} steps.")
    if replay and replay.replay_ratio and replay.learning_starts > settings[RunSettings].steps:
        notices.append("The budget ends before replay starts; see learning_starts.")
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
    shortest = _SHORTEST_TO_REMEMBER if settings[TrunkSettings].is_recurrent else _SHORTEST_ROLLOUT
    shortest *= not settings.was_asked("rollout_steps")
    length = own.rollout_length or max(shortest, math.ceil(own.rollout_steps / envs))
    return settings.replace(num_envs=envs, rollout_length=length)


def with_network(settings: Settings, spaces: Spaces, notices: list[str]) -> Settings:
    """Chooses a network for the observations, unless the user has."""
    if not spaces.state and spaces.goal_shape is None:
        names = ("normalise_inputs", "input_clip")
        settings.refuse_if_asked(dict.fromkeys(names, "the env shows only images"))
    if settings[TrunkSettings].network is not None:
        return settings
    shapes = (picture.shape for picture in pictures_in(spaces))
    are_large = [min(s[image_axis(s) :][:2]) >= _SMALLEST_FOR_CNN for s in shapes]
    if any(are_large) and not all(are_large):
        notices.append("An image is too small for cnn, so network is mlp; try impala_cnn.")
    return settings.replace(network="cnn" if are_large and all(are_large) else "mlp")


def fit_network(
    algorithm: type[PolicyGradient], settings: Settings, spaces: Spaces, notices: list[str]
) -> Settings:
    settings = with_network(settings, spaces, notices)
    if spaces.discrete_actions:
        settings.refuse_if_asked({"initial_deviation": "the env's actions are discrete"})
    trunk, name = settings[TrunkSettings], algorithm.__name__.lower()
    if trunk.is_recurrent and not algorithm.takes_recurrent_networks:
        raise InputError(
            f"{name} cannot train the recurrent network {trunk.network}; "
            "use ppo, a2c or acer, or give it frame_stack."
        )
    if trunk.value_network == "shared" and not algorithm.takes_a_shared_trunk:
        raise InputError(f"{name} fits its values apart, so value_network must be separate.")
    shares = (trunk.is_recurrent or trunk.convolutions) and algorithm.takes_a_shared_trunk
    return settings.replace(
        value_network=trunk.value_network or ("shared" if shares else "separate")
    )
