"""Reading the checkpoints of format version 2 as the present version.

There, the host's replay kept its statistics in other forms than the compiled driver's.
"""

from collections.abc import Mapping

import numpy as np

from afterwit.core.steps import Array
from afterwit.formats.version_1 import renamed

# What its checkpoints may lack, and a run works out again or starts anew.
OPTIONAL = (
    *("replay/shown/", "replay/task/", "replay/outcomes/extras"),
    *("replay/movement/speed", "replay/movement/has_moved"),
)
_RECENT = 40


def checkpoint(state: Mapping[str, Array]) -> dict[str, Array]:
    """One rank's state."""
    if "replay/outcomes/goal" not in state:
        return dict(state)
    new = renamed(
        state,
        {
            "replay/outcomes/(ways|sparse)": r"replay/task/\1",
            "replay/shown/(ways|sparse)": r"replay/shown/task/\1",
            "replay/shown/": "replay/shown/outcomes/",
        },
    )
    for outcomes in ("replay/outcomes/", "replay/shown/outcomes/"):
        if (three := new.pop(f"{outcomes}goal", None)) is not None:
            new[f"{outcomes}least_margin"], new[f"{outcomes}endings"] = three[:2]
            new[f"{outcomes}trusts_terminated"] = three[2] > 0
    if (recent := new.get("replay/movement/recent")) is not None:  # Now it is a ring.
        count = new.setdefault("replay/movement/episodes", np.array(len(recent)))
        ring = np.pad(recent, (0, _RECENT - len(recent)))
        new["replay/movement/recent"] = np.roll(ring, count - len(recent))
    return new
