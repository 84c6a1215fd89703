"""Resolving the settings of a run on logged data, and building its driver."""

import dataclasses
from typing import Any

import gymnasium as gym
import numpy as np

from afterwit.additions import assembly, cameras, goal_choice
from afterwit.additions.logged_goals import (
    ExactGoals,
    LoggedGoalSettings,
    NearAndFarGoals,
    PaidByTask,
)
from afterwit.algorithms.bc import BC, BCSettings
from afterwit.algorithms.her import HindsightSettings
from afterwit.algorithms.learner import Learner
from afterwit.config import networks, off_policy, senses
from afterwit.config.run_settings import RunSettings
from afterwit.core import code, seeds
from afterwit.core.errors import InputError
from afterwit.core.settings import Settings, setting
from afterwit.core.spaces import Spaces, single_spaces
from afterwit.core.spaces.goals import flat_goal_space
from afterwit.core.steps import Steps
from afterwit.data import faults
from afterwit.data.dataset import INFOS, REWARDS, Dataset, chunks
from afterwit.drivers.driver import Driver
from afterwit.drivers.exploration import ActionNoise, NoiseSettings
from afterwit.drivers.off_policy import OffPolicySettings
from afterwit.drivers.offline import (
    DataSettings,
    LoggedCloning,
    LoggedExamples,
    OfflineDriver,
    OfflineSettings,
    WithLogs,
)
from afterwit.envs import masks
from afterwit.envs.goals import for_known_env, play_for
from afterwit.envs.make import AnyEnv, method, time_limit
from afterwit.envs.trial import Trial
from afterwit.goals.functions import Rows
from afterwit.goals.outcomes import Outcomes
from afterwit.goals.task import Goals, GoalSettings, GoalTask
from afterwit.ranks.group import Group
from afterwit.replay import logged
from afterwit.replay.buffer import ReplayBuffer, ReplaySettings
from afterwit.replay.episodes import LONGEST_PIECE
from afterwit.replay.logged import Logged, Logs

DEFAULTS = {
    "magnify_inputs": True,
    "updates": 50_000,
    "learning_rate": 1e-3,
    "schedule": "constant",
    "weight_decay": 0.05,
    "num_envs": 2,
    "learning_starts": 500,
    "updates_per_step": 2.0,
    "hindsight_ratio": 2,
    "random_actions": 0.0,
}
LACKS = frozenset(
    {"value_network", "initial_deviation", "warm_up_noise", "reward_scale", "scale_values"}
    | {"moments_from", "sparse_reward", "first_threshold"}
)
_TRIAL_EPISODES, _TRIAL_LENGTH = 2, 3
_HORIZONS, _N_STEPS = (20, 200), (2, 50)  # An automatic n_step grows with 1 / (1 - gamma).
_HELD_OUT_WITHOUT_TESTS = 0.1


@dataclasses.dataclass(frozen=True)
class OfflineRunSettings(RunSettings):
    """The run: budget, tests, logs and saving"""

    steps: int = setting(0, "Env steps of fine-tuning, after the updates on the data.", least=0)
    eval_interval: int = setting(
        5000,
        "Updates on the data, and then env steps, between tests and rows of the logs.",
        least=1,
    )


