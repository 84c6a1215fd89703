"""The tests of a run's policy, and the confirmation of `until_success`."""

import itertools
from collections.abc import Callable, Iterator

from afterwit.config.run_settings import RunSettings
from afterwit.core import seeds
from afterwit.core.steps import Episode
from afterwit.run import confirmation, scoring
from afterwit.run.counters import Counters
from afterwit.run.scoring import Score

Play = Callable[[Iterator[int], int], list[Episode]]  # From seeds and a count.


def test_policy(
    play: Play, settings: RunSettings, counters: Counters, at_a_time: int = scoring.ENVS
) -> Score:
    """A policy that clearly meets the target here must then meet it on new episodes.

    The counters change only at the end, so an abandoned test leaves no trace.
    """
    target, numbers = settings.until_success, itertools.count(counters.test_episodes_started + 1)
    test_seeds = (seeds.env_seed(settings.seed, seeds.Use.TEST_EPISODE, n) for n in numbers)
    episodes, confirming, verdict = play(test_seeds, settings.eval_episodes), list[Episode](), None
    hits = sum(episode.success == 1 for episode in episodes)
    if target is not None and confirmation.is_promising(hits, len(episodes), target):
        while verdict is None:
            confirming += play(test_seeds, at_a_time)
            hits = sum(episode.success == 1 for episode in confirming)
            attempt, is_cut = counters.confirmations + 1, any(one.cut for one in confirming)
            verdict = not is_cut and confirmation.verdict(hits, len(confirming), target, attempt)
        counters.confirmations += 1
    if verdict:
        counters.solved, counters.confirming_episodes = True, confirming
    counters.test_episodes += sum(not episode.broken for episode in episodes + confirming)
    counters.test_episodes_started = next(numbers) - 1
    return Score.of(confirming if verdict else episodes + confirming)
