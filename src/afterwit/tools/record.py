"""Recording demonstrations from a policy, or from any function."""

import contextlib
import copy
import dataclasses
import itertools
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from afterwit.core import infos
from afterwit.core.errors import Error, InputError
from afterwit.core.settings import whole_number
from afterwit.core.spaces import Spaces
from afterwit.core.steps import Episode
from afterwit.data import recording
from afterwit.data.recording import Recording
from afterwit.envs import masks
from afterwit.envs.make import Env, EnvLike, single, time_limit
from afterwit.envs.step_results import success_of
from afterwit.envs.vectors import observation_moments
from afterwit.envs.vectors.vector import GymVector
from afterwit.formats.policy import Policy
from afterwit.run import models
from afterwit.run.scoring import LONGEST_UNLIMITED_EPISODE, Score, require_fit

_MOST_MISSES_IN_A_ROW = 100
Controller = Callable[[Any], Any]


def record(
    policy: Policy | Controller | str | os.PathLike[str],
    env: EnvLike | None = None,
    *,
    out: str | os.PathLike[str],
    episodes: int | str = 100,
    seed: int | str = 1000,  # Not `evaluate`'s, which would score a clone on the starts it learned.
    env_kwargs: Mapping[str, Any] | None = None,
    network: Any = None,
    stochastic: bool = False,
    only_successes: bool = False,
    trust: bool = False,
) -> Score:
    """Writes demonstrations to a file, and returns their score.

    After Ctrl-C or an error, the file holds the episodes that were finished.

    Args:
        policy: Anything that `evaluate` takes, or a function from an observation to an action. Its
            `reset()`, if it has one, is called when an episode starts.
        env: The env, in any form that `train` takes; by default the one that it was trained on.
        out: The .npz file to write. It must not exist yet.
        episodes: How many episodes to write.
        seed: Episode i starts from `env.reset(seed=1_000_000 * seed + i)`.
        env_kwargs: Arguments for `gymnasium.make`; by default those of training.
        network: Your own network, if the model was trained with one.
        stochastic: Sample the actions from the policy.
        only_successes: Write only successful episodes, and play on until there are enough.
        trust: Import the env's module even if it came with the model file.
    """
    count, first = whole_number("episodes", episodes, least=1), models.first_seed(seed)
    if (path := Path(out)).exists() or not (
        path.parent.is_dir() and os.access(path.parent, os.W_OK)
    ):
        fault = "already exists" if path.exists() else "is in no folder that can be written to"
        raise InputError(f"{path} {fault}; choose another out file.")
    if callable(policy):
        if env is None or stochastic or network is not None:
            raise InputError("To record a function, give env, and neither stochastic nor network.")
        source, controller = models.source_for(env, env_kwargs, {}), policy
    else:
        policy = models.as_policy(policy, network)
        source = models.env_of(policy.info, env, env_kwargs, trust=trust)
        controller = _Acting(
            dataclasses.replace(policy), np.random.default_rng(first) if stochastic else None
        )

    kept: list[Recording] = []
    with source.opened() as opened, contextlib.ExitStack() as stack:
        one, misses = single(opened, "record"), 0
        if isinstance(policy, Policy):
            require_fit(policy, Spaces.of(one))
            stack.enter_context(observation_moments.held_at(policy.info, GymVector([one], False)))
        try:
            for number in itertools.count(first):
                episode = _play(controller, one, number)
                if episode is not None and (not only_successes or _outcome(episode).success == 1):
                    kept, misses = [*kept, episode], 0
                elif (misses := misses + 1) >= _MOST_MISSES_IN_A_ROW:
                    fault = "without success" if only_successes else "with NaN or infinity"
                    raise Error(f"{misses} episodes in a row ended {fault}; {len(kept)} were kept.")
                if len(kept) == count:
                    break
        finally:
            if kept:
                recording.write(path, kept)
    return Score.of(list(map(_outcome, kept)))


@dataclasses.dataclass
class _Acting:
    policy: Policy
    rng: np.random.Generator | None
    action_mask: Any = None

    def __call__(self, observation: Any) -> Any:
        return self.policy.act(
            observation, deterministic=self.rng is None, rng=self.rng, action_mask=self.action_mask
        )

    def reset(self) -> None:
        self.policy.reset()


def _play(controller: Controller, env: Env, seed: int) -> Recording | None:
    """None if the simulation blows up."""
    spaces = Spaces.of(env)
    observation, info = env.reset(seed=seed)
    seen, actions, rewards, notes = [copy.deepcopy(observation)], [], [], []
    getattr(controller, "reset", lambda: None)()
    for _ in range(time_limit(env) or LONGEST_UNLIMITED_EPISODE):
        if isinstance(controller, _Acting):
            source = controller.policy._actor.spaces.action_mask
            controller.action_mask = masks.given(source, env, info)
        actions.append(_valid(controller(copy.deepcopy(seen[-1])), spaces))
        observation, reward, terminated, truncated, info = env.step(copy.copy(actions[-1]))
        seen.append(copy.deepcopy(observation))  # Envs reuse their buffers.
        rewards.append(np.asarray(reward, float).item())
        notes.append(infos.plain_copy(info))
        if not (spaces.flatten(observation).is_sane() and np.isfinite(rewards[-1])):
            return None
        if terminated or truncated:
            break
    ending = recording.TERMINATED if terminated else recording.TRUNCATED
    return Recording(recording.columns(seen), actions, rewards, ending, notes)


def _valid(action: Any, spaces: Spaces) -> Any:
    """Continuous actions are clipped to the bounds, so the file holds what the env was given."""
    try:
        flat = np.asarray(action, np.float64).reshape(spaces.action_width)
    except (TypeError, ValueError):
        flat = np.full(spaces.action_width, np.nan)
    clipped = flat.clip(*spaces.action_bounds)
    is_no_choice = not spaces.has_real_actions and (flat != clipped.round()).any()
    if is_no_choice or not np.isfinite(flat).all():
        raise InputError(f"The controller gave {action!r}, which is not an action of this env.")
    valid = clipped.astype(spaces.action_dtype).reshape(spaces.action_shape)
    return valid[()] if spaces.discrete_actions else valid


def _outcome(episode: Recording) -> Episode:
    successes = [success_of(info) for info in episode.infos or ()]
    flags = successes[-1], 1 in successes, episode.ending == recording.TERMINATED
    return Episode(
        sum(episode.rewards), len(episode.rewards), *flags, list(episode.infos or [{}])[-1]
    )
