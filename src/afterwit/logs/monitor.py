"""One row per training episode, in the format of Baselines' Monitor."""

import json
import math
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

from afterwit.core.files import append, latest, rewrite
from afterwit.core.steps import Episode

_HEADER_LINES = 2


class Monitor:
    def __init__(
        self, path: Path, env_id: str | None, *, played: int = 0, info_keys: Sequence[str] = ()
    ) -> None:
        """Opens the file, keeping the rows of the episodes that a resumed run has `played`."""
        self._path = path
        header = json.dumps({"t_start": time.time(), "env_id": env_id})
        lines = [f"# {header} \n".encode(), b"r,l,t,is_success\r\n"]
        if played and (log := latest(path)).exists():
            found = [line for line in log.read_bytes().splitlines(True) if line.strip(b", \r\n")]
            lines = found[: _HEADER_LINES + played] if len(found) >= _HEADER_LINES else lines
            if not lines[-1].endswith((b"\r", b"\n")):  # Or the next row would join this one.
                lines[-1] += b"\r\n"
        self.missing = _HEADER_LINES + played - len(lines)
        # A resumed run keeps its earlier columns, and any new ones start with empty cells.
        names = lines[1].decode(errors="replace").strip().split(",")
        new = [key for key in dict.fromkeys(info_keys) if key not in names]
        self._keys = [*names[4:], *new]
        for index in range(1, len(lines)) if new else ():
            cells = "".join(f",{key * (index == 1)}" for key in new)
            lines[index] = lines[index].rstrip(b"\r\n") + f"{cells}\r\n".encode()
        rewrite(path, b"".join(lines))

    def write(self, episodes: Iterable[Episode], seconds: float) -> None:
        rows = (
            f"{round(reward, 6)},{length},{seconds:.6f},{'' if math.isnan(met) else int(met)}"
            + "".join(f",{info.get(key, '')}" for key in self._keys)
            + "\r\n"
            for reward, length, met, _, _, info, *_ in episodes
        )
        if text := "".join(rows):
            append(self._path, text)
