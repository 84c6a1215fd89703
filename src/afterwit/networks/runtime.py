"""Setting JAX up. The user's own JAX settings always win."""

import contextlib
import contextvars
import importlib.util
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from threadpoolctl import threadpool_limits

from afterwit.core.errors import InputError
from afterwit.maths.lazy import jax
from afterwit.networks import compiling

PLACE = "AFTERWIT_PLACE"  # Among the jobs that run side by side on this machine.
_DEVICE, _PRECISION = "jax_default_device", "jax_default_matmul_precision"


class _Choice(NamedTuple):
    kind: str
    turn: int | None  # Among the processes that share the machine's devices out.
    users: Any  # JAX's default device, as it was before the run.


_choice = contextvars.ContextVar[_Choice | None]("device", default=None)


@contextlib.contextmanager
def on_device(kind: str, local_rank: int = 0) -> Iterator[None]:
    """Goes around a run, so that whatever starts JAX in it, even its env, gets the run's device."""
    outer, place = _choice.get(), os.environ.get(PLACE)
    turn = local_rank + int(place or 0) if place or local_rank else None
    token = _choice.set(_Choice(kind, turn, outer.users if outer else jax.config.values[_DEVICE]))
    with ThreadPoolExecutor(1) as other:  # This thread may see values that hold for it alone.
        before = other.submit(lambda: jax.config.values).result()
    try:
        yield
    finally:
        _choice.reset(token)
        for name in (_DEVICE, _PRECISION):
            jax.config.update(name, before[name])  # type: ignore[no-untyped-call]


def devices() -> list[Any]:
    """The run's: the one that is JAX's default or this process's turn, or else all of its kind."""
    kind, turn, users = _choice.get() or _Choice("auto", None, jax.config.values[_DEVICE])
    try:
        backend = getattr(users, "platform", users) if kind == "auto" else kind
        found = list(jax.local_devices(backend=backend))
    except RuntimeError:
        advice = "; for an NVIDIA one, run: pip install 'jax[cuda13]'" if kind == "gpu" else ""
        raise InputError(f"device is {kind}, but JAX finds none{advice}") from None
    if users in found:
        return [users]
    return found if turn is None else [found[turn % len(found)]]


def start_jax(threads: int) -> None:
    """Turns the compilation cache on, sizes JAX's threads if it is new, and takes the device."""
    # JAX otherwise takes most of a GPU's memory at once, and leaves none for a second rank.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if importlib.util.find_spec("jax_plugins"):  # As a GPU needs.
        os.environ["XLA_FLAGS"] = compiling.repeatable_flags()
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
    # For the whole process, since a run has several threads.
    if (choice := _choice.get()) and choice != ("auto", None, None):
        jax.config.update(_DEVICE, devices()[0])  # type: ignore[no-untyped-call]
    jax.config.update(_PRECISION, compiling.precision())  # type: ignore[no-untyped-call]


def one_blas_thread() -> contextlib.AbstractContextManager[Any]:
    """On small matrices, NumPy's threads only spin, which is ruinous when cores are shared."""
    is_chosen = any(f"{name}_NUM_THREADS" in os.environ for name in ("OMP", "OPENBLAS", "MKL"))
    return contextlib.nullcontext() if is_chosen else threadpool_limits(1, "blas")
