"""Which kind of vector steps an env."""

import re
from collections.abc import Callable
from typing import Any

import gymnasium as gym

from afterwit.envs import jax_names
from afterwit.envs.games.retro import is_retro
from afterwit.envs.make import AnyEnv, Env, EnvSource, single, time_limit
from afterwit.envs.vectors.users_vector import UsersVector
from afterwit.envs.vectors.vector import GymVector, Vector
from afterwit.envs.vectors.workers import WorkerVector


def make_vector(
    source: EnvSource,
    size: int,
    *,
    keep_info: bool = False,
    workers: int = 0,
    like: AnyEnv | None = None,
    mask: str = "none",
) -> Vector:
    """An instance, or a Gymnasium vector env, has its own size. Stock Fetch and Hand are batched.

    `like` is a copy that the caller holds, if any, and `mask` is where it gives action masks.
    """

    def workers_for(env: AnyEnv) -> int:
        return size if is_retro(env) and not source.is_instance else workers

    if like is not None and workers_for(like):
        return WorkerVector(
            source, single(like, "workers"), size, workers_for(like), keep_info, mask
        )
    first = source.make()
    if workers_for(first):
        first.close()
        return make_vector(
            source, size, keep_info=keep_info, workers=workers, like=first, mask=mask
        )
    if isinstance(first, gym.vector.VectorEnv):
        return UsersVector(first, borrowed=source.is_instance, keep_info=keep_info, mask=mask)
    envs = [first]
    if source.is_instance:
        return GymVector(envs, keep_info, borrowed=True, mask=mask)
    if (stand_in := jax_names.behind(first)) and not stand_in.jax_env.has_masks:
        batched: Vector = stand_in.as_vector(size, keep_info, time_limit(first))
        return batched

    def fill() -> None:
        while len(envs) < size:
            envs.append(single(source.make(), "copies"))

    try:
        if not keep_info and (kind := _batched_form(first)):
            from afterwit.envs.vectors.stock import are_stock

            if not source.id:  # An id always builds the same env; a function may not.
                fill()
            if are_stock(envs):
                for copy in envs[1:]:
                    copy.close()
                return kind(first, size)
        fill()
        return GymVector(envs, keep_info, mask=mask)
    except BaseException:
        for env in envs:
            env.close()
        raise


def _batched_form(env: Env) -> Callable[[Env, int], Vector] | None:
    """Imported only when wanted, as they load MuJoCo."""
    task: Any = env.unwrapped
    if not (module := type(task).__module__).startswith("gymnasium_robotics.envs."):
        return None
    if ".fetch." in module:
        from afterwit.envs.vectors.fetch import FetchVector

        return FetchVector
    if re.search(r"\.manipulate_(block|egg|pen)$", module) and not task.relative_control:
        from afterwit.envs.vectors.hand import HandVector

        return HandVector
    return None
