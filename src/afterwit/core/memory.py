"""Refusing what cannot fit in memory."""

import contextlib
from pathlib import Path

import psutil

from afterwit.core.errors import InputError


def require_memory(user: str, needed: int, row_bytes: int = 0) -> None:
    """With `row_bytes`, the error says how many rows would fit."""
    if needed > (memory := _memory()):
        advice = f"; {memory // 2 // row_bytes:,} would fill half of it" if row_bytes else ""
        raise InputError(
            f"{user} needs {needed / 1e9:,.1f} GB, "
            f"but this machine has {memory / 1e9:.1f} GB{advice}."
        )


def _memory() -> int:
    """The machine's bytes, or the container's if it has fewer."""
    limits = [psutil.virtual_memory().total]
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path("/sys/fs/cgroup", name).read_text()))
    return min(limits)
