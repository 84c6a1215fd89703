"""How the machine's cores are shared between simulation and learning."""

import os


def available() -> int:
    """The cores that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def for_learning() -> int:
    """The learner's share while it overlaps simulation, which scales better and gets the rest."""
    return max(1, available() // 4)
