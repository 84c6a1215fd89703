"""Reading robomimic's and D4RL's HDF5 files. See docs/demonstrations.md."""

import functools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from afterwit.core.errors import InputError, require_packages, unknown
from afterwit.core.memory import require_memory
from afterwit.core.steps import Array
from afterwit.data import stored
from afterwit.data.dataset import ACTIONS, REWARDS
from afterwit.data.recording import name_of
from afterwit.data.stored import Episode, Unread
from afterwit.envs.names import Shape

_NAME = re.compile(r"(.*\.(?:hdf5|h5|hdf))(?::(.+))?", re.IGNORECASE)


def named(source: str) -> tuple[Path, str | None] | None:
    """The file and any mask, if `source` is such as lift.hdf5 or lift.hdf5:train."""
    found = _NAME.fullmatch(source)
    return (path, found[2]) if found and (path := Path(found[1]).expanduser()).is_file() else None


def logs(path: Path, mask: str | None, most: int | None) -> Iterator[tuple[str, Any]]:
    require_packages("it", "h5py")
    import h5py

    with h5py.File(path, "r", locking=False) as file:  # Many shared drives have no locks.
        masks = _arrays(file, "mask")
        if mask and mask not in masks:
            raise unknown("mask", mask, masks) if masks else InputError("it has no masks")
        if not isinstance(file.get("data"), h5py.Group):
            arrays = {n: v for n, v in _arrays(file).items() if not n.startswith("metadata/")}
            require_memory("it", sum(values.nbytes for values in arrays.values()))
            yield "", arrays
            return
        demos = file["data"]
        names = sorted({*masks[mask].asstr()[()]} if mask else demos, key=_by_number)[:most]
        for name in set(names) - set(demos):
            raise InputError(f"the mask {mask} names {name}, which is not in data")
        fps = _control_rate(demos)
        about = "It is robomimic's HDF5" + (f", with the masks {', '.join(masks)}" * bool(masks))
        rows = sum(len(demos[name].get(ACTIONS, ())) for name in names)
        for name in names:
            with stored.blamed_on(name):
                arrays = _episode(_arrays(file, f"data/{name}"))
            yield name, Episode(arrays, about, fps, rows)


def _by_number(name: str) -> list[str]:
    """demo_10 comes after demo_9."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name)]


def _control_rate(demos: Any) -> float | None:
    try:
        return float(json.loads(demos.attrs["env_args"])["env_kwargs"]["control_freq"])
    except (KeyError, TypeError, ValueError):  # Only robosuite's files state it.
        return None


def _arrays(file: Any, place: str = "") -> dict[str, Any]:
    """Those under a group, by their paths in it. None is read yet."""
    arrays: dict[str, Any] = {}
    for key, node in file.get(place or "/", {}).items():
        is_group = hasattr(node, "items")
        is_elsewhere = node is None or node.file != file
        if is_elsewhere or (not is_group and (node.external or node.is_virtual)):
            raise InputError(f"{place}/{key} is a link to another file; copy its data in")
        if is_group:
            arrays |= {f"{key}/{n}": v for n, v in _arrays(file, f"{place}/{key}").items()}
        else:
            arrays[key] = node
    return arrays


def _episode(own: dict[str, Any]) -> dict[str, Any]:
    keys = [name.removeprefix("obs/") for name in own if name.startswith("obs/")]
    if ACTIONS not in own or not keys:
        advice = "; robomimic's dataset_states_to_obs.py makes obs" * ("states" in own and not keys)
        raise InputError(f"it needs actions and obs/KEY, and has {', '.join(own)}{advice}")
    count = len(own[ACTIONS])
    for name, values in own.items():
        is_by_step = name in (REWARDS, "dones") or name.startswith(("obs/", "next_obs/"))
        if is_by_step and values.shape[:1] != (count,):
            raise InputError(f"{name} has shape {values.shape}, and there are {count:,} actions")
    require_memory("it", own[ACTIONS].nbytes)
    arrays = {name: own[name][()] for name in (ACTIONS, REWARDS) if name in own}
    done, paid = (np.ravel(own.get(name, 0)) for name in ("dones", REWARDS))
    arrays |= {"lengths": [count], "endings": [stored.ending(done, paid)]}
    has_next = all(f"next_obs/{key}" in own for key in keys)
    for key in keys:
        seen = own[f"obs/{key}"]
        read = functools.partial(_read, seen, own[f"next_obs/{key}"] if has_next else None)
        is_image = seen.dtype == np.uint8 and seen.ndim > 2
        arrays[name_of([key])] = Unread(seen.shape[1:], is_image, read)
    return arrays


def _read(seen: Any, after: Any, shape: Shape) -> Array:
    """Only the last row of next_obs is new."""
    require_memory("it", seen.nbytes)
    rows = seen[()] if after is None else np.concatenate([seen, after[-1:]])
    return rows if rows.shape[1:] == shape else stored.scaled_down(rows, shape)
