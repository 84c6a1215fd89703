"""What drawing batches costs as replay grows."""

import statistics
import time

import numpy as np

from afterwit.additions import assembly
from afterwit.config.algorithms import ALGORITHMS
from afterwit.core.settings import Settings
from afterwit.envs import trial
from afterwit.envs.goals import goals_of
from afterwit.envs.make import EnvSource
from afterwit.goals.task import GoalTask
from afterwit.networks.inputs import InputSettings, Preprocessor
from afterwit.networks.settings import NetworkSettings
from benchmarks.runs import Result

SIZES = (100_000, 1_000_000)


def measure(prioritised: bool) -> Result:
    """Milliseconds for a batch of 256 from full buffers of FetchPush steps, timed in turns."""
    with EnvSource("FetchPush-v4").opened() as env:
        played = trial.play(env, 0, 50, 50)
        goals, spaces, replays = goals_of(played, GoalTask(), []), played.spaces, []
        for size in SIZES:
            values = {"buffer_size": size, "gamma": 0.95, "prioritised_replay": prioritised}
            settings = Settings(ALGORITHMS["her"].records, values)
            inputs = Preprocessor(spaces, settings[InputSettings], settings[NetworkSettings])
            replay = assembly.replay_buffer(settings, inputs, goals)
            while replay.end < size:
                replay.add(played.steps.at((slice(None), None)))
            replays.append(replay)
        rng, times = np.random.default_rng(0), [[], []]
        for _ in range(200):
            for replay, own in zip(replays, times, strict=True):
                start = time.perf_counter()
                replay.sample(rng, 20, 256, 0)
                own.append(1000 * (time.perf_counter() - start) / 20)
    return {"ms": [round(statistics.median(own), 3) for own in times]}
