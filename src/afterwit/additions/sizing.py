"""Choosing the settings that the user left open, from a survey of the task."""

import dataclasses
from collections.abc import Set
from typing import Any

import numpy as np

from afterwit.additions import objects
from afterwit.additions.survey import FAR, Survey
from afterwit.core.rules import in_words, on
from afterwit.core.settings import Settings, setting
from afterwit.goals.objects import Objects

_SLOW = 60  # Steps to a goal at the pace of random play, beyond which a task is like a maze.
_SLOW_POSE = 40
_SHORTEST_HORIZON = 5
_FOR_PRECISION = {"weight_decay": 0.1, "learning_rate_end": 0.05}
_NOTHING_TO_FIND = {
    **dict.fromkeys(("movement_share", "movement_bonus", "novelty_bonus"), 0.0),
    "swap_met_goals": 0.0,
    "prediction_weight": 0.0,
    "random_actions": 0.0,
    "action_penalty": 0.01,
    "logistic_critic": False,
}
# The route does the planning, so the critic need only look as far as the next bend.
_FOR_A_MAZE = _NOTHING_TO_FIND | {
    "steps": 200_000,
    "progress_bonus": 0.8,
    "plan_routes": True,
    "gamma": 0.97,
    "n_step": 3,
    "real_goal_share": 0.6,
    "action_noise": 0.3,
    "hidden": 96,
    "weight_decay": 0.05,
}
_AMPLE_LOGS = 100_000  # Steps.
_FOR_AMPLE_LOGS = {
    "layers": 5,
    "hidden": 96,
    "activation": "relu",
    "updates": 40_000,
    "learning_rate": 2e-3,
    "schedule": "linear",
    "weight_decay": 0.01,
}
# New steps correct the critic's errors, so the actor may trust it more, and both may hurry.
_FOR_FINE_TUNING = {
    "q_weight": 1.5,
    "learning_rate": 3e-3,
    "schedule": "linear",
    "weight_decay": 0.2,
    "target_rate": 0.1,
}
_UPDATES = 100_000  # A run aims for this many, so a small budget learns more from each step.
_LEAST_UPDATES = 32_000  # Handling an object takes these, which a tiny budget gets two at a step.
_HANDLING_HORIZON = 25  # Its bonuses lead the way, and a longer look blurs the values.


@dataclasses.dataclass(frozen=True)
class SizingSettings:
    """Sizing"""

    sizing: bool = setting(
        True,
        "Measure a goal task by a little random play, and fit to it the settings that neither "
        "you nor a preset chose. Their defaults here are those without it.",
        needs=[on("has_tolerance", "it needs goals with a tolerance")],
        fixed=True,
        before=False,
    )
    measured: str = setting(
        "", "What sizing found, as a record. It decides nothing.", fixed=True, found=True
    )


