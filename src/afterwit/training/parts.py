"""Building what a run is made of, before it has a folder."""

import contextlib
import dataclasses
import math
from typing import Any

import gymnasium as gym

from afterwit.additions.sensor_noise import SensorNoise
from afterwit.algorithms.bc import BC
from afterwit.config.algorithms import Algorithm
from afterwit.config.run_settings import RunSettings
from afterwit.config.sources import for_spaces
from afterwit.core import interrupts
from afterwit.core.errors import InputError
from afterwit.core.remarks import Remark
from afterwit.core.rules import in_words
from afterwit.core.settings import Settings
from afterwit.core.spaces import Spaces
from afterwit.core.steps import Steps
from afterwit.data.demonstrations import Demonstrations
from afterwit.drivers.collection import Collector, SignalSettings
from afterwit.drivers.driver import Driver
from afterwit.drivers.off_policy import OffPolicyDriver
from afterwit.envs import masks
from afterwit.envs.adapters import NumPyVector
from afterwit.envs.make import AnyEnv, EnvSource, single
from afterwit.envs.robot import then_holding
from afterwit.envs.vectors import make_vector
from afterwit.envs.vectors.training_envs import TrainingEnvs
from afterwit.envs.vectors.users_vector import UsersVector
from afterwit.envs.vectors.vector import Vector
from afterwit.envs.view import tip_indices
from afterwit.formats.policy import Policy
from afterwit.goals.task import GoalSettings
from afterwit.logs.progress import require_formats
from afterwit.networks import runtime
from afterwit.ranks.group import Group
from afterwit.run import scoring
from afterwit.training import robots
from afterwit.training.build import build
from afterwit.training.probe import probe
from afterwit.training.resolve import resolve, with_cloning_budget


