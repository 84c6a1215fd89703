"""Replay buffers filled with episodes that a test writes out by hand."""

import numpy as np

from afterwit.config.algorithms import ALGORITHMS
from afterwit.core.settings import Settings, build
from afterwit.core.spaces import Spaces
from afterwit.core.steps import Observation, Steps
from afterwit.envs import goals as env_goals
from afterwit.goals import sparse
from afterwit.goals.task import GoalSettings
from afterwit.networks.inputs import InputSettings, Preprocessor
from afterwit.networks.settings import NetworkSettings
from afterwit.training.build import replay_buffer

PLAIN = dict.fromkeys(["real_goal_share", "swap_met_goals", "goal_jitter"], 0)
STILL = dict.fromkeys(["movement_share", "movement_bonus", "novelty_bonus", "closeness_bonus"], 0)


def goals_of(env, notices=None, **options):
    own = build(GoalSettings, options)
    played = env_goals.play_for(own.declared(), env, 0, 8, 3)
    goals = env_goals.goals_of(played, own.declared(), [] if notices is None else notices)
    return (
        sparse.learned_form(goals, played.steps, own.first_threshold)
        if own.sparse_reward
        else goals
    )


def replay_for(env, *, capacity=None, **options):
    values = {"buffer_size": 2000, "gamma": 0.5, **PLAIN, **STILL, **options}
    settings = Settings(ALGORITHMS["her"].records, values)
    inputs = Preprocessor(Spaces.of(env), settings[InputSettings], settings[NetworkSettings])
    goals = goals_of(env, **options)
    return replay_buffer(settings, inputs, goals, capacity or values["buffer_size"])


def episode(env, number, path, goals, *, crash=False, ends=False, broken=False, infos=None):
    """One env's steps along `path`. Its states are [episode, time], so a row can be traced."""
    path, length = np.array(path, float), len(path) - 1
    goals, infos = np.broadcast_to(goals, path.shape), np.array(infos or [{}] * length)
    trace = np.c_[np.full(length + 1, number), np.arange(length + 1)]
    state, action = (
        trace[:, np.arange(space.shape[0]) % 2]
        for space in (env.observation_space["observation"], env.action_space)
    )
    seen = Observation(state, path, goals, np.zeros((length + 1, 0), np.uint8))
    reward = np.array(list(map(env.compute_reward, path[1:], goals[:-1], infos)), float)
    success = np.linalg.norm(path[1:] - goals[:-1], axis=1) < 0.15
    last = np.arange(length) == length - 1
    terminated = last & (crash | (ends & success))
    steps = Steps(
        seen.at(slice(-1)),
        action[:-1] / 1000,
        reward - 5 * (last & crash),
        seen.at(slice(1, None)),
        terminated,
        last,
        success.astype(float),
        last & broken,
        infos,
    )
    return steps.at((slice(None), None))


def sample(replay, count=2000, progress=0.0):
    replay.measure()
    batch, _ = replay.sample(np.random.default_rng(0), 1, count, progress)
    fields = (f.at(0) if isinstance(f, Observation) else f if f is None else f[0] for f in batch)
    return batch._make(fields)


def step_rows(replay):
    rows = np.arange(replay.storage.start, replay.storage.end)
    return rows[replay.storage.steps_left(rows) > 0]
