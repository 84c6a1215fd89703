"""Baselines' deepq."""

from afterwit.baselines.common.atari_wrappers import wrap_deepmind
from afterwit.baselines.deepq.deepq import learn, load_act
from afterwit.envs.make import Env

__all__ = ["learn", "load_act", "wrap_atari_dqn"]


def wrap_atari_dqn(env: Env) -> Env:
    return wrap_deepmind(env, frame_stack=True)
