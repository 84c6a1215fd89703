"""Tasks with cameras. Fetch's need OpenGL; with no display, set MUJOCO_GL to egl or osmesa."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from benchmarks.envs.toys import PLACE, Point

SIDE = 64
CAMERA = spaces.Box(0, 255, (SIDE, SIDE, 3), np.uint8)
TABLE_VIEW = {
    "lookat": np.array([1.36, 0.75, 0.42]),
    "distance": 0.7,
    "azimuth": 180.0,
    "elevation": -50.0,
}
_AXIS = np.linspace(-1.15, 1.15, SIDE)


class PixelPoint(Point):
    """The goal is a position. With --critic-only achieved_goal, the policy has only the camera."""

    def __init__(self) -> None:
        super().__init__()
        self.observation_space = spaces.Dict(
            observation=CAMERA, achieved_goal=PLACE, desired_goal=PLACE
        )

    def observe(self, is_first: bool) -> dict[str, Any]:
        return super().observe(is_first) | {"observation": picture(self.position)}


class PixelGoals(Point):
    """The point and its goal are both seen only as images."""

    def __init__(self) -> None:
        super().__init__()
        keys = ("observation", "achieved_goal", "desired_goal")
        self.observation_space = spaces.Dict(dict.fromkeys(keys, CAMERA))

    def compute_reward(self, achieved: Any, desired: Any, info: Any) -> Any:
        return super().compute_reward(centre(achieved), centre(desired), info)

    def step(self, action: Any) -> Any:
        seen, *_ = super().step(action)
        reward = float(self.compute_reward(seen["achieved_goal"], seen["desired_goal"], {}))
        return seen, reward, False, False, {"is_success": reward == 0}

    def observe(self, is_first: bool) -> dict[str, Any]:
        seen = picture(self.position)
        return {"observation": seen, "achieved_goal": seen, "desired_goal": picture(self.goal)}


def picture(position: Any) -> Any:
    """An orange disc, about 7 pixels across, on dark blue."""
    is_inside = np.hypot(_AXIS[:, None] - position[1], _AXIS - position[0]) < 0.12
    return np.array([[0, 20, 60], [255, 128, 0]], np.uint8)[is_inside.astype(int)]


def centre(images: Any) -> Any:
    red = np.ascontiguousarray(images[..., 0])
    sums = np.stack([red.sum(axis=-2, dtype="u2"), red.sum(axis=-1, dtype="u2")], axis=-2)
    return sums @ _AXIS / sums.sum(axis=-1).clip(min=1)


class Filmed(gym.ObservationWrapper[Any, Any, Any]):
    """Adds Fetch's camera, and the numbers of the state that are the robot's own."""

    def __init__(self, env: gym.Env[Any, Any], has_joints: bool) -> None:
        super().__init__(env)
        parts = dict(env.observation_space, camera=CAMERA)  # type: ignore[call-overload]
        self._joints = [0, 1, 2, 9, 10, 20, 21, 22, 23, 24] if has_joints else []
        if has_joints:
            parts["joints"] = spaces.Box(-np.inf, np.inf, (len(self._joints),), np.float64)
        self.observation_space = spaces.Dict(parts)
        task: Any = env.unwrapped
        task.model.site("target0").rgba[3] = 0  # Hindsight could not move a goal that is drawn.
        # Without a GPU, shadows and anti-aliasing would take most of a step's time.
        task.model.light_castshadow[:], task.model.vis.quality.offsamples = 0, 0

    def observation(self, observation: Any) -> Any:
        if viewer := self.get_wrapper_attr("mujoco_renderer").viewer:
            viewer.make_context_current()  # Gymnasium draws into whichever context came last.
        joints = {"joints": observation["observation"][self._joints]} if self._joints else {}
        return {**observation, **joints, "camera": self.env.render()}


def filmed_fetch(task: str) -> gym.Env[Any, Any]:
    import gymnasium_robotics  # noqa: F401

    # From the stock camera the block is two pixels wide, too coarse for the tolerance.
    view = {"default_camera_config": TABLE_VIEW} if task == "Push" else {}
    env = gym.make(f"Fetch{task}-v4", render_mode="rgb_array", width=SIDE, height=SIDE, **view)
    return Filmed(env, has_joints=task == "Push")


for kind in (PixelPoint, PixelGoals):
    gym.register(f"{kind.__name__}-v0", kind, max_episode_steps=20, disable_env_checker=True)
for task in ("Reach", "Push"):
    gym.register(f"Camera{task}-v0", filmed_fetch, kwargs={"task": task}, disable_env_checker=True)
