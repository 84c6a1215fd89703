"""The second step of building a run: filling in its automatic settings, from what probing found."""

import math

import numpy as np

from afterwit.additions import batch_norm
from afterwit.additions.features import FeatureSettings
from afterwit.additions.sizing import for_a_flow, for_logs, sized, with_tip
from afterwit.algorithms.bc import BC, BC_SAMPLES, BCSettings
from afterwit.algorithms.gail import GAILSettings
from afterwit.algorithms.learner import Learner
from afterwit.config.run_settings import RunSettings
from afterwit.core.errors import InputError
from afterwit.core.remarks import Remark
from afterwit.core.rules import SPARSE
from afterwit.core.settings import Settings
from afterwit.data import faults
from afterwit.data.dataset import ACTIONS, REWARDS, Dataset
from afterwit.drivers.collection import SignalSettings
from afterwit.drivers.off_policy import OffPolicySettings
from afterwit.drivers.on_policy import RolloutSettings
from afterwit.envs import trial
from afterwit.goals.sparse import LearnedSparseForm
from afterwit.goals.task import GoalSettings
from afterwit.networks import heads
from afterwit.networks.inputs import InputSettings
from afterwit.networks.settings import NetworkSettings
from afterwit.replay.episodes import LONGEST_PIECE
from afterwit.replay.sampler import ReplaySettings
from afterwit.replay.segments import SegmentSettings
from afterwit.training import images, networks
from afterwit.training.probe import Probe

_SHORTEST_HORIZON, _LONGEST_HORIZON, _USUAL_TIME_LIMIT = 20, 200, 100
_N_STEPS = (2, 50)  # On logged goals, an automatic n_step grows over these with the horizon.
_USUAL_LEAST_DEVIATION = 0.01
_SHORTEST_ROLLOUT, _SHORTEST_TO_REMEMBER = 5, 32
# Logged actions are smooth if the variance of their changes is below this share of their own.
_SMOOTH, _ROWS_TO_JUDGE, _LOGGED_CHUNK = 0.4, 100_000, 5
_PASSES = 200
_HELD_OUT_WITHOUT_TESTS = 0.1


def resolve(learner: Learner, settings: Settings, found: Probe, notices: list[str]) -> Settings:
    """It also settles the form of `found.goals`."""
    settings = settings.knowing(
        **found.facts,
        head=learner.head,
        on_policy=learner.on_policy,
        has_critics=learner.head in heads.BOUNDED,
        only_clones=type(learner) is BC,
    )
    if not learner.on_policy and (data := settings.values().get("data")):
        is_sparse = bool(found.goals and found.goals.tolerance is not None)
        settings = for_logs(settings, data.lengths.sum(), is_sparse)
    settings = networks.resolve(settings, learner, found, notices)
    if learner.on_policy:
        settings = _for_goals(_on_policy(learner, settings, found, notices), found, notices)
    else:
        settings = _for_goals(_for_episodes(settings, found), found, notices)
        settings = _for_inputs(_for_a_vector(settings, found.vector_size), found)
        settings = images.for_replay(settings, found.spaces)
        is_logged = "data" in settings.rules
        settings = (
            _for_logs(settings, found) if is_logged else _for_replay(settings, found, notices)
        )
    settings = batch_norm.resolve(settings, found.spaces, found.may_fall)
    settings = learner.resolve(settings, found.spaces)
    if learner.on_policy and (network := settings[NetworkSettings]).value_network is None:
        is_costly = network.is_recurrent or network.convolutions
        settings = settings.replace(value_network="shared" if is_costly else "separate")
    return settings


def with_cloning_budget(settings: Settings, shown: Dataset | None) -> Settings:
    """A flow needs many passes over its data."""
    if not (shown and settings.get(BCSettings) and "steps" in settings.defaulted):
        return settings
    least = settings[RunSettings].steps
    if least != BC_SAMPLES or settings.values()["chunk"] == 1:
        return settings
    return settings.replace(steps=int(np.clip(_PASSES * shown.lengths.sum(), least, 5 * least)))


