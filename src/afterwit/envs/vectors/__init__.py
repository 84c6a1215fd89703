"""Which kind of vector steps an env."""

import gymnasium as gym

from afterwit.envs import jax_names
from afterwit.envs.games.retro import is_retro
from afterwit.envs.make import AnyEnv, EnvSource, single, time_limit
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
    """An instance, or a Gymnasium vector env, has its own size. Stock Fetch is batched.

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
        is_fetch = type(first.unwrapped).__module__.startswith("gymnasium_robotics.envs.fetch.")
        if is_fetch and not keep_info:
            from afterwit.envs.vectors import fetch

            if not source.id:  # An id always builds the same env; a function may not.
                fill()
            if fetch.are_stock(envs):
                for spare in envs[1:]:
                    spare.close()
                return fetch.FetchVector(first, size)
        fill()
        return GymVector(envs, keep_info, mask=mask)
    except BaseException:
        for env in envs:
            env.close()
        raise
