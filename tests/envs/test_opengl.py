import os
import sys

import mujoco
import pytest

from afterwit.envs import opengl
from extras import require_opengl

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Others have one backend.")


@pytest.mark.parametrize(("users", "chosen"), [("", ["osmesa"]), ("glfw", [])])
def test_the_first_backend_that_works_is_chosen_unless_the_user_has(users, chosen, monkeypatch):
    choices = []
    monkeypatch.setenv("MUJOCO_GL", users)
    monkeypatch.setattr(opengl, "_works", lambda backend: backend != "egl")
    monkeypatch.setattr(opengl, "_choose", choices.append)
    assert opengl.prepare(window=False) is None
    assert (choices, os.environ["MUJOCO_GL"]) == (chosen, users)


def test_a_backend_that_does_not_exist_is_named(monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "elg")
    assert "MUJOCO_GL=elg; correct it" in opengl.prepare(window=False)


def test_mujocos_own_renderer_draws_though_it_was_imported_before_the_choice():
    require_opengl()
    ball = '<mujoco><worldbody><geom size="1" rgba="1 0 0 1"/></worldbody></mujoco>'
    model = mujoco.MjModel.from_xml_string(ball)
    model.vis.quality.shadowsize, data = 0, mujoco.MjData(model)
    mujoco.mj_forward(model, data)
    with mujoco.Renderer(model, 16, 16) as renderer:
        renderer.update_scene(data)
        red, green, _ = renderer.render()[8, 8]
    assert red > 100 > green
