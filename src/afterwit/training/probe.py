"""The first step of building a run: all that must be asked of the env, or played in it."""

import dataclasses
from typing import Any

import gymnasium as gym
import numpy as np

from afterwit.additions import batch_norm, hidden_goals, survey
from afterwit.additions.features import FeatureSettings
from afterwit.additions.logged_goals import ExactGoals
from afterwit.additions.survey import Survey
from afterwit.algorithms.learner import Learner
from afterwit.core.errors import InputError
from afterwit.core.rules import SPARSE
from afterwit.core.settings import Settings
from afterwit.core.spaces import Spaces, single_spaces
from afterwit.core.spaces.goals import flat_goal_space
from afterwit.core.steps import Steps
from afterwit.data import faults
from afterwit.data.dataset import INFOS, Dataset
from afterwit.envs import jax_names, masks, trial
from afterwit.envs.games.retro import is_retro
from afterwit.envs.goals import for_known_env, goals_of, play_for
from afterwit.envs.make import AnyEnv, method, time_limit
from afterwit.envs.trial import Trial
from afterwit.goals import probing, sparse
from afterwit.goals.functions import Rows
from afterwit.goals.task import Goals, GoalSettings, GoalTask
from afterwit.networks import heads
from afterwit.ranks.group import Group

_TRIAL_LENGTH = 3
_TRIAL_EPISODES, _FEW_EPISODES = 8, 2  # A robot is slow to reset.
_UNTIL_A_FALL = 4, 150  # Episodes, and the most steps of each.


@dataclasses.dataclass
class Probe:
    env: AnyEnv
    spaces: Spaces
    time_limit: int | None
    vector_size: int | None  # If the env is a vector.
    is_robot: bool  # A single instance.
    played: Trial | None = None
    goals: Goals | None = None  # Unless nothing is relabelled or shaped.
    about_goals: list[str] = dataclasses.field(default_factory=list)  # Of their sparse form.
    survey: Survey | None = None
    may_fall: bool = True  # Unless random play was seen to end no episode early.
    episodes: list[Steps] = dataclasses.field(default_factory=list)  # All that it has played.

    @property
    def facts(self) -> dict[str, Any]:
        """For the needs of settings."""
        spaces = self.spaces
        return {
            "has_goals": spaces.goal_shape is not None,
            "has_images": spaces.images,
            "has_numbers": spaces.state or spaces.goal_shape is not None,
            "has_discrete_actions": spaces.discrete_actions,
            "is_vector": self.vector_size,
            "is_robot": self.is_robot,
            "is_retro": is_retro(self.env),
        }

    @property
    def starts_with_a_cue(self) -> bool:
        """Whether some number of the observation is blank, but for an episode's first."""
        if not self.played:
            return False
        steps = self.played.steps
        now, then = (np.hstack(seen[:3]) for seen in (steps.observation, steps.next_observation))
        return bool(((np.ptp(then, axis=0) == 0) & (np.ptp(now, axis=0) > 0)).any())

    @property
    def hides_goals(self) -> bool:
        return bool(self.goals and self.played and hidden_goals.are_hidden(self.played.episodes))


