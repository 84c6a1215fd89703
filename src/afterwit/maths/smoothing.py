"""Moving averages of learning curves."""

import numpy as np
import pandas as pd

from afterwit.core.steps import Array


def moving_average(values: Array, window: int, *, centred: bool = True) -> Array:
    """The mean of `window` values around each, or up to it. The window shrinks at the ends."""
    return np.array(pd.Series(values).rolling(window, min_periods=1, center=centred).mean())


def decayed_sums(x: Array, y: Array, grid: Array, scale: float) -> tuple[Array, Array]:
    """At each g of a rising grid, sums of w y and of w over x <= g; w = exp((x - g) / scale)."""
    x, y = x[x <= grid[-1]], y[x <= grid[-1]]
    point = np.searchsorted(grid, x)
    weight = np.exp((x - grid[point]) / scale)
    sums = np.stack([np.bincount(point, w, len(grid)) for w in (weight * y, weight)], axis=1)
    for index, decay in enumerate(np.exp(-np.diff(grid) / scale)):
        sums[index + 1] += decay * sums[index]
    return sums[:, 0], sums[:, 1]