@dataclasses.dataclass
class Parts:
    settings: Settings  # Resolved with the env.
    driver: Driver
    collector: Collector
    test_envs: Vector | None
    notices: list[str]
    training_envs: TrainingEnvs
    source: EnvSource
    played: list[Steps]  # What a robot has done in probing, for a new run to learn from.

    @staticmethod
    @interrupts.exit_as_error()
    def build(
        stack: contextlib.ExitStack,
        chosen: Algorithm,
        source: EnvSource,
        settings: Settings,
        group: Group,
        eval_source: EnvSource | None = None,
    ) -> "Parts":
        own = settings[RunSettings]
        require_formats(own.log_formats)
        if own.until_success is not None and not own.eval_episodes:
            raise InputError("until_success needs tests, so eval_episodes must be at least 1.")
        if eval_source and not own.eval_episodes:
            raise InputError("eval_env needs tests, so eval_episodes must be at least 1.")
        if own.control_rate and (own.action_delay or own.observation_noise or own.video_interval):
            raise InputError(
                "action_delay, observation_noise and video_interval are for simulators, so they do "
                "not go with control_rate."
            )
        if eval_source and eval_source.is_instance and group.size > 1:
            raise InputError("ranks need copies of eval_env; pass a function that returns one.")
        notices: list[str] = []
        first = stack.enter_context(source.opened())
        settings = for_spaces(settings, first)
        own = settings[RunSettings]
        settings = _for_ranks(settings, group.size, source, first)
        source = source.viewed(source.view.resolved(first))
        if not settings[RunSettings].action_repeat:
            settings = settings.replace(action_repeat=source.view.action_repeat)
        settings = settings.replace(**_declared_tip(settings, first))
        collects = own.steps > 0 and not isinstance(chosen.learner, BC)
        with then_holding(first):
            asked = settings[masks.MaskSettings].action_mask
            mask = masks.find(first, asked, may_step=collects or not source.is_instance)
        settings = settings.replace(action_mask=mask)
        demos = None if settings.is_on("data") else Demonstrations.of(settings, first)
        shown = demos.data if demos else settings.values().get("data")
        settings = with_cloning_budget(settings, shown)
        is_for_a_robot = source.is_instance or bool(
            eval_source and isinstance(eval_source.env, gym.Env)
        )
        source, settings = robots.with_limit(source, first, settings, shown, is_for_a_robot)
        if source.view.limit and own.max_action_change is None:
            most = in_words(settings[RunSettings].max_action_change)
            notices.append(
                Remark(f"An env instance may be a robot, so max_action_change is {most}.")
            )
        first = source.make() if source.is_instance and source.view.limit else first
        eval_source = eval_source and eval_source.viewed(source.view)
        late = source.viewed(dataclasses.replace(source.view, action_delay=own.action_delay))

        def vector(size: int, of: EnvSource, *, keep_info: bool = False) -> Vector:
            has_workers = (
                bool(own.workers) and not of.is_instance and "workers" not in settings.unused()
            )
            # A test env may lack what only the critic sees.
            has_workers &= of is not eval_source or not settings.values()["critic_only"]
            workers = min(size, max(1, group.share(own.workers))) if has_workers else 0
            like = None if of is eval_source else first
            envs = make_vector(of, size, keep_info=keep_info, workers=workers, like=like, mask=mask)
            return stack.enter_context(contextlib.closing(envs))

        users: UsersVector | None = None
        test_envs = None
        test_size = math.ceil(min(own.eval_episodes, scoring.ENVS) / group.size)
        if isinstance(first, gym.vector.VectorEnv):
            settings = settings.knowing(is_vector=True)
            # Making one may fork, which is safe only until the driver starts JAX.
            users = UsersVector(first, borrowed=source.is_instance, closes=False, mask=mask)
            test_envs = vector(test_size, eval_source or source) if test_size else None
        found = probe(first, source.is_instance, chosen.learner, settings, group, notices)
        settings = resolve(chosen.learner, settings, found, notices)
        driver, settings = build(chosen.learner, settings, found, group, notices, demos)
        stack.enter_context(runtime.one_blas_thread())
        if own.workers and "workers" not in settings.unused():
            _require_work_for(own.workers, driver, source)
        signals = settings.get(SignalSettings) or SignalSettings()
        size = 1 if driver.is_offline else group.share(driver.num_envs)
        keep_info = driver.needs_info or signals.end_on_life_loss
        if users:
            users.keep_info = keep_info
        if users and (own.action_delay or source.view.limit):
            single(first, "action_delay" if own.action_delay else "max_action_change")
        envs = users or vector(size, late, keep_info=keep_info)
        replays = found.is_robot and collects and isinstance(driver, OffPolicyDriver)
        is_tested_in_training = replays and bool(own.control_rate or own.until_success)
        is_tested_in_training &= not (eval_source or driver.offline_updates or own.action_delay)
        if own.control_rate and collects and not replays:
            notices.append("An on-policy learner takes turns with the robot, which then holds.")
        if test_size and not is_tested_in_training:
            test_envs = test_envs or vector(test_size, eval_source or source)
            try:
                if eval_source:
                    scoring.fitted(test_envs, Policy(driver.test_actor(), {}))
            except InputError as error:
                raise InputError(f"eval_env must have the training env's spaces. {error}") from None
            if own.until_success and not scoring.reports_success(
                Policy(driver.test_actor(), {}), test_envs
            ):
                raise InputError(scoring.NO_FLAG)
        relabels = envs.spaces.goal_shape is not None and driver.replay and not envs.borrowed
        handle = TrainingEnvs(
            envs,
            group.gather,
            group.rank,
            (first.local_copy if isinstance(first, NumPyVector) else first) if relabels else None,
            driver.store_running_episodes,
        )
        collector = Collector(envs, own.seed, signals, group)
        if settings.is_on("demos") and not chosen.learner.on_policy:
            # Recorded rewards are the env's own, and one batch must not mix two scales.
            collector.pays_own = envs.spaces.goal_shape is None
        collector.stores_limited = not chosen.learner.on_policy
        if own.observation_noise:
            collector.noise = SensorNoise(own.observation_noise, envs.spaces)
        played = found.episodes if replays and not signals.end_on_life_loss else []
        return Parts(settings, driver, collector, test_envs, notices, handle, source, played)


def _declared_tip(settings: Settings, env: AnyEnv) -> dict[str, Any]:
    own, spaces = settings.get(GoalSettings), Spaces.of(env, masks.source(settings))
    if not (own and (task := own.declared()).tip and spaces.goal_width):
        return {}
    tip = tip_indices(task, env, spaces)
    if settings.values()["approach_from"] not in ((), tip["approach_from"]):
        raise InputError("tip and approach_from name different numbers; give one of them.")
    return tip


def _for_ranks(settings: Settings, ranks: int, source: EnvSource, env: AnyEnv) -> Settings:
    if ranks > 1 and (source.is_instance or isinstance(env, gym.vector.VectorEnv)):
        raise InputError("ranks need copies of the env; pass a function that returns a single one.")
    values = settings.values()
    for name in ("num_envs", "batch_size"):
        if (values.get(name) or ranks) < ranks:
            if settings.was_asked(name):
                raise InputError(
                    f"{name} is shared out over {ranks} ranks, so must be at least that."
                )
            settings = settings.replace(**{name: ranks})
    return settings.replace(ranks=ranks)


def _require_work_for(workers: int, driver: Driver, source: EnvSource) -> None:
    if source.is_instance:
        raise InputError("workers need copies of the env; pass a function that returns a new one.")
    if workers > driver.num_envs:
        raise InputError(f"workers must be at most num_envs, {driver.num_envs}, not {workers}.")
