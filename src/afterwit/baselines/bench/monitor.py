"""A wrapper that writes a row for each episode, with any columns that the user adds."""

import itertools
import json
import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from afterwit.core.errors import Error, InputError, describe
from afterwit.core.files import append
from afterwit.core.infos import SUCCESS_KEYS
from afterwit.envs.step_results import reward_of, success_of
from afterwit.envs.wrappers import Env, Step, Wrapper
from afterwit.logs.progress import csv_line

EXT = "monitor.csv"
PathLike = str | os.PathLike[str]


class ResultsWriter:
    """The file appears with the first episode. If its name is taken, it gets a number."""

    def __init__(
        self,
        filename: PathLike,
        header: Mapping[str, Any] | str = "",
        extra_keys: Sequence[str] = (),
    ) -> None:
        path = Path(filename)
        if path.is_dir():
            path /= EXT
        if not path.parent.is_dir():
            raise InputError(f"The folder {path.parent} for the monitor file does not exist.")
        self._folder, self._stem = path.parent, path.name.removesuffix(EXT).rstrip(".")
        header = header if isinstance(header, str) else f"# {json.dumps(header)} "
        self._header = header and header.removesuffix("\n") + "\n"
        self._keys = ("r", "l", "t", *extra_keys)
        self._path: Path | None = None

    def write_row(self, epinfo: Mapping[str, Any]) -> None:
        self._path = self._path or self._create()
        append(self._path, csv_line(epinfo[key] for key in self._keys))

    def _create(self) -> Path:
        for number in itertools.count():
            path = self._folder / ".".join(filter(None, [self._stem, str(number or ""), EXT]))
            try:
                path.touch(exist_ok=False)
                break
            except FileExistsError:
                continue
            except OSError as error:
                raise Error(f"Could not write {path} ({describe(error)}).") from error
        append(path, self._header + csv_line(self._keys))
        return path


def episode_info(
    reward: float, length: int, start: float, info: Mapping[str, Any], keywords: Sequence[str]
) -> dict[str, Any]:
    for key in set(keywords).difference(info):
        raise InputError(f"The monitor is to record {key!r}, which the last step's info lacks.")
    row = {"r": round(float(reward), 6), "l": int(length), "t": round(time.time() - start, 6)}
    row |= {key: info[key] for key in keywords}
    for key in row.keys() & SUCCESS_KEYS:
        met = success_of({key: row[key]})
        row[key] = row[key] if np.isscalar(row[key]) else bool(met)  # Or its cell is "[False]".
    return row


class Monitor(Wrapper):
    """Also gives each row as info["episode"]. `reset_keywords` are keys of reset's options."""

    EXT = EXT

    def __init__(
        self,
        env: Env,
        filename: PathLike | None,
        allow_early_resets: bool = True,
        reset_keywords: Sequence[str] = (),
        info_keywords: Sequence[str] = (),
    ) -> None:
        super().__init__(env)
        self.tstart, spec = time.time(), env.unwrapped.spec
        header = {"t_start": self.tstart, "env_id": spec.id if spec else None}
        keys = (*reset_keywords, *info_keywords)
        self.results_writer = ResultsWriter(filename, header, keys) if filename else None
        self.allow_early_resets, self.total_steps = allow_early_resets, 0
        self._reset_keywords, self._info_keywords = reset_keywords, info_keywords
        self._episodes: list[dict[str, Any]] = []
        self._rewards: list[float] | None = None

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        if self._rewards and not self.allow_early_resets:
            raise InputError("The env was reset during an episode, and allow_early_resets is off.")
        for key in set(self._reset_keywords).difference(options or {}):
            raise InputError(f"The monitor is to record {key!r}, which reset's options lack.")
        self._rewards, self._start = [], {key: options[key] for key in self._reset_keywords}
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Step:
        if self._rewards is None:
            raise gym.error.ResetNeeded("Call reset() before the first step of an episode.")
        seen, reward, terminated, truncated, info = self.env.step(action)
        self._rewards.append(reward := reward_of(reward))
        self.total_steps += 1
        if terminated or truncated:
            totals, self._rewards = (sum(self._rewards), len(self._rewards)), None
            episode = episode_info(*totals, self.tstart, info, self._info_keywords) | self._start
            self._episodes.append(episode)
            if self.results_writer:
                self.results_writer.write_row(episode)
            info = {**info, "episode": episode}
        return seen, reward, terminated, truncated, info

    def get_total_steps(self) -> int:
        return self.total_steps

    def get_episode_rewards(self) -> list[float]:
        return [episode["r"] for episode in self._episodes]

    def get_episode_lengths(self) -> list[int]:
        return [episode["l"] for episode in self._episodes]

    def get_episode_times(self) -> list[float]:
        return [episode["t"] for episode in self._episodes]


def monitors_in(env: Env) -> list[Monitor]:
    inner = monitors_in(env.env) if isinstance(env, gym.Wrapper) else []
    return [env, *inner] if isinstance(env, Monitor) else inner


class LoadMonitorResultsError(InputError):
    """A folder has no monitor file."""


def get_monitor_files(dir: PathLike) -> list[str]:
    return _files(dir, EXT)


def _files(dir: PathLike, ending: str) -> list[str]:
    return sorted(str(path) for path in Path(dir).glob(f"*{ending}") if path.name[0] != ".")


def load_results(dir: PathLike) -> Any:
    """A DataFrame of the folder's episodes in order of time, with the files' `headers`."""
    from afterwit.logs.results import read_run  # Env workers do without its pandas.
    from afterwit.logs.tables import read_table

    if not (files := _files(dir, EXT) + _files(dir, "monitor.json")):
        raise LoadMonitorResultsError(f"{dir} has no file whose name ends in {EXT}.")
    episodes = read_run(Path(dir), progress=False).monitor
    # pandas would take a list for a mistaken column.
    object.__setattr__(episodes, "headers", [read_table(Path(file))[1] for file in files])
    return episodes
