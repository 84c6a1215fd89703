"""Reading demonstrations: our files, both layouts of OpenAI Baselines, and Minari datasets."""

import contextlib
import importlib.util
import itertools
import json
import os
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from afterwit.core.errors import InputError, describe
from afterwit.core.memory import require_memory
from afterwit.core.steps import Array
from afterwit.data import recording
from afterwit.data.recording import Recording


def read(source: str, *, unpickle: bool, most: int | None) -> list[Recording]:
    """The first `most` episodes of a file, of a Minari dataset's folder, or of its local id."""
    path = Path(source).expanduser()
    if not (path.is_file() or minari_folder(path)):
        raise InputError(f"demos {source} is neither a file nor a local Minari dataset.")
    try:
        return list(itertools.islice(episodes(path, unpickle), most))
    except InputError as error:
        raise InputError(f"Could not use the demos {source}: {fault(error)}.") from None
    except Exception as error:  # Damage can surface as almost anything.
        raise InputError(
            f"The demos {source} are empty, cut short or damaged ({describe(error)})."
        ) from None


def fault(error: Exception) -> str:
    if isinstance(error, InputError):
        return str(error).rstrip(".")
    return f"it is empty, cut short or damaged ({describe(error)})"


def episodes(path: Path, unpickle: bool, with_infos: bool = True) -> Iterator[Recording]:
    if path.is_file() and path.suffix != ".hdf5":
        with opened(path, unpickle) as arrays:
            if "format" in arrays and str(arrays["format"]) == recording.FORMAT:
                require(arrays, "version", "lengths", "endings", "actions")
                yield from recording.read(arrays)
            else:
                require(arrays, "obs", "acs")
                yield from _from_baselines(arrays)
    elif data := minari_folder(path):
        yield from _from_minari(data, with_infos)
    else:
        raise InputError("it is neither an .npz file, a folder nor a local Minari dataset")


@contextlib.contextmanager
def opened(path: Path, unpickle: bool) -> Iterator[Mapping[str, Array]]:
    with zipfile.ZipFile(path) as archive:
        require_memory("it", sum(member.file_size for member in archive.infolist()))
    with np.load(path, allow_pickle=unpickle) as arrays:
        try:
            yield arrays
        except ValueError as error:
            if "allow_pickle" not in str(error):
                raise
            raise InputError(
                "it holds pickled objects, and loading those can run any code; if you trust "
                "the file, pass --unpickle-demos, or --trust where a config or a run asks for that"
            ) from None


def require(arrays: Mapping[str, Array], *names: str) -> None:
    for name in names:
        if name not in arrays:
            raise InputError(f"it has no array named {name}, only {', '.join(arrays) or 'none'}")


def _from_baselines(arrays: Mapping[str, Array]) -> Iterator[Recording]:
    """GAIL's layout has T arrays for observations, and rews. HER's has T + 1 dicts, and info."""
    fields = {name: arrays[name] for name in ("obs", "acs", "rews", "info") if name in arrays}
    for name, values in fields.items():
        if len(values) != len(fields["acs"]):
            raise InputError(f"acs has {len(fields['acs'])} episodes, and {name} {len(values)}")
    for index, seen in enumerate(fields["obs"]):
        one = {name: values[index] for name, values in fields.items()}
        infos = list(one["info"]) if "info" in one else None
        yield Recording(recording.columns(list(seen)), one["acs"], one.get("rews"), infos=infos)


def minari_folder(path: Path) -> Path | None:
    home = Path(os.environ.get("MINARI_DATASETS_PATH") or Path.home() / ".minari" / "datasets")
    places = (path / "data", path.parent if path.is_file() else path, home / path / "data")
    return next((place for place in places if (place / "metadata.json").is_file()), None)


def _from_minari(data: Path, with_infos: bool) -> Iterator[Recording]:
    metadata = json.loads((data / "metadata.json").read_text(encoding="utf-8"))
    kind = "arrow" if metadata.get("data_format") in ("arrow", "parquet") else "hdf5"
    if not all(map(importlib.util.find_spec, ("minari", "h5py" if kind == "hdf5" else "pyarrow"))):
        raise InputError(f"it needs an extra package; run: pip install 'minari[{kind}]'")
    if not {"observation_space", "action_space"} <= metadata.keys():
        raise InputError(
            "it states no spaces, so Minari would import and run the env that it names"
        )
    import minari

    for episode in minari.MinariDataset(data).iterate_episodes():
        length = len(episode.rewards)
        ending = recording.TERMINATED if episode.terminations[-1:].any() else recording.TRUNCATED
        infos = (
            [_row(episode.infos or {}, row) for row in range(-length, 0)] if with_infos else None
        )
        seen = recording.leaves(episode.observations)
        yield Recording(seen, episode.actions, episode.rewards, ending, infos)


def _row(columns: Mapping[str, Any], index: int) -> dict[str, Any]:
    """Counted from the end, since a column may start with the reset's info."""
    return {k: _row(v, index) if isinstance(v, Mapping) else v[index] for k, v in columns.items()}
