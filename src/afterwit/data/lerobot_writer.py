"""Writing a LeRobotDataset of version 3, an episode at a time. See docs/demonstrations.md."""

import dataclasses
import json
from collections.abc import Collection, Mapping
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from afterwit.core import files
from afterwit.core.steps import Array
from afterwit.data import lerobot
from afterwit.data.recording import TERMINATED, Recording, part_of
from afterwit.envs import names
from afterwit.envs.step_results import success_of
from afterwit.maths.moments import Moments

_FILES_IN_A_CHUNK = 1000
_FILE = "chunk-{chunk_index:03d}/file-{file_index:03d}"
_DATA, _VIDEO = f"data/{_FILE}.parquet", f"videos/{{video_key}}/{_FILE}.mp4"
_SMALLEST_LOSSY = 128  # Pixels a side. In a smaller image, a thing may be a single pixel.
_PIXELS_FOR_STATISTICS = 100_000


@dataclasses.dataclass
class Writer:
    """Each episode has files of its own, so the dataset is whole after every `add`."""

    folder: Path
    fps: float
    task: str
    _episodes: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    _statistics: dict[str, tuple[Moments, Array, Array]] = dataclasses.field(default_factory=dict)
    _reports_success: bool | None = None

    def add(self, number: int, episode: Recording) -> None:
        """After an interruption, the same one can be added again."""
        import pyarrow as pa

        first = self._episodes[number - 1]["dataset_to_index"] if number else 0
        columns = self._columns(episode, number, first)
        place = dict(
            zip(("chunk_index", "file_index"), divmod(number, _FILES_IN_A_CHUNK), strict=True)
        )
        count, videos = len(episode.actions), [n for n, v in columns.items() if _is_video(v)]
        row: dict[str, Any] = {"episode_index": number, "tasks": [self.task], "length": count}
        row |= {"dataset_from_index": first, "dataset_to_index": first + count}
        row |= {f"data/{key}": value for key, value in place.items()}
        row |= {f"meta/episodes/{key}": 0 for key in place}
        for name in videos:
            self._encode(columns[name], _VIDEO.format(video_key=name, **place))
            span = place | {"from_timestamp": 0.0, "to_timestamp": count / self.fps}
            row |= {f"videos/{name}/{key}": value for key, value in span.items()}
        table = {name: _arrow(values) for name, values in columns.items() if name not in videos}
        self._write(pa.table(table), _DATA.format(**place))
        self._episodes[number:] = [row]
        self._describe(columns, first + count)

    def _columns(self, episode: Recording, number: int, first: int) -> dict[str, Array]:
        """The format has no place for the observation after the last action."""
        seen = {part_of(n): np.array(v[:-1]) for n, v in episode.observations.items()}
        named = _names_for(seen, [name for name in seen if _is_video(seen[name])])
        steps, flags = np.arange(len(episode.actions)), np.array([*map(success_of, episode.infos)])
        is_last = steps == steps[-1]
        columns = {named[name]: values for name, values in seen.items()}
        columns |= {lerobot.ACTION: np.array(episode.actions), "timestamp": steps / self.fps}
        columns |= {lerobot.REWARD: np.array(episode.rewards), lerobot.DONE: is_last}
        columns[lerobot.CUT] = is_last & (episode.ending != TERMINATED)
        if self._reports_success is None:
            self._reports_success = not np.isnan(flags).all()
        if self._reports_success:
            columns[lerobot.SUCCESS] = flags == 1
        indices = steps, 0 * steps + number, steps + first, 0 * steps
        columns |= dict(zip(lerobot.INDICES, indices, strict=True))
        return {n: v.astype("f4") if v.dtype.kind == "f" else v for n, v in columns.items()}

    def _encode(self, frames: Array, name: str) -> None:
        import av

        height, width = frames.shape[1:3]
        is_lossy = min(height, width) >= _SMALLEST_LOSSY and not (height % 2 or width % 2)
        # As LeRobot's own videos, it has a key frame in every two, so any frame is quick to find.
        options = {"g": "2", "crf": "20" if is_lossy else "0", "preset": "veryfast"}
        with files.writing_whole(self._path(name)) as file, av.open(file, "w", "mp4") as video:
            stream = video.add_stream(
                "libx264", Fraction(self.fps).limit_denominator(1001), options
            )
            stream.height, stream.width = height, width
            stream.pix_fmt = "yuv420p" if is_lossy else "yuv444p"
            for frame in frames:
                video.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
            video.mux(stream.encode())

    def _describe(self, columns: Mapping[str, Array], rows: int) -> None:
        import pandas as pd
        import pyarrow as pa

        tasks = pd.DataFrame({"task_index": [0]}, index=[self.task])
        self._write(pa.Table.from_pandas(tasks), "meta/tasks.parquet")
        first = _FILE.format(chunk_index=0, file_index=0)
        self._write(pa.Table.from_pylist(self._episodes), f"meta/episodes/{first}.parquet")
        statistics = {n: self._summary(n, v) | {"count": [rows]} for n, v in columns.items()}
        info = {
            "codebase_version": "v3.0",
            "robot_type": None,
            "total_episodes": len(self._episodes),
            "total_frames": rows,
            "total_tasks": 1,
            "chunks_size": _FILES_IN_A_CHUNK,
            "data_files_size_in_mb": 100,
            "video_files_size_in_mb": 200,
            "fps": int(self.fps) if self.fps % 1 == 0 else self.fps,
            "splits": {"train": f"0:{len(self._episodes)}"},
            "data_path": _DATA,
            "video_path": _VIDEO,
            "features": {name: _feature(values) for name, values in columns.items()},
        }
        for name, content in {"meta/stats.json": statistics, lerobot.INFO: info}.items():
            files.write_whole(self._path(name), json.dumps(content, indent=4).encode())

    def _summary(self, name: str, values: Array) -> dict[str, Any]:
        """Of all episodes so far. LeRobot's policies normalise by it, and images by channel."""
        shape, rows = values.shape[1:] or (1,), values.reshape(len(values), -1)
        if _is_video(values):
            shape, pixels = (3, 1, 1), values.reshape(-1, 3)
            rows = pixels[:: 1 + len(pixels) // _PIXELS_FOR_STATISTICS] / 255
        rows = rows.astype(float)
        blank = Moments.initial(rows.shape[1], "f8"), rows[0], rows[0]
        moments, low, high = self._statistics.get(name, blank)
        moments = moments.updated(rows)
        low, high = np.minimum(low, rows.min(axis=0)), np.maximum(high, rows.max(axis=0))
        self._statistics[name] = moments, low, high
        own = {"min": low, "max": high, "mean": moments.mean, "std": np.sqrt(moments.variance)}
        return {key: v.reshape(shape).tolist() for key, v in own.items()}

    def _write(self, table: Any, name: str) -> None:
        import pyarrow.parquet

        with files.writing_whole(self._path(name)) as file:
            pyarrow.parquet.write_table(table, file)

    def _path(self, name: str) -> Path:
        (path := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        return path


def _names_for(parts: Collection[str], cameras: Collection[str]) -> dict[str, str]:
    """Those that LeRobot's policies look for, where they would be read back as these parts."""
    usual = {part: names.usual(part) or "state" for part in parts}
    for part in (one for one in cameras if not names.is_goal(one)):
        key = names.usual(part).removeprefix("images").removeprefix(".")
        usual[part] = f"images.{key}" if key else "image"
    usual = {part: f"{lerobot.OBSERVATION}.{name}" for part, name in usual.items()}
    if len(parts) == 1 or names.paired(parts, set(usual.values())) == usual:
        return usual
    return {part: f"{lerobot.OBSERVATION}.{part.replace('/', '.')}" for part in parts}


def _is_video(values: Array) -> bool:
    return values.dtype == np.uint8 and values.ndim == 4 and values.shape[-1] == 3


def _feature(values: Array) -> dict[str, Any]:
    if _is_video(values):
        return {
            "dtype": "video",
            "shape": values.shape[1:],
            "names": ["height", "width", "channels"],
        }
    return {"dtype": values.dtype.name, "shape": values.shape[1:] or (1,), "names": None}


def _arrow(values: Array) -> Any:
    """Nested lists, or bare numbers if a row has only one."""
    import pyarrow as pa

    array = pa.array(values.ravel())
    for width in reversed(values.shape[1:] if values.shape[1:] != (1,) else ()):
        array = pa.ListArray.from_arrays(np.arange(0, len(array) + 1, width), array)
    return array
