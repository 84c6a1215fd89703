"""Checks of a goal env's reward function, and of what hindsight can learn from it."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from afterwit.additions.movement import LEAST_MOVE
from afterwit.core.spaces.parts import places
from afterwit.core.steps import Steps
from afterwit.envs.goals import play_for
from afterwit.envs.trial import Trial
from afterwit.goals.functions import agree
from afterwit.goals.task import Goals, GoalTask
from afterwit.tools.check.findings import Said

_SHORT = 20  # Steps of an episode that is played to look for hidden state.
_SETTLING = 30  # The most steps in which an object drops into place.
_STILL = 1e-5  # The most that a resting number changes in a step, in its range or else in units.
_KINDS = (
    "Always moving, like a robot or its tip",
    "Moving at times, like an object",
    "Set at each reset, like a goal or an object that nothing touched",
)
_REST = 4  # Steps without a move. A fall starts, and a bounce turns, in fewer.


def check_batches(goals: Goals, played: Trial) -> Said:
    for episode in played.episodes:
        goals.score(episode)
    reward = goals.functions[0]
    if reward.is_replaced:
        return "ok", "compute_reward() is wrong for a batch, so a corrected form of it is used."
    if reward.batches_with is None:
        return (
            "warning",
            f"{reward.name}() fails on a batch, or gives other values than for single rows. It "
            "will be called row by row, which is right but slow; use axis=-1 and [..., i].",
        )
    return "ok", f"{reward.name}() agrees with single rows, given {reward.batches_with}."


def check_hidden_state(task: GoalTask, played: Trial, is_instance: bool, seconds: float) -> Said:
    if task.reward or task.tolerance:
        return "skipped", "The task is declared."
    play_for(
        task,
        played.env,
        1,
        2 if is_instance else 4,
        _SHORT,
        seconds=seconds,
        mask=played.spaces.action_mask,
    )
    return "ok", "compute_reward() depends on its arguments alone."


def check_reward(goals: Goals, played: Trial) -> Iterator[Said]:
    if goals.is_dense:
        yield (
            "ok",
            "It is dense, so her learns its sparse form; --tolerance says where a goal ends.",
        )
    elif goals.tolerance is None:
        yield "ok", "It is not sparse, so the additions that need a tolerance are switched off."
    else:
        levels = (
            f"{goals.hit:g} within {goals.tolerance.min():.3g} of the goal, else {goals.miss:g}"
        )
        yield "ok", f"It is sparse: {levels}."
    if goals.original.overrides_reward:
        yield "ok", "The learner gets the declared task's reward, and the logs what step() pays."
        return
    steps = played.steps
    computed = np.concatenate([goals.original.score(episode)[2] for episode in played.episodes])
    differs = ~agree(steps.reward, computed)
    if (rows := np.flatnonzero(differs & ~steps.terminated)).size:
        yield (
            "warning",
            f"step() and compute_reward() differ on {rows.size} of {len(differs)} steps, such as "
            f"{steps.reward[rows[0]]:g} against {computed[rows[0]]:g}. Hindsight keeps the "
            "difference under any goal, which is right only if no goal changes it; otherwise make "
            "step() return compute_reward(), and give a wrapper that rescales it its own.",
        )
    elif differs.any():
        yield "ok", "step() pays what compute_reward() says, but for a penalty or bonus at the end."
    else:
        yield "ok", "step() pays what compute_reward() says."


def check_movement(goals: Goals | None, played: Trial) -> Said:
    tolerance = goals.tolerance if goals else None
    spread = np.ptp(played.steps.observation.desired_goal, axis=0).max()
    least = spread / 1000 if tolerance is None else tolerance * LEAST_MOVE
    moved = sum(_was_moved(episode, least) for episode in played.episodes)
    said = f"Random play moved the achieved goal in {moved} of {len(played.episodes)} episodes."
    if moved:
        return "ok", said
    return (
        "warning",
        f"{said} Hindsight learns only from those that do: see that achieved_goal is updated, "
        "or start some episodes next to the object.",
    )


def suggest_goals(played: Trial) -> str | None:
    """For an ordinary env: the slices of its observation, by how they move under random play."""
    starts = np.array([episode.observation.state[0] for episode in played.episodes])
    changes = np.concatenate([_changes(episode) for episode in played.episodes])
    share = (changes > _STILL * np.ptp(played.steps.observation.state, axis=0).clip(min=1)).mean(0)
    kinds = np.select([share > 0.5, share > 0, np.ptp(starts, axis=0) > 0], range(3), -1)
    found: list[list[str]] = [[] for _ in _KINDS]
    for part, at in places(played.spaces.state).items():
        is_plain = len(part.shape) == 1 and len(part.path) < 2 and not part.classes
        for kind, run in itertools.groupby(range(part.width) if is_plain else (), kinds[at].item):
            span = f"{(indices := list(run))[0]}:{indices[-1] + 1}"
            key = part.key if len(indices) == part.width else f"{part.key}[{span}]"
            if kind >= 0:
                found[kind].append(key if part.path else span)
    lines = [f"{kind}: {', '.join(own)}." for kind, own in zip(_KINDS, found, strict=True) if own]
    hint = "For her, name --achieved-goal, --desired-goal and --tolerance."
    return " ".join([hint, *lines]) if lines else None


def _changes(episode: Steps) -> Any:
    """After the first steps, in which objects drop into place."""
    changes = np.abs(episode.next_observation.state - episode.observation.state)
    return changes[min(_SETTLING, len(changes) // 4) :]


def _was_moved(episode: Steps, least: Any) -> bool:
    """A move that begins with the episode and then stops for good is an object that settles."""
    change = episode.next_observation.achieved_goal - episode.observation.achieved_goal
    moves = np.flatnonzero((np.abs(change) > least).any(axis=1))
    rests = np.diff([-1, *moves, len(change)]) > _REST
    return bool(moves.size and (rests[:-1].any() or not rests[-1] or moves[-1] >= _SETTLING))
