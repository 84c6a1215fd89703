"""Making a game's screens small and grey. Nothing here uses BLAS, whose threads would only spin."""

import functools
from typing import Any

import numpy as np

from afterwit.core.steps import Array

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # ITU-R BT.601, as the emulators use.


def grey(screens: Array) -> Array:
    """From [..., height, width, 3] to [..., height, width], as floats."""
    return np.asarray(sum(screens[..., channel] * share for channel, share in enumerate(_LUMA)))


def resized(screens: Array, height: int, width: int) -> Array:
    """Each new pixel is the mean of the area that it covers. From [..., height, width] to bytes."""
    rows, columns = _shares(screens.shape[-2], height), _shares(screens.shape[-1], width)
    each = screens.reshape(-1, *screens.shape[-2:]).astype(np.float32)
    small = np.array([(columns @ (rows @ screen).T).T for screen in each])
    return np.asarray(small + 0.5, np.uint8).reshape(*screens.shape[:-2], height, width)


@functools.cache
def _shares(old: int, new: int) -> Any:
    """[new, old]: how much of each new pixel an old one fills."""
    from scipy import sparse  # Slow to import.

    edges = np.linspace(0, old, new + 1)[:, None]
    covered = np.diff((edges - np.arange(old)).clip(0, 1), axis=0)
    return sparse.csr_array((covered * new / old).astype(np.float32))
