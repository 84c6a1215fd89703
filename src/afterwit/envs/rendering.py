"""Envs that draw themselves, as frames or in a window."""

import contextlib
import copy
import dataclasses
import os
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
import numpy as np

from afterwit.core.errors import Error, InputError, describe
from afterwit.core.steps import Array
from afterwit.envs import opengl
from afterwit.envs.make import Env, EnvSource, single

_USUAL_FRAME_RATE = 30
_NO_RENDERING = "The env cannot be shown; it must take render_mode={!r} and list it in metadata."


class SeenEnough(Exception):
    """Raised by whoever watches an env, to stop in the middle of an episode."""


class Watched(gym.Wrapper[Any, Any, Any, Any]):
    """Calls `look` after each reset and step."""

    def __init__(self, env: Env, look: Callable[[], None]) -> None:
        super().__init__(env)
        self._look = look

    def reset(self, **arguments: Any) -> Any:
        result = self.env.reset(**arguments)
        self._look()
        return result

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self._look()
        return result


class Window:
    """The window that an env in human mode draws by itself."""

    def __init__(self, env: Env) -> None:
        self._env, self._period, self._due = env, 1 / frame_rate(env), 0.0
        self._stock_keys: Any = None  # Gymnasium's handler, once ours stands before it.

    def attend(self) -> None:
        """Holds the env to real time, and raises `SeenEnough` once the user closes the window."""
        time.sleep(max(0.0, self._due - time.monotonic()))
        self._due = time.monotonic() + self._period
        if self._is_closing():
            raise SeenEnough

    def _is_closing(self) -> bool:
        if window := getattr(_viewer(self._env), "window", None):
            import glfw

            def on_key(window: Any, key: int, *rest: Any) -> None:
                # Gymnasium would destroy the window, and then draw in it.
                if key == glfw.KEY_ESCAPE:
                    glfw.set_window_should_close(window, True)
                else:
                    self._stock_keys(window, key, *rest)

            self._stock_keys = self._stock_keys or glfw.set_key_callback(window, on_key)
            return bool(glfw.window_should_close(window))
        pygame = sys.modules.get("pygame")
        return bool(pygame and pygame.display.get_init() and pygame.event.peek(pygame.QUIT))


@contextlib.contextmanager
def opened(source: EnvSource, mode: str) -> Iterator[Env]:
    """One env whose render_mode is `mode`: rgb_array or human."""
    if mode == "human" and not (opengl.has_display() or os.environ.get("SDL_VIDEODRIVER")):
        raise Error("There is no display for a window; set DISPLAY, or use afterwit play --video.")
    no_opengl = opengl.prepare(window=mode == "human")  # Before the env imports MuJoCo.
    if source.id:
        source = dataclasses.replace(source, kwargs={**source.kwargs, "render_mode": mode})
    with contextlib.ExitStack() as stack:
        try:
            env = single(stack.enter_context(source.opened()), "rendering")
        except Exception as error:
            if "render_mode" in str(error):
                raise InputError(_NO_RENDERING.format(mode)) from error
            if no_opengl and os.environ.get("MUJOCO_GL") and "mujoco" not in sys.modules:
                raise Error(no_opengl) from error  # A bad MUJOCO_GL stops the import itself.
            raise
        if no_opengl and _uses_mujoco(env):
            raise Error(no_opengl)
        _require_mode(env, mode, is_ours=not source.is_instance)
        if all(hasattr(env.unwrapped, name) for name in ("mujoco_renderer", "model", "data")):
            stack.callback(setattr, env.unwrapped, "render", env.unwrapped.render)
            vars(env.unwrapped)["render"] = _traceless(env.unwrapped)
        if not source.is_instance:
            stack.callback(_free_drawing, env)
        try:
            yield env
        except gym.error.DependencyNotInstalled as error:
            raise InputError(f"The env needs a package to draw itself: {error}") from error


def frame(env: Env) -> Array:
    """What the env looks like now, as bytes of [height, width, 3]."""
    try:
        if viewer := _viewer(env):  # Gymnasium draws into whichever env's context came last.
            viewer.make_context_current()
        picture: Array = np.asarray(env.render())
    except gym.error.DependencyNotInstalled:
        raise
    except Exception as error:
        raise Error(f"The env could not draw itself ({describe(error)}).") from error
    if picture.dtype != np.uint8 or picture.shape[2:] not in ((3,), (4,)):
        raise InputError(
            "render() must return uint8 of shape (height, width, 3), "
            f"not {picture.dtype} of shape {picture.shape}."
        )
    return picture[..., :3]


def frame_rate(env: Env) -> float:
    return float(env.metadata.get("render_fps") or _USUAL_FRAME_RATE)


def _require_mode(env: Env, mode: str, *, is_ours: bool) -> None:
    if mode not in env.metadata.get("render_modes", ()):
        raise InputError(_NO_RENDERING.format(mode))
    if is_ours and env.render_mode is None:  # A function that builds an env takes no arguments.
        env.unwrapped.render_mode = mode
    if env.render_mode != mode:
        raise InputError(f"Build the env with render_mode={mode!r}, not {env.render_mode!r}.")


def _uses_mujoco(env: Env) -> bool:
    mujoco = sys.modules.get("mujoco")
    members = (getattr(env.unwrapped, "model", None), *vars(env.unwrapped).values())
    return mujoco is not None and any(isinstance(member, mujoco.MjModel) for member in members)


def _traceless(env: Any) -> Callable[[], Any]:
    """The robot envs call mj_forward to draw, which would change how their next step goes."""
    import mujoco

    draw = env.render

    def render() -> Any:
        before = copy.copy(env.data)
        try:
            return draw()
        finally:
            mujoco.mj_copyData(env.data, env.model, before)

    return render


def _viewer(env: Env) -> Any:
    """Gymnasium's MuJoCo viewer, once the env has drawn."""
    return getattr(getattr(env.unwrapped, "mujoco_renderer", None), "viewer", None)


def _free_drawing(env: Env) -> None:
    """Left to the garbage collector, this would delete the buffers of a later env's context."""
    if viewer := _viewer(env):
        viewer.make_context_current()
        viewer.con.free()
