"""An env's goal task: what the user has declared, and what probing finds for the rest."""

import contextlib
import dataclasses
from typing import Any

import gymnasium as gym
import numpy as np

from afterwit.core.errors import InputError
from afterwit.core.spaces import single_spaces
from afterwit.core.steps import Array, Steps
from afterwit.envs import kitchen, trial
from afterwit.envs.make import AnyEnv, method
from afterwit.envs.robot import then_holding
from afterwit.envs.trial import Trial
from afterwit.goals import probing, sparse
from afterwit.goals.functions import Function, GoalFunction, Rows, agree
from afterwit.goals.geometry import find_quaternions
from afterwit.goals.task import Goals, GoalTask


def goals_of(
    played: Trial, task: GoalTask, notices: list[str], quaternions: tuple[int, ...] | None = None
) -> Goals:
    """`played` holds an env that is between episodes, or an unused one, so no call disturbs it."""
    env, steps, tolerance = played.env, played.steps, None
    task = for_known_env(task, env)
    examples, width = probing.examples_from(steps), played.spaces.goal_width
    if task.tolerance:
        if np.size(task.tolerance) not in (1, width):
            raise InputError(f"tolerance has {np.size(task.tolerance)} numbers, a goal {width}.")
        if quaternions:
            raise InputError("A tolerance is a plain distance, so goal_quaternions must be empty.")
        tolerance, quaternions = np.full(width, task.tolerance, np.float32), ()
    elif quaternions is None:
        quaternions = find_quaternions(np.r_[examples.achieved, examples.desired])

    if task.reward:
        reward = _function(env, "reward", task.reward, examples)
        goals = probing.probe(reward, examples, tolerance, notices, quaternions)
        goals.overrides_reward = True
        if tolerance is not None and goals.is_dense:
            goals = sparse.SparseForm(goals, Rows.of(steps), tolerance)
        elif tolerance is not None and goals.tolerance is None:
            notices.append("The task's reward is learned as it is, with no use for its tolerance.")
    elif tolerance is not None:
        paid = _reward_for_other_terms(env, examples, tolerance, notices, task.has_goals)
        goals = sparse.SparseForm(paid, Rows.of(steps), tolerance)
    else:
        goals = probing.probe(_compute_reward(env, examples), examples, None, notices, quaternions)
        goals.overrides_reward = task.has_goals  # step() may pay for other goals than those.
        if not task.terminated and (function := method(env, "compute_terminated")):
            probing.probe_termination(goals, function, examples)

    if task.terminated:
        goals.terminated = _function(env, "terminated", task.terminated, examples)
        goals.functions.append(goals.terminated)
        goals.ends_at_goal = bool(goals.terminated(probing.shifted(goals, np.zeros((1, width))))[0])
        goals.overrides_termination = True
    goals.note_slow_calls()
    return goals


def play_for(
    task: GoalTask | None, env: AnyEnv, seed: int, episodes: int, length: int, **options: Any
) -> Trial:
    """Plays a trial. A compute_reward that the task needs must not depend on hidden state."""
    if task is None or for_known_env(task, env).reward or task.tolerance:
        return trial.play(env, seed, episodes, length, **options)
    asked: list[tuple[GoalFunction, Rows, Array]] = []

    def ask(episode: Steps) -> None:
        examples = probing.examples_from(episode)
        reward = _compute_reward(env, examples)
        asked.append((reward, examples, reward.row_by_row(examples)))

    played = trial.play(env, seed, episodes, length, after_episode=ask, **options)
    with then_holding(one := trial.first_env(env, played.spaces.action_mask)):
        one.reset([0], played.seeds[:1])
    for reward, examples, before in asked:
        if not agree(reward.row_by_row(examples), before).all():
            raise InputError(
                "compute_reward() gave different rewards for the same arguments, so it depends on "
                "hidden state or on chance. Hindsight asks it long after the step: put all that "
                "it needs in the goals or in the step's info."
            )
    return played


def for_known_env(task: GoalTask, env: AnyEnv) -> GoalTask:
    if task.reward or task.tolerance or not kitchen.is_kitchen(env):
        return task
    known = kitchen.task(env)
    return dataclasses.replace(
        task, reward=known.reward, terminated=task.terminated or known.terminated
    )


def _reward_for_other_terms(
    env: AnyEnv, examples: Rows, tolerance: Array, notices: list[str], is_declared: bool
) -> Goals:
    """Only a sound compute_reward can tell the goal's term from the rest of what step() pays."""
    if not is_declared:  # Or it is about other goals, if any.
        with contextlib.suppress(InputError):
            return probing.probe(_compute_reward(env, examples), examples, tolerance, notices)
        notices.append(
            "The env has no usable compute_reward(), so the learner gets 0 within the tolerance, "
            "-1 elsewhere, and nothing of what step() pays."
        )
    reward = _function(
        env, "reward", lambda a, d, _: sparse.within(tolerance, a, d) - 1.0, examples
    )
    return Goals(reward.space, reward, [reward], examples.at([0]), notices, overrides_reward=True)


def _compute_reward(env: AnyEnv, examples: Rows) -> GoalFunction:
    if (function := method(env, "compute_reward")) is None:
        raise InputError(
            "Hindsight needs the env's compute_reward(achieved_goal, desired_goal, info), and this "
            "env has none. Add one, or say what a goal is worth with --tolerance or --task."
        )
    is_pen = getattr(env.unwrapped, "ignore_z_target_rotation", False)
    return _function(
        env, "compute_reward", function, examples, *[_pen_reward(env)] if is_pen else []
    )


def _function(
    env: AnyEnv, name: str, function: Function, examples: Rows, *batched: Function
) -> GoalFunction:
    space = single_spaces(env)[0]["desired_goal"]
    try:
        return GoalFunction(name, function, space, examples, batched)
    except InputError:
        layer: Any = env
        while isinstance(layer, gym.Wrapper):
            if isinstance(layer, gym.wrappers.FrameStackObservation):
                raise InputError(
                    f"FrameStackObservation stacks the goals too, which {name}() cannot take. "
                    f"Remove that wrapper and pass --frame-stack {layer.stack_size}, which stacks "
                    "the same frames and stores each once."
                ) from None
            layer = layer.env
        raise


def _pen_reward(env: AnyEnv) -> Function:
    """The reward of the HandManipulatePen tasks for a batch, which the stock env gets wrong."""
    from gymnasium_robotics.utils.rotations import euler2quat, quat2euler

    # Not copy.copy(env), which would build another simulation.
    task: Any = object.__new__(type(env.unwrapped))
    vars(task).update(vars(env.unwrapped), ignore_z_target_rotation=False)

    def reward(achieved: Array, desired: Array, info: Any) -> Any:
        angles = quat2euler(achieved[:, 3:])
        angles[:, 2] = quat2euler(desired[:, 3:])[:, 2]
        achieved[:, 3:] = euler2quat(angles)
        return task.compute_reward(achieved, desired, info)

    return reward
