"""How the machine's cores are shared between simulation and learning."""

import contextlib
import math
import os
import sys
from collections.abc import Iterator

from afterwit.core import cgroups

_SHORT_TURN = 2e-5  # Seconds.


def available() -> int:
    """The cores that this process may run on, or fewer if its container has a CPU quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return math.ceil(min([cores or 1, *cgroups.cpu_quotas()]))


def for_learning() -> int:
    """The learner's share while it overlaps simulation, which scales better and gets the rest."""
    return max(1, available() // 4)


@contextlib.contextmanager
def taking_short_turns() -> Iterator[None]:
    """Beside an env written in Python, the learner would wait 5 ms each time it needs the GIL."""
    before = sys.getswitchinterval()
    sys.setswitchinterval(min(before, _SHORT_TURN))
    try:
        yield
    finally:
        sys.setswitchinterval(before + 1e-7)  # Python rounds it down to whole microseconds.
