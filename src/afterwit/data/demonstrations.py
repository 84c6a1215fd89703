"""Demonstrations, checked against an env and made into its steps."""

import dataclasses
import functools
import math
import operator
from pathlib import Path
from typing import Any

import numpy as np

from afterwit.core import infos
from afterwit.core.errors import InputError
from afterwit.core.settings import Settings, names, setting
from afterwit.core.spaces import MASK_KEY, Spaces, single_spaces
from afterwit.core.spaces.parts import Part
from afterwit.core.steps import Array, Steps
from afterwit.data import recording, sources
from afterwit.data.recording import Recording
from afterwit.envs import masks
from afterwit.envs.make import AnyEnv, time_limit
from afterwit.envs.step_results import success_of
from afterwit.goals.functions import Rows, agree
from afterwit.goals.task import Goals

_ROUNDING = 1e-5  # By which an action may pass a bound, as a share of half its range.


@dataclasses.dataclass(frozen=True)
class DemoSettings:
    """Demonstrations"""

    demos: str | None = setting(None, "Demonstrations, as an .npz file or a Minari dataset.")
    demo_episodes: int | None = setting(
        None, "Use only this many episodes of the demonstrations.", least=1
    )
    unpickle_demos: bool = setting(
        False, "Load pickles in the demonstrations' file, which can run any code."
    )
    clip_demo_actions: bool = setting(False, "Clip the demonstrated actions to the env's bounds.")
    check_demo_bounds: bool = setting(
        True, "Refuse demonstrated observations that lie far outside the env's bounds."
    )

    def idle(self) -> dict[str, str]:
        return {} if self.demos else dict.fromkeys(names(self)[1:], "there are no demos")


@dataclasses.dataclass(frozen=True)
class Demonstrations:
    recordings: list[Recording]  # Checked, and as arrays.
    episodes: list[Steps]  # Each is [time, ...]. Rewards that the source lacks are NaN.
    # Where the source lacks the last observation, the one before it stands in.
    lack_last: bool

    @staticmethod
    def of(settings: Settings, env: AnyEnv) -> "Demonstrations | None":
        own = settings[DemoSettings]
        if own.demos is None:
            return None
        spaces = Spaces.of(env, masks.source(settings))
        limit, observations = time_limit(env), single_spaces(env)[0]
        found = sources.read(own.demos, unpickle=own.unpickle_demos, most=own.demo_episodes)
        if len(found) < (own.demo_episodes or 1):
            wanted = f", and demo_episodes is {own.demo_episodes}" if found else ""
            raise InputError(f"The demos {own.demos} hold {len(found)} episodes{wanted}.")
        checked: list[Recording] = []
        for number, episode in enumerate(found):
            try:
                checked.append(_checked(episode, spaces, own.clip_demo_actions))
                for info in episode.infos or ():
                    success_of(info)
                if own.check_demo_bounds:
                    _require_near_bounds(checked[-1], spaces, observations)
                if _lacks_last(checked[-1]) != _lacks_last(checked[0]):
                    raise InputError("observations: only some episodes have their last one")
            except InputError as error:
                fault = str(error).rstrip(".")
                raise InputError(
                    f"The demos {own.demos} do not fit the env: episode {number}, {fault}."
                ) from None
        checked = _with_endings(checked, limit)
        episodes = [_as_steps(episode, spaces) for episode in checked]
        return Demonstrations(checked, episodes, _lacks_last(checked[0]))

    def save(self, path: Path) -> None:
        recording.write(path, self.recordings)

    def with_rewards(self, goals: Goals | None) -> list[Steps]:
        """Episodes to replay: every step has its reward and its true next observation."""
        episodes = []
        for episode in self.episodes:
            if self.lack_last and (goals or not episode.terminated[-1]):
                episode = episode.at(slice(-1))
                episode = episode._replace(truncated=_on_last(len(episode.reward), True))
            if goals and len(episode.reward):
                episode = _paid_by(goals.original, episode)
            if np.isnan(episode.reward).any():
                raise InputError("The demos have no rewards, which replay needs; try bc.")
            episodes += [episode] if len(episode.reward) else []
        if not episodes:
            raise InputError("The demos hold no step with the observation after it.")
        return episodes


def _checked(episode: Recording, spaces: Spaces, clips: bool) -> Recording:
    actions = _numbers("actions", episode.actions, spaces.action_shape)
    if not (length := len(actions)):
        raise InputError("actions: it has no steps")
    least, most = spaces.action_bounds
    flat = actions.reshape(length, -1).astype(np.float64)
    if not spaces.has_real_actions:
        _refuse("actions", flat, flat % 1 != 0, "is no whole number")
    if not clips or spaces.discrete_actions:
        advice = "" if spaces.discrete_actions else "; --clip-demo-actions clips such actions"
        _refuse("actions", flat, is_outside(flat, spaces), f"is outside the action space{advice}")
    actions = flat.clip(least, most).astype(spaces.action_dtype).reshape(actions.shape)

    seen = {}
    for part in spaces.parts:
        name = recording.name_of(part.path)
        if name not in episode.observations:
            raise InputError(f"{name}: it is missing; there are {', '.join(episode.observations)}")
        seen[name] = values = _numbers(name, episode.observations[name], part.shape)
        if len(values) not in (length, length + 1) or len(set(map(len, seen.values()))) > 1:
            raise InputError(f"{name}: it has {len(values)} rows for {length} actions")
        flat = values.reshape(len(values), -1)
        if part.classes or part in spaces.images:
            _refuse(name, flat, is_no_class(flat, part), "is outside the observation space")

    rewards = None if episode.rewards is None else _numbers("rewards", episode.rewards, ())
    for name, column in (("rewards", rewards), ("infos", episode.infos)):
        if column is not None and len(column) != length:
            raise InputError(f"{name}: it has {len(column)} rows for {length} actions")
    if not all(isinstance(info, dict) for info in episode.infos or ()):
        raise InputError("infos: they are not all dicts")
    if episode.ending not in (recording.TERMINATED, recording.TRUNCATED, recording.UNKNOWN):
        raise InputError(f"endings: {episode.ending} is not -1, 0 or 1")
    return Recording(seen, actions, rewards, episode.ending, episode.infos)


