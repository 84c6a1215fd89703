"""Making images smaller, in NumPy or JAX alike."""

import math

import numpy as np

from afterwit.maths.moments import Tensor

_LARGEST_SIDE = 96


def automatic_size(longest: int) -> int | None:
    """The image_size for a camera with this longest side, if it is too large to learn from."""
    return longest // math.ceil(longest / _LARGEST_SIDE) if longest > _LARGEST_SIDE else None


def averaged_down(images: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Each axis of [row, ...] is cut into as many runs as `shape` says."""
    areas: Tensor = 1  # Dividing only once makes every runtime round alike.
    for axis, (length, size) in enumerate(zip(images.shape[1:], shape, strict=True), start=1):
        if length > size:
            edges = np.arange(size + 1) * length // size
            if isinstance(images, np.ndarray):
                images = np.add.reduceat(images, edges[:-1], axis, dtype=np.float32)
            else:
                xp, runs = images.__array_namespace__(), np.eye(size, dtype="f4")
                members = np.repeat(runs, np.diff(edges), axis=0)
                images = xp.moveaxis(xp.moveaxis(images, axis, -1) @ members, -1, axis)
            areas = areas * np.diff(edges).reshape(-1, *[1] * (images.ndim - 1 - axis))
    return images / areas
