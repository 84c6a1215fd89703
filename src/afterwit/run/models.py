"""Finding, loading and scoring saved policies."""

import contextlib
import copy
import dataclasses
import itertools
import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from afterwit.config.run_settings import RunSettings
from afterwit.core.errors import InputError, printable
from afterwit.core.settings import Settings, build, names, whole_number
from afterwit.core.spaces import limits
from afterwit.envs.games import GameSettings
from afterwit.envs.joined_actions import with_own_actions
from afterwit.envs.make import Env, EnvLike, EnvSource, single, versions
from afterwit.envs.places import Places
from afterwit.envs.vectors import make_vector
from afterwit.formats import folder, headers
from afterwit.formats import model as model_file
from afterwit.formats.policy import Policy
from afterwit.goals.task import PLACES, GoalSettings, GoalTask
from afterwit.run import env_choice, scoring
from afterwit.run.info_keys import missing
from afterwit.run.scoring import Score

_SHIPPED = Path(__file__).parents[1] / "policies"
_SHIPPED_HOLD_UP_TO = 4  # The last major release of MuJoCo on which they were scored.
_SEEDS_APART = 1_000_000


def load(
    model: str | os.PathLike[str],
    *,
    network: Any = None,
    task: GoalTask | str | None = None,
    trust: bool = False,
) -> Policy:
    """Loads a saved policy. This imports nothing that the file names.

    Args:
        model: A run folder, for its latest policy; a model file; or the env id of a shipped policy.
        network: Your own network, if the model was trained with one.
        task: Its `GoalTask`, if that found the goals or the tip with functions.
        trust: Let its env, when that is built later, import code that came with the file.
    """
    path = Path(model)
    shipped = {file.stem: file for file in sorted(_SHIPPED.glob("*.safetensors"))}
    if (path / folder.MODEL).is_file():
        path /= folder.MODEL
    elif not path.is_file():
        if (env_id := str(model).rpartition(":")[2]) not in shipped:
            others = f", nor one of the shipped {', '.join(shipped)}" if shipped else ""
            raise InputError(f"{model} is not a model file or a run folder{others}.")
        path = shipped[env_id]
    with headers.reading(path):
        policy = Policy(*model_file.read(path, network))
        policy.info = headers.Params(policy.info, path, trust=trust)
        of_acting = ("action_repeat", "control_rate", *limits.among(policy.info))
        build(RunSettings, {name: policy.info.get(name) for name in of_acting})
        limits.ActionLimit.of(policy.info, policy._actor.spaces)
        declared = None if task is None else build(GoalSettings, {"task": task}).declared()
        if saved := policy.info.get("goal_places"):
            policy._places = Places(**saved, task=declared)
            policy._places.require_fit(policy._actor.spaces)
        if declared and not policy._places:
            raise InputError("task would have no effect, because the model has no declared goals.")
        actor = policy._actor  # Some entries are first used in acting.
        actor.spaces.to_env_action(
            actor.choose(actor.spaces.zeros(1), actor.blank_memory(1), None)[0]
        )
        if policy.info.get("preprocess", "none") != "none":
            Settings([GameSettings], {name: policy.info[name] for name in names(GameSettings)})
    holds = (
        path.parent == _SHIPPED and int(versions()["mujoco"].split(".")[0]) <= _SHIPPED_HOLD_UP_TO
    )
    for change in version_changes(policy.info, "mujoco" if holds else ""):
        warnings.warn(change, stacklevel=2)
    return policy


def evaluate(
    policy: Policy | str | os.PathLike[str],
    env: EnvLike | None = None,
    *,
    episodes: int | str = 100,
    seed: int | str = 0,
    env_kwargs: Mapping[str, Any] | None = None,
    network: Any = None,
    trust: bool = False,
    stochastic: bool = False,
    reset_options: Mapping[str, Any] | None = None,
    info_keys: Sequence[str] | str | None = None,
) -> Score:
    """Scores a policy, by default without exploration.

    Args:
        policy: A `Policy`, or anything that `load` takes.
        env: The env, in any form that `train` takes; by default that of its run's tests.
        episodes: How many episodes to play.
        seed: Episode i starts from `env.reset(seed=1_000_000 * seed + i)`.
        env_kwargs: Arguments for `gymnasium.make`, on top of the run's own for that env.
        network: Your own network, if the model was trained with one.
        trust: Import the env's module even if it came with the model file.
        stochastic: Sample the actions from the policy's distribution.
        reset_options: The `options` for each `env.reset`.
        info_keys: The only keys to keep in the score's `infos`.
    """
    count = whole_number("episodes", episodes, least=1)
    first, policy = first_seed(seed), as_policy(policy, network)
    source = source_of(policy, env, env_kwargs, trust=trust)
    if reset_options is not None:
        source = _with_reset_options(source, reset_options)
    keys = build(RunSettings, {"info_keys": info_keys or ()}).info_keys
    rng = np.random.default_rng(first) if stochastic else None
    copies = 1 if source.view.control_rate else min(count, scoring.ENVS)
    with contextlib.closing(make_vector(source, copies)) as vector:
        scoring.fitted(vector, policy)
        score = Score.of(scoring.play(policy, vector, itertools.count(first), count, rng=rng))
    for notice in (*score.remarks.values(), *missing(score.infos, keys).values()):
        warnings.warn(notice, stacklevel=2)
    if info_keys is not None:
        infos = tuple({key: info[key] for key in keys if key in info} for info in score.infos)
        score = dataclasses.replace(score, infos=infos)
    return score


