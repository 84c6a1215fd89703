"""Other actions than a transition's first, for the batches of learners that need them."""

from afterwit.core.steps import Batch
from afterwit.maths.arrays import Random
from afterwit.replay.sampler import Drawn


def with_last_action(batch: Batch, first: Drawn, last: Drawn, rng: Random) -> Batch:
    return batch._replace(last_action=last.take("action"))


def in_chunks(length: int, batch: Batch, first: Drawn, last: Drawn, rng: Random) -> Batch:
    """An episode's last action also stands for those after it."""
    most = first.steps_left() - 1
    later = (first.later(first.xp.minimum(step, most)) for step in range(length))
    return batch._replace(action=first.xp.concatenate([one.take("action") for one in later], 1))
