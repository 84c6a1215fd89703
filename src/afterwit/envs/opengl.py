"""Finding an OpenGL backend with which MuJoCo can draw. Only Linux has a choice."""

import functools
import importlib
import os
import subprocess
import sys

_PACKAGES = {"egl": "libegl1 libgl1-mesa-dri", "osmesa": "libosmesa6", "glfw": "libgl1"}
_TRIAL = """
import mujoco
context = mujoco.GLContext(8, 8)
context.make_current()
mujoco.MjrContext(mujoco.MjModel.from_xml_string("<mujoco/>"), 100).free()
context.free()
"""


def has_display() -> bool:
    return sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY")))


def prepare(*, window: bool) -> str | None:
    """Sets MUJOCO_GL unless the user has. If MuJoCo cannot draw, returns what to do about it."""
    if sys.platform != "linux":
        return None
    users = os.environ.get("MUJOCO_GL")
    if users and not _works(users):
        packages = _PACKAGES.get(users)
        remedy = f"install its library (apt install {packages})" if packages else "correct it"
        return (
            f"MuJoCo cannot draw with MUJOCO_GL={users}; {remedy}, or unset it so that egl and "
            "osmesa are tried."
        )
    if window and not (has_display() and _works("glfw")):
        return (
            "MuJoCo cannot open a window; check DISPLAY and install OpenGL "
            f"(apt install {_PACKAGES['glfw']}), or write a file with --video."
        )
    if window or users:
        return None
    for backend in ("egl", "osmesa", "glfw") if has_display() else ("egl", "osmesa"):
        if _works(backend):
            _choose(backend)
            return None
    return (
        f"MuJoCo found no OpenGL library to draw with; install egl (apt install {_PACKAGES['egl']})"
        f" or osmesa (apt install {_PACKAGES['osmesa']})."
    )


@functools.cache
def _works(backend: str) -> bool:
    """Tried in another process: a failure may abort it, and binds PyOpenGL to that backend."""
    command, variables = [sys.executable, "-P", "-c", _TRIAL], os.environ | {"MUJOCO_GL": backend}
    try:
        trial = subprocess.run(command, env=variables, capture_output=True, timeout=120)
    except (OSError, subprocess.TimeoutExpired):
        return False
    return trial.returncode == 0


def _choose(backend: str) -> None:
    os.environ["MUJOCO_GL"] = backend
    # Gymnasium reads the variable at its first frame, but MuJoCo's own Renderer read it at import.
    for name in ("mujoco", "mujoco.gl_context", "mujoco.rendering.classic.gl_context"):
        if module := sys.modules.get(name):
            vars(module)["GLContext"] = importlib.import_module(f"mujoco.{backend}").GLContext
