"""Watching a policy, in a window or as a video."""

import contextlib
import itertools
import os
import warnings
from collections.abc import Mapping
from typing import Any

from afterwit.core.errors import InputError
from afterwit.core.settings import whole_number
from afterwit.envs import rendering
from afterwit.envs.make import EnvLike
from afterwit.envs.vectors.vector import GymVector
from afterwit.logs.video import SUFFIXES, Video
from afterwit.run import models, scoring
from afterwit.run.scoring import Score
from afterwit.tools.arguments import PolicyLike, output_file


def play(
    policy: PolicyLike,
    env: EnvLike | None = None,
    *,
    video: str | os.PathLike[str] | None = None,
    episodes: int | str = 5,
    seed: int | str = 0,
    env_kwargs: Mapping[str, Any] | None = None,
    network: Any = None,
    trust: bool = False,
) -> Score | None:
    """Shows the episodes that `evaluate` scores, in a window or else in an MP4 or GIF `video`.

    Returns their score, or None if the window was closed before one had ended.

    Args:
        policy: A `Policy`, or anything that `load` takes.
        env: The env, in any form that `train` takes; by default that of its run's tests.
        video: An .mp4 or .gif file to write, in place of a window.
        episodes: How many episodes to play.
        seed: Episode i starts from `env.reset(seed=1_000_000 * seed + i)`.
        env_kwargs: Arguments for `gymnasium.make`, on top of the run's own for that env.
        network: Your own network, if the model was trained with one.
        trust: Import the env's module even if it came with the model file.
    """
    count = whole_number("episodes", episodes, least=1)
    first_seed = models.first_seed(seed)
    path = None if video is None else output_file("video", video, SUFFIXES)
    mode = "rgb_array" if path else "human"
    if (asked := (env_kwargs or {}).get("render_mode", mode)) != mode:
        raise InputError(f"render_mode {asked!r} would have no effect, because this needs {mode}.")
    policy = models.as_policy(policy, network)
    source = models.source_of(policy, env, env_kwargs, trust=trust)
    seeds, played = itertools.count(first_seed), []
    with contextlib.ExitStack() as stack:
        scene = stack.enter_context(rendering.opened(source, mode))
        if path:
            film = stack.enter_context(Video(path, rendering.frame_rate(scene)))
            watched = rendering.Watched(scene, lambda: film.add(rendering.frame(scene)))
        else:
            watched = rendering.Watched(scene, rendering.Window(scene).attend)
        vector = GymVector([watched], keep_info=False, borrowed=True)
        scoring.fitted(vector, policy)
        with contextlib.suppress(rendering.SeenEnough):
            for _ in range(count):
                played += scoring.play(policy, vector, seeds, 1)
    if not played:
        return None
    for remark in (score := Score.of(played)).remarks.values():
        warnings.warn(remark, stacklevel=2)
    return score
