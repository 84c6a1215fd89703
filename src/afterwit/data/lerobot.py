"""Reading a LeRobotDataset of version 2 or 3. See docs/demonstrations.md."""

import functools
import io
import json
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from afterwit.core import files
from afterwit.core.errors import InputError, require_packages
from afterwit.core.steps import Array
from afterwit.data import recording, stored
from afterwit.data.dataset import ACTIONS, INFOS, REWARDS
from afterwit.data.stored import Episode, Unread
from afterwit.envs.names import Shape, is_goal

INFO, OBSERVATION, ACTION = "meta/info.json", "observation", "action"
REWARD, DONE, SUCCESS = "next.reward", "next.done", "next.success"
CUT = "next.truncated"  # Our own, as LeRobot's `done` is true for both kinds of end.
INDICES = ("frame_index", "episode_index", "index", "task_index")
_VERSIONS = ("v2.0", "v2.1", "v3.0")
_FIELD = re.compile(r"\{(\w+)(?::(0?\d?d))?\}")  # str.format alone would read any attribute.
_CHANNELS = (1, 3, 4)


def is_dataset(folder: Path) -> bool:
    return (folder / INFO).is_file()


def logs(folder: Path, most: int | None, with_infos: bool) -> Iterator[tuple[str, Episode]]:
    with stored.blamed_on(INFO):
        info = json.loads(files.read_text(folder / INFO))
        if (version := info["codebase_version"]) not in _VERSIONS:
            raise InputError(f"its version is {version}; {', '.join(_VERSIONS)} can be read")
        if not 0 < (fps := float(info["fps"])) < np.inf:
            raise InputError(f"fps is {fps:g}")
        info |= {"fps": fps, "chunks_size": int(info.get("chunks_size", 1000))}
        kinds = {feature["dtype"] for feature in info["features"].values()}
    require_packages("it", "pyarrow", *["av"] * ("video" in kinds))
    episodes = _episodes(folder, version)[:most]
    rows_in_all = sum(episode["length"] for episode in episodes)

    @functools.lru_cache(1)  # In version 3, a file holds many episodes.
    def columns_of(name: str) -> Callable[[str], Any]:
        return functools.cache(functools.partial(_column, _file(folder, name)))

    for episode in episodes:
        with stored.blamed_on(f"episode {episode['episode_index']}"):
            file = _name(info, episode, "data_path", "data")
        with stored.blamed_on(name := f"{file}, episode {episode['episode_index']}"):
            arrays = _Rows(folder, info, episode, columns_of(file)).arrays(with_infos)
        yield name, Episode(arrays, f"It is a LeRobotDataset {version}", fps, rows_in_all)


def _episodes(folder: Path, version: str) -> list[dict[str, Any]]:
    import pyarrow.parquet

    rows = []
    with stored.blamed_on(name := "meta/episodes" + ".jsonl" * (version < "v3")):
        if version < "v3":
            rows = list(map(json.loads, filter(str.strip, _lines(_file(folder, name)))))
        for path in sorted((folder / name).glob("*/[!.]*.parquet")):
            with pyarrow.parquet.ParquetFile(path) as file:
                needed = [n for n in file.schema_arrow.names if not n.startswith("stats/")]
                rows += file.read(needed).to_pylist()
        if not rows:
            raise InputError("it lists no episode; was the recording finished with finalize()?")
        rows = [row | {key: int(row[key]) for key in ("episode_index", "length")} for row in rows]
        by_index = {row["episode_index"]: row for row in rows}
        if len(by_index) < len(rows):
            raise InputError("it lists an episode twice")
        return [by_index[index] for index in sorted(by_index)]


def _lines(path: Path) -> list[str]:
    return files.read_text(path).split("\n")  # Not splitlines, which also splits a task's text.


def _name(
    info: Mapping[str, Any], episode: Mapping[str, Any], template: str, group: str, **fields: Any
) -> str:
    """Of the file that holds an episode's rows, or one camera's frames."""
    fields |= {key: episode.get(f"{group}/{key}") for key in ("chunk_index", "file_index")}
    fields["episode_index"] = index = episode["episode_index"]
    fields["episode_chunk"] = index // info["chunks_size"]
    with stored.blamed_on(f"{template} of {INFO}"):
        return _FIELD.sub(lambda field: format(fields[field[1]], field[2] or ""), info[template])


