"""One row per training episode, in the format of Baselines' Monitor."""

import json
import math
import time
from collections.abc import Iterable
from pathlib import Path

from afterwit.core.files import write_whole
from afterwit.core.steps import Episode

_HEADER_LINES = 2


class Monitor:
    def __init__(self, path: Path, env_id: str | None, *, keep: int = 0) -> None:
        """Opens the file, keeping the `keep` episodes that a resumed run has already played."""
        self._path = path
        header = json.dumps({"t_start": time.time(), "env_id": env_id})
        lines = [f"# {header} \n".encode(), b"r,l,t,is_success\r\n"]
        if keep and path.exists():
            lines = path.read_bytes().splitlines(keepends=True)[: _HEADER_LINES + keep] or lines
        write_whole(path, b"".join(lines))

    def write(self, episodes: Iterable[Episode], seconds: float) -> None:
        with self._path.open("a", newline="") as file:
            for episode in episodes:
                success = "" if math.isnan(episode.success) else int(episode.success)
                file.write(
                    f"{round(episode.reward, 6)},{episode.length},{seconds:.6f},{success}\r\n"
                )