def _for_goals(settings: Settings, found: Probe, notices: list[str]) -> Settings:
    """Takes in what is known of the task, and switches off the additions that it cannot support."""
    features, goals, own = settings[FeatureSettings], found.goals, settings.get(GoalSettings)
    if goals:
        is_signed = features.signed_quaternions
        settings = settings.replace(
            goal_quaternions=goals.geometry.quaternions,
            signed_quaternions=goals.geometry.signed if is_signed is None else is_signed,
        )
    if isinstance(goals, LearnedSparseForm):
        settings = settings.replace(sparse_reward=True, first_threshold=goals.first)
    elif own:
        settings = settings.replace(tolerance=own.declared().tolerance)
    lines: list[str] = []
    if found.survey and settings.is_on("data"):
        settings = with_tip(settings, found.survey)
    elif found.survey and goals:
        limit, run = found.time_limit or _USUAL_TIME_LIMIT, settings[RunSettings]
        least_envs = max(run.ranks or 1, run.workers)
        settings, lines = sized(settings, found.survey, found.spaces.goal_width, limit, least_envs)
        if isinstance(goals, LearnedSparseForm) and not settings[GoalSettings].sparse_reward:
            found.goals, settings = goals.original, settings.replace(first_threshold=None)
            notices[:] = [notice for notice in notices if notice not in found.about_goals]
    if goals := found.goals:
        goals.geometry = settings[FeatureSettings].geometry
    is_sparse = goals and goals.tolerance is not None and not settings.is_on("goal_images")
    settings = settings.knowing(
        has_tolerance=is_sparse, learns_tolerance=isinstance(goals, LearnedSparseForm)
    )
    if not is_sparse and (names := settings.needing(SPARSE)):
        in_vain = [name for name in names if name not in settings.unused()]
        if settings.is_on("data"):
            settings.ignore(SPARSE.otherwise, *in_vain)
        elif in_vain:
            notices.append(
                Remark(
                    f"Switched off, as they need goals with a sparse reward: {', '.join(in_vain)}."
                )
            )
        settings = settings.switched_off(*names)
    notices += map(Remark, lines)
    return settings


def _for_episodes(settings: Settings, found: Probe) -> Settings:
    own, limit = settings[OffPolicySettings], found.time_limit
    if found.is_robot:
        if own.num_envs != 1:
            raise InputError(
                f"num_envs is {own.num_envs}, but an env instance exists once; "
                "pass a function that returns a new env."
            )
        settings = settings.replace(cycle_length=LONGEST_PIECE)
    elif own.cycle_length is None:
        if limit is None:
            raise InputError("cycle_length is auto, but the env has no time limit; give a value.")
        settings = settings.replace(cycle_length=limit)
    if (replay := settings[ReplaySettings]).gamma is not None:
        return settings
    limit = limit or _USUAL_TIME_LIMIT
    horizon = np.clip(replay.horizon_share * limit, min(limit, _SHORTEST_HORIZON), _LONGEST_HORIZON)
    if horizon != replay.horizon_share * limit:
        settings.ignore(f"the horizon stops at {horizon:g}; set gamma", "horizon_share")
    return settings.replace(gamma=1 - 1 / horizon)


def _for_a_vector(settings: Settings, envs: int | None) -> Settings:
    """A cycle keeps its number of steps, so that learning follows as closely as ever."""
    own = settings[OffPolicySettings]
    if envs and settings.is_on("stall_steps"):
        settings = settings.switched_off("stall_steps")
    if not envs or envs == own.num_envs:
        return settings
    if settings.was_asked("num_envs"):
        raise InputError(f"num_envs is {own.num_envs}, but the vector has {envs}; leave it out.")
    if not (settings.was_asked("cycle_length") or own.updates_per_cycle):
        length = math.ceil((own.cycle_length or 1) * own.num_envs / envs)
        settings = settings.replace(cycle_length=length)
    return settings.replace(num_envs=envs)


def _for_inputs(settings: Settings, found: Probe) -> Settings:
    assert found.played
    inputs, seen = settings[InputSettings], found.played.steps.observation
    if inputs.achieved_goal_input is None and not inputs.relative_goals:
        if inputs.goal_images:
            is_shown = np.array_equal(seen.pixels, seen.achieved_goal) and not inputs.critic_only
        else:
            is_shown = bool(trial.shows(seen.state, seen.achieved_goal).all())
        settings = settings.replace(achieved_goal_input=not is_shown)
    if inputs.least_deviation is None:
        # Goals in tiny units would be lost under the usual floor.
        spread = np.ptp(np.r_[seen.achieved_goal, seen.desired_goal], axis=0).max(initial=0)
        floor = 10.0 ** math.floor(math.log10(spread / 2)) if spread else math.inf
        settings = settings.replace(least_deviation=min(_USUAL_LEAST_DEVIATION, floor))
    return settings


