"""One monitor file for all the envs of a vector."""

import collections
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from afterwit.baselines.bench.monitor import PathLike, ResultsWriter, episode_info
from afterwit.baselines.common.vec_env.vec_env import VecEnv, VecEnvWrapper, VecStep


class VecMonitor(VecEnvWrapper):
    """`epret_buf` and `eplen_buf` hold the last `keep_buf` returns and lengths."""

    def __init__(
        self,
        venv: VecEnv,
        filename: PathLike | None = None,
        keep_buf: int = 0,
        info_keywords: Sequence[str] = (),
    ) -> None:
        super().__init__(venv)
        self.is_monitored = True
        self.tstart, self.epcount, self.info_keywords = time.time(), 0, info_keywords
        header = {"t_start": self.tstart}
        self.results_writer = ResultsWriter(filename, header, info_keywords) if filename else None
        self.epret_buf = collections.deque[float](maxlen=keep_buf)
        self.eplen_buf = collections.deque[int](maxlen=keep_buf)

    def reset(self) -> Any:
        self.eprets, self.eplens = np.zeros(self.num_envs), np.zeros(self.num_envs, int)
        return self.venv.reset()

    def step_wait(self) -> VecStep:
        seen, rewards, dones, infos = self.venv.step_wait()
        self.eprets += rewards
        self.eplens += 1
        for env in np.flatnonzero(dones):
            totals = self.eprets[env], self.eplens[env]
            episode = episode_info(*totals, self.tstart, infos[env], self.info_keywords)
            infos[env]["episode"], self.epcount = episode, self.epcount + 1
            self.epret_buf.append(episode["r"])
            self.eplen_buf.append(episode["l"])
            if self.results_writer:
                self.results_writer.write_row(episode)
        self.eprets[dones] = self.eplens[dones] = 0
        return seen, rewards, dones, infos