def _with_reset_options(source: EnvSource, options: Mapping[str, Any]) -> EnvSource:
    if not isinstance(options, Mapping):
        raise InputError(f"reset_options must be a dict, not {type(options).__name__}.")

    class WithOptions(gym.Wrapper[Any, Any, Any, Any]):
        def reset(self, *, seed: int | None = None, **_: Any) -> Any:
            return self.env.reset(seed=seed, options=copy.deepcopy(dict(options)))

    def make() -> Env:
        return WithOptions(single(source.viewed().make(), "reset_options"))

    return EnvSource(make() if source.is_instance else make, view=source.view)


def first_seed(seed: int | str) -> int:
    return whole_number("seed", seed, least=0) * _SEEDS_APART


def as_policy(policy: Policy | str | os.PathLike[str], network: Any) -> Policy:
    if not isinstance(policy, Policy):
        return load(policy, network=network)
    if network is not None:
        raise InputError("network would have no effect, because the policy is already loaded.")
    return policy


def source_of(
    policy: Policy, env: EnvLike | None, kwargs: Mapping[str, Any] | None, **options: bool
) -> EnvSource:
    """A policy that comes straight from its run still has the secrets that a file would lack."""
    params = {**policy.info, **policy._env_arguments} if policy._env_arguments else policy.info
    source, places = env_choice.source(params, env, kwargs, **options), policy._places
    if places and places.functions and not places.task and options.get("trust"):
        named = {name: params.get(name) for name in ("task", *PLACES)}
        places = dataclasses.replace(places, task=build(GoalSettings, named).declared())
    return source.viewed(dataclasses.replace(source.view, places=places))


def make_env(
    env: str | Policy,
    *,
    env_kwargs: Mapping[str, Any] | None = None,
    trust: bool = False,
    **settings: Any,
) -> Env:
    """The Gymnasium env that `train` builds for an id, or the one that a policy was trained on.

    Args:
        env: A Gymnasium id, or a `Policy`.
        env_kwargs: Arguments for `gymnasium.make`.
        trust: Import the env's module even if it came with the model file.
        **settings: The settings that prepare a game, such as `frame_skip`.
    """
    if isinstance(env, Policy):
        if settings:
            raise InputError(f"{min(settings)} would have no effect; the policy has its own.")
        source = source_of(env, None, env_kwargs, trust=trust, for_tests=False)
        # The policy finds its goals, and limits its actions, by itself.
        own = dataclasses.replace(source.view, places=None, limit={})
        made = with_own_actions(single(source.viewed(own).make(), "make_env"))
        env.freeze_normalisation(made)
        return made
    return with_own_actions(single(source_for(env, env_kwargs, settings).make(), "make_env"))


def source_for(
    env: EnvLike, kwargs: Mapping[str, Any] | None, game: Mapping[str, Any]
) -> EnvSource:
    source, settings = EnvSource(env, kwargs or {}).prepared(Settings([GameSettings], game, game))
    for notice in settings.notices():
        warnings.warn(notice, stacklevel=3)
    return source


def version_changes(params: Mapping[str, Any], but: str = "") -> list[str]:
    """A warning for each simulator package that has changed since `params` were saved."""
    then, now = params.get("versions", {}), versions()
    return [
        f"This was trained with {name} {printable(str(then[name]))}, and {now[name]} is installed; "
        "the task may differ."
        for name in ("mujoco", "gymnasium-robotics")
        if name != but
        if params.get("preprocess", "none") == "none" and then.get(name, now[name]) != now[name]
    ]
