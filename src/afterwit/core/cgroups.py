"""Linux control groups, through which containers and schedulers limit a process."""

import contextlib
from pathlib import Path

_MEMBERSHIP, _ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def memory_limits() -> list[int]:
    """In bytes."""
    found = [_numbers(folder, "memory.max", "memory.limit_in_bytes") for folder in _of("memory")]
    return [limit for limits in found for limit in limits]


def cpu_quotas() -> list[float]:
    """In cores."""
    files = "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"
    found = [_numbers(folder, *files) for folder in _of("cpu")]
    return [pair[0] / pair[1] for pair in found if len(pair) == 2]


def _of(controller: str) -> set[Path]:
    """This process's groups, in versions 1 and 2, and all above them, whose limits hold too."""
    folders = {_ROOT, _ROOT / controller}  # A container sees its own group here.
    with contextlib.suppress(OSError):
        for line in _MEMBERSHIP.read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                top, group = _ROOT / controller if controllers else _ROOT, Path(name.lstrip("/"))
                folders |= {top / above for above in (group, *group.parents)}
    return folders


def _numbers(folder: Path, *names: str) -> list[int]:
    """Without "max" and -1, which stand for no limit."""
    words = []
    for name in names:
        with contextlib.suppress(OSError):
            words += (folder / name).read_text().split()
    return [int(word) for word in words if word.isdigit()]
