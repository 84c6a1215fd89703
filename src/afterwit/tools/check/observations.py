"""Checks of what an env shows, and of the actions that it takes."""

from collections.abc import Iterator

import gymnasium as gym
import numpy as np

from afterwit.additions import hidden_goals
from afterwit.core.errors import InputError
from afterwit.core.spaces import Spaces, single_spaces
from afterwit.core.spaces.goals import GOAL_KEYS
from afterwit.core.spaces.parts import places
from afterwit.envs import trial
from afterwit.envs.make import AnyEnv
from afterwit.envs.trial import Trial
from afterwit.networks.encoders import image_axis
from afterwit.tools.check.findings import Said


def check_spaces(env: AnyEnv) -> Iterator[Said]:
    spaces, seen = Spaces.of(env, "observation"), single_spaces(env)[0]
    sizes = f"Observations have {spaces.state_width} numbers"
    sizes += f" and {len(spaces.images)} images" if spaces.images else ""
    sizes += f", goals {spaces.goal_width}, and actions {spaces.action_width}."
    if not spaces.has_real_actions:
        yield (
            "warning",
            "Its actions are whole numbers: ppo, a2c, trpo and acktr train on it, and if they are "
            "Discrete also dqn, which takes hindsight; her, ddpg, td3, sac and tqc need continuous "
            "ones.",
        )
    elif spaces.goal_shape is not None:
        yield "ok", sizes
    elif isinstance(seen, gym.spaces.Dict) and any("goal" in str(key) for key in seen):
        raise InputError(
            f"A goal env's observations need the keys {' and '.join(GOAL_KEYS)}; "
            f"these have {', '.join(map(str, seen))}."
        )
    else:
        yield (
            "warning",
            "This is no goal env: ddpg, sac, ppo and others train on it, but her needs "
            f"observations that are dicts with {' and '.join(GOAL_KEYS)}, or those two declared.",
        )
    if spaces.has_open_bounds:
        yield (
            "warning",
            f"Some actions have no bound, so her keeps them from {spaces.action_low} to "
            f"{spaces.action_high}; give the action space bounds to choose others.",
        )


def check_observations(played: Trial) -> Iterator[Said]:
    if played.blow_ups:
        yield (
            "warning",
            f"{played.blow_ups} of {played.blow_ups + len(played.episodes)} episodes gave NaN, "
            "infinity or a MuJoCo error; training drops those.",
        )
    state, achieved, desired, _ = played.steps.observation
    # Where a goal's number never varies, a constant of the state could match it by chance.
    varies = np.ptp(desired, axis=0) > 0
    if (
        state.size
        and (varies & (trial.shows(state, desired) | trial.shows(state, desired - achieved))).any()
    ):
        yield (
            "warning",
            "The observation holds the desired goal, or the offset to it, outside desired_goal. "
            "Hindsight cannot change that copy, so remove it.",
        )


def check_inputs(played: Trial) -> Iterator[Said]:
    spaces, steps = played.spaces, played.steps
    if isinstance(played.env, gym.vector.VectorEnv):
        yield "ok", f"It is a vector of {played.env.num_envs} envs; the findings are of its first."
    if spaces.goal_members:
        yield (
            "ok",
            f"A goal's numbers are those of {', '.join(p.label for p in spaces.goal_members)}.",
        )
    for part, place in places(spaces.images).items():
        height, width = part.shape[image_axis(part.shape) :][:2]
        if np.ptp(steps.observation.pixels[:, place], axis=0).any():
            yield (
                "ok",
                f"{part.name} is an image of {height} x {width}; "
                f"100,000 take {part.width / 1e4:.2g} GB.",
            )
        else:
            yield (
                "warning",
                f"{part.name} is an image that never changed; draw it anew in each step.",
            )
    if spaces.mask_width:
        allowed = steps.observation.state[:, spaces.state_width :]
        if allowed.any(axis=1).all():
            yield (
                "ok",
                f"Its {spaces.action_mask} masks actions, and allows {allowed.mean():.0%} of them.",
            )
        else:
            yield (
                "warning",
                "An action mask allowed nothing in a running episode, which counts as all.",
            )
    if hidden_goals.are_hidden(played.episodes):
        yield "warning", "The goal is shown only when an episode starts; train with --network lstm."
