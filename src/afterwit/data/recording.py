"""Episodes as an env showed them, and the .npz file that holds them. See docs/demonstrations.md."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from afterwit.core import files, infos, sharing

FORMAT, VERSION = "afterwit demonstrations", 1
OBSERVATIONS = "observations"
# The values of `endings`. The last is for sources that do not say.
TRUNCATED, TERMINATED, UNKNOWN = 0, 1, -1


class Recording(NamedTuple):
    """One episode of T steps. Nothing in it has been checked."""

    # By `name_of` each part: T + 1 rows, or T if the source lacks the last observation.
    observations: Mapping[str, Any]
    actions: Any
    rewards: Any = None
    ending: int = UNKNOWN
    infos: Sequence[Mapping[str, Any]] | None = None


def name_of(path: Sequence[str | int]) -> str:
    return "/".join(map(str, (OBSERVATIONS, *path)))


def leaves(observation: Any, *path: str | int) -> dict[str, Any]:
    """The arrays of a nested observation, or of a nest of sequences of them, by name."""
    if not isinstance(observation, Mapping | tuple):
        return {name_of(path): observation}
    members = observation.items() if isinstance(observation, Mapping) else enumerate(observation)
    return {n: v for key, member in members for n, v in leaves(member, *path, key).items()}


def columns(observations: Sequence[Any]) -> dict[str, list[Any]]:
    """From an observation for each step to a list for each part."""
    steps = [leaves(observation) for observation in observations]
    return {name: [step.get(name) for step in steps] for name in (steps[0] if steps else ())}


def write(path: Path, episodes: Sequence[Recording]) -> None:
    """The episodes must be sound, and alike in what they hold."""
    lengths = [len(episode.actions) for episode in episodes]
    arrays: dict[str, Any] = {
        "format": FORMAT,
        "version": VERSION,
        "lengths": lengths,
        "endings": np.array([episode.ending for episode in episodes], np.int8),
        "actions": np.concatenate([episode.actions for episode in episodes]),
    }
    for name in episodes[0].observations:
        arrays[name] = np.concatenate([episode.observations[name] for episode in episodes])
    if all(episode.rewards is not None for episode in episodes):
        arrays["rewards"] = np.concatenate([episode.rewards for episode in episodes])
    if all(episode.infos is not None for episode in episodes):
        each = [infos.plain_copy(info) for episode in episodes for info in episode.infos or ()]
        arrays["infos"] = infos.to_bytes(np.array(sharing.shareable(each)))
    content = io.BytesIO()
    np.savez_compressed(content, **arrays)
    files.write_whole(path, content.getvalue())