def _file(folder: Path, name: str) -> Path:
    """Links are followed, as a folder in Hugging Face's cache is made of them."""
    if (named := PureWindowsPath(name)).anchor or ".." in named.parts:
        raise InputError("it is outside the dataset's folder")
    if not (path := folder.absolute() / name).is_file():
        raise InputError("the file is missing")
    if path.stat().st_size < 200 and path.read_bytes().startswith(b"version https://git-lfs"):
        raise InputError("it is only a pointer to the file; run: git lfs pull")
    return path


def _column(path: Path, name: str) -> Any:
    import pyarrow.parquet

    with pyarrow.parquet.ParquetFile(path) as file:
        if name not in file.schema_arrow.names:
            raise InputError(f"it has no column {name}, only {', '.join(file.schema_arrow.names)}")
        return file.read([name])[name]


class _Rows:
    """Those of one episode."""

    def __init__(
        self, folder: Path, info: Any, episode: Mapping[str, Any], column: Callable[[str], Any]
    ) -> None:
        self._folder, self._info, self._episode, self._column = folder, info, episode, column
        own = np.flatnonzero(column("episode_index").to_numpy() == episode["episode_index"])
        if len(own) != episode["length"]:
            raise InputError(f"it has {len(own):,} rows, and meta says {episode['length']:,}")
        frames = column("frame_index").to_numpy()[own]
        for frame in np.setdiff1d(np.arange(len(own)) + min(frames, default=0), frames)[:1]:
            raise InputError(f"no row has the frame_index {frame}")
        self._rows = own[frames.argsort()]

    def arrays(self, with_infos: bool) -> dict[str, Any]:
        features, count = self._info["features"], len(self._rows)
        flags = {n: self.numbers(n) for n in (REWARD, DONE, SUCCESS, CUT) if n in features}
        acted = [n for n in features if n.startswith(f"{ACTION}.") and ACTION not in features]
        arrays: dict[str, Any] = {"lengths": [count]}
        for name in acted or [ACTION]:
            arrays[ACTIONS + name.removeprefix(ACTION).replace(".", "/")] = self.numbers(name)
        if (paid := flags.get(REWARD, flags.get(SUCCESS))) is not None:
            arrays[REWARDS] = paid.ravel().astype(np.float32)
        if with_infos and SUCCESS in flags:
            arrays[INFOS] = [{"is_success": bool(flag)} for flag in flags[SUCCESS].ravel()]
        done, paid = np.ravel(flags.get(DONE, 0)), flags.get(SUCCESS, arrays.get(REWARDS, 0))
        arrays["endings"] = [stored.ending(done, np.ravel(paid))]
        if CUT in flags:
            arrays["endings"] = [int(done[-1:].any() and not flags[CUT][-1:].any())]
        for name, feature in features.items():
            if name.partition(".")[0] == OBSERVATION and feature["dtype"] != "string":
                key = name.partition(".")[2].replace(".", "/")
                arrays[recording.name_of([key if is_goal(key) else name])] = self._part(name)
            elif name not in (ACTION, "timestamp", *acted, *flags, *INDICES):
                arrays.setdefault(name, None)  # To be named as unused.
        if int(self._info.get("total_tasks", 1)) > 1:
            arrays["task_index"] = None
        return arrays

    def numbers(self, name: str, _: Shape = ()) -> Array:
        values = self._column(name).take(self._rows).combine_chunks()
        values, shape = getattr(values, "storage", values), [len(values)]
        while hasattr(values, "value_lengths"):
            if len(widths := values.value_lengths().unique()) > 1 or values.null_count:
                raise InputError(f"{name}: its rows differ in shape")
            shape += widths.to_pylist()
            values = values.flatten()
        rows: Array = values.to_numpy(zero_copy_only=False, writable=True).reshape(shape)
        if rows.dtype == object:
            raise InputError(f"{name}: it is not an array of numbers")
        # A lone number is stored bare. If it is a whole one, it stays so, as a choice.
        rows = rows.reshape(-1, 1) if rows.ndim == 1 and rows.dtype.kind == "f" else rows
        stated = tuple(self._info["features"].get(name, {}).get("shape", rows.shape[1:]))
        if len(rows) and stated != (own := rows.shape[1:]) and {*stated, *own} - {1}:
            raise InputError(f"the rows of {name} have shape {own}, and {INFO} says {stated}")
        return rows

    def _part(self, name: str) -> Unread:
        feature = self._info["features"][name]
        shape, kind = tuple(map(int, feature["shape"])), feature["dtype"]
        if kind not in ("video", "image"):
            is_image = kind == "uint8" and len(shape) > 1
            return Unread(
                shape, is_image, functools.partial(self._bytes if is_image else self.numbers, name)
            )
        if shape[0] in _CHANNELS and shape[-1] not in _CHANNELS:
            shape = (*shape[1:], shape[0])
        return Unread(shape, True, functools.partial(getattr(self, f"_{kind}"), name, shape))

    def _bytes(self, name: str, small: Shape) -> Array:
        return stored.scaled_down(self.numbers(name), small)

    def _image(self, name: str, shape: Shape, small: Shape) -> Array:
        from PIL import Image

        def frames() -> Iterator[Array]:
            for step, row in enumerate(self._rows):
                with stored.blamed_on(f"{name}, step {step}"):
                    held = self._column(name)[row].as_py()
                    content = held["bytes"] or _file(self._folder, held["path"]).read_bytes()
                    image = Image.open(io.BytesIO(content), formats=["PNG", "JPEG"])
                    _require_size(image, shape)
                    if image.mode.startswith(("I", "F")):
                        raise InputError(
                            "its pixels are not bytes; leave it out of observation_keys"
                        )
                    mode = ("L", "RGB", "RGBA")[_CHANNELS.index(shape[2])]
                    frame = np.asarray(image.convert(mode)).reshape(shape)
                yield frame

        return stored.scaled_down(frames(), small)

    def _video(self, name: str, shape: Shape, small: Shape) -> Array:
        group, slack = f"videos/{name}", 0.5 / self._info["fps"]
        times = self.numbers("timestamp").ravel().astype(float)
        times += self._episode.get(f"{group}/from_timestamp", 0)
        with stored.blamed_on(
            file := _name(self._info, self._episode, "video_path", group, video_key=name)
        ):
            if times[-1] + slack > (end := self._episode.get(f"{group}/to_timestamp", np.inf)):
                raise InputError(f"the episode ends at {end:.3f} s, before its last row")
            return _decoded(_file(self._folder, file), times, slack, shape, small)