def build(
    learner: Learner,
    settings: Settings,
    env: AnyEnv,
    is_instance: bool,
    notices: list[str],
    group: Group,
) -> tuple[Driver, Settings]:
    """By now the settings hold the data itself, which `training/logged_data.py` has read."""
    spaces, data = Spaces.of(env), settings[DataSettings].data
    if not spaces.has_real_actions:
        raise InputError(f"iql needs continuous actions, not {single_spaces(env)[1]}; try bc.")
    is_instance &= not isinstance(env, gym.vector.VectorEnv)
    settings = networks.resolve(senses.for_env(settings, learner, env), learner, spaces, notices)
    settings = off_policy.for_episodes(settings, env, is_instance)
    settings, goals, played = _probe(settings, env, data, notices)
    if goals is None and REWARDS not in data.columns:
        raise InputError("The data has no rewards, so iql needs hindsight to pay for its steps.")
    if isinstance(env, gym.vector.VectorEnv):
        settings = off_policy.for_a_vector(settings, env.num_envs)
    settings = _for_learning(
        senses.for_replay(off_policy.for_inputs(settings, played), spaces), goals
    )

    learner = networks.bind(learner, settings, spaces, goals, group)
    training, held_out = _buffers(
        learner, settings, goals, settings[OfflineSettings].validation_share
    )
    size = max(group.share(settings[ReplaySettings].buffer_size), LONGEST_PIECE + 1)
    buffer = _buffer(WithLogs, learner, settings.replace(buffer_size=size), goals)
    buffer.logged = training
    if isinstance(training, PaidByTask):
        buffer.scale = training.scale
    else:
        buffer.outcomes = training.outcomes
    envs = group.share(settings[OffPolicySettings].num_envs)
    noise = ActionNoise(settings[NoiseSettings], envs, spaces.action_width, group)
    driver = OfflineDriver(learner, buffer, held_out, noise, settings[RunSettings].seed, group)
    driver.one_episode = is_instance
    return driver, settings


