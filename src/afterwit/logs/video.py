"""Frames into an MP4 or GIF file, through ffmpeg."""

import contextlib
import subprocess
import tempfile
from pathlib import Path
from typing import Self

from afterwit.core import files
from afterwit.core.errors import Error, InputError, describe
from afterwit.core.steps import Array

SUFFIXES = (".mp4", ".gif")
_FASTEST_GIF = 50  # Frames a second. Browsers slow a faster one down to 10.


class Video:
    """A context manager. The file appears, whole, only if the block ends without an exception."""

    def __init__(self, path: Path, frame_rate: float) -> None:
        self._path, self._frame_rate, self._program = path, frame_rate, ffmpeg()
        self._encoder: subprocess.Popen[bytes] | None = None
        self._shape: tuple[int, ...] = ()

    def __enter__(self) -> Self:
        # ffmpeg never sees the user's file name, in which it would find options and protocols.
        self._scratch = tempfile.TemporaryDirectory(prefix="afterwit-")
        self._draft = Path(self._scratch.name, "draft" + self._path.suffix.lower())
        self._log = self._draft.with_suffix(".log")
        return self

    def add(self, frame: Array) -> None:
        """Takes bytes as [height, width, 3]."""
        if self._encoder is None:
            self._shape = frame.shape
            self._encoder = self._start()
        if frame.shape != self._shape:
            raise InputError(f"A video's frames changed shape from {self._shape} to {frame.shape}.")
        assert self._encoder.stdin
        try:
            self._encoder.stdin.write(frame.tobytes())
        except OSError:
            raise self._failure() from None

    def __exit__(self, failed: type[BaseException] | None, *_: object) -> None:
        with self._scratch:
            if self._encoder is None:
                return
            if failed:
                self._encoder.kill()
            with contextlib.suppress(OSError):  # Its exit code tells if it has gone.
                self._encoder.communicate()
            if not failed:
                if self._encoder.wait():
                    raise self._failure()
                files.write_whole(self._path, self._draft.read_bytes())

    def _start(self) -> subprocess.Popen[bytes]:
        height, width = self._shape[:2]
        command = [self._program, "-v", "error", "-f", "rawvideo", "-pix_fmt", "rgb24"]
        command += ["-s", f"{width}x{height}", "-r", str(self._frame_rate), "-i", "-"]
        if self._draft.suffix == ".gif":
            # With one palette and no dithering, what stands still is stored once.
            palette = "split[a][b];[a]palettegen[p];[b][p]paletteuse=dither=none"
            command += ["-vf", f"fps={min(self._frame_rate, _FASTEST_GIF)},{palette}"]
        else:
            # The one pixel format that every player reads needs even sides.
            command += ["-vf", "pad=ceil(iw/2)*2:ceil(ih/2)*2", "-pix_fmt", "yuv420p"]
            command += ["-c:v", "libx264", "-preset", "veryfast", "-movflags", "+faststart"]
        try:
            with self._log.open("wb") as log:
                # In a session of its own, so that Ctrl-C reaches only us.
                return subprocess.Popen(
                    [*command, self._draft],
                    stdin=subprocess.PIPE,
                    stderr=log,
                    start_new_session=True,
                )
        except OSError as error:
            raise Error(f"Could not start ffmpeg ({describe(error)}).") from error

    def _failure(self) -> Error:
        said = " ".join(self._log.read_text(errors="replace").split())[:300]
        return Error(f"ffmpeg could not write {self._path} ({said or 'it gave no reason'}).")


def ffmpeg() -> str:
    """The program's path."""
    try:
        import imageio_ffmpeg

        return str(imageio_ffmpeg.get_ffmpeg_exe())
    except ImportError:
        raise InputError("Videos need an extra package; run: pip install imageio-ffmpeg") from None
    except RuntimeError:
        raise Error("imageio-ffmpeg has no ffmpeg for this system; install one on PATH.") from None