def probe(
    env: AnyEnv,
    is_instance: bool,
    learner: Learner,
    settings: Settings,
    group: Group,
    notices: list[str],
) -> Probe:
    """It goes by the settings as they were given, with nothing automatic filled in."""
    size = env.num_envs if isinstance(env, gym.vector.VectorEnv) else None
    spaces, value = Spaces.of(env, masks.source(settings)), settings.values().get
    found = Probe(env, spaces, time_limit(env), size, is_instance and not size)
    own, data = settings.get(GoalSettings), value("data")
    task, has_goals = own.declared() if own else GoalTask(), spaces.goal_shape is not None
    relabels, is_declared = (
        settings.is_on("hindsight"),
        task != GoalTask() or value("sparse_reward"),
    )
    _require_fit(found, learner, relabels, bool(is_declared), data)
    settings[FeatureSettings].require_widths(spaces)

    unused = settings.knowing(**found.facts).unused()
    additions = [name for name in settings.needing(SPARSE) if name not in unused]
    if data:
        task = for_known_env(task, env)
        is_judged = bool(task.reward or task.tolerance or method(env, "compute_reward"))
        is_judged &= has_goals and bool(own or additions)
    else:
        is_judged = has_goals and bool(
            relabels or (own and value("demos")) or additions or is_declared
        )
    looks = spaces.images and value("image_units") is None and not settings.is_on("preprocess")
    if learner.on_policy and not (data or is_judged or looks):
        return found

    found.played = played = play_for(
        task if is_judged else None,
        env,
        # The seeds of a JAX env then find the same constants, and so share one compiled program.
        0 if jax_names.behind(env) else value("seed", 0),
        _FEW_EPISODES if found.is_robot or data else _TRIAL_EPISODES,
        _TRIAL_LENGTH,
        mask=spaces.action_mask,
    )
    found.episodes += played.episodes
    if is_judged:
        said = [] if data else notices  # Most tell of step()'s rewards, which logs do without.
        found.goals = goals_of(played, task, said, settings[FeatureSettings].goal_quaternions)
    if data:
        found.goals = _for_logs(found, played, task, data, relabels or not own, notices)
    elif found.goals and own and (own.sparse_reward or (own.sparse_reward is None and additions)):
        before = len(notices)
        found.goals = sparse.learned_form(found.goals, played.steps, own.first_threshold)
        found.about_goals = notices[before:]
    if batch_norm.asks_about_falls(settings, spaces) and not found.is_robot:
        falls = group.leads and trial.play(env, 0, *_UNTIL_A_FALL).steps.terminated.any()
        found.may_fall = group.gather(bool(falls))[0]
    # A resumed run, or one from a params.json, has all its settings. Logs need only the tip.
    is_wanted = bool("measured" in settings.defaulted and value("sizing"))
    is_wanted |= bool(data and "tip_offset" in settings.defaulted and not found.is_robot)
    if own and is_wanted and found.goals and found.goals.tolerance is not None:
        more = survey.play(env, found.is_robot) if group.leads else None
        surveyed = survey.survey(more, found.goals, settings[FeatureSettings]) if more else None
        found.survey = group.gather(surveyed)[0]
        found.episodes += more.episodes if more else []
    return found


def _require_fit(
    found: Probe, learner: Learner, relabels: bool, is_declared: bool, data: Dataset | None
) -> None:
    spaces, actions = found.spaces, single_spaces(found.env)[1]
    if spaces.goal_shape is None and relabels:
        raise InputError(
            "Hindsight needs a goal env, whose observations are dicts with achieved_goal and "
            "desired_goal. Declare them with --achieved-goal and --desired-goal, or train ddpg, "
            "td3, sac, tqc or dqn without it on this one."
        )
    if spaces.goal_shape is None and is_declared:
        raise InputError(
            "task, tolerance and sparse_reward need a goal env, whose observations are dicts "
            "with achieved_goal and desired_goal. Declare them with --achieved-goal and "
            "--desired-goal."
        )
    is_fit = spaces.has_real_actions or (data and spaces.discrete_actions)
    if learner.head in heads.BOUNDED and not is_fit:
        raise InputError(
            f"iql needs real or discrete actions, not {actions}; try bc."
            if data
            else f"her, ddpg, td3, sac and tqc need continuous actions, not {actions}; "
            "try dqn, which also takes hindsight, or ppo."
        )
    if not (learner.on_policy or learner.head in heads.BOUNDED or len(spaces.action_classes) == 1):
        raise InputError(
            f"dqn learns a Q for each action, so it needs Discrete actions, "
            f"not {actions}; try ppo, or for continuous ones sac."
        )
    if data and spaces.mask_width:
        raise InputError("Logged data has no action masks; set action_mask to none.")
    if data and spaces.goal_shape is not None and not (relabels or faults.has_real_goals(data)):
        raise InputError("The data has no desired goals, so it needs hindsight to give it some.")


def _for_logs(
    found: Probe, played: Trial, task: GoalTask, data: Dataset, may_match: bool, notices: list[str]
) -> Goals | None:
    """What a goal is worth: what the user says, or the env's compute_reward, or an exact match."""
    if goals := found.goals:
        notices += [notice for notice in goals.notices if "row by row" in notice]
        if INFOS not in data.columns and probing.depends_on_info(goals, Rows.of(played.steps)):
            raise InputError(
                "The reward reads each step's info, and the data has none. Give a tolerance, or a "
                "task whose reward needs only the goals."
            )
        return goals
    if task.terminated:
        raise InputError("A task's terminated needs a reward or a tolerance beside it.")
    if found.spaces.goal_shape is not None and may_match:
        space = flat_goal_space(single_spaces(found.env)[0]["desired_goal"])
        return ExactGoals(space, Rows.of(played.steps).at([0]), notices)
    return None
