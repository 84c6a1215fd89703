"""Whether an env will train, and how to fix it if not."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import gymnasium as gym

from afterwit.additions import hidden_goals
from afterwit.config.run_settings import RunSettings
from afterwit.core.errors import Error, InputError
from afterwit.core.settings import build
from afterwit.core.spaces import Spaces, limits
from afterwit.drivers.offline import DataSettings
from afterwit.envs import masks, trial
from afterwit.envs.goals import for_known_env, goals_of
from afterwit.envs.make import EnvLike, EnvSource, located
from afterwit.envs.view import View, tip_indices
from afterwit.goals.task import GoalSettings, GoalTask
from afterwit.replay.episodes import LONGEST_PIECE
from afterwit.tools.check.data import check_data
from afterwit.tools.check.episodes import (
    check_seeding,
    check_speed,
    check_success,
    check_termination,
    fail_fast_warning,
    with_whole_episodes,
)
from afterwit.tools.check.findings import Checkup as Checkup
from afterwit.tools.check.findings import Finding, Said
from afterwit.tools.check.goals import (
    check_batches,
    check_hidden_state,
    check_movement,
    check_reward,
    suggest_goals,
)
from afterwit.tools.check.observations import check_inputs, check_observations, check_spaces
from afterwit.training import robots

_EPISODES, _EPISODES_OF_AN_INSTANCE = 40, 2
_SECONDS = 3.0


def check(
    env: EnvLike | None = None,
    *,
    data: Any = None,
    env_kwargs: Mapping[str, Any] | None = None,
    task: GoalTask | str | None = None,
    tolerance: float | Sequence[float] | None = None,
    achieved_goal: Any = None,
    desired_goal: Any = None,
    tip: Any = None,
    success_key: str | None = None,
    observation_keys: Sequence[str] | str = (),
    control_rate: float | None = None,
    max_action_change: float | Sequence[float] | None = None,
    rest_action: Sequence[float] | str = (),
) -> Checkup:
    """Plays an env at random for a few seconds. An instance gets no copy and no action twice.

    Args:
        env: A Gymnasium id, a function that returns a new env, or one env.
        data: Logged episodes, as `train` takes them. They are checked in place of the env, and
            against its spaces if it is given.
        env_kwargs: Arguments for `gymnasium.make`.
        task: A `GoalTask`, or one named as module:name.
        tolerance: The distance within which a goal is met.
        achieved_goal: Where an ordinary env has it, as for `train`.
        desired_goal: The same, or a constant.
        tip: Where the observation has the robot's tip.
        success_key: The key of the env's success flag in its info.
        observation_keys: The only parts of the observation to use, as for `train`.
        control_rate: Steps a second. An id or a function is then built once, as a robot.
        max_action_change: The most that an action may differ from the last, as for `train`.
        rest_action: The action that the checks start from and stay near.
    """
    given = {"achieved_goal": achieved_goal, "desired_goal": desired_goal, "tip": tip}
    declared = build(GoalSettings, given | {"task": task, "tolerance": tolerance}).declared()
    if data is not None and declared != GoalTask():
        raise InputError("task and tolerance are checked on an env; leave data out.")
    moving = {"max_action_change": max_action_change, "rest_action": rest_action}
    own = build(
        RunSettings, moving | {"observation_keys": observation_keys, "control_rate": control_rate}
    )
    keys = own.observation_keys
    if env is None:
        if data is None or env_kwargs:
            raise InputError("check needs an env, or data and no env_kwargs.")
        return Checkup(tuple(check_data(DataSettings(data).data, None, keys)))
    source = EnvSource(env, env_kwargs or {})
    if data is None:
        with contextlib.ExitStack() as stack:
            source = robots.opened(stack, source, own.control_rate, recovers=False)
            limit = limits.among(vars(own))
            if isinstance(source.env, gym.Env) and own.max_action_change != 0:
                with contextlib.suppress(InputError):  # The check of its spaces says why.
                    limit = limits.for_a_robot(Spaces.of(source.make())) | limit
            view = View(1, success_key, source.places(declared), observation_keys=keys, limit=limit)
            return _check_env(source.viewed(view), declared)
    with source.opened() as one:
        return Checkup(tuple(check_data(DataSettings(data).data, one, keys)))


def _check_env(source: EnvSource, declared: GoalTask) -> Checkup:
    findings = list[Finding]()

    @contextlib.contextmanager
    def topic(name: str) -> Iterator[list[Said]]:
        said: list[Said] = []
        try:
            yield said
        except Exception as error:
            ours = isinstance(error, Error)
            said.append(("failure", str(error) if ours else f"The env raised {located(error)}."))
        findings.extend(Finding(name, *one) for one in said)

    with source.opened() as one:
        played, goals, declared = None, None, for_known_env(declared, one)
        with topic("spaces") as said:
            said += check_spaces(one)
            episodes = _EPISODES_OF_AN_INSTANCE if source.is_instance else _EPISODES
            mask = masks.find(one, None, may_step=True)
            trial.play(one, 2, 1, 1, mask=mask)  # A first step may compile for many seconds.
            played = trial.play(one, 0, episodes, LONGEST_PIECE, seconds=_SECONDS, mask=mask)
            played = played if source.is_instance else with_whole_episodes(played)
            said += check_observations(played)
        if played is None:
            return Checkup(tuple(findings))
        with topic("seeding") as said:
            said.append(check_seeding(played, source.is_instance))
        with topic("inputs") as said:
            said += check_inputs(played)
        if hidden_goals.are_hidden(played.episodes):
            episodes_with_goals = list(map(hidden_goals.with_first_goal, played.episodes))
            played = dataclasses.replace(played, episodes=episodes_with_goals)
        if played.spaces.goal_shape is not None:
            with topic("batches") as said:
                goals = goals_of(played, declared, [])
                said.append(check_batches(goals, played))
            if declared.tip:
                with topic("tip") as said:
                    indices = tip_indices(declared, one, played.spaces)["approach_from"]
                    said.append(("ok", f"It is numbers {indices} of the flat state."))
            with topic("hidden state") as said:
                said.append(check_hidden_state(declared, played, source.is_instance, _SECONDS))
        elif declared != GoalTask():
            findings.append(Finding("spaces", "failure", "A task or tolerance needs a goal env."))
        elif suggestion := suggest_goals(played):
            findings.append(Finding("goals", "ok", suggestion))
        if goals:
            with topic("reward") as said:
                said += check_reward(goals, played)
        with topic("termination") as said:
            if warning := fail_fast_warning(played, has_goals=played.spaces.goal_shape is not None):
                said.append(("warning", warning))
            said.append(check_termination(goals, played))
        with topic("success") as said:
            said.append(check_success(played))
        if played.spaces.goal_shape is not None:
            with topic("movement") as said:
                said.append(check_movement(goals, played))
        with topic("speed") as said:
            said.append(check_speed(played))
    return Checkup(tuple(findings))
