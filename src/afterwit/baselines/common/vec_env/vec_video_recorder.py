"""Clips of all the envs of a vector, side by side."""

import contextlib
import itertools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from afterwit.baselines.common.vec_env.vec_env import VecEnv, VecEnvWrapper, VecStep
from afterwit.core.settings import whole_number
from afterwit.logs.video import Video

_FRAME_RATE = 30


class VecVideoRecorder(VecEnvWrapper):
    """A clip starts at each reset, and at each step for which the trigger is true between clips."""

    def __init__(
        self,
        venv: VecEnv,
        directory: str | os.PathLike[str],
        record_video_trigger: Callable[[int], bool],
        video_length: int = 200,
    ) -> None:
        super().__init__(venv)
        self.directory, self.record_video_trigger = Path(directory), record_video_trigger
        self.video_length, self.step_id = whole_number("video_length", video_length, least=1), 0
        self._stack, self._frames_left = contextlib.ExitStack(), 0
        self.directory.mkdir(parents=True, exist_ok=True)

    def reset(self) -> Any:
        seen = self.venv.reset()
        self._start()
        return seen

    def step_wait(self) -> VecStep:
        result = self.venv.step_wait()
        self.step_id += 1
        if self._frames_left:
            self._film()
        elif self.record_video_trigger(self.step_id):
            self._start()
        return result

    def close_extras(self) -> None:
        self._stack.close()
        super().close_extras()

    def _start(self) -> None:
        self._stack.close()
        stem = f"vecenv.video.{os.getpid()}.video{self.step_id:06}"
        paths = (self.directory / f"{stem}{-n or ''}.mp4" for n in itertools.count())
        path = next(path for path in paths if not path.exists())
        self._video = self._stack.enter_context(Video(path, _FRAME_RATE))
        self._frames_left = self.video_length
        self._film()

    def _film(self) -> None:
        self._video.add(self.venv.render("rgb_array"))
        self._frames_left -= 1
        if not self._frames_left:
            self._stack.close()
