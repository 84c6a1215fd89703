"""Episodes as an env showed them, and the .npz file that holds them. See docs/demonstrations.md."""

import io
import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from afterwit.core import files, infos
from afterwit.core.errors import InputError
from afterwit.core.steps import Array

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
        arrays["infos"] = infos.to_bytes(np.array(each))
    content = io.BytesIO()
    np.savez_compressed(content, **arrays)
    files.write_whole(path, content.getvalue())


def numbers(name: str, rows: Any) -> Array:
    try:
        values = np.asarray(rows)
        values = np.array(values.tolist()) if values.dtype == object else values
    except ValueError:
        raise InputError(f"{name}: its rows differ in shape") from None
    if values.dtype.kind not in "biuf" or not values.ndim:
        raise InputError(f"{name}: it is not an array of numbers")
    return values


def require_version(arrays: Mapping[str, Array]) -> None:
    if (version := arrays["version"].item()) != VERSION:
        raise InputError(
            f"it has format version {version}, and this release reads {VERSION}; upgrade afterwit"
        )


def checked_lengths(lengths: Array) -> Array:
    if (
        lengths.ndim != 1
        or (lengths.size and lengths.dtype.kind not in "iu")
        or (lengths < 0).any()
    ):
        raise InputError("lengths must be a whole number for each episode")
    return lengths


def read(arrays: Mapping[str, Array]) -> list[Recording]:
    require_version(arrays)
    lengths = checked_lengths(arrays["lengths"])

    def split(name: str, values: Array, sizes: Array) -> list[Array]:
        if len(np.atleast_1d(values)) != sizes.sum():
            short = min(
                np.searchsorted(sizes.cumsum(), values.size and len(values), "right"),
                len(sizes) - 1,
            )
            raise InputError(
                f"episode {short}, {name}: lengths call for {sizes.sum():,} rows in all, "
                f"and there are {len(np.atleast_1d(values)):,}"
            )
        return [values[a:b] for a, b in itertools.pairwise([0, *sizes.cumsum()])]

    if not lengths.size:
        return []
    parts = {name: arrays[name] for name in arrays if name.partition("/")[0] == OBSERVATIONS}
    lacks_last = all(values.shape[:1] == (lengths.sum(),) for values in parts.values())
    seen = {name: split(name, values, lengths + (not lacks_last)) for name, values in parts.items()}
    given = {name: arrays[name] for name in ("rewards", "infos") if name in arrays}
    if "infos" in given:
        given["infos"] = infos.from_bytes(given["infos"])
    steps = {n: split(n, v, lengths) for n, v in {**given, "actions": arrays["actions"]}.items()}
    endings = split("endings", arrays["endings"], np.ones_like(lengths))
    return [
        Recording(
            {name: values[index] for name, values in seen.items()},
            steps["actions"][index],
            steps["rewards"][index] if "rewards" in steps else None,
            int(endings[index].item()),
            steps["infos"][index].tolist() if "infos" in steps else None,
        )
        for index in range(len(lengths))
    ]
