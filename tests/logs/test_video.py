import shutil

import numpy as np
import pytest

import afterwit
from afterwit.logs import video
from extras import require

require("imageio_ffmpeg")


def write(path, *sides):
    with video.Video(path, 10) as film:
        for side in sides:
            film.add(np.zeros((side, side, 3), np.uint8))


def test_frames_must_keep_their_shape(tmp_path):
    with pytest.raises(afterwit.InputError, match=r"from \(8, 8, 3\) to \(9, 9, 3\)"):
        write(tmp_path / "a.mp4", 8, 9)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("side", [2, 500])  # One fits in the pipe, and one does not.
def test_an_encoder_that_fails_leaves_no_file(side, tmp_path, monkeypatch):
    monkeypatch.setattr(video, "ffmpeg", lambda: shutil.which("false"))
    with pytest.raises(afterwit.Error, match="ffmpeg could not write"):
        write(tmp_path / "a.mp4", side)
    assert not list(tmp_path.iterdir())
