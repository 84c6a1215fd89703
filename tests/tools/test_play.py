import gc
import sys
from pathlib import Path

import numpy as np
import pytest

import afterwit
from afterwit.cli.main import main
from afterwit.envs import opengl, rendering
from extras import require, require_opengl
from lamp import Lamp, ages_in, frames_of, lamp_policy

require("imageio_ffmpeg")

SMALL = {"width": 64, "height": 48, "max_episode_steps": 4, "reward_type": "dense"}
only_linux = pytest.mark.skipif(sys.platform != "linux", reason="Others have one backend.")


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", ["-y pipe:%d $(ls).mp4", "lamp.GIF"])
def test_a_video_holds_every_frame_of_the_episodes_that_evaluate_scores(name, tmp_path):
    score = afterwit.play(lamp_policy(), Lamp, video=name, episodes=2, seed=3)
    assert score == afterwit.evaluate(lamp_policy(), Lamp, episodes=2, seed=3)
    assert ages_in(Path(name)) == [0, 1, 2, 3] * 2
    assert [file.name for file in tmp_path.iterdir()] == [name]


def test_the_command_reports_the_score_and_the_file(capsys):
    lamp_policy().save("model")
    assert main(["play", "model", "--env=lamp:Lamp-v0", "--episodes=1", "--video=a.mp4"]) == 0
    assert capsys.readouterr().out == "Episodes 1, mean return 1.91.\nVideo: a.mp4\n"


def test_the_second_mujoco_video_is_like_the_first_and_drawing_changes_no_step(monkeypatch):
    require_opengl()
    gc.collect()
    gc.freeze()  # Keeps the collections below quick.
    draw = rendering.frame
    # What the first env left behind is collected while the second draws.
    monkeypatch.setattr(rendering, "frame", lambda env: (draw(env), gc.collect())[0])
    try:
        for name in ("first.mp4", "second.mp4"):
            score = afterwit.play("FetchReach-v4", video=name, episodes=1, env_kwargs=SMALL)
    finally:
        gc.unfreeze()
    unseen = afterwit.evaluate("FetchReach-v4", episodes=1, env_kwargs=SMALL)
    assert score.mean_return == pytest.approx(unseen.mean_return, abs=1e-9)
    first, second = frames_of(Path("first.mp4")), frames_of(Path("second.mp4"))
    assert second.shape == (5, 48, 64, 3)
    assert second.std(axis=(1, 2, 3)).min() > 20
    assert np.abs(second[0] - second[-1].astype(int)).max() > 30
    np.testing.assert_array_equal(first, second)


def test_closing_the_window_ends_play_with_the_score_so_far(monkeypatch):
    pygame = require("pygame")
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    step, steps = Lamp.step, []

    def step_and_close(env, action):
        steps.append(pygame.display.get_surface().get_at((0, 0)).r)
        if len(steps) == 5:
            pygame.event.post(pygame.event.Event(pygame.QUIT))
        return step(env, action)

    monkeypatch.setattr(Lamp, "step", step_and_close)
    with pytest.warns(UserWarning, match="HumanRendering"):
        score = afterwit.play(lamp_policy(), "lamp:Lamp-v0", episodes=9)
    assert (score.episodes, score.dropped_episodes, steps) == (1, 0, [0, 50, 100, 0, 50])


@only_linux
def test_with_no_display_a_window_is_refused(monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(afterwit.Error, match=r"no display.*--video"):
        afterwit.play("FetchReach-v4")


@only_linux
@pytest.mark.parametrize(
    ("users", "message"), [("", r"apt install libegl1.*libosmesa6"), ("egl", "MUJOCO_GL=egl")]
)
def test_with_no_opengl_only_mujoco_is_refused(users, message, monkeypatch):
    require("mujoco")
    monkeypatch.setenv("MUJOCO_GL", users)
    monkeypatch.setattr(opengl, "_works", lambda backend: False)
    with pytest.raises(afterwit.Error, match=message):
        afterwit.play("FetchReach-v4", video="a.mp4")
    assert afterwit.play(lamp_policy(), Lamp, video="a.mp4", episodes=1).episodes == 1


def test_a_failure_midway_keeps_the_old_video(tmp_path):
    Path("a.mp4").write_bytes(b"old")
    with pytest.raises(afterwit.Error, match="the bulb blew"):
        afterwit.play(lamp_policy(), lambda: Lamp(fails_at=2), video="a.mp4")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"video": "a.avi"}, "must end in .mp4 or .gif"),
        ({"episodes": 0}, "at least 1"),
        ({"env": "toy_envs:Point-v0"}, "must take render_mode='rgb_array'"),
        ({"env": Lamp()}, "Build the env with render_mode='rgb_array'"),
        ({"env": "Acrobot-v1"}, "The model was made for"),
        ({"env_kwargs": {"render_mode": "human"}}, "no effect"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*render_mode")
def test_bad_input_is_refused(options, message, tmp_path):
    with pytest.raises(afterwit.InputError, match=message):
        afterwit.play(lamp_policy(), **{"env": "lamp:Lamp-v0", "video": "a.mp4", **options})
    assert not list(tmp_path.iterdir())


def test_a_missing_extra_gives_the_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "imageio_ffmpeg", None)
    with pytest.raises(afterwit.InputError, match="pip install imageio-ffmpeg"):
        afterwit.play(lamp_policy(), Lamp, video="a.gif")