def build_cloning(
    learner: BC, settings: Settings, env: AnyEnv, notices: list[str], group: Group
) -> tuple[Driver, Settings]:
    spaces, data = Spaces.of(env, masks.source(settings)), settings[DataSettings].data
    if spaces.mask_width:
        raise InputError("Logged data has no action masks; set action_mask to none.")
    settings, goals, _ = _probe(settings, env, data, notices)
    bound = networks.bind(learner, settings, spaces, goals, group)
    assert isinstance(bound, BC)
    # Goals lie as far ahead as iql's would, and never in other episodes.
    records = ReplaySettings, HindsightSettings, LoggedGoalSettings, DataSettings, RunSettings
    own = {
        name: settings.values()[name] for name in ("hindsight", "hindsight_ratio", "data", "seed")
    }
    gamma = 1 - 1 / max(2, time_limit(env) or LONGEST_PIECE // 2)
    sampling = Settings(records, own | {"gamma": gamma, "n_step": 1, "random_goal_share": 0})
    buffers = _buffers(bound, sampling, goals, settings[BCSettings].validation_share)
    seed = settings[RunSettings].seed
    return LoggedCloning(bound, LoggedExamples(*buffers), seed, group), settings


def _probe(
    settings: Settings, env: AnyEnv, data: Dataset, notices: list[str]
) -> tuple[Settings, Goals | None, Trial]:
    """What a goal is worth: what the user says, or the env's compute_reward, or an exact match."""
    own, idle, spaces = settings.get(GoalSettings), settings.mark_idle, Spaces.of(env)
    task = for_known_env(own.declared() if own else GoalTask(), env)
    has_goals, relabels = spaces.goal_shape is not None, _relabels(settings)
    if (relabels or task != GoalTask()) and not has_goals:
        raise InputError("hindsight, task and tolerance need goals, and this env gives none.")
    if has_goals and not relabels and not faults.has_real_goals(data):
        raise InputError("The data has no desired goals, so it needs hindsight to give it some.")
    is_judged = bool(task.reward or task.tolerance or method(env, "compute_reward"))
    is_judged &= has_goals and bool(own or settings.values()["goal_direction"])
    seed = settings[RunSettings].seed
    played = play_for(task if is_judged else None, env, seed, _TRIAL_EPISODES, _TRIAL_LENGTH)
    goals: Goals | None = None
    if is_judged:
        said: list[str] = []  # They tell of step()'s rewards, which are not learned from.
        settings, goals = off_policy.probed_goals(settings, played, task, said)
        notices += [notice for notice in said if "row by row" in notice]
        if goals.reads_info and INFOS not in data.columns:
            notices.append(
                "The reward may read info, and the data has none, so one stands for all."
            )
    elif task.terminated:
        raise InputError("A task's terminated needs a reward or a tolerance beside it.")
    elif has_goals and (relabels or not own):
        space = flat_goal_space(single_spaces(env)[0]["desired_goal"])
        goals = ExactGoals(space, Rows.of(played.steps).at([0]), notices)
    if goals is None or goals.tolerance is None or settings.values()["goal_images"]:
        idle("it needs goals with a tolerance", "goal_direction")
        settings = settings.replace(goal_direction=False)
    if not relabels or code.is_function(settings[HindsightSettings].hindsight):
        idle("hindsight is none or your own", "random_goal_share")
    if relabels and (not faults.has_real_goals(data) and not (own and settings[RunSettings].steps)):
        idle("the data has no goals of its own", "hindsight_ratio")
    return settings.replace(**{"tolerance": task.tolerance} if own else {}), goals, played


def _relabels(settings: Settings) -> bool:
    return settings[HindsightSettings].hindsight != "none"


def _for_learning(settings: Settings, goals: Goals | None) -> Settings:
    run = settings[RunSettings]
    if "n_step" in settings.defaulted:
        horizon = 1 / (1 - (settings[ReplaySettings].gamma or 0)) if goals else 0
        n_step = round(float(np.interp(horizon, _HORIZONS, _N_STEPS))) if goals else 1
        settings = settings.replace(n_step=n_step)
    if settings[OfflineSettings].validation_share is None:
        settings = settings.replace(
            validation_share=_HELD_OUT_WITHOUT_TESTS * (not run.eval_episodes)
        )
    if not run.steps:
        of_fine_tuning = {**vars(settings[NoiseSettings]), **vars(settings[OffPolicySettings])}
        del of_fine_tuning["batch_size"]
        settings.mark_idle("steps is 0", *of_fine_tuning, "data_share", "buffer_size")
    return settings


def _buffers(
    learner: Learner, settings: Settings, goals: Goals | None, share: float | None
) -> tuple[Any, Any]:
    """Of the episodes to train on, and of those that are held out."""
    data, preprocessor = settings[DataSettings].data, learner.network.preprocessor
    rng = seeds.generator(settings[RunSettings].seed, seeds.Use.PROBE)
    settings, buffers = settings.replace(buffer_size=LONGEST_PIECE + 1), []
    for episodes in logged.split(data, share or 0, rng):
        logs = Logs(data, episodes, preprocessor.spaces, preprocessor.compress)
        buffers.append(buffer := _buffer(Logged, learner, settings, goals, logs=logs))
        if goals:
            buffer.has_real_goals, buffer.has_infos = (
                faults.has_real_goals(data),
                INFOS in data.columns,
            )
            buffer.scale = buffers[0].measured_scale()
    if not goals and REWARDS in data.columns:
        _note_rewards(buffers[0].outcomes, data)
    return buffers[0], buffers[1]


def _buffer(
    storage: type[ReplayBuffer],
    learner: Learner,
    settings: Settings,
    goals: Goals | None,
    **more: Any,
) -> Any:
    preprocessor, value = learner.network.preprocessor, settings.values().get
    more |= {"goals": goals} if goals else {"outcomes": Outcomes(None)}
    more |= {"preprocessor": preprocessor} if value("image_shift") else {}
    is_own = code.is_function(value("hindsight"))
    parts = {
        storage: True,
        cameras.RandomShifts: value("image_shift"),
        goal_choice.UsersGoals: goals and is_own,
        NearAndFarGoals: goals and not is_own,
    }
    return assembly.composed(PaidByTask if goals else ReplayBuffer, parts)(
        settings=settings,
        like=preprocessor.compress(preprocessor.spaces.zeros()),
        action_width=preprocessor.spaces.action_width,
        frames=preprocessor.frames,
        **more,
    )


def _note_rewards(outcomes: Outcomes, data: Dataset) -> None:
    """Their range bounds the values. An episode's last row holds no step."""
    rewards, lasts, endings = data.columns[REWARDS], data.lasts, data.lasts[data.terminated] - 1
    for part in chunks(rewards):
        rows = np.setdiff1d(np.arange(part.start, part.stop), lasts, assume_unique=True)
        steps = dict.fromkeys(Steps._fields) | {"reward": rewards[rows].ravel().astype(float)}
        outcomes.describe(Steps(**steps | {"terminated": np.isin(rows, endings)}), 0)  # type: ignore[arg-type]
