"""Which kind of vector steps an env."""

import gymnasium as gym

from afterwit.envs.make import EnvSource, single
from afterwit.envs.users_vector import UsersVector
from afterwit.envs.vector import GymVector, Vector
from afterwit.envs.workers import WorkerVector


def make_vector(
    source: EnvSource, size: int, *, keep_info: bool = False, workers: int = 0
) -> Vector:
    """An instance, or a Gymnasium vector env, has its own size. Stock Fetch is batched."""
    if workers:
        return WorkerVector(source, size, workers, keep_info)
    first = source.make()
    if isinstance(first, gym.vector.VectorEnv):
        return UsersVector(first, borrowed=source.is_instance)
    envs = [first]
    if source.is_instance:
        return GymVector(envs, keep_info, borrowed=True)

    def fill() -> None:
        while len(envs) < size:
            envs.append(single(source.make(), "copies"))

    try:
        is_fetch = type(first.unwrapped).__module__.startswith("gymnasium_robotics.envs.fetch.")
        if is_fetch and not keep_info:
            from afterwit.envs import fetch

            if not source.id:  # An id always builds the same env; a function may not.
                fill()
            if fetch.are_stock(envs):
                for spare in envs[1:]:
                    spare.close()
                return fetch.FetchVector(first, size)
        fill()
        return GymVector(envs, keep_info)
    except BaseException:
        for env in envs:
            env.close()
        raise
