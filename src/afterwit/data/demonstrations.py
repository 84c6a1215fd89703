"""Reading and checking a dataset by the user's options, and its episodes as an env's steps."""

import dataclasses
import math
from pathlib import Path
from typing import Any

import numpy as np

from afterwit.core.errors import InputError
from afterwit.core.rules import DEMOS
from afterwit.core.settings import Settings, setting
from afterwit.core.spaces import MASK_KEY, Spaces
from afterwit.core.steps import Array, Steps
from afterwit.data import faults, layouts, sources
from afterwit.data.dataset import ACTIONS, INFOS, REWARDS, Dataset
from afterwit.data.viewed import as_seen_in
from afterwit.data.wanted import Wanted
from afterwit.envs import masks
from afterwit.envs.make import AnyEnv, time_limit
from afterwit.envs.step_results import success_of
from afterwit.envs.view import beneath
from afterwit.goals.functions import Rows, agree
from afterwit.goals.task import Goals


@dataclasses.dataclass(frozen=True)
class DemoSettings:
    """Demonstrations"""

    demos: str | None = setting(
        None,
        "Demonstrations: an .npz or HDF5 file, a folder, or a LeRobot or Minari dataset.",
        fixed=True,
        main=True,
    )
    demo_episodes: int | None = setting(
        None,
        "Use only this many episodes of the demonstrations.",
        least=1,
        needs=[DEMOS],
        fixed=True,
    )
    unpickle_demos: bool = setting(
        False,
        "Load pickles in the demonstrations' file, which can run any code.",
        needs=[DEMOS],
        fixed=True,
    )
    clip_demo_actions: bool = setting(
        False, "Clip the demonstrated actions to the env's bounds.", needs=[DEMOS], fixed=True
    )
    check_demo_bounds: bool = setting(
        True,
        "Refuse demonstrated observations that lie far outside the env's bounds.",
        needs=[DEMOS],
        fixed=True,
    )

    def read(
        self,
        source: str | layouts.Arrays,
        env: AnyEnv | None,
        wanted: Wanted | None = None,
        with_infos: bool = False,
    ) -> Dataset:
        data = layouts.read(
            source,
            unpickle=self.unpickle_demos,
            with_infos=with_infos,
            wanted=wanted,
            most=self.demo_episodes,
            limit=time_limit(beneath(env)) if env else None,  # Files hold the env's own steps.
        )
        for fault in faults.in_numbers(data):
            raise InputError(f"Could not use the data {source}: {fault}.")
        return data

    def require_fit(self, data: Dataset, name: object, env: AnyEnv, rate: float | None) -> None:
        """`rate` is the run's control_rate."""
        if rate and (fps := data.origins[0].fps) and not math.isclose(rate, fps, rel_tol=0.01):
            raise InputError(
                f"The data {name} has {fps:g} steps a second, and control_rate is {rate:g}, so "
                "the robot would move at another speed than it was shown."
            )
        for fault in faults.against(data, env, self.clip_demo_actions, self.check_demo_bounds):
            raise InputError(f"The data {name} does not fit the env: {fault}.")