def sized(
    settings: Settings, found: Survey, goal_width: int, limit: int, least_envs: int
) -> tuple[Settings, list[str]]:
    """Returns the settings, and lines that say what was found and chosen."""
    values = settings.values()
    is_open = settings.defaulted - ({"gamma"} if settings.was_asked("horizon_share") else set())
    if "action_noise" not in is_open:  # Then the user, or the learner, has its own exploration.
        is_open -= {"noise_bursts"}
    if not values["sparse_reward"] or settings.was_asked("first_threshold"):
        is_open -= {"sparse_reward"}
    if values["driver"] == "compiled":
        is_open -= {name for name, own in settings.rules.items() if own["on_host"]}
    horizon = round(1 / (1 - values["gamma"]), 6)
    if found.speed:
        rotates, may_stay_dense = bool(values["goal_quaternions"]), "sparse_reward" in is_open
        finding, choices = _for_a_body(found, goal_width, horizon, rotates, may_stay_dense)
    else:
        if not _may_take_turns(values | {"goal_periods": found.periods}, is_open, found.objects):
            found = dataclasses.replace(found, objects=Objects())
        if goal_width > 3 * found.objects.count or values["demos"]:  # Either may call for a turn.
            found = dataclasses.replace(found, wrist=())
        finding, choices = _for_an_object(found, horizon, limit)
    repeat = values["action_repeat"] or 1
    choices["steps"] *= repeat
    actions = (choices["steps"] if "steps" in is_open else values["steps"]) / repeat
    updates = float(np.clip(_UPDATES / actions, 0.4, 1))
    if not found.speed:
        updates = max(updates, min(_LEAST_UPDATES / actions, 2))
    interval = max(40 * limit * repeat, choices["steps"] // 50)
    choices = {
        "updates_per_step": round(updates, 1),
        # With fewer envs an episode is learned from sooner, which counts when steps are so dear.
        "num_envs": max(2 if updates > 1 else 4, least_envs),
        "learning_starts": 1000,
        "n_step": 1,
        "eval_interval": min(interval, choices["steps"] // 10),
        "goal_periods": found.periods,
        "repeated_state": found.repeated,
    } | choices
    changes = {n: v for n, v in choices.items() if n in is_open and v != values[n]}

    angles = [str(index) for index, period in enumerate(found.periods) if period]
    measured = f"In {found.steps:,} random steps, {finding}"
    measured += f" These numbers of a goal wrap around: {', '.join(angles)}." if angles else ""
    for first in values["goal_quaternions"] or ():
        measured += f" A quaternion starts at number {first} of a goal."
    chosen = ", ".join(f"{name}={in_words(value)}" for name, value in changes.items())
    return settings.replace(**changes, measured=measured), [measured, f"Sizing chose {chosen}."]


def for_logs(settings: Settings, steps: int, has_tolerance: bool) -> Settings:
    """With data to spare, depth tells apart places that are near and yet far to go between."""
    if steps >= _AMPLE_LOGS:
        choices = _FOR_AMPLE_LOGS | ({} if has_tolerance else {"relative_goals": False})
    else:
        choices = _FOR_FINE_TUNING if settings.is_on("steps") else {}
    return settings.replace(**{n: v for n, v in choices.items() if n in settings.defaulted})


def for_a_flow(settings: Settings, steps: int) -> Settings:
    """On ample logs, chunks go on gaining for three times as long as single actions."""
    if steps < _AMPLE_LOGS or "updates" not in settings.defaulted:
        return settings
    return settings.replace(updates=3 * settings.values()["updates"])


def with_tip(settings: Settings, found: Survey) -> Settings:
    """For learning from logs, which takes the inputs and nothing else."""
    choices: dict[str, Any] = {"repeated_state": found.repeated}
    if found.tip and found.objects.count == 1:
        choices |= {"tip_offset": True, "approach_from": found.tip, "approach_to": found.target}
    return settings.replace(**{n: v for n, v in choices.items() if n in settings.defaulted})


def _may_take_turns(values: dict[str, Any], is_open: Set[str], found: Objects) -> bool:
    is_wanted = "goal_objects" in is_open or values["goal_objects"] == found.count
    return is_wanted and not objects.obstacle(values)


def _for_a_body(
    found: Survey, goal_width: int, horizon: float, rotates: bool, may_stay_dense: bool
) -> tuple[str, dict[str, Any]]:
    """Every action moves the achieved goal, so there is nothing to find."""
    crossing = found.crossing
    finding = (
        f"the achieved goal moved all the time. Goals are about {found.distance:.0f} tolerances "
        f"away, or {crossing:.0f} steps at that pace."
    )
    is_place = goal_width <= 3
    if is_place and crossing > _SLOW:  # The straight way may be barred, so nearness may mislead.
        return finding, _FOR_A_MAZE
    is_near = is_place and found.distance < FAR
    is_small = is_near and crossing < 10
    choices: dict[str, Any] = {
        "steps": 20_000 if is_small else 100_000,
        "learning_starts": 400 if is_small else 1000,
        "closeness_bonus": 0.0 if is_near else 0.7,
        # Noise that shakes the achieved goal by more than its tolerance hides what success is.
        "action_noise": round(float(np.clip(0.25 / found.speed, 0.05, 0.2)), 2),
        "noise_bursts": 0.035,
        **_NOTHING_TO_FIND,
    }
    if is_place:
        return finding, choices
    # A pose takes precision, and a longer horizon than it needs blurs its value.
    choices |= {"hidden": 128, **_FOR_PRECISION}
    horizon = min(max(round(1.5 * crossing), _SHORTEST_HORIZON), horizon)
    if crossing > _SLOW_POSE and may_stay_dense and not rotates:
        # Success is rare, and a dense reward disturbs no object.
        choices |= {"n_step": 3, "sparse_reward": False}
        horizon = min(horizon, max(25, round(crossing / 3)))
    elif crossing > _SLOW_POSE or rotates:
        horizon = min(horizon, max(14, round(crossing / 5)))
        choices |= {
            "n_step": 3,
            "progress_bonus": 0.6,
            "closeness_bonus": 0.35,
            "real_goal_share": 0.4,
            "action_penalty": 0.1,
            "weight_decay": 0.05,
        }
    return finding, choices | {"gamma": 1 - 1 / horizon}


def _for_an_object(found: Survey, horizon: float, limit: int) -> tuple[str, dict[str, Any]]:
    finding = (
        "the achieved goal mostly lay still, like an object that must be found. Goals are about "
        f"{found.distance:.0f} tolerances away."
    )
    choices: dict[str, Any] = {"steps": 100_000 if found.distance < FAR else 200_000}
    if found.settling:  # A bounce may follow the drop.
        choices["settling_steps"] = found.settling + 1
    choices |= {
        "gamma": 1 - 1 / min(horizon, _HANDLING_HORIZON),
        "n_step": 3,
        "progress_bonus": 0.5,
        "goal_jitter": 0.0,
        # A plain critic starts at Q = 0, which is far too low only if a met goal pays more.
        "logistic_critic": found.pays_for_goals,
    }
    if (count := found.objects.count) > 1:
        finding += f" A goal places {count} objects."
        choices |= {
            "steps": count * choices["steps"],
            "goal_objects": count,
            "object_states": found.objects.states,
            "stall_steps": round(0.8 * limit / count),
            "curriculum": "frontier",
            "explore_steps": 0,
            "hidden": 128,
            "learning_rate": 2e-3,
        }
        # It would teach the robot to scatter them, and the lasting approach bonus finds them.
        choices |= {"movement_bonus": 0.0} if found.tip else {}
    if found.tip:
        finding += (
            f" Numbers {found.tip[0]} to {found.tip[-1]} of the observation look like the robot's "
            f"{'tip' if found.target else 'offset from it'}."
        )
        choices |= {"approach_from": found.tip, "approach_to": found.target, "tip_offset": True}
        choices |= {"approach_bonus": 0.7, "carry_bonus": 0.3}
    if found.wrist:
        finding += f" Numbers {in_words(found.wrist)} of an action turn a wrist."
        choices["wrist_actions"] = found.wrist
    return finding, choices
