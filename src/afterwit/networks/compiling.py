"""Compiling with the options that suit the network and the device."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax

T = TypeVar("T")

# XLA's newer CPU library takes two to three times as long over a convolution as its older one.
_FOR_CONVOLUTIONS = {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"}


def jit(function: Callable[..., T], *, convolves: bool) -> Callable[..., T]:
    """The result may not be called inside another compiled function."""
    return jax.jit(function, compiler_options=options(convolves=convolves) or None)


def options(*, convolves: bool, wide_vectors: bool = False) -> dict[str, Any]:
    """Without `wide_vectors`, XLA leaves half of each AVX-512 register empty."""
    if not on_cpu():
        return {}
    chosen: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512} if wide_vectors else {}
    return chosen | (_FOR_CONVOLUTIONS if convolves and _knows_the_option() else {})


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
