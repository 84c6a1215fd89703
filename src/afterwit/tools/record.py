"""Recording demonstrations from a policy, or from any function."""

import contextlib
import copy
import dataclasses
import itertools
import os
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from afterwit.config.run_settings import RunSettings
from afterwit.core import infos
from afterwit.core.errors import Error, InputError, require_packages, unknown
from afterwit.core.settings import build, whole_number
from afterwit.core.spaces import Spaces
from afterwit.core.steps import Episode
from afterwit.data import lerobot_writer, recording
from afterwit.data.recording import Recording
from afterwit.envs import masks
from afterwit.envs.make import Env, EnvLike, single, time_limit
from afterwit.envs.robot import then_holding
from afterwit.envs.step_results import instabilities_of, success_of
from afterwit.envs.vectors import observation_moments
from afterwit.envs.vectors.vector import GymVector, valid_action
from afterwit.envs.view import View, Viewed, beneath
from afterwit.formats.policy import Policy
from afterwit.run import models
from afterwit.run.scoring import LONGEST_EPISODE, Score, require_fit

_MOST_MISSES_IN_A_ROW = 100
_FORMATS = ("npz", "lerobot")
_USUAL_FPS = 30
Controller = Callable[[Any], Any]


def record(
    policy: Policy | Controller | str | os.PathLike[str],
    env: EnvLike | None = None,
    *,
    out: str | os.PathLike[str],
    format: str = "npz",
    episodes: int | str = 100,
    seed: int | str = 1000,  # Not `evaluate`'s, which would score a clone on the starts it learned.
    env_kwargs: Mapping[str, Any] | None = None,
    network: Any = None,
    stochastic: bool = False,
    only_successes: bool = False,
    control_rate: float | str | None = None,
    trust: bool = False,
) -> Score:
    """Writes demonstrations to a file, and returns their score.

    After Ctrl-C or an error, the file holds the episodes that were finished. Where a person takes
    over, it holds their actions. An episode that blows up is left out, with a warning, and another
    takes the place of one whose info says `rerecord_episode`. The file has the env's own
    observations and every one of its steps, also where an action is held.

    Args:
        policy: Anything that `evaluate` takes, or a function from an observation to an action. Its
            `reset()`, if it has one, is called when an episode starts.
        env: The env, in any form that `train` takes; by default that of its run's tests.
        out: The .npz file or the dataset's folder to write. It must not exist yet.
        format: "npz", or "lerobot" for a LeRobotDataset.
        episodes: How many episodes to write.
        seed: Episode i starts from `env.reset(seed=1_000_000 * seed + i)`.
        env_kwargs: Arguments for `gymnasium.make`, on top of the run's own for that env.
        network: Your own network, if the model was trained with one.
        stochastic: Sample the actions from the policy.
        only_successes: Write only successful episodes, and play on until there are enough.
        control_rate: Env steps a second, on the wall clock; by default the run's, for its robot.
        trust: Import the env's module even if it came with the model file.
    """
    count, first = whole_number("episodes", episodes, least=1), models.first_seed(seed)
    if format not in _FORMATS:
        raise unknown("format", format, _FORMATS)
    is_taken = (path := Path(out)).exists()
    if format == "lerobot":
        require_packages("The format lerobot", "pyarrow", "av")
        is_taken &= not path.is_dir() or any(path.iterdir())
    if is_taken or not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        fault = "already exists" if is_taken else "is in no folder that can be written to"
        raise InputError(f"{path} {fault}; choose another out file.")
    if callable(policy):
        if env is None or stochastic or network is not None:
            raise InputError("To record a function, give env, and neither stochastic nor network.")
        source, controller = models.source_for(env, env_kwargs, {}), policy
    else:
        policy = models.as_policy(policy, network)
        source = models.source_of(policy, env, env_kwargs, trust=trust)
        own = dataclasses.replace(policy, _places=source.view.places)
        controller = _Acting(own, np.random.default_rng(first) if stochastic else None)
    rate = (
        build(RunSettings, {"control_rate": control_rate}).control_rate or source.view.control_rate
    )
    source = source.viewed(dataclasses.replace(source.view, control_rate=rate))

    unwritten: list[Recording] = []
    outcomes, blow_ups = list[Episode](), 0
    with source.opened() as opened, contextlib.ExitStack() as stack:
        one, misses = single(opened, "record"), 0
        if isinstance(policy, Policy):
            require_fit(policy, Spaces.of(one))
            stack.enter_context(observation_moments.held_at(policy.info, GymVector([one], False)))
        fps = rate or beneath(one).metadata.get("render_fps") or _USUAL_FPS
        writer = lerobot_writer.Writer(path, fps, (source.id or "task").rpartition(":")[2])

        def write() -> None:
            if format == "lerobot":
                writer.add(len(outcomes) - 1, unwritten[0])
            else:
                recording.write(path, unwritten)
            unwritten.clear()

        try:
            for number in itertools.count(first):
                with then_holding(one):
                    episode, outcome = _play(controller, one, number)
                blow_ups += outcome.broken
                if outcome.broken:
                    fault = "with NaN or infinity"
                elif outcome.info.get(infos.RERECORD):
                    fault = f"with {infos.RERECORD}"
                else:
                    fault = "without success" * (only_successes and outcome.success != 1)
                if not fault:
                    unwritten, outcomes, misses = [*unwritten, episode], [*outcomes, outcome], 0
                    if format == "lerobot":  # Its frames would not all fit in memory.
                        write()
                elif outcome.cut:
                    raise Error(f"The env did not end an episode in {outcome.length:,} steps.")
                elif (misses := misses + 1) >= _MOST_MISSES_IN_A_ROW:
                    raise Error(
                        f"{misses} episodes in a row ended {fault}; {len(outcomes)} were kept."
                    )
                if len(outcomes) == count or outcome.cut:
                    break
        finally:
            if unwritten:
                write()
    score = Score.of([one.as_the_policys() for one in outcomes])
    left_out = [f"{blow_ups:,} more episodes blew up, and are left out."] if blow_ups else []
    for remark in (*score.remarks.values(), *left_out):
        warnings.warn(remark, stacklevel=2)
    return score


