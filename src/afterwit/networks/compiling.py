"""Compiling with the options that suit the network and the device."""

import functools
import os
from collections.abc import Callable, Iterable
from typing import Any, Generic, TypeVar

import numpy as np

from afterwit.core import tracing
from afterwit.maths.lazy import jax

T = TypeVar("T")

# XLA's newer CPU library takes two to three times as long over a convolution as its older one.
_FOR_CONVOLUTIONS = {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"}
# Otherwise a GPU adds in no fixed order, and each compilation takes the kernels that were quickest.
_REPEATABLE = {"xla_gpu_exclude_nondeterministic_ops": True, "xla_gpu_autotune_level": 0}


class Compiled(Generic[T]):
    """A compiled function that gets the real values of settings `records` as one more argument."""

    def __init__(
        self, function: Callable[..., T], records: Iterable[Any], options: dict[str, Any]
    ) -> None:
        values = tracing.real_values(records)
        self._reals: Any = np.array([value or 0 for value in values.values()], np.float32)

        def run(reals: Any, *arguments: Any) -> T:
            named = {name: reals[i] for i, name in enumerate(values) if values[name] is not None}
            with tracing.standing_in(named), jax.default_matmul_precision(precision()):
                return function(*arguments)

        self._run = jax.jit(run, compiler_options=options or None)

    def __call__(self, *arguments: Any) -> T:
        result: T = self._run(self._reals, *arguments)
        return result

    def ahead_of_time(self, *arguments: Any) -> Callable[..., T]:
        """For arguments of just these shapes."""
        program = self._run.lower(self._reals, *arguments).compile()
        return functools.partial(program, self._reals)


def jit(
    function: Callable[..., T], records: Iterable[Any] = (), *, convolves: bool
) -> Callable[..., T]:
    """The result may not be called inside another compiled function."""
    return Compiled(function, records, options(convolves=convolves))


def options(
    *, convolves: bool, wide_vectors: bool = False, is_large: bool = False
) -> dict[str, Any]:
    """Without `wide_vectors`, XLA leaves half of each AVX-512 register empty.

    A program that `is_large` has many small kernels, on which LLVM's later passes gain nothing.
    """
    if not on_cpu():  # XLA reads its flags once, and the user's code may have started it.
        return {n: v for n, v in _REPEATABLE.items() if _flag(n) in repeatable_flags().split()}
    chosen: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512} if wide_vectors else {}
    if is_large and not jax.config.values["jax_disable_most_optimizations"]:
        chosen["xla_backend_optimization_level"] = 1
    return chosen | (_FOR_CONVOLUTIONS if convolves and _knows_the_option() else {})


def repeatable_flags() -> str:
    """The user's XLA_FLAGS, and those of ours that they do not name."""
    users = os.environ.get("XLA_FLAGS", "")
    if users.strip()[:1] not in ("", "-"):  # It names a file of flags.
        return users
    return " ".join([users, *(_flag(name) for name in _REPEATABLE if name not in users)]).strip()


def _flag(name: str) -> str:
    return f"--{name}={_REPEATABLE[name]}".lower()


def precision() -> Any:
    """A GPU's default, TF32, has 10 bits: too few for physics, curvature, and acting in NumPy."""
    return jax.config.values["jax_default_matmul_precision"] or (None if on_cpu() else "highest")


def on_cpu() -> bool:
    chosen = jax.config.values["jax_default_device"] or jax.default_backend()
    return bool(getattr(chosen, "platform", chosen) == "cpu")


@functools.cache
def _knows_the_option() -> bool:
    """It is experimental, so a later JAX may drop it."""
    try:
        jax.jit(lambda: 0).lower().compile(_FOR_CONVOLUTIONS)  # type: ignore[arg-type]
    except jax.errors.JaxRuntimeError:
        return False
    return True
