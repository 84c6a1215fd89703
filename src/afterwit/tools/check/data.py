"""What logged data holds, and what is wrong with it."""

from collections.abc import Iterator, Sequence

import numpy as np

from afterwit.core.errors import InputError
from afterwit.core.spaces import single_spaces
from afterwit.core.spaces.goals import goal_shape
from afterwit.data import faults, layouts
from afterwit.data.dataset import ACTIONS, REWARDS, Dataset
from afterwit.data.wanted import Wanted
from afterwit.envs import goal_in_info
from afterwit.envs.make import AnyEnv, single, time_limit
from afterwit.envs.view import View, Viewed
from afterwit.tools.check.findings import Finding, Said, Verdict


def check_data(
    source: str | layouts.Arrays, env: AnyEnv | None, keys: Sequence[str] = ()
) -> list[Finding]:
    """Unlike training, it goes on after a fault, to name them all."""
    limit = time_limit(env) if env else None
    try:
        if env and keys:
            env = Viewed(single(env, "observation_keys"), View(observation_keys=tuple(keys)), limit)
        data = layouts.read(source, wanted=Wanted.by(env, keys), limit=limit)
    except InputError as error:
        return [Finding("data", "failure", str(error))]
    topics = {
        "data": _contents(data),
        "episodes": _episodes(data, env),
        "numbers": _verdicts(faults.in_numbers(data), "All are finite."),
        "learning": _what_can_be_learned(data, env),
        "fit": _fit(data, env),
    }
    return [Finding(topic, *one) for topic, said in topics.items() for one in said]


def _contents(data: Dataset) -> Iterator[Said]:
    columns = ", ".join(f"{name} {data.shape_of(name)}" for name in data.columns)
    yield "ok", f"{data.lengths.sum():,} steps in {data.nbytes / 1e6:,.1f} MB, of {columns}."
    if (origin := data.origins[0]).about:
        yield (
            "ok",
            f"{origin.about}." + (f" It has {origin.fps:g} steps a second." if origin.fps else ""),
        )
    for name in data.shapes:
        yield "ok", f"{name} is scaled down to {data.columns[name].shape[1:]}; see --image-size."
    for note in data.notes:
        yield "warning", note


def _episodes(data: Dataset, env: AnyEnv | None) -> Iterator[Said]:
    lengths, limit = data.lengths, time_limit(env) if env else None
    if not lengths.any():
        yield "failure", f"{faults.NO_STEPS.capitalize()}."
        return
    yield (
        "ok",
        f"{len(lengths):,}, of {lengths.min():,} to {lengths.max():,} steps. "
        f"{data.terminated.sum():,} terminated, and the others were cut short.",
    )
    if len(lengths) == 1 and lengths[0] > (limit or 0):
        yield (
            "warning",
            "No row ends an episode. If the robot was ever reset, mark those rows in truncations, "
            "or the learner takes the jumps for its own doing.",
        )


def _what_can_be_learned(data: Dataset, env: AnyEnv | None) -> Iterator[Said]:
    has_rewards = REWARDS in data.columns
    if faults.has_achieved_goals(data):
        yield "ok", "iql and bc learn to reach the achieved goals, by hindsight."
    elif goal_in_info.gives_goal(env):
        yield "ok", "iql and bc learn to reach any observation, by hindsight."
    elif env is None:
        aim = "from the rewards" if has_rewards else "to reach any observation"
        yield "ok", f"iql learns {aim}, and bc copies the actions; see --hindsight for goals."
    elif has_rewards:
        yield "ok", "iql learns from the rewards, and bc copies the actions."
    elif goal_shape(single_spaces(env)[0]) is None:
        yield "warning", "It has no rewards and the env sets no goals, so only bc can use it."
    actions = data.columns[ACTIONS]
    if actions.dtype.kind != "f":
        if env is None:
            yield "warning", "The actions are whole numbers, so they count as discrete."
    elif len(still := np.flatnonzero(np.ptp(actions, axis=0) == 0)):
        yield "warning", f"These numbers of the actions never change: {still.tolist()}."


def _fit(data: Dataset, env: AnyEnv | None) -> Iterator[Said]:
    if env is None:
        yield "skipped", "Name an env too, to compare the data with its spaces and bounds."
    else:
        yield from _verdicts(faults.against(data, env), "Its shapes and bounds are the env's.")


def _verdicts(found: Iterator[str], otherwise: str) -> Iterator[Said]:
    verdict: Verdict = "failure"
    yield from [(verdict, f"{fault}.") for fault in found] or [("ok", otherwise)]
