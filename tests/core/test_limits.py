"""Limits that the machine sets on cores and on memory."""

import os
import platform
import subprocess
import sys

import pytest

from afterwit import InputError
from afterwit.core import cgroups, cores
from afterwit.core.memory import require_memory
from afterwit.tools import jobs


def v1(folder, quota, memory):
    cpu = {f"cpu/{folder}/cpu.cfs_quota_us": quota, f"cpu/{folder}/cpu.cfs_period_us": 1000}
    return cpu | {f"memory/{folder}/memory.limit_in_bytes": memory}


def v2(folder, quota, memory):
    return {f"{folder}/cpu.max": f"{quota} 1000", f"{folder}/memory.max": memory}


@pytest.mark.parametrize(
    ("membership", "limits"),
    [
        ("0::/", v2(".", 2500, 10**8)),
        ("0::/job/step", v2("job", 2500, 10**8) | v2("job/step", "max", "max") | v2("x", 1, 1)),
        ("0::/job/step", v2("job", 9000, 10**9) | v2("job/step", 3000, 10**8)),
        ("2:cpu,cpuacct:/docker/id\n1:memory:/docker/id", v1(".", 2500, 10**8)),
        ("3:pids:/x\n2:cpu:/a/b\n1:memory:/a/b", v1("a", 2500, 10**8) | v1("a/b", -1, 2**63)),
    ],
)
def test_the_tightest_control_group_sets_cores_and_memory(
    membership, limits, tmp_path, monkeypatch
):
    for name, content in {"self": membership, **limits}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(cgroups, "_MEMBERSHIP", tmp_path / "self")
    monkeypatch.setattr(cgroups, "_ROOT", tmp_path)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(range(64)), raising=False)
    monkeypatch.setattr("psutil.cpu_percent", lambda *_, **__: [0] * 64)
    assert cores.available() == len(jobs.choose_cores(None)) == 3
    require_memory("it", 10**8)
    with pytest.raises(InputError, match=r"container limit of 0\.1 GB"):
        require_memory("it", 10**8 + 1)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces these limits")
@pytest.mark.parametrize("flag", ["-v", "-d"])
def test_what_ulimit_leaves_is_the_most_memory(flag):
    script = "from afterwit.core.memory import require_memory as need; import mmap; "
    script += "need('Before', 3 * 10**8); held = mmap.mmap(-1, 8 * 10**8, mmap.MAP_PRIVATE); "
    script += "need('After', 3 * 10**8)"
    command = ["sh", "-c", f'ulimit {flag} 1000000; exec "$@"', "sh", sys.executable, "-c", script]
    said = subprocess.run(command, capture_output=True, text=True).stderr
    assert f"After needs 0.3 GB, but ulimit {flag} leaves 0.2 GB" in said


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Only glibc is tuned.")
@pytest.mark.parametrize(("tuning", "is_kept"), [({}, True), ({"MALLOC_ARENA_MAX": "2"}, False)])
def test_a_large_freed_block_is_kept_for_reuse_unless_the_user_tunes_malloc(tuning, is_kept):
    script = """if True:
        import psutil
        from afterwit.core.memory import reuse_large_blocks
        reuse_large_blocks()
        before = psutil.Process().memory_info().rss
        len(bytearray(b"x") * 100_000_000)
        print(psutil.Process().memory_info().rss - before)
    """
    plain = {k: v for k, v in os.environ.items() if not k.startswith(("MALLOC_", "GLIBC_"))}
    grown = int(subprocess.check_output([sys.executable, "-c", script], env=plain | tuning))
    assert (grown > 50_000_000) == is_kept
