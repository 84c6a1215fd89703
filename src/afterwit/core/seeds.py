"""Every random draw follows from the run's seed and a counter, so no generator needs saving."""

import enum

import numpy as np


class Use(enum.IntEnum):
    WEIGHTS = 0
    EXPLORATION = 1
    REPLAY = 2
    TRAINING_EPISODE = 3
    TEST_EPISODE = 4
    PROBE = 5
    LEARNING = 6
    DISCRIMINATOR = 7
    PRETRAINING = 8
    CURRICULUM = 9


def generator(seed: int, use: Use, *counters: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(use, *counters)))


def of_rank(rank: int, seed: int, use: Use, *counters: int) -> np.random.Generator:
    """Rank 0 draws what a lone process does."""
    return generator(seed, use, *counters, *[rank] * bool(rank))


def env_seed(seed: int, use: Use, *counters: int) -> int:
    """A seed for `env.reset`, small enough for envs that pass it to older generators."""
    return int(generator(seed, use, *counters).integers(2**31))
