"""Fitting DQN's settings to an env."""

from collections.abc import Mapping
from typing import Any

from afterwit.core.errors import InputError
from afterwit.core.settings import Settings
from afterwit.core.spaces import Spaces
from afterwit.envs.goals import Goals
from afterwit.envs.make import Env, EnvSource
from afterwit.networks.q_network import HeadSettings
from afterwit.networks.trunks import TrunkSettings
from afterwit.training import fitting, on_policy_fitting
from afterwit.training.collection import SignalSettings


def defaults(chosen: Mapping[str, Any], source: EnvSource) -> dict[str, Any]:
    values = fitting.for_any_replay(chosen, source)
    if fitting.is_on(chosen.get("parameter_noise")):  # Normalised layers take one scale of noise.
        values["head_norm"] = True
    return values


def fit(
    settings: Settings, env: Env, is_instance: bool, notices: list[str]
) -> tuple[Settings, Goals | None]:
    spaces = Spaces.of(env)
    if len(spaces.action_classes) != 1:
        raise InputError(
            f"dqn learns a Q for each action, so it needs Discrete actions, "
            f"not {env.action_space}; try ppo, or for continuous ones sac."
        )
    settings = on_policy_fitting.with_network(settings, spaces, notices)
    if (trunk := settings[TrunkSettings]).is_recurrent:
        raise InputError(
            f"dqn cannot train the recurrent network {trunk.network}; try frame_stack."
        )
    idle = dict.fromkeys(("value_network", "initial_deviation"), "dqn has only Q values")
    idle["q_filter"] = idle["q_margin"] = "dqn clones by a margin"
    if spaces.goal_shape is None:
        idle["relative_goals"] = "the env has no goals"
    settings.refuse_if_asked(idle)
    if settings[HeadSettings].head_norm and not settings[HeadSettings].head_layers:
        settings = settings.replace(head_layers=(64,))
    settings, goals, _ = fitting.fit_replay(settings, env, is_instance, notices)
    if goals and settings[SignalSettings] != SignalSettings():
        raise InputError("Hindsight needs the env's own rewards and endings, unclipped.")
    return settings, goals
