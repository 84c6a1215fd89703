"""Short videos of a policy while it trains."""

import contextlib
import contextvars
import itertools
import random
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from afterwit.core.errors import Error, InputError, describe
from afterwit.envs import rendering
from afterwit.envs.make import Env, EnvSource
from afterwit.envs.vectors.vector import GymVector
from afterwit.formats.policy import Policy
from afterwit.logs import video
from afterwit.run import scoring


class Clips:
    """Films `length` frames on a copy of the env. Every clip starts from the same seeds."""

    def __init__(self, source: EnvSource, folder: Path, length: int) -> None:
        self._source, self._folder, self._length = source, folder, length
        self._env: Env | None = None
        self._stack, self._thread = contextlib.ExitStack(), ThreadPoolExecutor(1, "clips")
        self._is_off = False

    def record(self, policy: Policy, name: str) -> str | None:
        """Writes <name>.mp4. The first failure returns a notice, and ends the filming."""
        if self._is_off:
            return None
        try:
            self._apart(lambda: self._film(policy, self._folder / f"{name}.mp4"))
        except Exception as error:  # No clip is worth a run.
            self._is_off = True
            reason = error if isinstance(error, Error) else f"Filming failed ({describe(error)})."
            return f"Training goes on without clips. {reason}"
        return None

    def close(self) -> None:
        self._is_off = True
        if self._env is not None:
            self._env = None
            self._apart(self._stack.close)
        self._thread.shutdown()

    def _apart(self, job: Callable[[], None]) -> None:
        """Each thread has its own OpenGL context, so a training env that draws keeps its own."""
        with _global_generators_kept():
            if sys.platform == "linux":
                self._thread.submit(contextvars.copy_context().run, job).result()
            else:  # macOS lets only the main thread draw.
                job()

    def _film(self, policy: Policy, path: Path) -> None:
        if self._env is None:
            if self._source.is_instance:
                raise InputError("They need a copy of the env; pass a function that builds it.")
            video.ffmpeg()
            # It stays open, because closing one env shuts GLFW or pygame down for all of them.
            self._env = self._stack.enter_context(rendering.opened(self._source, "rgb_array"))
        env, frames = self._env, itertools.count(1)

        def look() -> None:
            film.add(rendering.frame(env))
            if next(frames) >= self._length:
                raise rendering.SeenEnough

        vector = GymVector([rendering.Watched(env, look)], keep_info=False, borrowed=True)
        self._folder.mkdir(parents=True, exist_ok=True)
        with (
            video.Video(path, rendering.frame_rate(env)) as film,
            contextlib.suppress(rendering.SeenEnough),
        ):
            scoring.play(policy, scoring.fitted(vector, policy), itertools.count(), self._length)


@contextlib.contextmanager
def _global_generators_kept() -> Iterator[None]:
    """Some envs draw from them, and so share them with their copies."""
    pythons, numpys = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(pythons)
        np.random.set_state(numpys)