def _decoded(path: Path, times: Array, slack: float, shape: Shape, small: Shape) -> Array:
    """The frames that lie within `slack` of these seconds."""
    import av

    frames, step = np.empty((len(times), *small), np.uint8), 0
    scaler, converter = (av.video.reformatter.VideoReformatter() for _ in range(2))
    # With no format, a playlist could name any file or address.
    with av.open(str(path), format="mp4") as video:
        stream = video.streams.video[0]
        stream.thread_type = "AUTO"
        video.seek(round(times[0] / stream.time_base), stream=stream)
        for frame in video.decode(stream):
            if frame.time < times[step] - slack:
                continue
            if not frame.time < times[step] + slack:
                break
            _require_size(frame, shape)
            # Straight to RGB, it would keep the colour of only every other small pixel.
            planes = scaler.reformat(frame, small[1], small[0], "yuv444p", interpolation="AREA")
            pixels = converter.reformat(planes, format="rgb24").to_ndarray()
            frames[step] = pixels[..., : small[2]]
            if (step := step + 1) == len(times):
                return frames
    raise InputError(f"it has no frame at {times[step]:.3f} s, for step {step}")


def _require_size(frame: Any, shape: Shape) -> None:
    if (frame.height, frame.width) != shape[:2]:
        own = frame.height, frame.width
        raise InputError(f"its height and width are {own}, and {INFO} says {shape[:2]}")