def _for_replay(settings: Settings, found: Probe, notices: list[str]) -> Settings:
    own, spaces = settings[OffPolicySettings], found.spaces
    if max(settings.values().get("wrist_actions", ()), default=0) >= spaces.action_width:
        raise InputError(f"wrist_actions must be indices from 0 to {spaces.action_width - 1}.")
    if found.goals and settings.get(SignalSettings) not in (None, SignalSettings()):
        raise InputError("Hindsight needs the env's own rewards and endings, unclipped.")
    if spaces.has_open_bounds:
        notices.append(
            f"Some actions have no bound, so they are kept from {spaces.action_low} to "
            f"{spaces.action_high}; give the action space bounds to choose others."
        )
    if spaces.goal_shape is not None and not settings.is_on("hindsight"):
        notices.append("This env has goals, and hindsight is off; --hindsight future turns it on.")
    # With overlap, updates begin with the cycle after the one that makes them due.
    cycle = own.num_envs * (own.cycle_length or 1)
    if found.is_robot:  # Its episodes may end after any step.
        cycle = 1
    first_update = max(1, math.ceil(own.learning_starts / cycle)) * cycle + 1
    if _actions(settings) < (first_update if own.overlap else own.learning_starts):
        notices.append("The budget ends before the first update; raise steps to learn anything.")
    return settings


def _for_logs(settings: Settings, found: Probe) -> Settings:
    run, value = settings[RunSettings], settings.values().__getitem__
    if not found.goals and REWARDS not in value("data").columns:
        raise InputError("The data has no rewards, so iql needs hindsight to pay for its steps.")
    if value("chunk") is None:
        actions = value("data").columns[ACTIONS][:_ROWS_TO_JUDGE].astype(float)
        is_smooth = np.diff(actions, axis=0).var(0).sum() < _SMOOTH * actions.var(0).sum()
        settings = settings.replace(chunk=_LOGGED_CHUNK if is_smooth else 1)
    if (chunk := settings.values()["chunk"]) > 1:
        settings = for_a_flow(settings, value("data").lengths.sum())
    if "n_step" in settings.defaulted and chunk > 1:
        settings = settings.replace(n_step=chunk)  # Q is then told every action of its return.
    elif "n_step" in settings.defaulted:
        n_step = np.interp(
            1 / (1 - value("gamma")), (_SHORTEST_HORIZON, _LONGEST_HORIZON), _N_STEPS
        )
        settings = settings.replace(n_step=round(float(n_step)) if found.goals else 1)
    if value("validation_share") is None:
        share = 0 if run.eval_episodes else _HELD_OUT_WITHOUT_TESTS
        settings = settings.replace(validation_share=share)
    if not (run.steps or faults.has_real_goals(value("data"))):
        settings.ignore("the data has no goals of its own", "hindsight_ratio")
    return settings


def _on_policy(learner: Learner, settings: Settings, found: Probe, notices: list[str]) -> Settings:
    gail, is_bc, network = (
        settings.get(GAILSettings),
        type(learner) is BC,
        settings[NetworkSettings],
    )
    if not settings.is_on("demos"):
        if gail or is_bc:
            name = "gail" if gail else "bc"
            raise InputError(f"{name} needs demos; afterwit record makes them from a policy.")
    elif is_bc:
        if settings.values()["chunk"] != 1 and "patience" in settings.defaulted:
            settings = settings.replace(patience=0)
        if settings.is_on("data") and not faults.has_real_goals(settings.values()["data"]):
            settings.ignore("the data has no goals of its own", "hindsight_ratio")
    elif not settings.is_on("pretrain_steps"):
        settings.ignore("pretrain_steps is 0", *[] if gail else ["demos"])
    elif network.rnn_state_width:
        raise InputError(
            "An LSTM that carries its state cannot be cloned from demos; set lstm_window."
        )
    if gail:
        if settings.values()["gamma"] == 1 and gail.absorbing_state:
            raise InputError("absorbing_state needs a gamma below 1.")
        settings.ignore("gail never sees the env's rewards", "clip_rewards")
    return settings if is_bc else _for_rollouts(settings, found, notices)


def _for_rollouts(settings: Settings, found: Probe, notices: list[str]) -> Settings:
    own, given = settings[RolloutSettings], found.vector_size or found.is_robot
    if given and given != own.num_envs and settings.was_asked("num_envs"):
        raise InputError(
            f"num_envs is {own.num_envs}, but the env instance or vector has {given:d}; "
            "pass a function that returns a new, single env."
        )
    envs, remembers = int(given or own.num_envs), settings[NetworkSettings].rnn_state_width
    shortest = _SHORTEST_TO_REMEMBER if remembers else _SHORTEST_ROLLOUT
    shortest *= not settings.was_asked("rollout_steps")
    length = own.rollout_length or max(shortest, math.ceil(own.rollout_steps / envs))
    if (replay := settings.get(SegmentSettings)) and replay.replay_ratio:
        if replay.buffer_size < 2 * length * envs:
            raise InputError(f"buffer_size must hold two rollouts, {2 * length * envs:,} steps.")
        if replay.learning_starts > _actions(settings):
            notices.append("The budget ends before replay starts; see learning_starts.")
    return settings.replace(num_envs=envs, rollout_length=length)


def _actions(settings: Settings) -> int:
    """The budget, as drivers count it."""
    run = settings[RunSettings]
    return run.steps // (run.action_repeat or 1)
