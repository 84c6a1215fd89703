"""The base class of a user's own encoder. It has a file to itself, as it imports JAX."""

import abc

import equinox as eqx

from afterwit.maths.moments import Tensor


class Encoder(eqx.Module):
    """Subclass this, and pass the class as `network`. Dense layers and the heads follow it.

    Its `__init__(self, shapes, key)` gets the shape of each part that it will see, by name, and a
    JAX key. The policy and each critic have an instance of their own.
    """

    @abc.abstractmethod
    def __call__(self, parts: dict[str, Tensor]) -> Tensor:
        """One vector of features, from one observation's parts."""
