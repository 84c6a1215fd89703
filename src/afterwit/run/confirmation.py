"""Whether a policy has reached a success rate, however many policies are tried in turn.

This is Wald's sequential probability ratio test. For a policy at or under the target, the
likelihood ratio reaches 1 / error with a chance of at most `error`, whenever it is looked at.
"""

import math

ERROR = 0.1  # The chance, over a whole run, that a policy under the target is confirmed.
_ODDS_RATIO = 2.5  # The target is weighed against a policy whose odds are so much better.
_GIVE_UP = 0.15  # The likelihood ratio at which more episodes are not worth playing.
_HIGHEST = 0.99  # No number of episodes proves a rate of 1, so the proof stops here.


def is_promising(successes: int, episodes: int, target: float) -> bool:
    """Whether a test favours the better policy. Else a confirmation would be long, and fail."""
    return successes / episodes >= target and _evidence(successes, episodes, target) > 0


def verdict(successes: int, episodes: int, target: float, attempt: int) -> bool | None:
    """Judges new episodes of a run's `attempt`-th confirmation, from 1. None asks for more."""
    evidence = _evidence(successes, episodes, target)
    error = ERROR / (attempt * (attempt + 1))  # Over all attempts, these sum to ERROR.
    if evidence >= -math.log(error):
        return successes / episodes >= target
    return False if evidence <= math.log(_GIVE_UP) else None


def _evidence(successes: int, episodes: int, target: float) -> float:
    """The log of the likelihood ratio."""
    poor, good = min(target, _HIGHEST), _ODDS_RATIO * target / (1 + (_ODDS_RATIO - 1) * target)
    evidence = successes * math.log(good / poor)
    if failures := episodes - successes:
        evidence += failures * math.log((1 - good) / (1 - poor)) if good < 1 else -math.inf
    return evidence
