"""Episodes as an env showed them, and the .npz file that holds them. See docs/demonstrations.md."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from afterwit.core import files, infos
from afterwit.envs import names

FORMAT, VERSION = "afterwit demonstrations", 1
OBSERVATIONS = "observations"
# The values of `endings`. The last is for sources that do not say.
TRUNCATED, TERMINATED, UNKNOWN = 0, 1, -1


class Recording(NamedTuple):
    """One episode of T steps."""

    observations: Mapping[str, Any]  # T + 1 rows, by `name_of` each part.
    actions: Any
    rewards: Any
    ending: int
    infos: Sequence[Mapping[str, Any]]  # Each a `plain_copy`.


def name_of(path: Sequence[str | int]) -> str:
    return "/".join(map(str, (OBSERVATIONS, *path)))


def part_of(name: str) -> str:
    """A column's name as `envs.names` has it."""
    return name.partition("/")[2]


def columns(observations: Sequence[Any], name: str = OBSERVATIONS) -> dict[str, list[Any]]:
    """From an observation for each step to a list for each part."""
    steps = [names.leaves(observation, name) for observation in observations]
    return {part: [step.get(part) for step in steps] for part in (steps[0] if steps else ())}


def write(path: Path, episodes: Sequence[Recording]) -> None:
    seen, actions, rewards, endings, notes = zip(*episodes, strict=True)
    arrays: dict[str, Any] = {
        "format": FORMAT,
        "version": VERSION,
        "lengths": list(map(len, actions)),
        "endings": np.array(endings, np.int8),
        "actions": np.concatenate(actions),
        **{name: np.concatenate([one[name] for one in seen]) for name in seen[0]},
        "rewards": np.concatenate(rewards),
        "infos": infos.to_bytes(np.array([info for one in notes for info in one])),
    }
    with files.writing_whole(path) as file:
        np.savez_compressed(file, **arrays)