def _require_near_bounds(episode: Recording, spaces: Spaces, observations: Any) -> None:
    for part in spaces.parts:
        space = functools.reduce(operator.getitem, part.path, observations)
        if hasattr(space, "low") and part not in spaces.images:
            values = episode.observations[name := recording.name_of(part.path)]
            flat = values.reshape(len(values), -1)
            fault = "is far outside the observation space; see check_demo_bounds"
            _refuse(name, flat, is_far_outside(flat, space), fault)


def is_outside(actions: Array, spaces: Spaces) -> Array:
    """Like the next two, for each number of flat rows."""
    least, most = spaces.action_bounds
    slack = _ROUNDING * np.subtract(spaces.action_high, spaces.action_low) / 2
    return np.asarray((actions < least - slack) | (actions > most + slack))


def is_no_class(values: Array, part: Part) -> Array:
    first = np.asarray(part.start, np.int64)
    is_beyond = (values < first) | (values >= first + (part.classes or 256))
    return np.asarray((values % 1 != 0) | is_beyond)


def is_far_outside(values: Array, space: Any) -> Array:
    """Many envs pass their own bounds a little."""
    low, high = space.low.astype(float).ravel(), space.high.astype(float).ravel()
    with np.errstate(all="ignore"):
        return np.asarray(((values < 2 * low - high) | (values > 2 * high - low)) & (low < high))


def fits(values: Array, shape: tuple[int, ...]) -> bool:
    """A lone number may come with or without an axis of its own."""
    return values.shape[1:] == shape or math.prod(shape) == 1 == math.prod(values.shape[1:])


def _with_endings(episodes: list[Recording], limit: int | None) -> list[Recording]:
    """Episodes that are all equally long were cut by whoever recorded them."""
    lengths = [len(episode.actions) for episode in episodes]
    shortest_cut = limit if limit and len(set(lengths)) > 1 else 0
    guesses = (recording.TERMINATED if n < shortest_cut else recording.TRUNCATED for n in lengths)
    return [
        episode._replace(ending=guess) if episode.ending == recording.UNKNOWN else episode
        for episode, guess in zip(episodes, guesses, strict=True)
    ]


def _paid_by(goals: Goals, episode: Steps) -> Steps:
    """Keeps the recorded rewards only if, apart from terminal rewards, they are this env's."""
    rows = Rows.of(episode)
    paid, late = map(
        goals.reward, (rows, rows._replace(desired=episode.next_observation.desired_goal))
    )
    fits = agree(episode.reward, paid) | agree(episode.reward, late) | episode.terminated
    return episode if (fits & np.isfinite(episode.reward)).all() else episode._replace(reward=paid)


def _numbers(name: str, rows: Any, shape: tuple[int, ...]) -> Array:
    values = recording.numbers(name, rows)
    if len(values) and not fits(values, shape):
        raise InputError(f"{name}: its rows have shape {values.shape[1:]}, not {shape}")
    if values.dtype.kind == "f":
        _refuse(name, values, ~(np.abs(values) <= np.finfo("f4").max), "is not a finite number")
    return values.reshape(len(values), *shape)


def _refuse(name: str, values: Array, is_wrong: Array, fault: str) -> None:
    for place in np.argwhere(is_wrong)[:1]:
        raise InputError(f"{name}: {values[tuple(place)]:g} at step {place[0]} {fault}")


def _lacks_last(episode: Recording) -> bool:
    return len(next(iter(episode.observations.values()))) == len(episode.actions)


def _as_steps(episode: Recording, spaces: Spaces) -> Steps:
    nested: dict[Any, Any] = {}
    for part in spaces.parts:
        *keys, last = (None, *part.path)
        place = nested
        for key in keys:
            place = place.setdefault(key, {})
        place[last] = episode.observations[recording.name_of(part.path)]
    length = len(episode.actions)
    info = np.array([infos.plain_copy(one) for one in episode.infos or [{}] * length])
    given = [None, *(one.get(MASK_KEY) for one in info)][: length + (not _lacks_last(episode))]
    seen = spaces.flatten(nested[None], masks=given)
    ended = episode.ending == recording.TERMINATED
    return Steps(
        seen.at(slice(length)),
        spaces.from_env_action(episode.actions),
        np.full(length, np.nan) if episode.rewards is None else episode.rewards.astype(float),
        seen.at(np.arange(1, length + 1).clip(max=len(seen.state) - 1)),
        terminated=_on_last(length, ended),
        truncated=_on_last(length, not ended),
        success=np.array(list(map(success_of, info))),
        broken=np.zeros(length, bool),
        info=info,
    )


def _on_last(length: int, flag: bool) -> Array:
    return np.asarray((np.arange(length) == length - 1) & flag)
