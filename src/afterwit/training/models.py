"""Finding, loading and scoring saved policies."""

import contextlib
import dataclasses
import itertools
import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from afterwit.core.errors import InputError
from afterwit.core.settings import whole_number
from afterwit.envs.make import EnvLike, EnvSource, versions
from afterwit.envs.vectors import make_vector
from afterwit.networks.policy import Policy, read_policy
from afterwit.training import evaluation, folder
from afterwit.training.evaluation import Score

_SHIPPED = Path(__file__).parents[1] / "policies"
_SEEDS_APART = 1_000_000


def load(model: str | os.PathLike[str], *, network: Any = None) -> Policy:
    """Loads a run folder's latest policy, a model file, or the shipped policy for an env id.

    A model that was trained with a `network` of your own needs it again.
    """
    path = Path(model)
    shipped = {file.stem: file for file in sorted(_SHIPPED.glob("*.safetensors"))}
    if (path / folder.MODEL).is_file():
        path /= folder.MODEL
    elif not path.is_file():
        if str(model) not in shipped:
            others = f", nor one of the shipped {', '.join(shipped)}" if shipped else ""
            raise InputError(f"{model} is not a model file or a run folder{others}.")
        path = shipped[str(model)]
    policy = read_policy(path, network)
    for change in version_changes(policy.info):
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
) -> Score:
    """Scores a policy, or anything that `load` takes, by default on the env it was trained on.

    Episode i starts from `env.reset(seed=1_000_000 * seed + i)`.
    """
    count = whole_number("episodes", episodes, least=1)
    first_seed = whole_number("seed", seed, least=0) * _SEEDS_APART
    if not isinstance(policy, Policy):
        policy = load(policy, network=network)
    elif network is not None:
        raise InputError("network would have no effect, because the policy is already loaded.")
    source = env_of(policy.info, env, env_kwargs)
    with contextlib.closing(make_vector(source, min(count, evaluation.ENVS))) as vector:
        policy._actor.spaces.require_same(vector.spaces)
        seeds = itertools.count(first_seed)
        score = Score.of(evaluation.play(policy, vector, seeds, count))
    return dataclasses.replace(score, dropped_episodes=next(seeds) - first_seed - count)


def env_of(
    params: Mapping[str, Any], env: EnvLike | None, kwargs: Mapping[str, Any] | None = None
) -> EnvSource:
    """The env that the user names, or else the one in a model's or a checkpoint's `params`."""
    saved = params.get("env")
    if env is None:
        if saved is None:
            raise InputError("This was trained on an env with no id, so env must be given.")
        env = saved
    if kwargs is None:
        kwargs = params.get("env_kwargs", {}) if isinstance(env, str) and env == saved else {}
    return EnvSource(env, kwargs)


def version_changes(params: Mapping[str, Any]) -> list[str]:
    """A warning for each simulator package that has changed since `params` were saved."""
    then, now = params.get("versions", {}), versions()
    return [
        f"This was trained with {name} {then[name]}, and {now[name]} is installed; "
        "the task may differ."
        for name in ("mujoco", "gymnasium-robotics")
        if then.get(name, now[name]) != now[name]
    ]
