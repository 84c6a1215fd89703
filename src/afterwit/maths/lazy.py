"""JAX and its libraries, each imported when it is first used.

So help reads the settings without them, and a policy loads and acts in NumPy alone.
"""

import importlib
import sys
from typing import TYPE_CHECKING, Any, TypeVar

T = TypeVar("T")


class _Module:
    """importlib's LazyLoader is not safe between threads, and others would take it for loaded."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, name: str) -> Any:
        return getattr(importlib.import_module(self._name), name)


if TYPE_CHECKING:
    import equinox as eqx
    import jax
    import jax.numpy as jnp
    import optax
    from jax import experimental, flatten_util
else:
    experimental, flatten_util = map(_Module, ("jax.experimental", "jax.flatten_util"))
    eqx, jax, jnp, optax = map(_Module, ("equinox", "jax", "jax.numpy", "optax"))


def in_numpy(tree: T) -> T:
    """Until JAX is imported, no array can be one of its own."""
    return jax.device_get(tree) if "jax" in sys.modules else tree


__all__ = ["eqx", "experimental", "flatten_util", "in_numpy", "jax", "jnp", "optax"]
