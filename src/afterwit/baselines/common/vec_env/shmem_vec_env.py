"""Envs in subprocesses, whose observations come back through shared memory."""

from afterwit.baselines.common.vec_env.subproc_vec_env import SubprocVecEnv


class ShmemVecEnv(SubprocVecEnv):
    _shares_memory = True