@dataclasses.dataclass
class _Acting:
    policy: Policy
    rng: np.random.Generator | None
    action_mask: Any = None
    info: Any = None

    def __call__(self, observation: Any) -> Any:
        given = {"rng": self.rng, "action_mask": self.action_mask, "info": self.info}
        return self.policy.act(observation, deterministic=self.rng is None, **given)

    def reset(self) -> None:
        self.policy.reset()


def _play(controller: Controller, viewed: Env, seed: int) -> tuple[Recording, Episode]:
    view, holds = (viewed.view, viewed.holds) if isinstance(viewed, Viewed) else (View(), 1)
    spaces = Spaces.of(env := beneath(viewed))
    observation, info = env.reset(seed=seed)
    seen, actions, rewards, notes = [copy.deepcopy(observation)], [], [], []
    (instabilities := instabilities_of(env))[:] = 0
    has_key = False
    getattr(controller, "reset", lambda: None)()
    for step in range(time_limit(env) or LONGEST_EPISODE):
        if isinstance(controller, _Acting):
            controller.info, source = info, controller.policy._actor.spaces.action_mask
            controller.action_mask = masks.given(source, env, info)
            if controller.action_mask is None and source in ("info", "method"):  # All are allowed.
                controller.action_mask = np.ones(sum(spaces.action_classes), bool)
        if step % holds == 0:
            action = valid_action(controller(copy.deepcopy(seen[-1])), spaces, "The controller")
        actions.append(action)
        observation, reward, terminated, truncated, info = env.step(copy.copy(actions[-1]))
        seen.append(copy.deepcopy(observation))  # Envs reuse their buffers.
        rewards.append(np.asarray(reward, float).item())
        notes.append(infos.plain_copy(view.with_flag(info)))
        has_key |= view.success_key in info
        if infos.is_takeover(info):
            actions[-1] = valid_action(infos.persons_action(notes[-1]), spaces, "A takeover")
        broken = not (spaces.flatten(observation).is_sane() and np.isfinite(rewards[-1]))
        broken |= bool(instabilities.any())
        if over := terminated or truncated or broken or info.get(infos.RERECORD):
            break
    if over and not (has_key or broken or info.get(infos.RERECORD)):
        view.require_key(info)
    successes = [np.nan] if broken else list(map(success_of, notes))
    flags = successes[-1], 1 in successes, bool(terminated)
    flaws = any(map(infos.is_takeover, notes)), broken, not over
    ending = recording.TERMINATED if terminated else recording.TRUNCATED
    return (
        Recording(recording.columns(seen), actions, rewards, ending, notes),
        Episode(sum(rewards), len(rewards), *flags, notes[-1], *flaws),
    )