@dataclasses.dataclass
class Demonstrations:
    data: Dataset
    spaces: Spaces  # With its images as small as the data has them.

    @property
    def episodes(self) -> list[Steps]:
        """Each is [time, ...], with every action. They are made anew, so frames are held once.

        Rewards that the data lacks are NaN, and where it lacks the last observation, the one
        before stands in.
        """
        return [_as_steps(self.data, n, self.spaces) for n in range(len(self.data.lengths))]

    @staticmethod
    def of(settings: Settings, env: AnyEnv) -> "Demonstrations | None":
        own = settings[DemoSettings]
        if own.demos is None:
            return None
        spaces = Spaces.of(env, masks.source(settings))
        values = settings.values()
        wanted = Wanted.by(
            env, values.get("observation_keys", ()), values.get("image_size") or 0, False
        )
        data = as_seen_in(env, own.read(own.demos, env, wanted, with_infos=True))
        own.require_fit(data, own.demos, env, values.get("control_rate"))
        if spaces.goal_shape is not None and not faults.has_real_goals(data):
            raise InputError(
                f"The demos {own.demos} have no observations/desired_goal, so they show no task; "
                "iql and bc learn from such logs, as data."
            )
        held = {part: data.columns[faults.column_of(part, data, spaces)] for part in spaces.images}
        images = tuple(dataclasses.replace(part, shape=v.shape[1:]) for part, v in held.items())
        return Demonstrations(data, dataclasses.replace(spaces, images=images))

    def save(self, path: Path) -> None:
        self.data.save(path, compress=not self.data.shapes)  # A camera's noise does not shrink.

    def with_rewards(self, goals: Goals | None, pays_nothing: bool = False) -> list[Steps]:
        """Episodes to replay: every step has its reward and its true next observation.

        `pays_nothing` says that random play earned none, as in an env that pays only for success.
        """
        episodes, shown = [], self.episodes
        if pays_nothing and not goals and REWARDS not in self.data.columns:
            shown = list(map(_paid_for_success, shown))
            note = "The demos have no rewards, so success pays 1: as flagged, or on each last step."
            self.data = dataclasses.replace(self.data, notes=(*self.data.notes, note))
        for episode, lacks_last in zip(shown, self.data.lacks_last, strict=True):
            if lacks_last and (goals or not episode.terminated[-1]):
                episode = episode.at(slice(-1))
                episode = episode._replace(truncated=_on_last(len(episode.reward), True))
            if goals and len(episode.reward):
                episode = _paid_by(goals.original, episode)
            if np.isnan(episode.reward).any():
                raise InputError(
                    "The demos have no rewards, and the env pays for more than success, so replay "
                    "cannot use them; try bc."
                )
            episodes += [episode] if len(episode.reward) else []
        if not episodes:
            raise InputError("The demos hold no step with the observation after it.")
        return episodes


def scales_frames(settings: Settings) -> bool:
    """Whether the run's episodes come with their frames scaled down to `image_size`."""
    if isinstance(data := settings.values().get("data"), Dataset):
        return bool(data.shapes)
    return bool((demos := settings[DemoSettings].demos) and sources.scales_frames(demos))


def _paid_for_success(episode: Steps) -> Steps:
    if not np.isnan(episode.success).all():
        return episode._replace(reward=np.asarray(episode.success == 1, float))
    is_last = _on_last(len(episode.reward), True)
    paid = is_last.astype(float)
    return episode._replace(reward=paid, success=paid, terminated=is_last, truncated=paid < 0)


def _paid_by(goals: Goals, episode: Steps) -> Steps:
    """Keeps the recorded rewards only if, apart from terminal rewards, they are this env's."""
    rows = Rows.of(episode)
    paid, late = map(
        goals.reward, (rows, rows._replace(desired=episode.next_observation.desired_goal))
    )
    fits = agree(episode.reward, paid) | agree(episode.reward, late) | episode.terminated
    return episode if (fits & np.isfinite(episode.reward)).all() else episode._replace(reward=paid)


def _as_steps(data: Dataset, episode: int, spaces: Spaces) -> Steps:
    first, length, ended = (v[episode] for v in (data.firsts, data.action_counts, data.terminated))
    rows = np.arange(length + 1).clip(max=length - data.lacks_last[episode])
    nested: dict[Any, Any] = {}
    for part in spaces.parts:
        *keys, last = (None, *part.path)
        place = nested
        for key in keys:
            place = place.setdefault(key, {})
        values = data.columns[faults.column_of(part, data, spaces)]
        place[last] = values[first + rows].reshape(len(rows), *part.shape)
    own = {name: values[first : first + length] for name, values in data.columns.items()}
    info = own.get(INFOS, np.full(length, {}))
    allowed = [None, *(one.get(MASK_KEY) for one in info)]
    seen = spaces.flatten(nested[None], masks=[allowed[row] for row in rows])
    actions = own[ACTIONS].reshape(length, -1).astype(float).clip(*spaces.action_bounds)
    return Steps(
        seen.at(slice(length)),
        spaces.from_env_action(
            actions.astype(spaces.action_dtype).reshape(-1, *spaces.action_shape)
        ),
        own.get(REWARDS, np.full(length, np.nan)).ravel().astype(float),
        seen.at(slice(1, None)),
        terminated=_on_last(length, ended),
        truncated=_on_last(length, not ended),
        success=np.array(list(map(success_of, info))),
        broken=np.zeros(length, bool),
        info=info,
    )


def _on_last(length: int, flag: bool) -> Array:
    return np.asarray((np.arange(length) == length - 1) & flag)
