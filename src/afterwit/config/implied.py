"""What follows from the user's choices, unless they have chosen that too."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym

from afterwit.additions.goal_choice import GoalMixSettings
from afterwit.algorithms.bc import BC
from afterwit.algorithms.learner import Learner
from afterwit.core import code
from afterwit.core.settings import names
from afterwit.envs.make import EnvSource
from afterwit.networks import heads
from afterwit.replay.episodes import LONGEST_PIECE


def implied(learner: Learner, chosen: Mapping[str, Any], source: EnvSource) -> dict[str, Any]:
    """It may name settings that the algorithm does not have."""
    values: dict[str, Any] = {}
    if isinstance(source.env, gym.vector.VectorEnv):
        values["overlap"] = False  # Its code may not bear a second thread.
        if not chosen.get("until_success") and type(learner) is not BC:
            values["eval_episodes"] = 0  # A test would cut short the episodes of all its envs.
    elif (source.is_instance or chosen.get("control_rate")) and not learner.on_policy:
        # Unless it is in real time, it learns between episodes, and so delays no action.
        overlap = bool(chosen.get("control_rate"))
        values |= {"num_envs": 1, "cycle_length": LONGEST_PIECE, "overlap": overlap}
    if chosen.get("demos") and not learner.on_policy:
        values["learning_starts"] = 0
    if code.is_function(chosen.get("hindsight")):
        values |= dict.fromkeys(names(GoalMixSettings), 0)
    if _is_on(chosen.get("normalise_returns")):
        values["logistic_critic"] = False
    if _is_on(chosen.get("parameter_noise")):  # Normalised layers take one scale of noise.
        for_actions = {"action_noise": 0, "random_actions": 0, "layer_norm": True}
        values |= for_actions if learner.head in heads.BOUNDED else {"head_norm": True}
    return values


def _is_on(value: Any) -> bool:
    """For a switch or an amount as the user gave it, which has not been checked yet."""
    return str(value).lower().strip("0.") not in ("", "none", "false", "off", "no")
