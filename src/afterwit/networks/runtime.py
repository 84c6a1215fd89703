"""Setting JAX up. The user's own JAX settings always win."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from afterwit.core.errors import InputError
from afterwit.maths.lazy import jax

_DEVICE = "jax_default_device"
PLACE = "AFTERWIT_PLACE"  # Among the jobs that run side by side on this machine.


def start_jax(threads: int, device: str = "auto", local_rank: int = 0) -> None:
    """Turns the compilation cache on, sizes JAX's threads if it is new, and picks a device."""
    # JAX otherwise takes most of a GPU's memory at once, and leaves none for a second rank.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if jax.config.values["jax_compilation_cache_dir"] is None:
        # Whoever can write to the cache can run code, so it is the user's alone.
        try:
            cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "afterwit"
            cache.mkdir(mode=0o700, parents=True, exist_ok=True)
            jax.config.update("jax_compilation_cache_dir", str(cache / "jax"))  # type: ignore[no-untyped-call]
            if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:  # JAX's is 1.
                jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)  # type: ignore[no-untyped-call]
        except (OSError, RuntimeError):  # With no home to write to, compile every time.
            pass
    users = os.environ.get("PJRT_NPROC")
    os.environ["PJRT_NPROC"] = users or str(threads)
    try:
        jax.devices()
    finally:
        if users is None:
            del os.environ["PJRT_NPROC"]
    turn = local_rank + int(os.environ.get(PLACE, 0))
    if device == "auto" and (not turn or jax.config.values[_DEVICE]):
        return
    try:
        found = jax.devices(None if device == "auto" else device)
    except RuntimeError:
        advice = "; for an NVIDIA one, run: pip install 'jax[cuda13]'" if device == "gpu" else ""
        raise InputError(f"device is {device}, but JAX finds none{advice}") from None
    jax.config.update(_DEVICE, found[turn % len(found)])  # type: ignore[no-untyped-call]


@contextlib.contextmanager
def keeping_the_device() -> Iterator[None]:
    """Undoes a run's choice. That holds for the process, since a run has several threads."""
    before = jax.config.values[_DEVICE]
    try:
        yield
    finally:
        jax.config.update(_DEVICE, before)  # type: ignore[no-untyped-call]


def one_blas_thread() -> contextlib.AbstractContextManager[Any]:
    """On small matrices, NumPy's threads only spin, which is ruinous when cores are shared."""
    is_chosen = any(f"{name}_NUM_THREADS" in os.environ for name in ("OMP", "OPENBLAS", "MKL"))
    return contextlib.nullcontext() if is_chosen else threadpool_limits(1, "blas")
