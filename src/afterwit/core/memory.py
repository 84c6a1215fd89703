"""Refusing what cannot fit in memory, and reusing what has been freed."""

import ctypes
import os
import platform
import sys

import psutil

from afterwit.core import cgroups
from afterwit.core.errors import InputError

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # Options of glibc's mallopt.
_LARGEST_REUSED = 2**29  # Bytes.


def require_memory(user: str, needed: int, row_bytes: int = 0) -> None:
    """With `row_bytes`, the error says how many rows would fit."""
    memory, limit = min(_limits())
    if needed > memory:
        advice = f"; {memory // 2 // row_bytes:,} would fill half of it" if row_bytes else ""
        raise InputError(
            f"{user} needs {needed / 1e9:,.1f} GB, but {limit} {memory / 1e9:.1f} GB{advice}."
        )


def reuse_large_blocks() -> None:
    """Has glibc keep large freed blocks, for the rest of the process. The user's tuning wins.

    Otherwise each update of a CNN gets its scratch memory anew from the kernel, page by page,
    which can take as long as the arithmetic. It must come before JAX starts its threads.
    """
    is_tuned = any(name.startswith(("MALLOC_", "GLIBC_TUNABLES")) for name in os.environ)
    if platform.libc_ver()[0] == "glibc" and not is_tuned:
        mallopt = ctypes.CDLL(None).mallopt
        if mallopt(_M_MMAP_THRESHOLD, _LARGEST_REUSED):  # Older versions refuse so high a value.
            mallopt(_M_TRIM_THRESHOLD, _LARGEST_REUSED)
            mallopt(_M_ARENA_MAX, 1)  # A thread's own arena holds no block of over 64 MB.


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
