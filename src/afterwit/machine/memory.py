"""Refusing what cannot fit in memory."""

import sys

import psutil

from afterwit.core.errors import InputError
from afterwit.machine import cgroups


def require_memory(user: str, needed: int, row_bytes: int = 0) -> None:
    """With `row_bytes`, the error says how many rows would fit."""
    memory, limit = min(_limits())
    if needed > memory:
        advice = f"; {memory // 2 // row_bytes:,} would fill half of it" if row_bytes else ""
        raise InputError(
            f"{user} needs {needed / 1e9:,.1f} GB, but {limit} {memory / 1e9:.1f} GB{advice}."
        )


def _limits() -> list[tuple[int, str]]:
    """Bytes, and what sets them."""
    limits = [(psutil.virtual_memory().total, "this machine has")]
    limits += [
        (limit, "this machine has a container limit of") for limit in cgroups.memory_limits()
    ]
    if sys.platform == "linux":
        process = psutil.Process()
        used = process.memory_info()
        ulimits = {"-v": (psutil.RLIMIT_AS, used.vms), "-d": (psutil.RLIMIT_DATA, used.data)}
        for flag, (resource, taken) in ulimits.items():
            if (limit := process.rlimit(resource)[0]) != psutil.RLIM_INFINITY:
                limits.append((max(0, limit - taken), f"ulimit {flag} leaves"))
    return limits
