"""The third step of building a run: its learner, replay and driver, from settled settings."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from afterwit.additions import demonstrations, hidden_goals, lists, logged_goals
from afterwit.additions.features import FeatureSettings
from afterwit.algorithms.bc import BC
from afterwit.algorithms.gail import GAILSettings
from afterwit.algorithms.her import HindsightSettings
from afterwit.algorithms.learner import Learner
from afterwit.config.run_settings import RunSettings
from afterwit.core import seeds
from afterwit.core.errors import InputError
from afterwit.core.remarks import Remark
from afterwit.core.settings import Settings
from afterwit.core.steps import Array, Observation
from afterwit.data import faults
from afterwit.data.dataset import REWARDS, Dataset, chunks
from afterwit.data.demonstrations import Demonstrations
from afterwit.drivers import logged
from afterwit.drivers.cloning import CloningDriver
from afterwit.drivers.collection import SignalSettings
from afterwit.drivers.compiled import batching, choice, program
from afterwit.drivers.compiled.off_policy import CompiledOffPolicy
from afterwit.drivers.compiled.on_policy import CompiledOnPolicy
from afterwit.drivers.diagnostics import DiagnosedDriver
from afterwit.drivers.driver import Driver
from afterwit.drivers.exploration import ActionNoise, EpsilonGreedy, EpsilonSettings, NoiseSettings
from afterwit.drivers.imitation import GAILDriver
from afterwit.drivers.off_policy import OffPolicyDriver, OffPolicySettings
from afterwit.drivers.offline import LoggedCloning, LoggedExamples, OfflineDriver, OfflineSettings
from afterwit.drivers.on_policy import OnPolicyDriver, ReplayingDriver
from afterwit.envs import jax_names
from afterwit.goals.outcomes import Outcomes
from afterwit.goals.task import Goals
from afterwit.networks.chunks import ChunkSettings
from afterwit.networks.inputs import Preprocessor
from afterwit.ranks.group import Group
from afterwit.replay.buffer import Imitated, Recorded, ReplayBuffer
from afterwit.replay.episodes import LONGEST_PIECE
from afterwit.replay.goal_images import GoalImages
from afterwit.replay.priorities import Priorities, PrioritySettings
from afterwit.replay.sampler import ReplaySettings, Sampler
from afterwit.replay.storage import EpisodeStorage
from afterwit.training import networks
from afterwit.training.probe import Probe


def build(
    learner: Learner,
    settings: Settings,
    found: Probe,
    group: Group,
    notices: list[str],
    demos: Demonstrations | None = None,
) -> tuple[Driver, Settings]:
    """The settings then say which kind of driver it is."""
    learner = networks.bind(learner, settings, found.spaces, found.goals, group)
    learner.settings, jax_env = _choose_driver(learner, found, notices)
    if learner.on_policy:
        driver = _on_policy(learner, found, demos, jax_env, group, notices)
    else:
        driver = _off_policy(learner, found, demos, jax_env, group, notices)
    driver.demonstrations = demos
    return driver, learner.settings


def _choose_driver(learner: Learner, found: Probe, notices: list[str]) -> tuple[Settings, Any]:
    """Also the JAX env, if the run is to be compiled."""
    settings, wanted = learner.settings, learner.settings[RunSettings].driver
    stand_in: Any = None if found.is_robot else jax_names.behind(found.env)
    if wanted == "host" or (wanted == "auto" and not stand_in and not batching.current()):
        return settings, None
    obstacles = stand_in and choice.obstacles(learner, stand_in.jax_env, found.goals)
    if reason := next(obstacles, None) if stand_in else "envs not written in JAX":
        if wanted == "compiled":
            raise InputError(f"The compiled driver does not support {reason}; set driver to host.")
        if batching.current():
            raise batching.NotCompiled
        notices.append(f"The compiled driver does not support {reason}, so the host's is used.")
        return settings.replace(driver="host"), None
    if (count := len(program.devices())) > 1:
        notices.append(Remark(f"JAX shares the work out over {count} devices."))
    return settings.replace(driver="compiled"), stand_in.jax_env


def _on_policy(
    learner: Learner,
    found: Probe,
    demos: Demonstrations | None,
    jax_env: Any,
    group: Group,
    notices: list[str],
) -> Driver:
    settings, seed = learner.settings, learner.settings[RunSettings].seed
    if jax_env:
        return CompiledOnPolicy(learner, jax_env, notices)
    if isinstance(learner, BC) and demos:
        return CloningDriver(learner, demos, seed, group)
    if isinstance(learner, BC):
        # Goals lie as far ahead as iql's would, and never in other episodes.
        gamma = 1 - 1 / max(2, found.time_limit or LONGEST_PIECE // 2)
        records = (
            ReplaySettings,
            HindsightSettings,
            logged_goals.LoggedGoalSettings,
            FeatureSettings,
            ChunkSettings,
        )
        values = vars(settings[HindsightSettings]) | vars(settings[ChunkSettings])
        values |= {"gamma": gamma, "n_step": 1}
        sampling = Settings(records, values | {"random_goal_share": 0})
        buffers = _logged(learner, sampling, found.goals)
        return LoggedCloning(learner, LoggedExamples(*buffers), seed, group)
    if demos and settings.get(GAILSettings):
        return GAILDriver(learner, seed, group, notices, demos)
    kind = ReplayingDriver if settings.is_on("replay_ratio") else OnPolicyDriver
    return kind(learner, seed, group, notices)


def _off_policy(
    learner: Learner,
    found: Probe,
    demos: Demonstrations | None,
    jax_env: Any,
    group: Group,
    notices: list[str],
) -> Driver:
    settings, inputs, goals = learner.settings, learner.network.preprocessor, found.goals
    own, seed = settings[OffPolicySettings], settings[RunSettings].seed
    size = max(group.share(settings[ReplaySettings].buffer_size), LONGEST_PIECE + 1)
    envs, noise = group.share(own.num_envs), settings.get(NoiseSettings)
    exploration = (
        EpsilonGreedy(settings.get(EpsilonSettings) or EpsilonSettings(0, 0), envs, group)
        if inputs.spaces.discrete_actions or not noise
        else ActionNoise(noise, envs, inputs.spaces.action_width, group)
    )
    driver: OffPolicyDriver
    if offline := settings.get(OfflineSettings):
        training, held_out = _logged(learner, settings, goals)
        sampler = _for_real_goals(training.sampler, settings)
        logs = Recorded(training, offline.logged_rows, are_imitated=False)
        buffer = ReplayBuffer(sampler, storage(sampler, inputs, size), training.statistics, logs)
        driver = OfflineDriver(learner, buffer, held_out, exploration, seed, group)
    else:
        if found.hides_goals and inputs.frames <= (found.time_limit or 1):
            notices.append(
                "The env shows its goal only when an episode starts, and the network forgets it; "
                "use --network lstm, with an lstm_window above the episode's length."
            )
        if demos and group.share(own.batch_size) < 2:
            raise InputError("With demos, batch_size must be at least 2 for each rank.")
        shown = _demonstrated(demos, settings, inputs, found) if demos else None
        if jax_env:
            sampler = lists.sampler(settings, inputs, Outcomes(goals))
            return CompiledOffPolicy(learner, jax_env, sampler, shown)
        buffer = replay_buffer(settings, inputs, goals, size, found.hides_goals, shown)
        if group.size == 1 and own.batch_size > 1:  # One rank's takeover would change its program.
            plain = lists.sampler(
                settings,
                inputs,
                Outcomes(goals),
                found.hides_goals and inputs.frames > 1,
                for_demos=True,
            )
            buffer.imitated = Imitated(
                plain,
                _rows_of_demos(settings),
                are_expected=settings.is_on("control_rate"),
                with_successes=bool(demos) and not settings.is_on("hindsight"),
            )
        kind = DiagnosedDriver if settings.is_on("diagnostics") else OffPolicyDriver
        driver = kind(learner, buffer, exploration, seed, group)
    driver.one_episode = found.is_robot
    return driver


def replay_buffer(
    settings: Settings,
    inputs: Preprocessor,
    goals: Goals | None,
    size: int,
    hides_goals: bool = False,
    demos: Recorded | None = None,
    for_demos: bool = False,
) -> ReplayBuffer:
    hides_goals &= inputs.frames > 1
    sampler = lists.sampler(settings, inputs, Outcomes(goals), hides_goals, for_demos=for_demos)
    rows = storage(
        sampler,
        inputs,
        size,
        GoalImages if goals and inputs.settings.goal_images else EpisodeStorage,
    )
    if settings.is_on("prioritised_replay") and not for_demos:
        rows.priorities = Priorities(settings[PrioritySettings], rows)
    buffer = ReplayBuffer(sampler, rows, sampler.first_statistics(), demos)
    if hides_goals:
        buffer.prepare = hidden_goals.with_first_goal
    return buffer


def storage(
    sampler: Sampler, inputs: Preprocessor, size: int, kind: type[EpisodeStorage] = EpisodeStorage
) -> EpisodeStorage:
    seen, task = inputs.compress(inputs.spaces.zeros()), sampler.task
    of_goals = task.space.dtype if task and task.space.dtype.itemsize == 1 else "f4"
    like = Observation(*map(np.ndarray.astype, seen, ("f4", of_goals, of_goals, "u1")))
    return kind(size, like, inputs.spaces.action_width, inputs.frames, sampler.columns)


def _demonstrated(
    demos: Demonstrations, settings: Settings, inputs: Preprocessor, found: Probe
) -> Recorded:
    assert found.played
    episodes = demos.with_rewards(found.goals, pays_nothing=not found.played.steps.reward.any())
    signals = settings.get(SignalSettings)
    for number, episode in enumerate(episodes):
        clipped = episode._replace(action=episode.action.clip(-1, 1))
        episodes[number] = inputs.compress_steps(
            signals.applied_to(episode) if signals else clipped
        )
    steps = sum(len(episode.reward) for episode in episodes)
    pieces = sum(1 + int(e.terminated.sum()) for e in episodes) + 2 * steps // LONGEST_PIECE
    size = (steps + pieces * inputs.frames) * (3 if inputs.settings.goal_images else 1)
    size += LONGEST_PIECE
    buffer = replay_buffer(settings, inputs, found.goals, size, found.hides_goals, for_demos=True)
    for episode in episodes:
        buffer.add(episode.at((slice(None), np.newaxis)))
    return Recorded(buffer, _rows_of_demos(settings), True)


def _rows_of_demos(settings: Settings) -> Callable[[int], Array]:
    share = settings[demonstrations.ImitationSettings].demo_share
    return functools.partial(demonstrations.evenly_spaced, share)


def _logged(learner: Learner, sampling: Settings, goals: Goals | None) -> list[ReplayBuffer]:
    """Of the episodes to train on, and of those that are held out."""
    values, inputs = learner.settings.values(), learner.network.preprocessor
    data, rng = values["data"], seeds.generator(values["seed"], seeds.Use.PROBE)
    storages = [
        logged.LoggedStorage(data, episodes, inputs, goals.example.info if goals else None)
        for episodes in logged.split(data, values["validation_share"] or 0, rng)
    ]
    outcomes, gamma = Outcomes(None), sampling[ReplaySettings].gamma or 0
    if goals:
        scale = logged_goals.measured_scale(goals, storages[0], gamma)
        outcomes = logged_goals.PaidByTask(goals, scale, gamma, faults.has_real_goals(data))
    sampler: Any = lists.sampler(sampling, inputs, outcomes)
    # No step ever meets a real goal exactly.
    if goals and (isinstance(goals, logged_goals.ExactGoals) or not faults.has_real_goals(data)):
        sampler = dataclasses.replace(sampler, ratio=None)
    statistics = sampler.first_statistics()
    if not goals and REWARDS in data.columns:
        statistics["outcomes"] = _noting_rewards(statistics["outcomes"], data)
    return [ReplayBuffer(sampler, one, statistics) for one in storages]


def _for_real_goals(sampler: Any, settings: Settings) -> Any:
    """Fine-tuning's episodes have them, even if the logs do not."""
    if sampler.task is None:
        return sampler
    is_exact = isinstance(sampler.task, logged_goals.ExactGoals)
    outcomes = dataclasses.replace(sampler.outcomes, has_real_goals=True)
    ratio = None if is_exact else settings[HindsightSettings].hindsight_ratio
    return dataclasses.replace(sampler, outcomes=outcomes, ratio=ratio)


def _noting_rewards(known: Any, data: Dataset) -> Any:
    """Their range bounds the values. An episode's last row holds no step."""
    rewards, endings = data.columns[REWARDS], data.lasts[data.terminated] - 1
    for part in chunks(rewards):
        rows = np.setdiff1d(np.arange(part.start, part.stop), data.lasts, assume_unique=True)
        none = np.zeros(len(rows), bool)
        known = known.noting_real(
            rewards[rows].ravel().astype(float), ~none, none, np.isin(rows, endings)
        )
    return known
