"""The arrays inside an observation, however its space nests them."""

import dataclasses
import functools
import math
from collections.abc import Iterable, Iterator
from typing import Any

import gymnasium as gym
import numpy as np

from afterwit.core.errors import InputError
from afterwit.core.steps import Array

_MOST_CLASSES = 1024  # A MultiDiscrete observation with more is read as plain numbers.


@dataclasses.dataclass(frozen=True)
class Part:
    """One array inside an observation."""

    path: tuple[str | int, ...]  # The keys that lead to it.
    shape: tuple[int, ...]
    # For a Discrete part, or for each number of a MultiDiscrete one. They become one-hot.
    classes: int | tuple[int, ...] = 0
    start: int | tuple[int, ...] = 0
    byte_range: tuple[int, ...] = (0, 255)  # The lowest and highest value of an image.

    @functools.cached_property
    def width(self) -> int:
        return int(np.sum(self.classes)) or math.prod(self.shape)

    @property
    def name(self) -> str:
        return "observation" + "".join(f"[{key!r}]" for key in self.path)

    @property
    def key(self) -> str | None:
        """The key of a Dict observation that it is under."""
        return str(self.path[0]) if self.path else None

    @property
    def label(self) -> str:
        """What an ONNX model and a user's encoder call it."""
        has_key = self.path and isinstance(self.path[0], str) and self.path[0]
        return ".".join(map(str, self.path if has_key else ("observation", *self.path)))

    def read(self, observation: Any, dtype: type, *, each: bool) -> Array:
        """This part of an observation, of a batch, or of `each` in a list, as [..., width]."""
        try:
            for key in self.path:
                observation = [one[key] for one in observation] if each else observation[key]
            values: Array = np.array(observation, dtype=dtype)  # A copy: envs reuse their buffers.
        except (LookupError, OverflowError, TypeError, ValueError):
            raise InputError(f"{self.name} is missing or is not an array of numbers.") from None
        batch_axes = 1 if each else values.ndim - len(self.shape)
        if batch_axes < 0 or values.shape[batch_axes:] != self.shape:
            raise InputError(f"{self.name} has shape {values.shape[each:]}, not {self.shape}.")
        return self.encode(values.reshape(*values.shape[:batch_axes], math.prod(self.shape)))

    def encode(self, values: Array) -> Array:
        """From flat numbers to [..., width], in NumPy or JAX."""
        if not self.classes:
            return values
        classes = np.ravel(self.classes)
        labels = np.concatenate([np.arange(count) for count in classes])
        owners = np.repeat(np.arange(len(classes)), classes)
        one_hot: Array = (values - np.array(self.start))[..., owners] == labels
        return one_hot.astype(values.dtype)


def places(parts: Iterable[Part], start: int = 0) -> dict[Part, slice]:
    """Where each part lies when they are joined."""
    found = {}
    for part in parts:
        found[part], start = slice(start, start + part.width), start + part.width
    return found


def leaf_spaces(space: Any, *path: str | int) -> Iterator[tuple[tuple[str | int, ...], Any]]:
    """Each with the keys that lead to it."""
    if isinstance(space, gym.spaces.Dict):
        for key in sorted(space.keys()):
            yield from leaf_spaces(space[key], *path, key)
    elif isinstance(space, gym.spaces.Tuple):
        for index, member in enumerate(space.spaces):
            yield from leaf_spaces(member, *path, index)
    else:
        yield path, space


def parts_of(
    space: gym.Space[Any], path: tuple[str | int, ...] = ()
) -> Iterator[tuple[Part, gym.Space[Any]]]:
    return ((_part(keys, leaf), leaf) for keys, leaf in leaf_spaces(space, *path))


def _part(path: tuple[str | int, ...], space: gym.Space[Any]) -> Part:
    if isinstance(space, gym.spaces.Discrete):
        return Part(path, (), int(space.n), int(space.start))
    if isinstance(space, gym.spaces.MultiDiscrete) and space.nvec.sum() <= _MOST_CLASSES:
        classes, starts = (tuple(v.ravel().tolist()) for v in (space.nvec, space.start))
        return Part(path, space.shape, classes, starts)
    if isinstance(space, gym.spaces.Box) and is_image(space):
        return Part(path, space.shape, byte_range=(int(space.low.min()), int(space.high.max())))
    if isinstance(space, gym.spaces.Box | gym.spaces.MultiBinary | gym.spaces.MultiDiscrete):
        return Part(path, space.shape)
    raise InputError(f"Observations of the kind {type(space).__name__} are not supported.")


def is_image(space: gym.Space[Any]) -> bool:
    return isinstance(space, gym.spaces.Box) and space.dtype == np.uint8 and len(space.shape) > 1
