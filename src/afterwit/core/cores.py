"""How the machine's cores are shared between simulation and learning."""

import contextlib
import os
import sys
from collections.abc import Iterator

_SHORT_TURN = 2e-5  # Seconds.


def available() -> int:
    """The cores that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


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
